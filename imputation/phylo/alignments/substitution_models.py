"""Pairwise distances between sequences, under each substitution model."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ...alignment_schema import RESIDUES
from ...execution import SERIAL, Runner
from ...kernels.bits import count_bits
from ...kernels.jit import kernel
from ...registry import PROTEIN_MODELS, parse_model
from .protein_distances import ProteinDistanceEstimator

MIN_SHARED_SITES = 30
_A, _C, _G, _T, _PURINE, _PYRIMIDINE, _ANY = *range(6), -1  # bit plane indices
_COMPARISONS_PER_TASK, _MAX_TASKS = 10**9, 16  # Comparisons are pairs times sites.
_COUNT_BATCH_SIZE = 2**19
_MAX_POOLED_TAXA = 80
_SATURATION_DISTANCE = 10  # substitutions per site, above which the likelihood is flat


class DistanceModel(NamedTuple):
    """A substitution model, and the constant sites that the alignment omits."""

    name: str  # such as ``tn93`` or ``k80+g0.5``
    residue_count: int
    constant_ratios: tuple[float, ...] = ()  # for each residue, per site of the input alignment
    is_estimated: bool = False  # If so, distances are per site of the input alignment.

    @property
    def length_ratio(self) -> float:
        """The length of the full alignment over that of the input alignment."""
        return 1 + sum(self.constant_ratios)


class MixedModel(NamedTuple):
    """A model for the DNA sites and one for the protein sites, without omitted constant sites."""

    dna: DistanceModel
    protein: DistanceModel
    is_protein: np.ndarray  # for each site
    constant_ratios: tuple[float, ...] = ()
    is_estimated: bool = False
    length_ratio: float = 1

    @property
    def name(self) -> str:
        return f"{self.dna.name}/{self.protein.name}"

    @classmethod
    def from_name(cls, name: str, is_protein: np.ndarray) -> "MixedModel":
        """``name`` is ``DNA/PROTEIN``, as from ``resolve_model``."""
        dna, protein = map(DistanceModel, name.split("/"), map(len, RESIDUES.values()))
        return cls(dna, protein, is_protein)


AlignmentModel = DistanceModel | MixedModel


def get_min_sites(site_count: int) -> float:
    """Return how many sites a pair must share to have a distance."""
    return min(MIN_SHARED_SITES, 0.6 * site_count)


def compute_pairwise_distances(
    states: np.ndarray, model: AlignmentModel, runner: Runner = SERIAL
) -> tuple[np.ndarray, np.ndarray]:
    """Return each pair's distance (NaN for too few sites, inf if saturated) and shared sites."""
    if isinstance(model, MixedModel):
        return _compute_mixed_distances(states, model, runner)
    taxon_count, task = len(states), partial(_compute_block, TileEstimator(states, model))
    task_count = min(taxon_count * states.size // 2 // _COMPARISONS_PER_TASK + 1, _MAX_TASKS)
    bounds = taxon_count * np.sqrt(np.linspace(0, 1, task_count + 1))  # equal triangle areas
    spans = list(pairwise(np.unique(bounds.round().astype(int)).tolist()))
    distance, sites = np.zeros((taxon_count,) * 2), np.zeros((taxon_count,) * 2, np.int32)
    for block in runner.map("distances", task, spans):
        _, row_count, stop = block.shape
        distance[stop - row_count : stop, :stop], sites[stop - row_count : stop, :stop] = block
    return distance + np.tril(distance, -1).T, sites + np.tril(sites, -1).T


def _compute_block(estimator: "TileEstimator", span: tuple[int, int]) -> np.ndarray:
    """Return the distances and site counts of a row range, with 0 above the diagonal."""
    block = estimator.compute_tile(np.arange(*span), np.arange(span[1]), diagonal=span[0])
    block[0], block[1] = np.tril(block[0], span[0] - 1), np.tril(block[1], span[0])
    return block


def _compute_mixed_distances(
    states: np.ndarray, model: MixedModel, runner: Runner
) -> tuple[np.ndarray, np.ndarray]:
    parts = [compute_pairwise_distances(*part, runner) for part in split_alphabets(states, model)]
    has_both = np.isfinite(parts[0][0] + parts[1][0])
    totals = np.array([distance.sum(where=has_both) for distance, _ in parts])
    rates = totals / totals[1 * model.is_protein].mean() if totals.all() else np.ones(2)
    combined, sites = combine_alphabets(parts, list(rates), get_min_sites(states.shape[1]))
    np.fill_diagonal(combined, 0)
    return combined, sites


def split_alphabets(
    states: np.ndarray, model: AlignmentModel
) -> list[tuple[np.ndarray, DistanceModel]]:
    """Return the states and the model of each alphabet, with DNA first."""
    if not isinstance(model, MixedModel):
        return [(states, model)]
    parts = (~model.is_protein, model.dna), (model.is_protein, model.protein)
    return [(states.compress(is_selected, axis=1), part) for is_selected, part in parts]


def combine_alphabets(
    parts: Sequence[np.ndarray | tuple[np.ndarray, np.ndarray]],
    rates: Sequence[np.ndarray],
    min_sites: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the substitutions per site and the shared sites, from those of each alphabet.

    Each alphabet's sites are weighted by its rate, so a pair that has a distance in only one
    alphabet is on the same scale as the others.
    """
    changes, weights = np.zeros((2, *parts[0][0].shape))
    for (distance, sites), rate in zip(parts, rates, strict=True):
        changes += np.where(is_finite := np.isfinite(distance), distance, 0) * sites
        weights += is_finite * sites * rate
    # Without a finite distance, a pair is saturated if it is so in either alphabet.
    combined = np.divide(
        changes, weights, out=np.fmax(parts[0][0], parts[-1][0]), where=weights > 0
    )
    sites = np.sum([part[1] for part in parts], axis=0, dtype=np.int32)
    combined[sites < min_sites] = np.nan
    return combined, sites


class TileEstimator:
    """The distances between any sequences of one alphabet."""

    def __init__(self, states: np.ndarray, model: DistanceModel) -> None:
        name, gamma_shape = parse_model(model.name)
        self.estimator: DistanceEstimator | ProteinDistanceEstimator
        if name in PROTEIN_MODELS:
            ratios = np.array(model.constant_ratios or [0] * model.residue_count, float)
            self.estimator = ProteinDistanceEstimator(
                states, name, gamma_shape, ratios, _SATURATION_DISTANCE
            )
        else:
            self.estimator = DistanceEstimator(states, model)
        self.scale = model.length_ratio if model.is_estimated else 1
        self.min_sites = get_min_sites(states.shape[1])

    def compute_tile(self, rows: np.ndarray, columns: np.ndarray, diagonal: int) -> np.ndarray:
        """As ``DistanceEstimator.compute_tile``, scaled, and with NaN for too few sites."""
        distance, sites = tile = self.estimator.compute_tile(rows, columns, diagonal)
        distance *= self.scale
        distance[sites < self.min_sites] = np.nan
        return tile


class DistanceEstimator:
    """Bit-packed sequences, and the model parameters that all pairs share."""

    def __init__(self, states: np.ndarray, model: DistanceModel) -> None:
        self.name, self.gamma_shape = parse_model(model.name)
        self.residue_count = residue_count = model.residue_count
        self.min_sites = get_min_sites(states.shape[1])
        self.planes = pack_planes(states, residue_count)
        constant_ratios = np.array(model.constant_ratios or [0] * residue_count)
        totals = np.bitwise_count(self.planes[:residue_count]).sum(axis=1)
        totals = totals + np.outer(constant_ratios, totals.sum(axis=0))
        self.taxon_frequencies = totals / totals.sum(axis=0).clip(1)
        self.frequencies = (totals.sum(axis=1) + 1e-9) / (totals.sum() + 1e-9 * residue_count)
        # A site pattern is a pair of planes, one for each of the two sequences.
        patterns = [(_ANY, _ANY), *((state, state) for state in range(residue_count))]
        if self.name in ("logdet", "paralinear"):
            patterns += [(a, b) for a in range(residue_count) for b in range(residue_count)]
        elif self.name in ("k80", "tn93", "tn93-pooled"):
            patterns += [(_PURINE, _PURINE), (_PYRIMIDINE, _PYRIMIDINE)]
            self.slopes = _build_tn93_slopes(self.frequencies)
        self.patterns = np.array(patterns)
        # A one-site sequence of each residue shows which patterns its constant sites add to.
        constant = pack_planes(np.arange(residue_count, dtype=np.uint8)[:, None], residue_count)
        self.constant_patterns = (constant[:, 0] > 0)[self.patterns].all(axis=1) @ constant_ratios
        if self.name == "tn93-pooled":
            self.rates = self._estimate_pooled_rates()

    def compute_tile(self, rows: np.ndarray, columns: np.ndarray, diagonal: int) -> np.ndarray:
        """Return the distances and site counts, valid up to ``diagonal`` as in ``numpy.tril``."""
        out = np.zeros((2, len(rows), len(columns)))
        row_planes, column_planes = (self.planes.take(x, axis=2) for x in (rows, columns))
        batch_size = _COUNT_BATCH_SIZE // (len(self.patterns) * len(columns) + 1) + 1
        for start in range(0, len(rows), batch_size):
            batch = slice(start, start + batch_size)
            batch_planes = np.ascontiguousarray(row_planes[:, :, batch])
            counts = count_patterns(batch_planes, column_planes, self.patterns, diagonal + start)
            block = out[:, batch, : counts.shape[2]]
            with np.errstate(all="ignore"):
                fractions = self._get_fractions(counts)
                distance = self._apply_model(fractions, rows[batch], columns[: counts.shape[2]])
            block[0] = np.where(np.isfinite(distance), distance.clip(0), np.inf)
            block[1] = counts[0]
        return out

    def _get_fractions(self, counts: np.ndarray) -> np.ndarray:
        """Return each pattern's fraction of the shared sites, omitted constant sites included."""
        fractions = counts[1:] / counts[0]
        if constant_ratio := self.constant_patterns[0]:
            fractions = (fractions.T + self.constant_patterns[1:]).T / (1 + constant_ratio)
        return fractions

    def _apply_model(
        self, fractions: np.ndarray, rows: np.ndarray, columns: np.ndarray
    ) -> np.ndarray:
        size = self.residue_count
        p = _clear_rounding_error(1 - fractions[:size].sum(axis=0))
        match self.name:
            case "p":
                return p
            case "jc69" | "f81":
                max_p = 1 - (1 / size if self.name == "jc69" else (self.frequencies**2).sum())
                return np.where(p, max_p * self._invert_decay(1 - p / max_p), 0)
            case "k80":
                purine, pyrimidine, transversion = _classify_changes(fractions)
                decay = 1 - 2 * (purine + pyrimidine) - transversion
                return self._invert_decay(decay) / 2 + self._invert_decay(1 - 2 * transversion) / 4
            case "tn93":
                return np.tensordot(-self.slopes.sum(axis=0), self._compute_times(fractions), 1)
            case "tn93-pooled":
                changes = _classify_changes(fractions).reshape(3, -1)
                parameters = -self.slopes.sum(axis=1), self.slopes, self.rates, self.gamma_shape
                return _estimate_ml_distances(changes, *parameters).reshape(p.shape)
        joint = np.moveaxis(fractions[size:], 0, -1).reshape(*p.shape, size, -1)
        sign, log_det = np.linalg.slogdet(joint)
        row_term, column_term = (
            np.log(self.taxon_frequencies[:, x]).mean(axis=0) for x in (rows, columns)
        )
        # LogDet assumes equal residue frequencies.
        is_logdet = self.name == "logdet"
        mean_log_frequency = -np.log(size) if is_logdet else (row_term[:, None] + column_term) / 2
        return np.where(sign > 0, mean_log_frequency - log_det / size, np.inf)

    def _invert_decay(self, remaining: np.ndarray) -> np.ndarray:
        """Return the time at which a unit-rate decay from 1 falls to ``remaining``."""
        time = -np.log(np.where(remaining > 1e-12, remaining, 0))
        return self.gamma_shape * np.expm1(time / self.gamma_shape) if self.gamma_shape else time

    def _compute_times(self, fractions: np.ndarray) -> np.ndarray:
        """Return the time of each of TN93's three decays."""
        changes = _classify_changes(fractions)
        return self._invert_decay(1 + np.tensordot(np.linalg.inv(self.slopes), changes, 1))

    def _estimate_pooled_rates(self) -> np.ndarray:
        """Return the rate of each of TN93's decays, pooled over the pairs of a taxon subsample."""
        sample = self.planes[:, :, :: self.planes.shape[2] // _MAX_POOLED_TAXA + 1].copy()
        counts = count_patterns(sample, sample, self.patterns, 0)
        counts = counts[:, counts[0] >= self.min_sites]
        with np.errstate(all="ignore"):
            times = self._compute_times(self._get_fractions(counts))
        is_finite = np.isfinite(times).all(axis=0)
        totals = times[:, is_finite] @ counts[0, is_finite]
        totals += 1e-3 * totals.max() + 1e-9  # An unobserved type of change keeps a positive rate.
        return totals / (-self.slopes.sum(axis=0) @ totals)


def _build_tn93_slopes(frequencies: np.ndarray) -> np.ndarray:
    """Under TN93, the expected ``_classify_changes`` are ``slopes @ (decays - 1)``."""
    a, c, g, t = frequencies
    r, y = a + g, c + t  # purines and pyrimidines
    ag, ct = 2 * a * g / r, 2 * c * t / y
    return np.array([[-ag, 0, ag * y], [0, -ct, ct * r], [0, 0, -2 * r * y]])


def _clear_rounding_error(fractions: np.ndarray) -> np.ndarray:
    """Give identical sequences a distance of exactly 0."""
    return np.where(fractions < 1e-12, 0, fractions)


def _classify_changes(fractions: np.ndarray) -> np.ndarray:
    """Return the fractions of purine transitions, pyrimidine transitions and transversions."""
    a, c, g, t, r, y = fractions
    return _clear_rounding_error(np.array([r - a - g, y - c - t, 1 - r - y]))


def pack_planes(states: np.ndarray, residue_count: int) -> np.ndarray:
    """Return planes x words x taxa: a bit for each site, set if it has the plane's residues."""
    # Plane ``residue_count`` collects the unknown states, until it is overwritten.
    plane_count = residue_count + (3 if residue_count == 4 else 1)
    planes = np.zeros((plane_count, -(-states.shape[1] // 64), len(states)), np.uint64)
    _set_residue_bits(planes, np.ascontiguousarray(states), residue_count)
    if residue_count == 4:
        planes[_PURINE], planes[_PYRIMIDINE] = planes[_A] | planes[_G], planes[_C] | planes[_T]
    planes[_ANY] = np.bitwise_or.reduce(planes[:residue_count])
    return planes


@kernel
def _set_residue_bits(planes: np.ndarray, states: np.ndarray, residue_count: int) -> None:
    for word in range(planes.shape[1]):
        for taxon in range(len(states)):
            row = states[taxon, 64 * word : 64 * word + 64]
            for bit in range(len(row)):
                planes[min(row[bit], residue_count), word, taxon] |= np.uint64(1) << np.uint64(bit)


@kernel
def count_patterns(
    row_planes: np.ndarray, column_planes: np.ndarray, patterns: np.ndarray, diagonal: int
) -> np.ndarray:
    """Count each pattern's sites, for the pairs up to ``diagonal``."""
    row_count = row_planes.shape[2]
    width = min(row_count + diagonal, column_planes.shape[2])
    counts = np.zeros((len(patterns), row_count, width), np.int64)
    for pattern in range(len(patterns)):
        row_plane = row_planes[patterns[pattern, 0]]
        column_plane = column_planes[patterns[pattern, 1]]
        for taxon in range(row_count):
            row = counts[pattern, taxon]
            for word in range(len(row_plane)):
                row_word, column_words = row_plane[word, taxon], column_plane[word]
                for column in range(min(taxon + diagonal + 1, width) if row_word else 0):
                    row[column] += count_bits(row_word & column_words[column])
    return counts


@kernel
def _estimate_ml_distances(
    changes: np.ndarray, limits: np.ndarray, slopes: np.ndarray, rates: np.ndarray, shape: float
) -> np.ndarray:
    """Return each pair's maximum likelihood distance under TN93, by Fisher scoring."""
    distances, decays, derivatives = np.empty(changes.shape[1]), np.empty(3), np.empty(3)
    for pair in range(len(distances)):
        p = changes[0, pair] + changes[1, pair] + changes[2, pair]
        distance = p * (1 + p)
        for _ in range(100 if p > 0 else 0):
            for k in range(3):
                time = rates[k] * distance
                decays[k] = (1 + time / shape) ** -shape if shape else np.exp(-time)
                derivatives[k] = -rates[k] * decays[k] / (1 + time / shape if shape else 1)
            score, information, identity, p_slope = 0.0, 0.0, 1.0, 0.0
            for change in range(3):
                probability, slope = limits[change], 0.0
                for k in range(3):
                    probability += slopes[change, k] * decays[k]
                    slope += slopes[change, k] * derivatives[k]
                score += changes[change, pair] * slope / max(probability, 1e-30)
                information += slope * slope / max(probability, 1e-30)
                identity, p_slope = identity - probability, p_slope + slope
            step = (score - (1 - p) * p_slope / identity) / (information + p_slope**2 / identity)
            distance += min(max(step, -distance / 2), distance)
            if not (abs(step) > 1e-7 * distance and distance < _SATURATION_DISTANCE):
                break
        distances[pair] = distance if distance < _SATURATION_DISTANCE else np.inf
    return distances
