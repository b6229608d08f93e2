"""Infer a matrix's convention from its content. Ambiguous content raises ``InputError``."""

import re

import numpy as np

from ....imputation.errors import InputError
from ...filesystem.streams import Location, redact_url
from ...tables.delimited import DelimitedTable
from . import statistics
from .base import Measure, RawMatrix
from .conventions import infer_scale
from .statistics import compute_similarity_score, get_pair_values, is_integral, sample_submatrix

_SEQUENCE_FILE = re.compile(r"(?i)\.(fa|fna|fas|fsa|fasta|fq|fastq|sketch|msh)(\.\w+)?$")
_SENTINEL_PATTERNS = {9.0: ("iqtree", r"\s9[.,]0{7}\s"), 3.0: ("fasttree", r"\s3[.,]0{6}\s")}
_MIN_DISTINCT_VALUES = 5  # below the maximum, to classify it as a sentinel
_MAX_VIOLATION_RATE = 0.05
_MIN_ANI = 65  # Neither FastANI nor skani reports a lower value.
_WEAK_SCORE, _MODERATE_SCORE, _STRONG_SCORE = 0.2, 0.45, 0.8  # of compute_similarity_score


def infer_convention(
    matrix: RawMatrix, maximum: float, table: DelimitedTable, location: Location
) -> tuple[str, list[str]]:
    """Return the name of a program or a measure, and notes on any remaining uncertainty."""
    is_phylip = matrix.description.startswith("PHYLIP")
    has_file_names = all(_SEQUENCE_FILE.search(taxon) for taxon in matrix.taxa)
    if is_phylip and (program := _detect_program(matrix, maximum, table, location, has_file_names)):
        return program, []
    submatrix = sample_submatrix(matrix.values, matrix.cells)
    candidate = statistics.find_sentinel_candidate(matrix.values, matrix.cells, submatrix, maximum)
    if candidate and candidate.distinct_count >= _MIN_DISTINCT_VALUES:
        submatrix[submatrix == maximum] = np.nan
    if _is_similarity(matrix, maximum, submatrix, expects_distances=is_phylip):
        _check_symmetry(matrix, infer_scale(maximum))
        return "similarity", []
    if is_phylip and has_file_names and maximum <= 1 and "lower" in matrix.description:
        return "mash", []
    if candidate:
        return _classify_maximum(candidate)
    is_stated = is_phylip or matrix.measure or maximum > 100 or 0 in matrix.get_diagonal()
    if is_stated or compute_similarity_score(submatrix) <= -_STRONG_SCORE:
        return "distance", []
    return "distance", ["The values are assumed to be distances. If not, pass --format similarity."]


def _detect_program(
    matrix: RawMatrix,
    maximum: float,
    table: DelimitedTable,
    location: Location,
    has_file_names: bool,
) -> str | None:
    """Identify the program that wrote a PHYLIP matrix by its number format and names."""
    values, path = matrix.values, redact_url(location).lower()
    if ".mldist" in path:
        return "iqtree"
    if maximum in _SENTINEL_PATTERNS and re.search(_SENTINEL_PATTERNS[maximum][1], table.text):
        sampled = get_pair_values(sample_submatrix(values))
        if (sampled == maximum).all() or not is_integral(sampled):
            return _SENTINEL_PATTERNS[maximum][0]
    if maximum <= 1 and table.utf8.startswith(b"\t") and table.delimiter == "\t":
        return "mash"
    has_ani_names = has_file_names or ".matrix" in path
    if maximum > 100 or not (has_ani_names or maximum == 100):
        return None
    decimals = set(map(len, re.findall(r"(?m)\d[.,](\d+)(?=\t|\s*$)", table.text[-20_000:])))
    interior, diagonal = (values > 0) & (values < 100), values.diagonal()
    may_be_identity = not (interior & (values < _MIN_ANI)).any() and not (diagonal == 0).any()
    may_be_distance = not (interior & (values > 100 - _MIN_ANI)).any() and not (diagonal > 0).any()
    if decimals and may_be_identity and may_be_distance and maximum:
        raise InputError(
            "every value is 0 or 100; pass --format skani if they are percent identities, "
            "or --format skani-distance if they are percent distances"
        )
    if decimals and may_be_identity and has_ani_names:
        return "skani" if (values == 0).any() or (diagonal == 100).all() else "fastani"
    has_two_decimals = decimals == {2} and not is_integral(values[interior])
    evidence_count = sum([has_file_names, maximum == 100, has_two_decimals])
    return "skani-distance" if decimals and may_be_distance and evidence_count > 1 else None


