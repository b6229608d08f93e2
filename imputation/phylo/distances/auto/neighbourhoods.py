"""Features of neighbourhoods: sets of taxa near on the tree, whose distances determine its splits.

The networks were trained on exactly these features: changing them requires new weights.
"""

from collections.abc import Iterator

import numpy as np

from ....kernels.jit import kernel
from ...trees.topology import PreorderEdges, find_pendant_edges
from .tree_features import EPSILON, PairFeatures, TreeFit, apply_symlog

NEIGHBOURHOOD_SIZE = 24
_CORE_SIZE = 9  # Each taxon is among the first this many taxa of at least one neighbourhood.


def iter_neighbourhoods(fit: TreeFit, is_target: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the taxa of each neighbourhood with a target pair, ordered from its centre."""
    is_covered = np.zeros(len(fit.observed), bool)
    for centre in find_pendant_edges(fit.tree.edges).argsort():
        if not is_covered[centre]:
            distance = fit.edge_count[centre] + 2 * np.log2(fit.path_length[centre] + EPSILON)
            taxa = np.argsort(distance, kind="stable")[:NEIGHBOURHOOD_SIZE]
            is_covered[taxa[:_CORE_SIZE] if len(distance) > NEIGHBOURHOOD_SIZE else taxa] = True
            if is_target[np.ix_(taxa, taxa)].any():
                yield taxa


def compute_neighbourhood_features(fit: TreeFit, taxa: np.ndarray) -> PairFeatures:
    """Extend ``TreeFit.compute_features`` by row comparisons, for all pairs in each row of taxa."""
    i, j = np.broadcast_arrays(taxa[:, :, None], taxa[:, None, :])
    centre, scale, pair_features = fit.compute_features(i, j)
    is_observed, magnitude = ~fit.is_missing[i, j] & (i != j), centre + fit.offset
    rank = np.arange(taxa.shape[1], dtype=np.float32) / NEIGHBOURHOOD_SIZE
    rank = np.broadcast_to(rank, centre.shape)

    is_undefined = fit.is_missing[taxa] | (fit.edge_count[taxa] == 0)
    residuals = np.where(is_undefined, np.nan, fit.residual[taxa])
    contrasts = [_sum_contrasts(fit.tree.edges, fit.edge_variance, x.T.copy()) for x in residuals]
    count, *power_sums = np.stack(contrasts, axis=1)
    has_contrasts = (count > 0) & (i != j)
    mean_noise = fit.noise[taxa, None].mean((1, 2), keepdims=True)
    features = [i == j, is_observed, has_contrasts, rank, rank.mT]
    features += [
        4 / np.sqrt(count.clip(1, 400) + 1),
        np.log(magnitude / magnitude.mean((1, 2), keepdims=True)),
        is_observed * apply_symlog(fit.loo_residual[i, j] / mean_noise),
    ]
    # Two rows differ by the noise on the path between their taxa, which implies its length.
    is_reference = has_contrasts & is_observed
    for power_sum, power in zip(power_sums, (0.5, 1, 2), strict=True):
        implied = 2 / power * np.log(power_sum / count.clip(1) + 0.01**power) * has_contrasts
        excess = implied - np.log(magnitude)
        baseline = (excess * is_reference).sum((1, 2)) / is_reference.sum((1, 2)).clip(1)
        features += [implied / 2, (excess - baseline[:, None, None]) * has_contrasts]
    distances = np.where(is_observed, centre, np.nan)
    proximity = np.exp2(-fit.edge_count[i, j].clip(0, 40).astype(np.float32) / 2)
    triangles = map(_summarise_triangles, distances, fit.row_mean[taxa], proximity)
    lower, upper, four_point, deviation, weight = np.stack(list(triangles), axis=1)
    for difference in (centre - lower, upper - centre, four_point - centre, deviation):
        features.append(apply_symlog(np.where(weight > 0, difference, 0) / scale))
    features += [weight > 0, np.log(weight + 1e-4) / 3 + 1]
    return centre, scale, np.concatenate([pair_features, np.array(features, np.float32)])


@kernel
def _sum_contrasts(edges: PreorderEdges, lengths: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Take independent contrasts of the difference of each two columns, where both are observed.

    Return their count, and the sums of their magnitudes to the powers 1/2, 1 and 2. A magnitude is
    relative to the mean at its node, so that no noisy subtree dominates.
    """
    node, _, _, size = edges
    width = residuals.shape[1]
    pair_count, zero, one, epsilon = width * width, np.float32(0), np.float32(1), np.float32(1e-20)
    sums, magnitudes = np.zeros((4, pair_count), np.float32), np.empty(pair_count, np.float32)
    means, weights = np.empty((2, len(residuals) + 1, pair_count), np.float32)
    top = -1  # of a stack of subtrees; in reverse preorder, a node's children are the top two
    for edge in range(len(node) - 1, -1, -1):
        length = np.float32(lengths[edge])
        top += 1 if size[edge] == 1 else -1
        mean, weight = means[top], weights[top]
        if size[edge] == 1:
            row = residuals[node[edge]]
            for i in range(width):
                means_i, weights_i = mean[i * width :], weight[i * width :]
                for j in range(width):
                    difference = row[i] - row[j]
                    means_i[j] = zero if np.isnan(difference) else difference
                    weights_i[j] = zero if np.isnan(difference) else one / length
            continue
        sibling_mean, sibling_weight = means[top + 1], weights[top + 1]
        total, count = epsilon, epsilon
        for k in range(pair_count):
            weight_sum = weight[k] + sibling_weight[k]
            fraction = sibling_weight[k] / (weight_sum + epsilon)
            difference = sibling_mean[k] - mean[k]
            magnitudes[k] = (abs(difference) + epsilon) * np.sqrt(weight[k] * fraction)
            mean[k] += fraction * difference
            weight[k] = weight_sum / (one + weight_sum * length)
            total += magnitudes[k]
            count += np.float32(magnitudes[k] > 0)
        for k in range(pair_count):
            relative = magnitudes[k] * (count / total)
            sums[0, k] += np.float32(magnitudes[k] > 0)
            sums[1, k] += np.sqrt(relative)
            sums[2, k] += relative
            sums[3, k] += relative * relative
    return sums.reshape(4, width, width)


@kernel
def _summarise_triangles(
    distance: np.ndarray, height: np.ndarray, proximity: np.ndarray
) -> np.ndarray:
    """Return five statistics of each pair, over the third taxa observed with both.

    They are the two triangle bounds; the four-point upper bound, with ``height`` as the distance
    to a fourth taxon; the proximity-weighted standard deviation of the two rows' difference,
    which is 0 in a cherry; and the sum of its weights.
    """
    statistics = np.zeros((5, len(distance), len(distance)), np.float32)
    for i in range(len(distance)):
        for j in range(i):
            lower, upper, four_point, total, moment1, moment2 = 0.0, np.inf, np.inf, 0.0, 0.0, 0.0
            for k in range(len(distance)):
                a, b = distance[i, k], distance[j, k]
                if not np.isnan(a + b):
                    lower, upper = max(lower, abs(a - b)), min(upper, a + b)
                    four_point = min(four_point, max(a + height[j], b + height[i]) - height[k])
                    weight = float(proximity[i, k] * proximity[j, k])
                    total += weight
                    moment1 += weight * (a - b)
                    moment2 += weight * float(a - b) ** 2
            deviation = np.sqrt(max(moment2 / total - (moment1 / total) ** 2, 0)) if total else 0.0
            for index, value in enumerate((lower, upper, four_point, deviation, total)):
                statistics[index, i, j] = statistics[index, j, i] = value
    return statistics
