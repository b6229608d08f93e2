"""Posterior draws of the missing alleles, from Markov chains over genealogies."""

from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr

from ...execution import Runner, report_progress
from ...kernels.jit import inlined, kernel
from .counts import count_alleles
from .evolution import draw_missing_alleles, list_drawn_nodes
from .genealogy import Genealogy, create_genealogy, get_inherited_allele
from .model import MutationModel, fit_model
from .placement import move_subtrees

_CHAIN_COUNT, _SWEEPS_PER_FIT, _DRAWS_PER_SWEEP = 2, 20, 3
_MIN_SWEEPS, _MAX_SWEEPS = 6, 100  # of each chain
_CHAIN_BUDGET, _MUTATIONS_PER_MOVE = 320_000, 40  # moves; and the mutations that cost one move
_REFERENCE_LOCUS_COUNT = 3_000  # the size at which the budget applies


class AlleleDraws(NamedTuple):
    """One completion of the profiles, and each draw's changes to it, sorted by locus."""

    completed_alleles: np.ndarray  # taxa x loci
    change_start: np.ndarray  # taxa x draws: a range of indices in the two arrays below
    change_stop: np.ndarray
    change_locus: np.ndarray
    change_allele: np.ndarray

    def to_dataset(self) -> xr.Dataset:
        dims = [("taxon", "locus"), *[("taxon", "draw")] * 2, *[("change",)] * 2]
        return xr.Dataset(dict(zip(self._fields, zip(dims, self, strict=True), strict=True)))

    @classmethod
    def from_dataset(cls, result: xr.Dataset) -> "AlleleDraws":
        return cls(*(np.ascontiguousarray(result[name].values) for name in cls._fields))

    def compact_changes(self) -> "AlleleDraws":
        """Keep only the changes in some range, in order of taxon and then of draw."""
        counts = self.change_stop - self.change_start
        stops = counts.cumsum().reshape(counts.shape)
        sources = (self.change_stop - stops).ravel().repeat(counts.ravel())
        sources += np.arange(len(sources))
        changes = self.change_locus[sources], self.change_allele[sources]
        return AlleleDraws(self.completed_alleles, stops - counts, stops, *changes)


