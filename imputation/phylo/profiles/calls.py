"""The encoding of allele calls, and their comparison with those of a previous result."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ..distances.components import iter_slices
from .counts import pack_loci, unpack_loci

ABSENT_ALLELE = np.uint16(2**16 - 1)  # the code of an earlier allele that no isolate has now


class Calls(NamedTuple):
    taxa: pd.Index
    loci: pd.Index
    alleles: np.ndarray  # taxa x loci: codes from 1 in order of appearance, or 0 if missing
    numbers: np.ndarray  # the input's number for each code from 0, locus by locus

    @classmethod
    def from_profiles(cls, profiles: xr.DataArray, is_used: np.ndarray) -> "Calls":
        loci, numbers = np.flatnonzero(is_used), []
        codes = np.empty((len(profiles), len(loci)), np.uint16)
        for batch in iter_slices(len(loci)):
            columns = np.pad(profiles.values[:, loci[batch]].T, [(0, 0), (1, 0)])
            indices, distinct = zip(*map(pd.factorize, columns), strict=True)
            codes[:, batch] = np.array(indices, np.uint16)[:, 1:].T
            numbers.append(np.concatenate(distinct))
        indexes = profiles.indexes
        return cls(indexes["taxon"], indexes["locus"][loci], codes, np.concatenate(numbers))

    @classmethod
    def from_dataset(cls, result: xr.Dataset) -> "Calls":
        is_called = unpack_loci(result["called_loci"].values, result.sizes["locus"])
        alleles, numbers = result["completed_alleles"].values, result["allele_number"].values
        return cls(result.indexes["taxon"], result.indexes["locus"], alleles * is_called, numbers)

    def to_dataset(self) -> xr.Dataset:
        """The draws replace ``completed_alleles`` if any call is missing."""
        variables = {
            "completed_alleles": (("taxon", "locus"), self.alleles),
            "called_loci": (("taxon", "locus_word"), pack_loci(self.alleles > 0)),
            "allele_number": ("allele", self.numbers),
        }
        return xr.Dataset(variables, {"locus": self.loci.values})

    @property
    def offsets(self) -> np.ndarray:
        """The index in ``numbers`` of each locus's code 0."""
        return np.flatnonzero(self.numbers == 0)


class CallMap(NamedTuple):
    """From the previous result's indices and codes to the current ones. -1 marks an absent one."""

    taxa: np.ndarray  # also -1 for an isolate with a changed call
    loci: np.ndarray
    codes: np.ndarray  # parallel to the previous ``Calls.numbers``
    offsets: np.ndarray

    def convert_codes(self, loci: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """``loci`` are the previous indices, and broadcast against ``codes``."""
        return self.codes[self.offsets[loci] + codes]


def match_calls(previous: Calls, current: Calls) -> CallMap:
    """Find the isolates whose calls are the same, at the loci of both.

    Renumbering a locus's alleles is no change: the numbers of hashes depend on the rows' order.
    """
    taxa, loci = current.taxa.get_indexer(previous.taxa), current.loci.get_indexer(previous.loci)
    current_loci, previous_loci = (np.cumsum(x.numbers == 0) - 1 for x in (current, previous))
    keys = pd.Index(current_loci << 32 | current.numbers)
    indices = keys.get_indexer(pd.Index(loci[previous_loci] << 32 | previous.numbers))
    codes = np.where(indices < 0, ABSENT_ALLELE, indices - current.offsets[loci][previous_loci])
    mapping = CallMap(taxa, loci, codes.astype(np.uint16), previous.offsets)

    rows, shared_loci = np.flatnonzero(taxa >= 0), np.flatnonzero(loci >= 0)
    is_changed, bounds = np.zeros(len(rows), bool), np.r_[mapping.offsets, len(codes)]
    for batch in iter_slices(len(shared_loci)):
        columns = shared_loci[batch]
        old, new = previous.alleles[:, columns][rows], current.alleles[:, loci[columns]][taxa[rows]]
        differs = mapping.convert_codes(columns, old) != new
        for index in np.flatnonzero(differs.any(axis=0)):
            locus_codes = mapping.codes[bounds[columns[index]] : bounds[columns[index] + 1]]
            _match_by_majority(old[:, index], new[:, index], locus_codes)
            is_changed |= locus_codes[old[:, index]] != new[:, index]
    taxa[rows[is_changed]] = -1
    return mapping


def _match_by_majority(old: np.ndarray, new: np.ndarray, codes: np.ndarray) -> None:
    """Make ``codes`` a one-to-one map by the most isolates. A tie keeps the existing entry."""
    is_called = (old > 0) & (new > 0)
    keys, counts = np.unique_counts(old[is_called].astype(int) << 16 | new[is_called])
    sources, targets = keys >> 16, keys & 0xFFFF
    order = np.lexsort((codes[sources] != targets, -counts))
    for values in (sources, targets):
        order = order[np.sort(np.unique(values[order], return_index=True)[1])]
    codes[1:], codes[sources[order]] = ABSENT_ALLELE, targets[order]
