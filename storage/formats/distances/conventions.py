"""The sentinel, scale and units of each program's values, and their conversion to distances."""

import re
from math import comb
from typing import NamedTuple

import numpy as np
import xarray as xr

from ....imputation.errors import InputError
from ....imputation.matrix_cells import MatrixCells, PairCells, count_pairs
from ....imputation.pair_schema import SEARCH_VARIABLES, validate_pairs
from ....imputation.schema import PAIR, MissingReason, as_distances, as_labels
from .base import RawMatrix
from .statistics import is_integral


class ProgramConvention(NamedTuple):
    sentinel: float | None = None  # the number that encodes a missing value
    reason: MissingReason = MissingReason.TOO_FAR  # what the sentinel means
    scale: int = 1  # 100 for percentages
    is_similarity: bool = False
    blank_is_sentinel: bool = False  # whether a blank or NA also has that reason
    units: str | None = None  # of the distances after conversion


_SUBSTITUTIONS = "substitutions per site"
_TREE_BUILDER = ProgramConvention(reason=MissingReason.TOO_FAR_OR_NO_OVERLAP, units=_SUBSTITUTIONS)
_ANI = ProgramConvention(sentinel=0, scale=100, is_similarity=True, units="1 - ANI")
PROGRAMS = {
    "iqtree": _TREE_BUILDER._replace(sentinel=9, blank_is_sentinel=True),
    "fasttree": _TREE_BUILDER._replace(sentinel=3),
    "mash": ProgramConvention(sentinel=1, blank_is_sentinel=True, units="Mash distance"),
    "fastani": _ANI,  # Its NA may be a pair that was not compared.
    "skani": _ANI._replace(blank_is_sentinel=True),
    "skani-distance": _ANI._replace(sentinel=100, is_similarity=False, blank_is_sentinel=True),
}
MEASURES = ("distance", "similarity", "ceiling")  # program-independent conventions

# Units by a pattern that must match all of ``normalise_value_name(RawMatrix.value_name)``.
_DIFFERENCE = r"(dist(ance)?s?|diff(erence)?s?)"
_SIMILARITY_UNITS = {
    r"(\w+ )?(ortho|fast)?ani[bmu]?( percent)?": "1 - ANI",
    r"(\w+ )?aai( percent)?": "1 - AAI",
    r"(percent )?(identity|[pf]ident)( percent)?": "1 - identity",
    r"dst|mibs": "1 - IBS",  # PLINK's identity by state
}
_COUNT_UNITS = {
    rf"(pairwise )?(sn[pv]s|sn[pv] ({_DIFFERENCE}|count))": "SNPs",  # also snp-dists' index name
    rf"(allele|allelic|[cw]gmlst) {_DIFFERENCE}": "allele differences",  # also cgmlst-dists'
}
_DISTANCE_UNITS = {
    rf"mash {_DIFFERENCE}": "Mash distance",
    r"mdist": "1 - IBS",
    r"(no|number) of differences": "differences",
    r"p distance": "differences per site",
    r"(jukes cantor|kimura parameter|tajima nei|tamura (nei|parameter)|poisson( correction)?"
    r"|maximum composite likelihood|dayhoff|jones taylor thornton( jtt)?)( model)?": _SUBSTITUTIONS,
}


def get_convention(name: str, maximum: float) -> ProgramConvention:
    """Return a program's convention, or a measure's for a matrix with this ``maximum``."""
    if name == "similarity":
        return ProgramConvention(sentinel=0, scale=infer_scale(maximum), is_similarity=True)
    if name == "ceiling":
        # Programs that correct for saturation also assign their ceiling to pairs without overlap.
        reason = (
            MissingReason.TOO_FAR if maximum in (1, 100) else MissingReason.TOO_FAR_OR_NO_OVERLAP
        )
        return ProgramConvention(maximum, reason)
    return PROGRAMS.get(name, ProgramConvention())


