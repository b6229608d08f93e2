"""The constant sites that an alignment of variable sites omits.

A substitution model corrects the fraction of differing sites for multiple hits, so it needs the
length of the alignment that the sites came from. Without counts from the user, that length is
estimated from the homoplasy: the more sites changed only once, the more never changed.
"""

from collections.abc import Sequence

import numpy as np
import scipy
import xarray as xr
from scipy.special import gammaln

from ...alignment_schema import MIXED, RESIDUES, UNKNOWN
from ...errors import InputError
from ...registry import resolve_model
from ..trees.search import search_local_optimum
from .protein_matrices import PUBLISHED_RESIDUE_ORDER
from .substitution_models import (
    MIN_SHARED_SITES,
    AlignmentModel,
    DistanceModel,
    MixedModel,
    compute_pairwise_distances,
)

ConstantSites = int | Sequence[int] | None

_COUNT_ORDER = {"dna": "ACGT", "protein": PUBLISHED_RESIDUE_ORDER}  # as in IQ-TREE's -fconst
_MAX_TAXA, _MAX_SITES = 400, 20_000  # of the subsample whose homoplasy is counted
_MIN_DISTINCT_SEQUENCES = 3  # With 2 sequences, no site can show a second change.
_MIN_BOUND, _MAX_FRACTION_OF_BOUND, _MAX_CONSTANT_FRACTION = 10, 0.2, 0.3
_MAX_RATIO = 1_000  # constant sites per variable one; at this ratio no correction remains
_MIN_RATIO = 0.05  # Fewer omitted sites would not change the distances.
# Invariable sites do not affect the homoplasy. Real genes, whose rates are heterogeneous, have
# about this fraction of them; above this gamma shape the rates count as uniform.
_INVARIABLE_FRACTION, _UNIFORM_SHAPE = 0.6, 5


def build_distance_model(
    name: str | None, states: np.ndarray, alignment: xr.DataArray, constant_sites: ConstantSites
) -> AlignmentModel:
    """Return the model, with ``constant_sites`` or else an estimate of the omitted sites."""
    name = resolve_model(name, alphabet := alignment.attrs["alphabet"])
    if alphabet == MIXED:
        if constant_sites is not None and np.any(constant_sites):
            raise InputError(
                "constant_sites requires one alphabet, and the alignment has DNA and protein "
                f"genes; got {constant_sites!r}"
            )
        return MixedModel.from_name(name, alignment["is_protein"].values)
    residue_count, site_count = len(RESIDUES[alphabet]), states.shape[1]
    if constant_sites is None:
        counts = np.array([estimate_omitted_sites(states, residue_count)])
    else:
        counts = _validate_counts(constant_sites, alphabet)
    if not counts.any():
        return DistanceModel(name, residue_count)
    if len(counts) == 1:
        totals = np.array([np.count_nonzero(states == state) for state in range(residue_count)])
        counts = counts * totals / max(totals.sum(), 1)
    ratios = tuple((counts / site_count).tolist())
    return DistanceModel(name, residue_count, ratios, is_estimated=constant_sites is None)


