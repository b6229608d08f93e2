"""Cluster names that persist from run to run, and the record of merges, splits and removals."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ...adapters import make_type_error
from ...errors import InputError

HISTORY_GROUP = "cluster_history"
_ASSIGNMENT_DTYPES = {"threshold": float, "taxon": object, "cluster": int}
_EVENT_DTYPES = {"threshold": float, "run": int, "event": object}
_EVENT_DTYPES |= {"cluster": int, "successor": int, "taxa": int}


class ClusterHistory(NamedTuple):
    """Every name that a threshold has had is in ``assignments`` or in ``events``."""

    run: int  # the count of runs in the series
    assignments: pd.DataFrame  # the latest at each threshold that any run had
    events: pd.DataFrame

    def get_names(self, threshold: float, taxa: pd.Index) -> np.ndarray:
        """Return the cluster of each of ``taxa``, or 0."""
        rows = self.assignments[self.assignments["threshold"] == threshold]
        return np.r_[rows["cluster"], 0][pd.Index(rows["taxon"]).get_indexer(taxa)].astype(int)

    def rename_clusters(
        self, threshold: float, taxa: pd.Index, ranks: np.ndarray
    ) -> tuple[np.ndarray, pd.DataFrame]:
        """Return each taxon's cluster name, and the next run's events at ``threshold``.

        ``ranks`` numbers the clusters from 1, with 0 for an unassigned taxon. An earlier cluster's
        successor is the cluster with most of its members, or in a tie the lower rank. A successor
        takes the name of the predecessor that gave it most members, or in a tie the lower name.
        """
        earlier = self.assignments.loc[self.assignments["threshold"] == threshold, "cluster"]
        recorded = self.events.loc[self.events["threshold"] == threshold, "cluster"]
        members = pd.DataFrame({"cluster": self.get_names(threshold, taxa), "rank": ranks})
        overlaps = members[members.all(axis=1)].value_counts().reset_index(name="taxa")
        overlaps = overlaps.sort_values(["taxa", "cluster", "rank"], ascending=[False, True, True])
        is_successor = ~overlaps.duplicated("cluster")
        survivors = overlaps[is_successor].drop_duplicates("rank")

        names = np.zeros(ranks.max() + 1, int)
        names[survivors["rank"]] = survivors["cluster"]
        unnamed = np.flatnonzero(names == 0)[1:]
        names[unnamed] = np.r_[earlier, recorded, 0].max() + 1 + np.arange(len(unnamed))
        moves = overlaps.assign(
            event=np.where(is_successor, "merged", "split"), successor=names[overlaps["rank"]]
        ).drop(survivors.index)
        sizes = earlier[(earlier > 0) & ~earlier.isin(overlaps["cluster"])].value_counts()
        removals = sizes.reset_index(name="taxa").assign(event="removed", successor=0)
        events = pd.concat([moves, removals]).assign(threshold=threshold, run=self.run + 1)
        return names[ranks], _to_table(events.sort_values(["cluster", "successor"]), _EVENT_DTYPES)

    def to_attribute(self, thresholds: np.ndarray, events: list[pd.DataFrame]) -> dict[str, Any]:
        """Encode the history after the next run, without the assignments at its ``thresholds``."""
        inactive = self.assignments[~self.assignments["threshold"].isin(thresholds)]
        return {
            "run": self.run + 1,
            "events": pd.concat([self.events, *events]).to_dict("list"),
            "inactive": inactive.to_dict("list"),
        }


def read_history(previous: xr.Dataset | xr.DataTree | ClusterHistory | None) -> ClusterHistory:
    """Read a result of ``compute_clusters``, or a store, which may have no clusters."""
    if isinstance(previous, ClusterHistory):
        return previous
    active: Any = {}
    if previous is None:
        encoded: dict[str, Any] = {"run": 0}
    elif isinstance(previous, xr.DataTree):
        if "distances" not in previous.children:
            raise InputError("previous has no distances; expected the store of a phylo job")
        groups, encoded = previous.children, {}
        if "clusters" in groups:
            active = {name: groups["clusters"][name].values for name in _ASSIGNMENT_DTYPES}
        if (group := groups.get(HISTORY_GROUP)) is not None:
            encoded = {name: group.attrs[name] for name in ("run", "inactive")}
            encoded["events"] = {name: group[name].values for name in _EVENT_DTYPES}
    elif isinstance(previous, xr.Dataset) and {"cluster", "threshold"} <= {*previous.variables}:
        active = previous["cluster"].to_dataframe().reset_index()
        encoded = previous.attrs.get("history", {})
    else:
        raise make_type_error(previous, "a result of compute_clusters, or a store, as previous")
    parts = [_to_table(x, _ASSIGNMENT_DTYPES) for x in (active, encoded.get("inactive", {}))]
    events = _to_table(encoded.get("events", {}), _EVENT_DTYPES)
    return ClusterHistory(encoded.get("run", 1), pd.concat(parts, ignore_index=True), events)


def build_event_table(encoded: dict[str, Any]) -> pd.DataFrame:
    """List the attribute ``history``'s events, with the present name of each ``successor``."""
    events = _to_table(encoded["events"], _EVENT_DTYPES)
    present_names, column = dict[tuple[float, int], int](), []
    rows = events[["threshold", "event", "cluster", "successor"]].to_numpy(object)
    for threshold, event, cluster, successor in rows[::-1]:
        column.append(present_names.get((threshold, successor), successor))
        if event != "split":
            present_names[threshold, cluster] = column[-1]
    return events.assign(current_cluster=np.array(column[::-1], int))


def _to_table(columns: Any, dtypes: dict[str, type]) -> pd.DataFrame:
    series = {x: pd.Series(np.asarray(columns.get(x, []), y), dtype=y) for x, y in dtypes.items()}
    return pd.DataFrame(series)