def infer_scale(maximum: float) -> int:
    """Return 1 for fractions and 100 for percentages."""
    return 1 if maximum <= 1 + 1e-6 else 100


def normalise_value_name(name: str) -> str:
    return " ".join(re.findall(r"[a-z]+", name.lower().replace("%", " percent ")))


def convert_matrix(
    matrix: RawMatrix, convention: ProgramConvention, cutoff: float | None
) -> xr.DataArray | xr.Dataset:
    """Modify ``matrix.values`` into distances, and list each conversion in the attribute ``notes``.

    ``cutoff`` is in the file's units. A pair table's result is a pair Dataset.
    """
    values, cells, notes = matrix.values, matrix.cells, list(matrix.notes)
    is_sparse = isinstance(cells, PairCells)
    is_censored = convention.is_similarity or convention.blank_is_sentinel or cutoff is not None
    blank_reason = MissingReason.MISSING
    if convention.blank_is_sentinel or (cutoff is not None and not is_sparse):
        blank_reason = convention.reason if cutoff is None else MissingReason.TOO_FAR
    unlisted_reason = MissingReason.TOO_FAR if is_censored else MissingReason.MISSING
    if convention.blank_is_sentinel:
        unlisted_reason = blank_reason
    reason = np.full(values.shape, blank_reason, np.int8)
    searched = matrix.searched if is_censored and not np.all(matrix.searched) else None
    if searched is not None and not is_sparse:
        reason[~(np.outer(*searched) | np.outer(*searched[::-1]))] = MissingReason.NOT_COMPARED

    def report_count(subject: str, label: MissingReason, count: int) -> None:
        if count:
            notes.append(f"{subject} is read as {label!s}: {_format_pair_count(count)}.")

    def mark_missing(subject: str, mask: np.ndarray, label: MissingReason) -> None:
        """Remove the values in ``mask``, and report the pairs left without any."""
        if mask.any():
            values[mask], reason[mask] = np.nan, label
            report_count(
                subject, label, count_pairs(mask & cells.transpose(np.isnan(values)), cells)
            )

    if (sentinel := convention.sentinel) is not None:
        mark_missing(f"The value {sentinel:g}", values == sentinel, convention.reason)
    if (values < 0).any():
        is_negative = _find_negative_sentinels(matrix, convention)
        mark_missing("A negative value", is_negative, MissingReason.TOO_FAR_OR_NO_OVERLAP)
    if cutoff is not None:
        _check_cutoff(values, convention, cutoff)
        notes.append(f"Pairs without a value are read as too far: beyond the cutoff of {cutoff:g}.")
    elif unlisted_reason == MissingReason.TOO_FAR:
        report_count("An absent row", unlisted_reason, _count_unlisted_pairs(cells, searched))
    elif not is_censored and (count := _count_unlisted_pairs(cells, searched)):
        notes.append(
            f"The table has no row for {_format_pair_count(count)}. If its program omits the "
            "pairs beyond a cutoff, pass that value as --cutoff, so that they count as too far."
        )
    if convention.is_similarity or convention.scale != 1:
        values, note = _rescale_matrix(values, cells, convention)
        notes.append(note)
        cutoff = cutoff and float(_convert_to_distances(np.array(cutoff), convention))
    attrs = {"units": _infer_units(convention, matrix.value_name, values), "cutoff": cutoff}
    if isinstance(cells, PairCells):
        attrs["unlisted_reason"] = unlisted_reason
        pairs = validate_pairs(as_labels(matrix.taxa), cells, values, reason, attrs)
        for name, mask in zip(SEARCH_VARIABLES, () if searched is None else searched, strict=False):
            pairs[name] = "taxon", mask
        return pairs.assign_attrs(notes=notes)
    coords = dict.fromkeys(PAIR, np.array(matrix.taxa, object)) | {"reason": (PAIR, reason)}
    return as_distances(xr.DataArray(values, coords, PAIR, attrs=attrs)).assign_attrs(notes=notes)


