"""Placing new isolates in a previous genealogy, and redrawing only those that they affect."""

from collections.abc import Iterable
from functools import partial

import numpy as np
import xarray as xr

from ...errors import format_names
from ...execution import Runner
from ...update import FIT_SETTINGS, Update, compare_settings
from ..distances.components import iter_slices
from .calls import ABSENT_ALLELE, CallMap, Calls, match_calls
from .counts import pack_loci, unpack_loci
from .draws import AlleleDraws, count_draws, impute_tips, run_chains, run_sweep
from .genealogy import Genealogy
from .model import fit_model
from .placement import move_subtrees
from .saved_genealogy import restore_genealogy

_RADIUS = 3  # in branches from an inserted or pruned isolate
_MAX_CLADE_SIZE = 4  # Such a clade has many loci that no member has, and is redrawn as a whole.
_MOVED_LEVELS = 3  # of a redrawn tip's ancestors
_WARM_UP_SWEEPS = 4
_MAX_DRAW_RATIO = 2  # of the saved draws to those of a full fit, which falls as the table grows


def compare_profiles(
    previous: xr.Dataset, calls: Calls, settings: dict[str, object]
) -> tuple[Update, CallMap | None]:
    """Return what changed, and the map from ``previous`` unless everything must be refitted."""
    earlier, reason = previous.indexes["taxon"], compare_settings(previous.attrs, settings)
    is_present = earlier.isin(calls.taxa)
    create_update = partial(Update.from_names, earlier, calls.taxa)
    if "called_loci" not in previous:
        if FIT_SETTINGS in previous.attrs:
            reason = "the previous input was not a table of allele profiles"
        return create_update([], reason), None
    mapping, loci = match_calls(Calls.from_dataset(previous), calls), previous.indexes["locus"]
    reasons = [reason] * bool(reason)
    for names, others, verb in ((calls.loci, loci, "added"), (loci, calls.loci, "removed")):
        if len(differing := names[~names.isin(others)]):
            reasons.append(f"loci were {verb} ({format_names(differing, 3)})")
    if 2 * np.count_nonzero(mapping.taxa >= 0) < len(calls.taxa):
        reasons.append("most isolates are new or have a changed call")
    changed = earlier[is_present & (mapping.taxa < 0)].tolist()
    return create_update(changed, ", and ".join(reasons)), None if reasons else mapping


def update_draws(
    previous: xr.Dataset,
    mapping: CallMap,
    alleles: np.ndarray,
    insertions: tuple[np.ndarray, np.ndarray],
    seed: int,
    runner: Runner,
) -> tuple[Genealogy, AlleleDraws, np.ndarray]:
    """Return the genealogy, the draws, and the mask of the isolates whose draws are new.

    ``insertions`` has the new and changed isolates in order, and each isolate's nearest neighbour.
    """
    tip_count, (new_tips, neighbours) = len(alleles), insertions
    tree, siblings = restore_genealogy(previous, mapping, alleles)
    model = fit_model(tree, alleles.max(axis=0).astype(np.int64))
    is_pruned, rng = mapping.taxa < 0, np.random.default_rng([seed, 2])
    pruned_loci = np.zeros((np.count_nonzero(is_pruned), alleles.shape[1]), bool)
    pruned_loci[:, mapping.loci] = unpack_loci(
        previous["called_loci"].values[is_pruned], alleles.shape[1]
    )
    is_drawn = _mark_affected_tips(tree, siblings[is_pruned], pack_loci(pruned_loci))

    move_subtrees(tree, model, new_tips, neighbours, rng)
    for _ in range(_WARM_UP_SWEEPS):
        run_sweep(tree, model, _list_moved_nodes(tree, new_tips), rng)
    is_drawn |= _mark_affected_tips(tree, new_tips, tree.called[new_tips])
    if len(new_tips):  # They may connect groups, between which there was no distance.
        is_drawn[mapping.taxa[~is_pruned & (previous["group"].values > 0)]] = True

    draw_count = previous.sizes["draw"]
    if len(new_tips) and draw_count > _MAX_DRAW_RATIO * count_draws(tree):
        draw_count = count_draws(tree)
    saved = _convert_draws(AlleleDraws.from_dataset(previous), mapping, tip_count, draw_count)
    is_drawn |= (saved.completed_alleles == ABSENT_ALLELE).any(axis=1)
    if is_drawn.any():
        is_drawn = _impute_clades(tree, is_drawn)
        saved.completed_alleles[is_drawn] = impute_tips(tree)[is_drawn]
        nodes = _list_moved_nodes(tree, np.flatnonzero(is_drawn))
        saved = run_chains(tree, model, saved, is_drawn, nodes, seed, runner)
    return tree, saved, is_drawn