def _is_similarity(
    matrix: RawMatrix, maximum: float, submatrix: np.ndarray, *, expects_distances: bool
) -> bool:
    """Decide by the diagonal, then by the stated measure, then by the values' structure."""
    scale, diagonal = infer_scale(maximum), matrix.get_diagonal()
    diagonal = diagonal[diagonal >= 0]
    if (diagonal > 1e-6 * maximum).any():
        # Ignore zeros: a failed self-comparison leaves one among similarities.
        is_at_scale = np.allclose(diagonal[diagonal > 0], scale, rtol=0.01)
        if is_at_scale and np.median(diagonal) > scale / 2 and matrix.measure != "distance":
            return True
        taxon = matrix.taxa[int(np.nanargmax(matrix.get_diagonal()))]
        raise InputError(
            f"{taxon!r} to itself is {diagonal.max():g}, but the diagonal must be all 0 for "
            "distances, or all 1 or 100 for --format similarity; convert other scores to distances"
        )
    if matrix.measure in ("distance", "similarity"):
        return matrix.measure == "similarity"
    measure = _infer_measure(submatrix, maximum, bool(len(diagonal)), expects_distances)
    if matrix.measure == "score" and (measure != "similarity" or maximum < scale / 2):
        raise InputError(
            "the values are similarities of unknown scale; convert them to distances, "
            "or pass --format similarity if identical taxa would have 1 or 100"
        )
    if measure is None:
        kind = "percent identities" if 1 < maximum <= 100 else "similarities"
        raise InputError(
            f"the values, up to {maximum:g}, may be {kind} or distances; "
            "pass --format similarity or --format distance"
        )
    return measure == "similarity"


def _infer_measure(
    submatrix: np.ndarray, maximum: float, has_zero_diagonal: bool, expects_distances: bool
) -> Measure | None:
    """Classify the values by their range and structure. Return None if they are ambiguous."""
    if not len(sampled := get_pair_values(submatrix)):
        return "distance"
    scale, score = infer_scale(maximum), compute_similarity_score(submatrix)
    is_high = maximum <= 100 and np.median(sampled) > scale / 2
    is_in_ani_range = is_high and sampled.min() >= _MIN_ANI * scale / 100
    if has_zero_diagonal:  # Some programs write zeros on the diagonal of identities.
        return None if is_in_ani_range and score >= _STRONG_SCORE else "distance"
    may_be_similarity = maximum <= 100 and not is_integral(sampled)
    may_be_similarity &= bool(is_high or not expects_distances)
    violation_rate = statistics.compute_violation_rate(submatrix)
    is_nonmetric = may_be_similarity and violation_rate > _MAX_VIOLATION_RATE
    if score >= (_MODERATE_SCORE if is_nonmetric else _STRONG_SCORE):
        return "similarity" if may_be_similarity or is_in_ani_range else None
    # The more the range suggests similarities, the more tree-like distances must be.
    if not may_be_similarity or (expects_distances and scale == 1):
        max_score = _STRONG_SCORE if expects_distances else _MODERATE_SCORE
    elif is_in_ani_range or is_nonmetric:
        max_score = -_STRONG_SCORE
    else:
        max_score = -_WEAK_SCORE if is_high else _WEAK_SCORE
    return "distance" if score < max_score else None


def _check_symmetry(matrix: RawMatrix, scale: int) -> None:
    """Reject coverage and containment, which have the diagonal of identities but are asymmetric."""
    values = np.where(matrix.values > 0, matrix.values, np.nan)
    transposed = matrix.cells.transpose(values)
    if (is_asymmetric := np.abs(values - transposed) > 0.05 * scale).any():
        i, j, position = matrix.cells.find_first(is_asymmetric)
        raise InputError(
            f"the matrix is not symmetric: {matrix.taxa[i]!r} to {matrix.taxa[j]!r} is "
            f"{values[position]:g}, but the reverse is {transposed[position]:g}; pass --format "
            "similarity to average them"
        )


def _classify_maximum(candidate: statistics.SentinelCandidate) -> tuple[str, list[str]]:
    """A sentinel is repeated or isolated. 1 and 100 are also valid values of bounded measures."""
    maximum, pair_count, next_value, distinct_count = candidate
    ratio, is_repeated, is_bound = next_value / maximum, pair_count > 1, maximum in (1, 100)
    hint = "pass --format ceiling if it encodes pairs too far to measure"
    note = f"The maximum is exactly {maximum:g}, and is read as a distance; {hint}."
    if distinct_count < _MIN_DISTINCT_VALUES:
        return "distance", [note]
    if ratio < 0.5 or (is_repeated and not is_bound):
        return "ceiling", []
    if ratio < (0.7 if is_bound else 0.9):
        raise InputError(
            f"the maximum is exactly {maximum:g}, and the next value is {next_value:g}; "
            f"{hint}, or --format distance if it is a distance"
        )
    return "distance", [note] * is_repeated