def _count_unlisted_pairs(cells: MatrixCells, searched: np.ndarray | None) -> int:
    """Count the pairs without a row, except those of two queries or of two references."""
    if not isinstance(cells, PairCells):
        return 0
    count = comb(cells.taxon_count, 2) - len(cells.first) + len(cells.diagonal_pairs)
    return count if searched is None else count - sum(comb(int((~x).sum()), 2) for x in searched)


def _find_negative_sentinels(matrix: RawMatrix, convention: ProgramConvention) -> np.ndarray:
    """Return the mask of the negative sentinels of PHYLIP, ape and MEGA."""
    values = matrix.values
    values[(values < 0) & (values > -1e-9)] = 0  # rounding error
    is_negative = values < 0
    bound = 1 if convention.is_similarity else 0.1 * np.fmax.reduce(values, axis=None, initial=0)
    is_estimate = is_negative & (values > -min(1, bound))
    if is_estimate.any() and not matrix.description.startswith("MEGA"):
        i, j, position = matrix.cells.find_first(is_estimate)
        hint = "write 0 if it is an estimate just below zero, or NA if it is a missing value"
        if convention.is_similarity:
            hint = "a similarity cannot be negative; convert correlations to distances"
        raise InputError(
            f"{matrix.taxa[i]!r} to {matrix.taxa[j]!r} is {values[position]:g}: {hint}"
        )
    return is_negative


def _check_cutoff(values: np.ndarray, convention: ProgramConvention, cutoff: float) -> None:
    finite = values[np.isfinite(values)]
    extreme = finite.min(initial=cutoff) if convention.is_similarity else finite.max(initial=cutoff)
    if extreme != cutoff:
        raise InputError(f"the value {extreme:g} is beyond cutoff={cutoff:g}; use the file's units")


def _rescale_matrix(
    values: np.ndarray, cells: MatrixCells, convention: ProgramConvention
) -> tuple[np.ndarray, str]:
    scale, is_similarity = convention.scale, convention.is_similarity
    maximum = np.fmax.reduce(values, axis=None, initial=0)
    if maximum > scale * (1 + 1e-6):
        raise InputError(f"expected percentages or fractions; got the value {maximum:g}")
    if is_similarity and scale == 100 and 0 < maximum <= 1:
        raise InputError("the values are not percentages; pass --format similarity for fractions")
    # The two directions are separate estimates, so they differ by more than rounding error.
    transposed = cells.transpose(values)
    mean = (np.fmin(values, transposed) + np.fmax(values, transposed)) / 2
    diagonal = cells.get_diagonal(distances := _convert_to_distances(mean, convention))
    cells.fill_diagonal(distances, diagonal * (diagonal > 0.01))
    kind = "percent " * (scale == 100) + ("similarities" if is_similarity else "distances")
    formula = "1 - " * is_similarity + ("value/100" if scale == 100 else "value")
    averaged = " The two directions of a pair are averaged." * bool((values > transposed).any())
    return distances, f"The values are {kind}: distance = {formula}.{averaged}"


def _convert_to_distances(values: np.ndarray, convention: ProgramConvention) -> np.ndarray:
    distances = convention.scale - values if convention.is_similarity else values
    return (distances / convention.scale).round(12).clip(0)


def _format_pair_count(count: int) -> str:
    return f"{count:,} pair{'' if count == 1 else 's'}"


def _infer_units(convention: ProgramConvention, value_name: str, values: np.ndarray) -> str | None:
    """Return the units of the converted ``values``, or None if the file does not state them."""
    name = normalise_value_name(value_name)

    def match_units(patterns: dict[str, str]) -> str | None:
        return next((units for x, units in patterns.items() if re.fullmatch(x, name)), None)

    if convention.units or convention.is_similarity:
        return convention.units or match_units(_SIMILARITY_UNITS) or "1 - similarity"
    if units := match_units(_COUNT_UNITS):  # A fractional "SNP distance" may be a count per site.
        return units if is_integral(values[~np.isnan(values)]) else None
    return match_units(_DISTANCE_UNITS)
