"""The summary of the connected components and of their trees."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import xarray as xr

from ....imputation.errors import format_names
from ....imputation.flat_tree import FlatTree
from ....imputation.phylo.distances.components import JOINING_ASSUMPTION
from ....imputation.phylo.trees.score import score_trees
from ....storage.formats.newick import format_newick
from ..results import JobResult, Summary, format_count
from .input_summary import format_taxon_count

_MAX_MESSAGES = 10
_MAX_TREE_NUMBERS = 5
_NO_OUTGROUP = "The outgroup cannot root {}, with none of its taxa."
_ONLY_OUTGROUP = "The outgroup cannot root {}, with no other taxa."
_NOT_A_CLADE = (
    "The outgroup is not a clade in {}, so the root is on the branch that best separates it."
)


def summarise_components(distances: xr.Dataset, is_joined: bool) -> JobResult:
    is_unplaced, warnings = distances["unplaced"].values, []
    sizes = np.unique_counts(distances["group"].values[~is_unplaced]).counts.tolist()
    if len(sizes) > 1:
        consequence = (
            f"They were joined by assuming that {JOINING_ASSUMPTION}."
            if is_joined
            else "Those distances stay NA, and each group has a tree; --join-groups gives one."
        )
        cause = f"The taxa form {len(sizes)} groups with no observed distance between them."
        warnings.append(f"{cause} {consequence}")
    if unplaced := distances["taxon"].values[is_unplaced].tolist():
        consequence = (
            f"Each was joined as a group of one, by assuming that {JOINING_ASSUMPTION}."
            if is_joined
            else "Such taxa are in no tree."
        )
        names = format_names(unplaced, 20)
        warnings.append(f"Unplaced, having no observed distance: {names}. {consequence}")
    return JobResult({"groups": sizes, "unplaced": unplaced}, warnings=warnings)


def summarise_trees(
    trees: Sequence[FlatTree], outgroup: set[str], reference: FlatTree | None, bootstrap_count: int
) -> JobResult:
    entries, findings = list[Summary](), []
    tree_numbers: defaultdict[str, list[int]] = defaultdict(list)  # by warning template
    for number, tree in enumerate(trees, 1):
        taxa = tree.name[tree.tips].tolist()
        is_outgroup = np.array([name in outgroup for name in taxa])
        is_rooted = bool(is_outgroup.any() and not is_outgroup.all())
        length = float(np.nansum(tree.length))
        entries.append({"taxa": len(taxa), "rooted": is_rooted, "length": length})
        if outgroup and not is_rooted:
            tree_numbers[_ONLY_OUTGROUP if is_outgroup.any() else _NO_OUTGROUP].append(number)
        elif outgroup and len(np.unique(is_outgroup == (tree.tips < tree.end[1]))) > 1:
            tree_numbers[_NOT_A_CLADE].append(number)
    warnings = [
        x.format(_describe_trees(numbers, len(trees))) for x, numbers in tree_numbers.items()
    ]
    for entry, score in zip(
        entries, score_trees(trees, reference) if reference else [], strict=False
    ):
        if score.shared_taxa > 3:
            entry["robinson_foulds"] = score._asdict()
            findings.append(
                f"Robinson-Foulds distance to the reference: {score.normalised:.4f} "
                f"(normalised), on {format_taxon_count(score.shared_taxa)} of the tree's "
                f"{score.tree_taxa:,} and the reference's {score.reference_taxa:,}."
            )
    findings = _truncate_messages(findings)
    if bootstrap_count:
        replicates = format_count(bootstrap_count, "bootstrap replicate")
        findings.insert(0, f"Node labels are the support from {replicates}, in percent.")
    attrs = {} if reference is None else {"reference": format_newick(reference)}
    newick = np.array([*map(format_newick, trees)], object)
    group = xr.Dataset({"newick": ("tree", newick)}, attrs=attrs)
    return JobResult({"trees": entries}, findings, warnings, groups={"trees": group})


def _describe_trees(numbers: list[int], tree_count: int) -> str:
    """``numbers`` are 1-based positions in the list of trees."""
    if tree_count == 1:
        return "the tree"
    listed = ", ".join(map(str, numbers[:_MAX_TREE_NUMBERS]))
    if (omitted_count := len(numbers) - _MAX_TREE_NUMBERS) > 0:
        listed += f" and {omitted_count:,} more"
    noun = "tree" if len(numbers) == 1 else "trees"
    return f"{len(numbers):,} of the {tree_count:,} trees ({noun} {listed})"


def _truncate_messages(messages: list[str]) -> list[str]:
    """Each message is about one tree."""
    if (count := len(messages) - _MAX_MESSAGES) <= 0:
        return messages
    return [*messages[:_MAX_MESSAGES], f"For {format_count(count, 'more tree')}, see summary.json."]
