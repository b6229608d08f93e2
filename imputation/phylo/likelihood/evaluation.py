"""The likelihood of a partitioned alignment, as tasks over ranges of its site patterns."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import pairwise
from math import prod
from typing import NamedTuple

import numpy as np

from ...execution import SERIAL, Runner
from ...kernels.simd import LANE_COUNT
from .directed_tree import NO_CANDIDATES, Candidates, DirectedTree
from .models import (
    GTR_PAIRS,
    GeneModel,
    Spectrum,
    compute_category_rates,
    compute_exchangeability_gradient,
    decompose_model,
)
from .patterns import GenePatterns
from .pruning import CATEGORY_COUNT, Matrices, Sums, fill_transitions, run_schedule
from .schedule import Schedule, build_schedule

_MIN_TASK_WORK, _TASK_PAIR_WORK, _MAX_TASKS = 2**16, 2**23, 32  # Work is taxa x tiles x states^2.
# A pattern's rounding error is multiplied by its weight, so a heavier one needs float64.
_MAX_FLOAT32_WEIGHT = 50_000
_BATCH_SIZE = 2**17  # candidates x states^2, so that their transition matrices stay in the cache
_ALIGNMENT_BYTES = 64
_GENE_FIELD_COUNT = 1 + CATEGORY_COUNT + len(GTR_PAIRS[0])


class Gradient(NamedTuple):
    log_likelihoods: np.ndarray  # of each gene
    by_log_category_rate: np.ndarray  # genes x categories
    by_log_exchangeability: np.ndarray  # genes x GTR pairs; 0 unless requested
    by_length: np.ndarray


class PlacementScores(NamedTuple):
    """Sums over sites of the log-likelihood ratio to the tree, and of its derivatives."""

    log_ratio: np.ndarray
    log_ratio_squared: np.ndarray
    by_position: np.ndarray
    by_pendant: np.ndarray
    position_information: np.ndarray  # the sum of the squared derivatives
    cross_information: np.ndarray
    pendant_information: np.ndarray


class _Parameters(NamedTuple):
    """What a task needs of the current models."""

    models: Sequence[GeneModel]
    spectra: list[Spectrum]
    rates: np.ndarray  # genes x categories, including the gene's rate


_TileRange = tuple[int, int, int]  # gene, start and stop


class PartitionedLikelihood:
    """Genes with their own models, on one tree with shared branch lengths.

    ``groups`` labels the sets of taxa that share no distance. By default there is one.
    """

    def __init__(
        self,
        genes: Sequence[GenePatterns],
        models: Sequence[GeneModel],
        runner: Runner,
        groups: np.ndarray | None = None,
    ) -> None:
        self.genes, self.tasks = genes, _partition_tiles(genes)
        self.runner = runner if len(self.tasks) > 1 else SERIAL
        self.site_counts = np.array([gene.site_counts for gene in genes]).T  # taxa x genes
        self.groups = np.zeros(len(self.site_counts)) if groups is None else groups
        self.set_models(models)

    def set_models(self, models: Sequence[GeneModel]) -> None:
        self.models, self.rates = models, np.array([model.rate for model in models])
        rates = compute_category_rates(np.array([model.shape for model in models]))
        spectra = list(map(decompose_model, models))
        self._parameters = _Parameters(models, spectra, rates * self.rates[:, None])

    def compute_gradient(self, tree: DirectedTree, fits_gtr: bool = False) -> Gradient:
        task = partial(_sum_gradients, self.genes, self._parameters, tree, fits_gtr)
        sums = self._sum_tasks("likelihood", task)
        by_gene = sums[len(tree.lengths) :].reshape(len(self.genes), -1)
        by_rate, by_exchangeability = np.hsplit(by_gene[:, 1:], [CATEGORY_COUNT])
        return Gradient(by_gene[:, 0], by_rate, by_exchangeability, sums[: len(tree.lengths)])

    def score_placements(self, tree: DirectedTree, candidates: Candidates) -> PlacementScores:
        task = partial(_sum_scores, self.genes, self._parameters, tree, candidates)
        return PlacementScores(*self._sum_tasks("placements", task).T)

    def _sum_tasks(self, name: str, task: Callable[[list[_TileRange]], np.ndarray]) -> np.ndarray:
        return reduce(np.add, self.runner.map(name, task, self.tasks))


def _partition_tiles(genes: Sequence[GenePatterns]) -> list[list[_TileRange]]:
    """Cut the tiles into runs of equal work. The cuts depend on the data alone."""
    tile_work = [np.count_nonzero(gene.site_counts) * gene.state_count**2 for gene in genes]
    work = np.repeat(tile_work, [len(gene.weights) for gene in genes])
    total = int(work.sum())
    task_count = 1 if total < 2 * _MIN_TASK_WORK else 2 * (total // _TASK_PAIR_WORK + 1)
    task_of_tile = (work.cumsum() - work) * min(task_count, _MAX_TASKS) // total
    tasks: dict[int, list[_TileRange]] = {}
    for index, gene in enumerate(genes):
        own, task_of_tile = np.split(task_of_tile, [len(gene.weights)])
        for task in np.unique(own):
            start, stop = np.searchsorted(own, [task, task + 1]).tolist()
            tasks.setdefault(task, []).append((index, start, stop))
    return list(tasks.values())


def _sum_gradients(
    genes: Sequence[GenePatterns],
    parameters: _Parameters,
    tree: DirectedTree,
    fits_gtr: bool,
    tile_ranges: list[_TileRange],
) -> np.ndarray:
    """Concatenate the gradient by length, and each gene's fields of ``Gradient``."""
    by_length, by_gene = np.zeros(len(tree.lengths)), np.zeros((len(genes), _GENE_FIELD_COUNT))
    for index, start, stop in tile_ranges:
        gene, model = genes[index], parameters.models[index]
        schedule = build_schedule(tree, gene.site_counts > 0, NO_CANDIDATES)
        branch_count, has_gtr = len(schedule.branches), fits_gtr and model.name == "gtr"
        sums = Sums(
            np.zeros((branch_count, CATEGORY_COUNT)),
            np.zeros((branch_count * has_gtr, CATEGORY_COUNT, 4, 4)),
            np.zeros((0, 0)),
        )
        by_gene[index, 0] = _run_gene(gene, parameters, schedule, (index, start, stop), sums)
        by_gene[index, 1 : 1 + CATEGORY_COUNT] = schedule.lengths @ sums.slopes
        by_length += np.append(sums.slopes.sum(axis=1), 0)[schedule.branch_of_edge]
        if has_gtr:
            times = np.outer(schedule.lengths, parameters.rates[index])
            by_gene[index, 1 + CATEGORY_COUNT :] = compute_exchangeability_gradient(
                parameters.spectra[index], model.frequencies, times, sums.outer_products
            )
    return np.r_[by_length, by_gene.ravel()]


