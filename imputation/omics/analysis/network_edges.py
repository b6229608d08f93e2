"""The test of every pair of two layers' features, in tasks that each take a tile of pairs."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple, TypedDict

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from ...chunks import Array, StoredArray, iter_chunks, read_rows
from ...execution import Runner, limit_blas_threads
from ...schema import SampleDesign
from ..preprocessing.scales import ScaleTransform
from ..row_statistics import standardise_rows
from .adjustment import ScoredRows, compute_normal_scores, compute_residuals
from .permutation_p import compute_pair_tests

P_THRESHOLD = 1e-4
_CHUNK_CELLS, _CHUNK_ROW_RANGE = 2**20, (32, 512)  # One chunk of each layer is tested at a time.
_MAX_TILE_CHUNKS, _MIN_TILE_COUNT = 4, 8  # along each layer
_EDGE_DTYPES = {"mirna": "i8", "mrna": "i8", "r": "f8", "p": "f8", "observed": "i4"}


class RowChunk(NamedTuple):
    rows: slice
    z: np.ndarray  # standardised, including imputed values
    observed: ScoredRows


class NetworkLayer(NamedTuple):
    arrays: Mapping[str, Array]  # ``value``, ``imputed`` and perhaps ``deviation``
    scale: ScaleTransform
    features: np.ndarray  # the indices of the modelled features
    samples: np.ndarray  # the indices of the samples that both layers have
    design: SampleDesign | None = None  # of those samples

    def plan_tiles(self, min_count: int) -> list[list[slice]]:
        """Return each tile's chunks. A tile has several only if ``min_count`` tiles remain."""
        size = int(np.clip(_CHUNK_CELLS // self.arrays["value"].shape[1], *_CHUNK_ROW_RANGE))
        chunks = [slice(start, start + size) for start in range(0, len(self.features), size)]
        step = int(np.clip(len(chunks) // min_count, 1, _MAX_TILE_CHUNKS))
        return [chunks[start : start + step] for start in range(0, len(chunks), step)]

    def read_chunks(self, chunks: Sequence[slice]) -> Iterator[RowChunk]:
        """Read the consecutive ``chunks`` at once, and score them one by one."""
        features = self.features[(offset := chunks[0].start) : chunks[-1].stop]
        arrays = {name: read_rows(array, features) for name, array in self.arrays.items()}
        for rows in chunks:
            local_rows = slice(rows.start - offset, rows.stop - offset)
            cells = {name: array[local_rows][:, self.samples] for name, array in arrays.items()}
            values = self.scale.transform(cells["value"])
            z, _, norm = standardise_rows(compute_residuals(values, self.design)[0])
            if "deviation" in cells:  # Posterior means vary less than the true values do.
                posterior_variance = np.nansum(cells["deviation"] ** 2, axis=1, keepdims=True)
                z *= norm / np.sqrt(norm**2 + posterior_variance + 1e-300)
            observed = np.where(cells["imputed"], np.nan, values)
            yield RowChunk(rows, z, compute_normal_scores(observed, self.design))


class _TileTests(TypedDict):
    edges: StoredArray  # with the columns of ``_EDGE_DTYPES``
    small_p: StoredArray  # of the tested pairs below ``P_THRESHOLD``
    large_p: StoredArray  # These are many and affect only q, so float32 suffices.


def find_edges(
    first: NetworkLayer, second: NetworkLayer, is_target: csr_array | None, runner: Runner
) -> tuple[pd.DataFrame, int]:
    """Return the sorted edges, by indices among the modelled features, and the count of tests."""
    tiles = list(product(first.plan_tiles(1), second.plan_tiles(_MIN_TILE_COUNT)))
    with limit_blas_threads():
        tests = runner.map_large(
            "network", partial(_compute_tile_edges, first, second, is_target), tiles
        )
    (edges,) = runner.map_transient("network q", partial(_build_edge_table, tests), [None])
    return edges, sum(x["small_p"].shape[0] + x["large_p"].shape[0] for x in tests)


def _compute_tile_edges(
    first: NetworkLayer,
    second: NetworkLayer,
    is_target: csr_array | None,
    tile: tuple[list[slice], list[slice]],
) -> _TileTests:
    edges, small_p, large_p = [], [], []
    for x, y in product(first.read_chunks(tile[0]), second.read_chunks(tile[1])):
        tests = compute_pair_tests(x.observed, y.observed)
        is_tested = ~np.isnan(tests.p)
        if is_target is not None:
            is_tested &= is_target[x.rows, y.rows].toarray()
        r, p = x.z @ y.z.T, tests.p[is_tested]
        i, j = np.nonzero(is_tested & (r < 0) & (tests.r < 0) & (tests.p < P_THRESHOLD))
        columns = r[i, j].clip(-1), tests.p[i, j], tests.counts[i, j]
        edges.append(np.column_stack([i + x.rows.start, j + y.rows.start, *columns]))
        small_p.append(p[p < P_THRESHOLD])
        large_p.append(p[p >= P_THRESHOLD].astype(np.float32))
    return _TileTests(
        edges=np.vstack(edges), small_p=np.hstack(small_p), large_p=np.hstack(large_p)
    )


def _build_edge_table(tests: Sequence[_TileTests], _: None) -> pd.DataFrame:
    rows = np.vstack([read_rows(x["edges"]) for x in tests])
    edges = pd.DataFrame(rows, columns=list(_EDGE_DTYPES)).astype(_EDGE_DTYPES)
    edges = edges.sort_values(["r", "mirna", "mrna"], ignore_index=True)
    small_p = np.concatenate([read_rows(x["small_p"]) for x in tests])
    offsets = np.cumsum([0, *(x["large_p"].shape[0] for x in tests)])
    large_p = np.empty(offsets[-1], np.float32)  # Concatenation would hold them twice.
    for index, tile in enumerate(tests):
        large_p[offsets[index] : offsets[index + 1]] = read_rows(tile["large_p"])
    edges.insert(4, "q", _compute_q_values(edges["p"].to_numpy(), small_p, large_p))
    return edges


def _compute_q_values(p: np.ndarray, small_p: np.ndarray, large_p: np.ndarray) -> np.ndarray:
    """Apply Benjamini-Hochberg to ``p``, a subset of ``small_p``. Sorts the last two in place."""
    small_p.sort()
    large_p.sort()
    max_q, offset = np.inf, len(small_p) + 1
    for x in iter_chunks(large_p.shape):
        max_q = min(max_q, np.min(large_p[x] / np.arange(offset + x.start, offset + x.stop)))
    q = np.minimum.accumulate((small_p / np.arange(1, offset))[::-1])[::-1].clip(max=max_q)
    return q[np.searchsorted(small_p, p)] * (len(small_p) + len(large_p))
