"""Triangle-inequality bounds on missing distances."""

import numpy as np

from ....kernels.jit import kernel


def compute_triangle_bounds(distance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a lower and an upper bound for each missing distance, in O(missing x taxa) time.

    A pair with no common neighbour gets the minimum observed distance and twice the maximum.
    Bounds that cross because of noise are swapped.
    """
    observed = distance[np.triu(~np.isnan(distance), 1)]
    lower, upper = np.full_like(distance, -1), np.full_like(distance, 2 * observed.max())
    _update_bounds(distance, lower, upper)
    lower[lower < 0] = observed.min()
    return np.minimum(lower, upper), np.maximum(lower, upper)


@kernel
def _update_bounds(distance: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> None:
    for i in range(len(distance)):
        for j in range(i):
            if np.isnan(distance[i, j]):
                low, high = lower[i, j], upper[i, j]
                for k in range(len(distance)):
                    a, b = distance[i, k], distance[j, k]
                    low = abs(a - b) if abs(a - b) > low else low  # false if either is NaN
                    high = a + b if a + b < high else high
                lower[i, j] = lower[j, i] = low
                upper[i, j] = upper[j, i] = high
