"""Any pair or tile of a sharded result, computed on demand."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import xarray as xr

from ...kernels.jit import kernel
from ...pair_schema import PAIR_VARIABLES, SEARCH_VARIABLES, get_unlisted_reasons
from ...schema import MissingReason
from ..distances.auto.initialisation import MIN_CENSORED_RATIO
from ..distances.auto.method import round_quantiles
from ..distances.graph import PairGraph, build_graph, decode_pairs, encode_pairs, find_keys
from .error_model import ErrorModel, get_distant_predictors
from .forest import Forest, find_ancestor, find_ancestors
from .residuals import Patches, predict_residuals
from .selection import CENSORED_REASONS

# The interval's extra half-width, as a fraction of the path beyond both taxa's observed distances.
_EXTRAPOLATION_ERROR = 0.5
_BATCH_SIZE = 2**18
TileReader = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class PairValues(NamedTuple):
    distance: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    imputed: np.ndarray
    reason: np.ndarray


class PairEstimator:
    """``read_tile(rows, columns)`` gives observed values and reasons in place of the listed pairs.

    ``graph`` is that of the listed pairs, if the caller has it.
    """

    def __init__(
        self,
        result: xr.Dataset,
        read_tile: TileReader | None = None,
        graph: PairGraph | None = None,
    ) -> None:
        self.read_tile, self.forest = read_tile, Forest.from_result(result)
        self.group, self.max_observed = result["group"].values, result["max_observed"].values
        first, second, distance, reason = (result[name].values for name in PAIR_VARIABLES)
        self.graph = graph or build_graph(first, second, distance, len(self.group))
        self.patches = Patches.from_forest(self.forest, len(self.group))
        self.observed_depth, models = result["tree_observed_depth"].values, result["error_model"]
        self.ordinary_model, self.distant_model = (ErrorModel(*x) for x in models.values)
        self.scale, self.is_integer = models.attrs["scale"], models.attrs["is_integer"]
        # Sequences lack a distance for other reasons than that they are not neighbours.
        self.radius = result["neighbour_radius"].values * (np.nan if read_tile else 1)
        self.is_bounded = result["neighbour_radius"].attrs["is_bound"]
        self.has_cutoff = result["max_observed"].attrs["is_cutoff"]
        self.limit = self.max_observed.max()
        self.cutoff = max(self.limit, result.attrs.get("cutoff", 0)) or 1
        listed = np.flatnonzero(reason)
        self.missing_keys = encode_pairs(first[listed], second[listed])
        self.missing_reasons, self.near_quantiles = reason[listed], result["near_quantiles"].values
        self.near_pairs = result["near_taxon"].values, result["near_taxon_b"].values
        self.near_keys = encode_pairs(*self.near_pairs)
        search = {x: ("taxon", result[x].values) for x in SEARCH_VARIABLES if x in result}
        self.search = xr.Dataset(search, attrs={"unlisted_reason": result.attrs["unlisted_reason"]})

    def compute_tile(self, rows: np.ndarray, columns: np.ndarray) -> PairValues:
        rows, columns = np.asarray(rows, np.int32), np.asarray(columns, np.int32)
        shape, step = (len(rows), len(columns)), _BATCH_SIZE // max(len(columns), 1) + 1
        tile = PairValues(*(np.empty(shape, x) for x in (float, float, float, bool, np.int8)))
        for start in range(0, len(rows), step):
            batch = rows[start : start + step]
            observed = self.read_tile(batch, columns) if self.read_tile else None
            values = self._compute_values(
                batch.repeat(len(columns)), np.tile(columns, len(batch)), observed
            )
            for target, source in zip(tile, values, strict=True):
                target[start : start + step] = source.reshape(len(batch), len(columns))
        return tile

    def compute_pairs(self, first: np.ndarray, second: np.ndarray) -> PairValues:
        order = np.argsort(first, kind="stable")
        first, second = np.asarray(first, np.int32)[order], np.asarray(second, np.int32)[order]
        observed = None
        if self.read_tile and len(first):
            taxa, starts = np.unique(first, return_index=True)
            rows = zip(taxa[:, None], np.split(second, starts[1:]), strict=True)
            distance, reason = map(np.hstack, zip(*(self.read_tile(*x) for x in rows), strict=True))
            observed = distance, reason
        inverse = np.argsort(order)
        return PairValues(*(x[inverse] for x in self._compute_values(first, second, observed)))

    def list_near_pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the missing pairs within a group that are near on the tree, each once."""
        first, ranks = np.nonzero(self.patches.taxa >= 0)
        first, second = (
            np.r_[first, self.near_pairs[0]],
            np.r_[self.patches.taxa[first, ranks], self.near_pairs[1]],
        )
        first, second = decode_pairs(np.unique(encode_pairs(first, second)))
        is_imputed = self.compute_pairs(first, second).imputed & (
            self.group[first] == self.group[second]
        )
        return first[is_imputed], second[is_imputed]

    def _compute_values(
        self, first: np.ndarray, second: np.ndarray, observed: tuple[np.ndarray, np.ndarray] | None
    ) -> PairValues:
        distance, reason = np.full(len(first), np.nan), np.zeros(len(first), np.int8)
        if observed is not None:
            distance[:], reason[:] = observed[0].ravel(), observed[1].ravel()
        pending = np.flatnonzero(np.isnan(distance))
        queries = first[pending], second[pending]
        predicted = predict_residuals(self.forest, self.graph, self.patches, *queries, False)
        distance[pending] = predicted[0]
        if observed is None:
            missing = np.flatnonzero(np.isnan(distance))
            reason[missing] = self._get_reasons(first[missing], second[missing])
        has_path, imputed = ~np.isnan(predicted[1]), np.zeros(len(first), bool)
        targets, (lower, upper) = pending[has_path], np.full((2, len(first)), np.nan)
        queries = first[targets], second[targets]
        quantiles = self._estimate_quantiles(*queries, reason[targets], predicted[1:, has_path])
        (lower[targets], distance[targets], upper[targets]), imputed[targets] = quantiles, True
        return PairValues(distance, lower, upper, imputed, reason)

    def _get_reasons(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        reason = get_unlisted_reasons(self.search, first, second)
        found, indices = find_keys(self.missing_keys, first, second)
        reason[found] = self.missing_reasons[indices]
        return reason

    def _estimate_quantiles(
        self, first: np.ndarray, second: np.ndarray, reason: np.ndarray, predictors: np.ndarray
    ) -> np.ndarray:
        path, scale = predictors[0], self.scale
        quantiles = self.ordinary_model.predict_quantiles(predictors, scale)
        excess = path - np.maximum(self.max_observed[first], self.max_observed[second])
        quantiles[::2] += np.array([[-1], [1]]) * _EXTRAPOLATION_ERROR * excess.clip(0)
        near, indices = find_keys(self.near_keys, first, second)
        quantiles[:, near] = self.near_quantiles[indices].T

        # A pair may be missing because it exceeds a limit. Without ``has_cutoff``, a much lower
        # estimate contradicts that.
        is_joined, minimum = (
            self.group[first] != self.group[second],
            quantiles[1] / MIN_CENSORED_RATIO,
        )
        radius = np.fmax(self.radius[first], self.radius[second])
        is_unlisted = minimum >= radius
        is_censored = np.isin(reason, CENSORED_REASONS) & (
            is_joined | self.has_cutoff | (minimum >= self.limit)
        )
        limit = np.where(reason == MissingReason.TOO_FAR, self.cutoff, self.limit * ~is_joined)
        bound = limit * is_censored
        distant = np.flatnonzero((is_censored | is_unlisted) & ~is_joined)
        predictors = get_distant_predictors(np.maximum(path, bound)[distant], scale)
        quantiles[:, distant] = self.distant_model.predict_quantiles(predictors, scale)
        # A pair that was not compared may exceed the cutoff too.
        long = np.flatnonzero(self.has_cutoff & ~is_censored & (minimum >= self.limit))
        upper = self.distant_model.predict_quantiles(
            get_distant_predictors(path[long], scale), scale
        )[2]
        quantiles[2, long] = np.maximum(quantiles[2, long], upper)
        # The radius is inferred, so it moves an estimate only within its interval.
        radius = np.where(is_unlisted & self.is_bounded, radius, 0)
        shift = (np.maximum(bound, radius) - quantiles[1]).clip(0)
        quantiles[1] = np.maximum(quantiles[1], np.minimum(radius, quantiles[2]))
        quantiles[2] += shift

        # If no observed pair has the same common ancestor, the data only bound its depth.
        ancestors, depth = find_ancestors(self.forest, first, second), self.forest.depth
        is_free = self.observed_depth[ancestors] != depth[ancestors]
        is_free[near] = False
        free = np.flatnonzero(is_free)
        depths = depth[first[free]], depth[second[free]]
        longest = depths[0] + depths[1] - 2 * self.observed_depth[ancestors[free]]
        quantiles[0, free] = np.minimum(quantiles[0, free], np.abs(depths[0] - depths[1]))
        quantiles[2, free] = np.maximum(quantiles[2, free], longest)

        quantiles = np.maximum(round_quantiles(quantiles, scale, self.is_integer), bound)
        if not self.limit:  # With only zeros observed, a censored pair has no scale.
            quantiles[1], quantiles[2, bound > 0] = bound, np.inf
        quantiles[::2, is_joined] = np.nan
        return quantiles


@kernel
def find_observed_depths(forest: Forest, graph: PairGraph) -> tuple[np.ndarray, np.ndarray]:
    """Return the depth of each node's lowest ancestor that is the common ancestor of a pair.

    A node counts as its own ancestor. Also return each taxon's maximum observed distance.
    """
    depth, maxima = np.full(len(forest.parent), np.nan), np.zeros(len(graph.offsets) - 1)
    for taxon in range(len(maxima)):
        for entry in range(graph.offsets[taxon], graph.offsets[taxon + 1]):
            maxima[taxon] = max(maxima[taxon], graph.values[entry])
            if graph.columns[entry] < taxon:
                ancestor = find_ancestor(forest, taxon, graph.columns[entry])
                depth[ancestor] = forest.depth[ancestor]
    for node in forest.preorder:
        if np.isnan(depth[node]):
            depth[node] = depth[forest.parent[node]] if forest.parent[node] >= 0 else 0
    return depth, maxima
