"""The distribution of an imputed distance, given its 95% interval."""

import numpy as np
import xarray as xr

from ...kernels.jit import inlined, kernel
from ..trees.topology import PreorderEdges, find_pendant_edges
from .components import extract_submatrix

STABILITY_SCALE = 2.0  # Wider intervals offset the bias of a search toward its start tree.
_BLOCK_SIZE = 4  # Errors are correlated in blocks of 1, 4, 16 and 64 consecutive tips.
_DEVIATIONS = np.sqrt([0.5, 0.25, 0.15, 0.1])  # from each block size's fraction of the variance


class IntervalSampler:
    """Samples the imputed distances from their intervals, widened by ``scale``.

    ``matrices`` are ``imputed``, ``distance``, ``lower`` and ``upper``.
    """

    def __init__(
        self, matrices: tuple[np.ndarray, ...], edges: PreorderEdges, scale: float
    ) -> None:
        self.matrices, self.scale = matrices, scale
        self.tip_ranks = find_pendant_edges(edges).argsort().argsort()

    @classmethod
    def from_result(
        cls, result: xr.Dataset, taxon_indices: np.ndarray, edges: PreorderEdges, scale: float = 1
    ) -> "IntervalSampler":
        names = "imputed", "distance", "lower", "upper"
        return cls(
            tuple(extract_submatrix(result[x].values, taxon_indices) for x in names), edges, scale
        )

    def draw_matrix(self, rng: np.random.Generator, out: np.ndarray) -> None:
        positions = self.tip_ranks + rng.integers(_BLOCK_SIZE ** len(_DEVIATIONS))
        normals = rng.standard_normal(2**16)
        offsets = rng.integers(0, 2**16, (len(_DEVIATIONS), positions.max() + 1))
        _sample_intervals(out, self.matrices, positions, float(self.scale), normals, offsets)


@inlined
def transform_normal(z: float) -> float:
    """Map a standard normal draw to a heavy-tailed multiple of the interval's half-width."""
    return z * (0.3 + 0.107 * abs(z))  # 1 at z = 1.96


@kernel
def _sample_intervals(
    out: np.ndarray,
    matrices: tuple[np.ndarray, ...],
    positions: np.ndarray,
    scale: float,
    normals: np.ndarray,
    offsets: np.ndarray,
) -> None:
    """Draw each imputed distance. Pairs whose taxa have nearby ``positions`` share errors."""
    imputed, distance, lower, upper = matrices
    for i in range(len(out)):
        for j in range(len(out)):
            out[i, j] = value = distance[i, j]
            if imputed[i, j]:
                a, b, z = min(positions[i], positions[j]), max(positions[i], positions[j]), 0.0
                for level in range(len(_DEVIATIONS)):
                    z += _DEVIATIONS[level] * normals[(offsets[level, a] + b) & 0xFFFF]
                    a, b = a // _BLOCK_SIZE, b // _BLOCK_SIZE
                half_width = value - lower[i, j] if z < 0 else upper[i, j] - value
                if not np.isfinite(half_width):  # The value is an assumption, with no interval.
                    half_width = value / scale
                multiplier = transform_normal(z)
                out[i, j] = max(value + scale * half_width * multiplier, 0)
