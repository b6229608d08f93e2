"""Ranking of the distances to measure within an uncompared group."""

import numpy as np
import scipy

MAX_RANKED_TAXA = 1_000  # The caller subsamples a larger group.


def rank_pairs_to_measure(
    distance: np.ndarray, width: np.ndarray, pair_count: int
) -> list[tuple[int, int]]:
    """Return the most informative pairs, given their imputed distances and interval widths.

    The pairs across one node of the group's tree share one unknown, the node's depth. So nodes
    are ranked by their pairs' summed widths, and each contributes its pair of maximum width.
    """
    width = np.nan_to_num(width)
    clusters, candidates = [[taxon] for taxon in range(len(distance))], []
    for children in scipy.cluster.hierarchy.linkage(
        scipy.spatial.distance.squareform(distance), "average"
    )[:, :2].astype(int):
        left, right = (clusters[child] for child in children)
        widths = width[np.ix_(left, right)]
        i, j = np.unravel_index(widths.argmax(), widths.shape)
        candidates.append((widths.sum(), *sorted([left[i], right[j]])))
        clusters.append(left + right)
    return [(i, j) for total, i, j in sorted(candidates, reverse=True)[:pair_count] if total > 0]
