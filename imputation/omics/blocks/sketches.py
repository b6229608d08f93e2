"""Covariance sketches: of each block, of each fold of blocks, and of each layer."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple, TypedDict

import numpy as np
import pandas as pd

from ...chunks import StoredArray
from ..auto.predictors import CovarianceSketch, compress_rows
from ..auto.records import pack_records, read_record
from ..auto.standardisation import StandardisedLayer
from .plan import Block

FOLD_COUNT = 8  # A block's context omits its fold, which has its holdout values.
_MERGED_SKETCH_COUNT = 8  # in memory at once


class BlockSketch(TypedDict):
    estimates: StoredArray  # the block, with initial estimates of its missing values
    records: StoredArray  # its sketch, and its features' signatures


class Records(TypedDict):
    records: StoredArray


class StoredSketch(NamedTuple):
    """A ``CovarianceSketch`` without its sample ids. New samples follow the fitted ones."""

    rows: np.ndarray
    sums_of_squares: np.ndarray
    feature_count: int
    fitted_count: int

    def add_labels(self, samples: pd.Index) -> CovarianceSketch:
        return CovarianceSketch(self.rows, self.sums_of_squares, self.feature_count, samples)


def sketch_block(table: StandardisedLayer, signatures: np.ndarray | None = None) -> BlockSketch:
    z, fitted_count = table.z, table.observed.shape[1]
    squares = np.einsum("fs,fs->s", z, z)
    sketch = StoredSketch(compress_rows(z, fitted_count), squares, len(z), fitted_count)
    estimates = table.to_values().astype(np.float32)
    return BlockSketch(estimates=estimates, records=pack_records([sketch, signatures]))


def read_signatures(sketches: Sequence[StoredArray]) -> np.ndarray:
    return np.vstack([read_record(x, 1, np.ndarray) for x in sketches])


def group_by_fold(
    blocks: Sequence[Block], sketches: Sequence[BlockSketch]
) -> dict[tuple[str, int], list[StoredArray]]:
    """Return the arguments of ``merge_fold``, by layer and fold."""
    folds: dict[tuple[str, int], list[StoredArray]] = {}
    for block, sketch in zip(blocks, sketches, strict=True):
        folds.setdefault((block.layer, block.number % FOLD_COUNT), []).append(sketch["records"])
    return folds


def merge_fold(sketches: Sequence[StoredArray]) -> Records:
    merged = _merge_sketches(read_record(x, 0, StoredSketch) for x in sketches)
    return Records(records=pack_records([merged]))


def merge_layer(folds: dict[int, StoredArray]) -> Records:
    """Return the sketch without each fold, or None if nothing remains, and then that of all."""
    sketches = {fold: read_record(x, 0, StoredSketch) for fold, x in folds.items()}
    merged = [
        _merge_sketches(x for fold, x in sketches.items() if fold != omitted)
        if omitted in folds or omitted == FOLD_COUNT
        else None
        for omitted in range(FOLD_COUNT + 1)
    ]
    return Records(records=pack_records(merged))


def read_layer_sketch(records: StoredArray, omitted: Block | None) -> StoredSketch | None:
    """Read a result of ``merge_layer``: the whole layer's, or that without a block's fold."""
    return read_record(
        records, omitted.number % FOLD_COUNT if omitted else FOLD_COUNT, StoredSketch
    )


def _merge_sketches(sketches: Iterable[StoredSketch]) -> StoredSketch | None:
    merged = next(iterator := iter(sketches), None)
    while merged and (batch := list(islice(iterator, _MERGED_SKETCH_COUNT - 1))):
        rows, squares, feature_counts, _ = zip(merged, *batch, strict=True)
        compressed = compress_rows(np.vstack(rows), merged.fitted_count)
        merged = StoredSketch(
            compressed, np.sum(squares, axis=0), sum(feature_counts), merged.fitted_count
        )
    return merged