def sample_alleles(
    alleles: np.ndarray, order: np.ndarray, neighbours: np.ndarray, seed: int, runner: Runner
) -> tuple[Genealogy, AlleleDraws]:
    """Sample the zeros of ``alleles``, whose codes at each locus are consecutive from 1.

    The isolates enter the first genealogy in ``order``, each near its earlier ``neighbours`` entry.
    """
    rng, allele_counts = np.random.default_rng([seed, 0]), alleles.max(axis=0).astype(np.int64)
    root_alleles = count_alleles(alleles)[:, 1:].argmax(axis=1) + 1
    tree, nodes = create_genealogy(alleles, root_alleles, order[0]), np.arange(2 * len(alleles) - 1)
    move_subtrees(tree, fit_model(tree, allele_counts), order[1:], neighbours, rng)
    draw_count = count_draws(tree)
    for _ in range(1 + draw_count // (_CHAIN_COUNT * _DRAWS_PER_SWEEP * _SWEEPS_PER_FIT)):
        run_sweep(tree, fit_model(tree, allele_counts), nodes, rng)
    bounds, changes = np.zeros((len(alleles), draw_count), np.int64), np.empty(0, np.uint16)
    empty = AlleleDraws(impute_tips(tree), bounds, bounds, changes, changes)
    model, is_drawn = fit_model(tree, allele_counts), np.ones(len(alleles), bool)
    return tree, run_chains(tree, model, empty, is_drawn, nodes, seed, runner)


def run_chains(
    tree: Genealogy,
    model: MutationModel,
    saved: AlleleDraws,
    is_drawn: np.ndarray,
    nodes: np.ndarray,
    seed: int,
    runner: Runner,
) -> AlleleDraws:
    """Replace the changes of the ``is_drawn`` tips in ``saved``, by chains that move ``nodes``."""
    task = partial(_run_chain, tree, model, saved, is_drawn, nodes, seed)
    chains = runner.map_large("allele draws", task, range(_CHAIN_COUNT))
    counts, changes = (np.concatenate([x[name] for x in chains]) for name in ("counts", "changes"))
    # The chains list changes by draw, and a pair's distances need them by taxon.
    completed, starts, stops, loci, alleles = saved
    new_stops = len(loci) + counts.cumsum().reshape(counts.shape)
    bounds = (
        np.ascontiguousarray(np.where(is_drawn[:, None], new.T, old))
        for new, old in ((new_stops - counts, starts), (new_stops, stops))
    )
    loci, alleles = np.r_[loci, changes[:, 0]], np.r_[alleles, changes[:, 1]]
    return AlleleDraws(completed, next(bounds), next(bounds), loci, alleles).compact_changes()


@inlined
def compute_draw_distance(draws: AlleleDraws, i: int, j: int, draw: int, distance: int) -> int:
    """Return the pair's distance in ``draw``, from its ``distance`` in ``completed_alleles``."""
    completed, starts, stops, loci, alleles = draws
    a, b, a_stop, b_stop = starts[i, draw], starts[j, draw], stops[i, draw], stops[j, draw]
    while a < a_stop or b < b_stop:
        locus = loci[a] if b == b_stop or (a < a_stop and loci[a] < loci[b]) else loci[b]
        first, second = completed[i, locus], completed[j, locus]
        distance -= first != second
        if a < a_stop and loci[a] == locus:
            first, a = alleles[a], a + 1
        if b < b_stop and loci[b] == locus:
            second, b = alleles[b], b + 1
        distance += first != second
    return distance


@inlined
def compute_completed_distance(completed: np.ndarray, i: int, j: int) -> int:
    count = np.uint16(0)
    for locus in range(completed.shape[1]):
        count = np.uint16(count + (completed[i, locus] != completed[j, locus]))
    return int(count)


def count_draws(tree: Genealogy) -> int:
    """Divide a fixed amount of work by the cost of a sweep, which depends only on the data."""
    node_count, locus_count = tree.alleles.shape
    mutation_count = np.unpackbits(tree.mutated.view(np.uint8)).sum()
    cost = node_count * (1 + locus_count / _REFERENCE_LOCUS_COUNT) / 2
    cost += mutation_count / _MUTATIONS_PER_MOVE
    sweep_count = int(np.clip(_CHAIN_BUDGET / cost, _MIN_SWEEPS, _MAX_SWEEPS))
    return sweep_count * _DRAWS_PER_SWEEP * _CHAIN_COUNT


def run_sweep(
    tree: Genealogy, model: MutationModel, nodes: np.ndarray, rng: np.random.Generator
) -> None:
    nodes = rng.permutation(nodes)
    move_subtrees(tree, model, nodes, nodes, rng)


def _run_chain(
    start: Genealogy,
    model: MutationModel,
    saved: AlleleDraws,
    is_drawn: np.ndarray,
    nodes: np.ndarray,
    seed: int,
    chain: int,
) -> dict[str, np.ndarray]:
    tree, rng = Genealogy(*map(np.array, start)), np.random.default_rng([seed, 1, chain])
    tip_count, draw_count = len(is_drawn), saved.change_start.shape[1] // _CHAIN_COUNT
    scratch = np.empty_like(saved.completed_alleles)
    buffer = np.empty((np.count_nonzero(tree.alleles[:tip_count] == 0), 2), np.uint16)
    counts, changes = np.zeros((draw_count, tip_count), np.int64), []
    for draw, row in enumerate(counts):
        if draw % _DRAWS_PER_SWEEP == 0:
            report_progress(draw / len(counts))
            run_sweep(tree, model, nodes, rng)
            order = list_drawn_nodes(tree, is_drawn)
        index = chain * draw_count + draw
        draw_missing_alleles(tree, model, saved, index, order, scratch, row, buffer, rng)
        changes.append(buffer[: row.sum()].copy())
    return {"counts": counts, "changes": np.concatenate(changes)}


@kernel
def impute_tips(tree: Genealogy) -> np.ndarray:
    parent, alleles = tree.parent, tree.alleles
    completed = np.empty((len(parent) // 2, alleles.shape[1]), np.uint16)
    for tip in range(len(completed)):
        for locus in range(alleles.shape[1]):
            completed[tip, locus] = get_inherited_allele(parent, alleles, tip, locus)
    return completed