def estimate_omitted_sites(states: np.ndarray, residue_count: int) -> float:
    """Return 0 unless the alignment has far fewer constant sites than its homoplasy implies."""
    sample = states[:, :: -(-states.shape[1] // _MAX_SITES)]
    # UNKNOWN wraps to 0, so both extremes ignore it.
    highest, lowest = (sample + np.uint8(1)).max(axis=0), sample.min(axis=0).astype(int) + 1
    constant_count = np.count_nonzero(lowest == highest)
    variable_count = np.count_nonzero(lowest < highest)
    if constant_count >= _MAX_CONSTANT_FRACTION * (constant_count + variable_count):
        return 0
    if not constant_count and variable_count < MIN_SHARED_SITES:  # too short for a gene or a fit
        return _MAX_RATIO * states.shape[1]
    sample = sample[np.sort(np.random.default_rng(0).permutation(len(sample))[:_MAX_TAXA])]
    distance = compute_pairwise_distances(sample, DistanceModel("p", residue_count))[0]
    is_distinct = ~np.tril(distance == 0, -1).any(axis=1) & (distance > 0).any(axis=1)
    if np.count_nonzero(is_distinct) < _MIN_DISTINCT_SEQUENCES:
        return 0
    histogram = np.bincount(count_site_changes(sample, distance, residue_count), minlength=3)
    # The sites that vary only outside the subsample are among its unchanged ones.
    present_count = variable_count - histogram[1:].sum() + constant_count
    # Chao's lower bound holds for any distribution of rates.
    lower_bound = histogram[1] * (histogram[1] - 1) / (2 * (histogram[2] + 1)) - present_count
    if lower_bound < _MIN_BOUND or constant_count > _MAX_FRACTION_OF_BOUND * lower_bound:
        return 0
    ratio = (_estimate_unchanged_count(histogram) - present_count) / sample.shape[1]
    return min(ratio, _MAX_RATIO) * states.shape[1] if ratio >= _MIN_RATIO else 0


def count_site_changes(states: np.ndarray, distance: np.ndarray, residue_count: int) -> np.ndarray:
    """Return each site's Fitch parsimony score on the minimum evolution tree of ``distance``."""
    node, _, sibling, size = search_local_optimum(
        np.nan_to_num(distance, nan=np.nanmax(distance))
    ).edges
    state_sets = np.full(UNKNOWN + 1, 2**residue_count - 1, np.uint32)
    state_sets[:residue_count] = 1 << np.arange(residue_count)
    change_counts = np.zeros(states.shape[1], int)

    def merge_sets(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        shared = left & right
        change_counts[:] += shared == 0
        return np.where(shared, shared, left | right)

    sets: dict[int, np.ndarray] = {}
    for edge in reversed(range(len(node))):
        if size[edge] == 1:
            sets[edge] = state_sets[states[node[edge]]]
        else:
            sets[edge] = merge_sets(sets.pop(edge + 1), sets.pop(sibling[edge + 1]))
    merge_sets(sets[0], state_sets[states[0]])
    return change_counts


def _estimate_unchanged_count(histogram: np.ndarray) -> float:
    """Fit a zero-truncated negative binomial, the count of changes under gamma rates."""
    changes, counts = np.arange(1, len(histogram)), histogram[1:]

    def compute_log_probabilities(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        shape, scale = np.exp(parameters)
        log_zero = -shape * np.log1p(scale)
        log_ratio = gammaln(changes + shape) - gammaln(shape) - changes * np.log1p(1 / scale)
        return log_zero, log_zero + log_ratio - np.log(-np.expm1(log_zero))

    fit = scipy.optimize.minimize(
        lambda x: -counts @ compute_log_probabilities(x)[1] / counts.sum(),
        [0.0, np.log(changes @ counts / counts.sum() - 0.999)],
        method="Nelder-Mead",
        bounds=[(-8, 4), (-15, 8)],
    )
    changed_fraction = -np.expm1(compute_log_probabilities(fit.x)[0])
    changed_fraction *= 1 - _INVARIABLE_FRACTION / (1 + (np.exp(fit.x[0]) / _UNIFORM_SHAPE) ** 2)
    return float(counts.sum() * (1 / changed_fraction - 1))


def _validate_counts(constant_sites: int | Sequence[int], alphabet: str) -> np.ndarray:
    """Return the total, or the counts in the order of ``RESIDUES``."""
    counts, order = np.atleast_1d(constant_sites), _COUNT_ORDER[alphabet]
    is_valid = counts.dtype.kind in "iu" and counts.shape in ((1,), (len(order),))
    if not is_valid or min(counts) < 0:
        raise InputError(
            f"constant_sites must be one total, or {len(order)} counts in the order "
            f"{','.join(order)}, as non-negative integers; got {constant_sites!r}"
        )
    return counts if len(counts) == 1 else counts[[order.index(x) for x in RESIDUES[alphabet]]]
