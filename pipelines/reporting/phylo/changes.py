"""What changed since the previous run: the new taxa, the clusters and the trees' branches."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from ....imputation.flat_tree import FlatTree
from ....imputation.phylo.clusters.history import build_event_table, read_history
from ....imputation.phylo.trees.splits import hash_splits
from ..results import JobResult, Summary, format_count, to_group
from .clusters import convert_thresholds
from .input_summary import format_taxon_count
from .new_taxa import list_new_taxa
from .stored_trees import read_stored_trees

NEW_TAXA_GROUP = "new_taxa"
_CHANGES = ["merged", "split", "appeared", "grew", "shrank", "dissolved", "exchanged"]
_MAX_NAMED_ITEMS = 5  # in one finding


def summarise_changes(
    previous: xr.DataTree | None,
    distances: xr.Dataset,
    trees: Sequence[FlatTree],
    clusters: xr.Dataset | None,
) -> JobResult:
    """Compare a run's results with the store ``previous``, in O(taxa + pairs) time if sharded.

    ``clusters`` is from ``compute_clusters`` with that ``previous``. A series' first run has no
    ``previous``, and gives only an empty table of new taxa.
    """
    taxa = distances.indexes["taxon"]
    earlier = taxa if previous is None else previous.children["distances"].indexes["taxon"]
    new_taxa = list_new_taxa(distances, is_new := ~taxa.isin(earlier))
    for row in [] if clusters is None else clusters["cluster"]:
        new_taxa[f"cluster_at_{row['threshold'].item():.12g}"] = row.values[is_new]
    groups = {NEW_TAXA_GROUP: to_group(new_taxa, "new_taxon")}
    if previous is None:
        return JobResult(groups=groups)

    summary: Summary = {"new_taxa": len(new_taxa)}
    findings, tables = _describe_new_taxa(new_taxa), {"New taxa": new_taxa}
    if clusters is not None:
        summary["clusters"], sentences, table = _compare_clusters(previous, clusters)
        findings, tables["Changed clusters"] = findings + sentences, table
    changed_count, branch_count = _count_changed_branches(read_stored_trees(previous), trees, taxa)
    summary["branches"] = {"earlier": branch_count, "changed": changed_count}
    if branch_count:
        branches = format_count(
            branch_count, "earlier internal branch", "earlier internal branches"
        )
        findings.append(f"{changed_count:,} of {branches} changed, on the taxa of both runs.")
    return JobResult(
        {"changes": summary}, findings, tables=tables, groups=groups, leading_tables=[*tables]
    )


def _describe_new_taxa(table: pd.DataFrame) -> list[str]:
    rows = table.dropna().sort_values("distance", kind="stable")
    items = [
        f"{x.taxon} is {x.distance:.4g} from {x.nearest_taxon}{' (imputed)' * bool(x.imputed)}"
        for x in rows.head(_MAX_NAMED_ITEMS).itertuples()
    ]
    sentence = f"New taxa nearest to an earlier one: {'; '.join(items)}. See {NEW_TAXA_GROUP}.tsv."
    return [sentence] if items else []


def _compare_clusters(
    previous: xr.DataTree, clusters: xr.Dataset
) -> tuple[list[Summary], list[str], pd.DataFrame]:
    """Return each threshold's summary entry and finding, and a row for each changed cluster."""
    history, events = read_history(previous), build_event_table(clusters.attrs["history"])
    events, entries, findings, tables = events[events["run"] > history.run], [], [], []
    for threshold in clusters["threshold"].values.tolist():
        earlier = history.assignments.loc[history.assignments["threshold"] == threshold, "cluster"]
        if earlier.empty:
            findings.append(
                f"The threshold {threshold:g} is new, so its clusters are named afresh."
            )
            continue
        current, is_selected = clusters.sel(threshold=threshold), events["threshold"] == threshold
        table = _list_changed_clusters(earlier, current, events[is_selected])
        names = {x: table.loc[table["change"] == x, "cluster"].tolist() for x in _CHANGES}
        entries.append({"threshold": int(threshold) if threshold % 1 == 0 else threshold, **names})
        findings.append(f"At a threshold of {threshold:g}: {_describe_clusters(table)}.")
        tables.append(convert_thresholds(table.assign(threshold=threshold)[["threshold", *table]]))
    return entries, findings, pd.concat(tables) if tables else pd.DataFrame()