def _convert_draws(
    draws: AlleleDraws, mapping: CallMap, taxon_count: int, draw_count: int
) -> AlleleDraws:
    """Return the draws under the current indices and codes. A new isolate has no changes."""
    old_count, locus_count = draws.completed_alleles.shape
    rows = np.flatnonzero(mapping.taxa >= 0)
    completed = np.zeros((taxon_count, locus_count), np.uint16)
    old_loci = np.argsort(mapping.loci)
    for batch in iter_slices(len(rows)):
        codes = draws.completed_alleles[rows[batch]][:, old_loci]
        completed[mapping.taxa[rows[batch]]] = mapping.convert_codes(old_loci, codes)
    columns = np.linspace(0, draws.change_start.shape[1], draw_count, endpoint=False, dtype=int)
    starts, stops = np.zeros((2, taxon_count, draw_count), np.int64)
    for target, source in ((starts, draws.change_start), (stops, draws.change_stop)):
        target[mapping.taxa[rows]] = source[np.ix_(rows, columns)]

    # A novel allele's code exceeds the isolate count, and an absent allele becomes a novel one.
    is_novel = (codes := draws.change_allele.astype(np.int32)) > old_count
    known = mapping.convert_codes(draws.change_locus, codes * ~is_novel)
    novel = taxon_count + codes - old_count * is_novel
    codes = np.where(is_novel | (known == ABSENT_ALLELE), novel, known).astype(np.uint16)
    loci = mapping.loci.astype(np.uint16)[draws.change_locus]
    result = AlleleDraws(completed, starts, stops, loci, codes).compact_changes()
    if (np.diff(mapping.loci) < 0).any():
        cells = np.arange(starts.size).repeat((stops - starts).ravel())
        order = np.lexsort((result.change_locus, cells))
        return AlleleDraws(*result[:3], result.change_locus[order], result.change_allele[order])
    return result


def _mark_affected_tips(tree: Genealogy, nodes: np.ndarray, loci: np.ndarray) -> np.ndarray:
    """Mark the tips near ``nodes``, and those whose nearest call at some locus is or was there.

    ``loci`` has the bit set of the calls that were attached, or detached, at each of ``nodes``.
    """
    parent, children, _, called, _ = tree
    root, clades = len(parent) - 1, []
    for node, bits in zip(nodes.tolist(), loci, strict=True):
        clades += [node] if (bits & ~called[node]).any() else []
        while parent[node] != root and bits.any():
            sibling = children[parent[node]].sum() - node
            bits, node = bits & ~called[sibling], parent[node]
            clades += [sibling] if bits.any() else []
    is_near = np.zeros(len(parent) + 1, bool)  # The last entry is for the index -1.
    is_near[nodes] = True
    for _ in range(_RADIUS):
        near = np.flatnonzero(is_near[:-1])
        is_near[parent[near]] = is_near[children[near]] = True
    return is_near[: len(parent) // 2] | _mark_tips_below(tree, clades)


def _impute_clades(tree: Genealogy, is_drawn: np.ndarray) -> np.ndarray:
    """Add the other tips of each small clade that has a drawn tip."""
    tip_count = len(is_drawn)
    sizes = np.r_[np.ones(tip_count, int), np.full(tip_count, _MAX_CLADE_SIZE + 1)]
    nodes = np.flatnonzero(is_drawn)
    for _ in range(_MAX_CLADE_SIZE - 1):
        sizes[tip_count:-1] = sizes[tree.children[tip_count:-1]].sum(axis=1)
    for _ in range(_MAX_CLADE_SIZE - 1):
        nodes = np.where(sizes[tree.parent[nodes]] <= _MAX_CLADE_SIZE, tree.parent[nodes], nodes)
    return _mark_tips_below(tree, nodes)


def _mark_tips_below(tree: Genealogy, roots: Iterable[int]) -> np.ndarray:
    is_marked, nodes = np.zeros(len(tree.parent), bool), np.fromiter(roots, int)
    while len(nodes):
        is_marked[nodes] = True
        nodes = np.unique(tree.children[nodes])
        nodes = nodes[(nodes >= 0) & ~is_marked[nodes]]
    return is_marked[: len(is_marked) // 2]


def _list_moved_nodes(tree: Genealogy, tips: np.ndarray) -> np.ndarray:
    """Return ``tips`` and their nearest ancestors, without the root."""
    levels, root = [tips], len(tree.parent) - 1
    for _ in range(_MOVED_LEVELS):
        parents = tree.parent[levels[-1]]
        levels.append(parents[parents != root])
    return np.unique(np.concatenate(levels))
