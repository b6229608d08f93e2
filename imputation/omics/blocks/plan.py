"""The division of a cohort into blocks, which depends on its shape alone."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from ...chunks import CHUNK_CELLS
from ...schema import Layer
from ..preprocessing.masks import LayerMask

MAX_IN_MEMORY_CELLS, MAX_IN_MEMORY_FEATURES = (
    2**23,
    50_000,
)  # A cohort within both limits is one block.
BLOCK_CELLS, BLOCK_ROWS = CHUNK_CELLS, (256, 4_096)
CANDIDATE_CELLS, CANDIDATE_ROWS = 2 * CHUNK_CELLS, (3_072, 16_384)


class Block(NamedTuple):
    number: int
    layer: str
    rows: slice  # of the layer's modelled features
    offset: int  # of the layer, among the modelled features of all layers

    @property
    def span(self) -> slice:
        """The block's rows among the modelled features of all layers."""
        return slice(self.offset + self.rows.start, self.offset + self.rows.stop)

    def get_seed(self, cohort_seed: int) -> int:
        return cohort_seed + 2**63 * self.number


def is_large(cohort: Iterable[Layer]) -> bool:
    feature_count, cell_count = np.sum([(len(x.values), x.values.size) for x in cohort], axis=0)
    return bool(feature_count > MAX_IN_MEMORY_FEATURES or cell_count > MAX_IN_MEMORY_CELLS)


def plan_blocks(masks: Mapping[str, LayerMask]) -> list[Block]:
    blocks: list[Block] = []
    offset = 0
    for name, mask in masks.items():
        row_count = int(mask.features.sum())
        count = -(-row_count // int(np.clip(BLOCK_CELLS // len(mask.samples), *BLOCK_ROWS)))
        for n in range(count):
            rows = slice(n * row_count // count, (n + 1) * row_count // count)
            blocks.append(Block(len(blocks), name, rows, offset))
        offset += row_count
    return blocks


def get_candidate_count(sample_count: int) -> int:
    return int(np.clip(CANDIDATE_CELLS // sample_count, *CANDIDATE_ROWS))