def _list_changed_clusters(
    earlier: pd.Series, current: xr.Dataset, events: pd.DataFrame
) -> pd.DataFrame:
    """List the changed clusters that have or had two or more taxa, each under its first change.

    Absorbing a singleton is growth, not a merge. ``earlier`` has each earlier taxon's cluster.
    """
    names = pd.Series(current["cluster"].values)
    counts = {
        "previous_size": earlier.value_counts(),
        "size": names.value_counts(),
        "new_members": names[names != current["previous_cluster"].values].value_counts(),
    }
    table = pd.DataFrame(counts).drop(0, errors="ignore").fillna(0).astype(int)
    table = table[table.max(axis=1) > 1].rename_axis("cluster")
    merges, splits = (events[events["event"] == x] for x in ("merged", "split"))
    merges = merges[merges["cluster"].isin(table.index)]
    table = table.drop(merges["cluster"]).reset_index()
    for column, rows, key, value in (
        ("absorbed", merges, "successor", "cluster"),
        ("split_to", splits, "cluster", "successor"),
    ):
        lists = rows.groupby(key)[value].agg(lambda x: ";".join(map(str, x))).to_dict()
        table[column] = np.array([lists.get(x, "") for x in table["cluster"]], object)
    conditions = [
        table["absorbed"] != "",
        table["split_to"] != "",
        table["previous_size"] < 2,
        table["size"] > table["previous_size"],
        table["size"].between(1, table["previous_size"] - 1),
        table["size"] == 0,
        table["new_members"] > 0,
    ]
    table.insert(1, "change", pd.Categorical(np.select(conditions, _CHANGES, ""), [*_CHANGES, ""]))
    table = table[table["change"] != ""]
    order = ["change", "new_members", "cluster"]
    return table.sort_values(order, ascending=[True, False, True]).astype({"change": object})


def _describe_clusters(table: pd.DataFrame) -> str:
    clauses = []
    for change, rows in table.groupby("change", sort=False):
        items = [_describe_cluster(row) for _, row in rows.head(_MAX_NAMED_ITEMS).iterrows()]
        if len(rows) > len(items):
            items.append(f"{len(rows) - len(items):,} more")
        verb = "exchanged members" if change == "exchanged" else change
        clauses.append(f"{format_count(len(rows), 'cluster')} {verb} ({'; '.join(items)})")
    return ", ".join(clauses) or "no cluster of two or more taxa changed"


def _describe_cluster(row: pd.Series) -> str:
    details = [f"now {format_taxon_count(row['size'])}"]
    if row["previous_size"]:
        details.append(f"was {row['previous_size']:,}")
    for column, verb in (("absorbed", "absorbed"), ("split_to", "lost members to")):
        if names := row[column] and row[column].split(";"):
            suffix = " and others" * (len(names) > _MAX_NAMED_ITEMS)
            details.append(f"{verb} #{', #'.join(names[:_MAX_NAMED_ITEMS])}{suffix}")
    return f"#{row['cluster']} {', '.join(details)}"


def _count_changed_branches(
    earlier_trees: Sequence[FlatTree], trees: Sequence[FlatTree], taxa: pd.Index
) -> tuple[int, int]:
    """Count the earlier splits that no tree has now, and all of them, on the shared taxa."""
    tip_taxa = [taxa.get_indexer(pd.Index(tree.name[tree.tips])) for tree in trees]
    tree_of_taxon = np.full(len(taxa) + 1, -1)  # The last is for a removed taxon.
    for index, indices in enumerate(tip_taxa):
        tree_of_taxon[indices] = index
    changed_count = branch_count = 0
    for earlier in earlier_trees:
        indices = taxa.get_indexer(pd.Index(earlier.name[earlier.tips]))
        owners = tree_of_taxon[indices]
        if np.count_nonzero(owners >= 0) < 4:
            continue
        index = int(np.bincount(owners[owners >= 0]).argmax())
        shared, tips = np.where(owners == index, indices, -1), tip_taxa[index]
        splits = np.setdiff1d(hash_splits(earlier, shared), np.uint64(0))
        current = hash_splits(trees[index], np.where(np.isin(tips, shared), tips, -1))
        changed_count += len(np.setdiff1d(splits, current))
        branch_count += len(splits)
    return changed_count, branch_count
