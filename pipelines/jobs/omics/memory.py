"""A lower bound on a cohort job's peak memory, so that one that cannot fit is refused early.

The coefficients are below the peaks of runs on one thread with almost no missing values, without
the pages of shared libraries. Other runs need more.
"""

from collections.abc import Mapping

from ....imputation import chunks
from ....imputation.omics.blocks import plan
from ....imputation.resources import check_memory
from ....imputation.schema import Layer
from ...config import OmicsConfig
from ...execution.cluster import has_cluster

_PROCESS_BYTES = 96 * 2**20
_CELL_BYTES, _DRAWN_CELL_BYTES = 48, 8
_MODELLED_CELL_BYTES = 42  # that ``auto`` adds for each observed value


def check_cohort_memory(config: OmicsConfig, cohort: Mapping[str, Layer], gap_count: int) -> None:
    cell_count = sum(layer.values.size for layer in cohort.values())
    options = {"draws": config.draws, "workers": config.workers > 1}
    advice = " or ".join(name for name, is_set in options.items() if is_set)
    check_memory(
        estimate_memory(config, cohort, cell_count - gap_count),
        f"the cohort of {cell_count:,} cells",
        f"use fewer {advice}" if advice else "",
    )


def estimate_memory(config: OmicsConfig, cohort: Mapping[str, Layer], observed_count: int) -> int:
    """Return the bytes on this machine, which has no task if there is a remote cluster."""
    is_distributed = has_cluster(config.workers, config.scheduler)
    modelled_bytes = _MODELLED_CELL_BYTES * (config.method == "auto")
    cell_bytes = _CELL_BYTES + _DRAWN_CELL_BYTES * config.draws
    if not plan.is_large(cohort.values()):
        cell_count = sum(layer.values.size for layer in cohort.values())
        model_bytes = 0 if is_distributed else modelled_bytes * observed_count
        return _PROCESS_BYTES + cell_bytes * cell_count + model_bytes
    block_cells = max(
        min(len(x.values), plan.BLOCK_ROWS[1]) * len(x.samples) for x in cohort.values()
    )
    block_cells = min(block_cells, chunks.CHUNK_CELLS, observed_count)
    # Each local worker is limited to an equal share of the memory, and any may get a block.
    process_count = config.workers if is_distributed else 1
    task_bytes = _PROCESS_BYTES + (cell_bytes + modelled_bytes) * block_cells
    return max(_PROCESS_BYTES, process_count * task_bytes)
