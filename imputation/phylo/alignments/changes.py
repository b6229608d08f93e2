"""Comparison of an alignment with the sequences of a previous result."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import xarray as xr

from ...alignment_schema import ALIGNMENT_DIMS, RESIDUES, UNKNOWN
from ...schema import PAIR
from ...update import FIT_SETTINGS, compare_genes, compare_settings
from ..distances.changes import Reuse, get_previous_distances, record_update
from .genes import GeneDistanceCache
from .substitution_models import DistanceModel, TileEstimator

_REFERENCE_COUNT = 15
# With other columns, a sequence has changed if its differences from the reference taxa deviate
# by this multiple of the typical deviation, or by this fraction.
_DEVIATION_MULTIPLE, _MAX_DEVIATION_FRACTION = 8, 0.25


class AlignmentChanges(NamedTuple):
    previous: xr.Dataset  # empty if there is none, or it cannot be used
    sources: np.ndarray  # each taxon's index in it; -1 if the taxon is added or changed
    has_same_sites: bool  # The retained taxa have the same columns, in the same genes.
    attrs: dict[str, object]  # of the new result

    @property
    def is_identical(self) -> bool:
        is_complete = len(self.sources) == self.previous.sizes.get("taxon")
        return self.has_same_sites and is_complete and bool((self.sources >= 0).all())

    def get_reuse(self, is_masked: np.ndarray) -> Reuse:
        """A taxon is placed again if more or fewer of its sequences are masked than before."""
        counts = self.previous["masked"].values.sum(axis=1)[self.sources]
        return Reuse(self.previous, np.where(counts == is_masked.sum(axis=1), self.sources, -1))

    def reorder_previous(self) -> xr.Dataset:
        """Return a copy of an identical whole result, with the taxa in their current order."""
        return self.previous.compute().isel(dict.fromkeys(PAIR, self.sources)).copy(deep=True)


def list_settings(alignment: xr.DataArray, **options: object) -> dict[str, object]:
    """Return the attribute ``fit_settings``, which a previous result must share."""
    settings = {name: np.asarray(value).tolist() for name, value in options.items()}
    alphabet = alignment.attrs["alphabet"]
    return settings | {"alphabet": alphabet, "partitioned": "gene" in alignment.coords}


def describe_input(
    taxa: np.ndarray, genes: GeneDistanceCache, gene_names: np.ndarray, settings: dict[str, object]
) -> xr.Dataset:
    """Return the part of a result that ``find_changes`` reads."""
    variables = {
        "states": (ALIGNMENT_DIMS, genes.states),
        "gene_of_site": ("site", genes.gene_of_site),
    }
    return xr.Dataset(variables, {"taxon": taxa, "gene": gene_names}, {FIT_SETTINGS: settings})


def find_changes(
    previous: xr.Dataset | xr.DataTree | None, current: xr.Dataset
) -> AlignmentChanges:
    """``current`` is from ``describe_input``, or is a result of ``impute_alignment``."""
    taxa, attrs = current.indexes["taxon"], {FIT_SETTINGS: current.attrs[FIT_SETTINGS]}
    unused = AlignmentChanges(xr.Dataset(), np.full(len(taxa), -1), False, attrs)
    if previous is None:
        return unused
    previous = get_previous_distances(previous)
    sources = previous.indexes["taxon"].get_indexer(taxa)
    shared, reason = np.flatnonzero(sources >= 0), _compare_settings(previous, current)
    changed, has_same_sites = shared[:0], False
    if "states" in previous and len(shared):
        old, new = previous["states"].values[sources[shared]], current["states"].values[shared]
        changed = shared[is_changed := find_changed_rows(old, new)]
        has_same_sites = np.array_equal(old[~is_changed], new[~is_changed]) and all(
            np.array_equal(previous[x].values, current[x].values) for x in ("gene_of_site", "gene")
        )
    sources[changed] = -1
    reason, record = record_update(previous, taxa, changed, reason, "sequences")
    attrs |= record  # in place, so ``unused`` has it too
    return unused if reason else AlignmentChanges(previous, sources, has_same_sites, attrs)


def find_changed_rows(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Compare the same taxa's states, by the strictest test that most of the rows pass."""
    for is_changed in _iter_row_comparisons(old, new):
        if is_changed.mean() <= 0.5:
            break
    return is_changed


def _iter_row_comparisons(old: np.ndarray, new: np.ndarray) -> Iterator[np.ndarray]:
    if has_same_shape := old.shape == new.shape:
        yield (old != new).any(axis=1)
    # Realignment moves only the gaps.
    rows = zip(old, new, strict=True)
    yield np.array([not np.array_equal(x[x != UNKNOWN], y[y != UNKNOWN]) for x, y in rows])
    if not has_same_shape:
        # The columns that a SNP alignment gains are constant in the earlier taxa, so their counts
        # of differences are equal. Trimming other columns changes all counts by a similar factor.
        old_counts, new_counts = _count_differences(old), _count_differences(new)
        scale = np.median((new_counts + 1) / (old_counts + 1))
        deviation = np.median(np.abs(new_counts - scale * old_counts), axis=1)
        limit = _MAX_DEVIATION_FRACTION * np.median(new_counts)
        yield deviation > min(_DEVIATION_MULTIPLE * np.median(deviation), limit)


def _count_differences(states: np.ndarray) -> np.ndarray:
    """Return taxa x reference taxa: the number of sites with different residues."""
    is_dna = (states + np.uint8(1)).max() <= len(RESIDUES["dna"])  # UNKNOWN wraps to 0.
    model = DistanceModel("p", len(RESIDUES["dna" if is_dna else "protein"]))
    rows = np.arange(len(states))
    references = rows[:: -(-len(rows) // _REFERENCE_COUNT)]
    distance, sites = TileEstimator(states, model).compute_tile(rows, references, len(rows))
    return np.nan_to_num(distance * sites).round()


def _compare_settings(previous: xr.Dataset, current: xr.Dataset) -> str:
    if FIT_SETTINGS in previous.attrs and "states" not in previous:
        return "the previous result is not from an alignment"
    settings = current.attrs[FIT_SETTINGS]
    if (reason := compare_settings(previous.attrs, settings)) or not settings["partitioned"]:
        return reason
    return compare_genes(previous.indexes["gene"], current.indexes["gene"])