def _sum_scores(
    genes: Sequence[GenePatterns],
    parameters: _Parameters,
    tree: DirectedTree,
    candidates: Candidates,
    tile_ranges: list[_TileRange],
) -> np.ndarray:
    scores = np.zeros((len(candidates.pruned), len(PlacementScores._fields)))
    for tile_range in tile_ranges:
        gene = genes[tile_range[0]]
        batch_size = max(_BATCH_SIZE // gene.state_count**2, len(tree.lengths))
        starts = np.unique(candidates.pruned.searchsorted(candidates.pruned[::batch_size]))
        for start, stop in pairwise([*starts, len(scores)]):
            batch = candidates.select(np.arange(start, stop)) if len(starts) > 1 else candidates
            schedule = build_schedule(tree, gene.site_counts > 0, batch)
            sums = Sums(np.zeros((0, 0)), np.zeros((0, 0, 0, 0)), scores[start:stop])
            _run_gene(gene, parameters, schedule, tile_range, sums)
    return scores


def _run_gene(
    gene: GenePatterns,
    parameters: _Parameters,
    schedule: Schedule,
    tile_range: _TileRange,
    sums: Sums,
) -> float:
    (index, start, stop), size = tile_range, gene.state_count
    dtype: type[np.floating] = (
        np.float32 if gene.weights.max() <= _MAX_FLOAT32_WEIGHT else np.float64
    )
    matrix, values, right, left = parameters.spectra[index]
    frequencies, rates = parameters.models[index].frequencies, parameters.rates[index]
    transition = _allocate_aligned((len(schedule.lengths), CATEGORY_COUNT, size**2), dtype)
    projectors = (right.T[:-1, :, None] * left[:-1, None]).astype(dtype, order="C")
    # With this floor, the product of three messages is still a normal number.
    floor = float(np.finfo(dtype).tiny) ** 0.26
    fill_transitions(schedule.lengths, np.outer(rates, values[:-1]), projectors, floor, transition)
    flux = np.outer(rates, frequencies[:, None] * matrix)[None]
    return run_schedule(
        schedule,
        gene.masks[start:stop],
        gene.weights[start:stop].astype(dtype),
        Matrices(transition, flux.astype(dtype), frequencies.astype(dtype)),
        tuple(range(0, size, 4)),
        _allocate_aligned((schedule.slot_count, CATEGORY_COUNT, size + 1, LANE_COUNT), dtype),
        sums,
    )


def _allocate_aligned(shape: tuple[int, ...], dtype: type[np.floating]) -> np.ndarray:
    """NumPy aligns to 16 bytes, so a vector could straddle two cache lines."""
    byte_count = prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(byte_count + _ALIGNMENT_BYTES, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT_BYTES
    return memory[start : start + byte_count].view(dtype).reshape(shape)
