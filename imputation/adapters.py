"""Converting the alignments and matrices of scikit-bio and DendroPy, without importing either."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeGuard, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from .errors import InputError

if TYPE_CHECKING:
    import dendropy
    import skbio

_T = TypeVar("_T")
_SKBIO_ALPHABETS = {"DNA": "dna", "RNA": "dna", "Protein": "protein"}  # by class name
_DENDROPY_ALPHABETS = {"dna": "dna", "rna": "dna", "nucleotide": "dna", "protein": "protein"}


class SkbioAlignment(Protocol):
    def iter_positions(self) -> Iterator[object]: ...


class DendropyAlignment(Protocol):
    data_type: str
    character_subsets: Mapping[str, Iterable[int]]


AlignmentLike = xr.DataArray | Mapping[str, str] | SkbioAlignment | DendropyAlignment


class SequenceRecords(NamedTuple):
    """The content of an alignment, before validation."""

    names: list[object]
    sequences: list[str]
    alphabet: str | None = None  # None if it is not declared
    genes: np.ndarray | None = None  # each site's gene


def is_instance(value: object, module_name: str, class_name: str) -> TypeGuard[Any]:
    """``isinstance`` without an import: no instance exists before its module is loaded."""
    return isinstance(value, getattr(sys.modules.get(module_name), class_name, ()))


def make_type_error(value: object, expected: str) -> InputError:
    """Return the error for a ``value`` of an unsupported type."""
    package = type(value).__module__.partition(".")[0]
    message = f"expected {expected}; got {package}.{type(value).__name__}".replace("builtins.", "")
    if isinstance(value, str) or hasattr(value, "__fspath__"):
        message += f"; read {str(value)[:200]!r} with gapmend.storage first"
    return InputError(message)


def extract_sequences(alignment: object) -> SequenceRecords | None:
    """Return the content of a TabularMSA, a DendroPy character matrix or a dict; else None."""
    if is_instance(alignment, "skbio", "TabularMSA"):
        return _extract_tabular_msa(alignment)
    if is_instance(alignment, "dendropy", "CharacterMatrix"):
        return _extract_character_matrix(alignment)
    if isinstance(alignment, Mapping):
        return SequenceRecords(list(alignment), list(map(str, alignment.values())))
    return None


def convert_distance_matrix(matrix: _T) -> _T | pd.DataFrame:
    """Return a scikit-bio or DendroPy matrix as a DataFrame, and any other object unchanged."""
    if to_data_frame := getattr(type(matrix), "to_data_frame", None):  # scikit-bio's matrices
        return to_data_frame(matrix)
    if not is_instance(matrix, "dendropy", "PhylogeneticDistanceMatrix"):
        return matrix
    # The namespace may hold other taxa, and the order of taxon_iter differs between processes.
    mapped_taxa = set(matrix.taxon_iter())
    taxa = [taxon for taxon in matrix.taxon_namespace or () if taxon in mapped_taxa]
    rows = [[_get_distance(matrix, first, second) for second in taxa] for first in taxa]
    names = _get_taxon_labels(taxa)
    return pd.DataFrame(rows, names, names)


def _extract_tabular_msa(msa: "skbio.TabularMSA") -> SequenceRecords:
    if not len(msa):
        return SequenceRecords([], [])
    alphabets = [x for name, x in _SKBIO_ALPHABETS.items() if is_instance(msa[0], "skbio", name)]
    if not alphabets:
        raise InputError(f"expected a TabularMSA of DNA, RNA or Protein; got {msa.dtype.__name__}")
    names, ids = msa.index.tolist(), [sequence.metadata.get("id", "") for sequence in msa]
    # Selecting rows turns the default RangeIndex into an ordinary index of integers.
    if pd.api.types.is_integer_dtype(msa.index) and set(ids) != {""}:
        if "" in ids:
            raise InputError(
                f"sequence {ids.index('') + 1} of the TabularMSA has no metadata['id']; "
                "set it, or put the names in the index"
            )
        names = ids
    return SequenceRecords(names, list(map(str, msa)), alphabets[0])


def _extract_character_matrix(matrix: "dendropy.CharacterMatrix") -> SequenceRecords:
    if matrix.data_type not in _DENDROPY_ALPHABETS:
        raise make_type_error(matrix, "a character matrix of DNA, RNA or protein")
    # A multistate such as (AC) has no one-letter symbol, and is unknown like an ambiguity code.
    sequences = [
        "".join([symbol if len(symbol) == 1 else "?" for symbol in sequence.symbols_as_list()])
        for sequence in matrix.values()
    ]
    subsets = matrix.character_subsets.values()
    sites = sorted((index, str(subset.label)) for subset in subsets for index in subset)
    # The subsets are genes only if every site is in exactly one.
    is_partition = [index for index, _ in sites] == list(range(max(map(len, sequences), default=0)))
    genes = np.array([label for _, label in sites], object) if is_partition else None
    alphabet = _DENDROPY_ALPHABETS[matrix.data_type]
    return SequenceRecords(_get_taxon_labels(matrix), sequences, alphabet, genes)


def _get_taxon_labels(taxa: Iterable["dendropy.Taxon"]) -> list[object]:
    labels = [taxon.label for taxon in taxa]
    if None in labels:
        raise InputError(f"taxon {labels.index(None) + 1} of the DendroPy matrix has no label")
    return labels


def _get_distance(matrix: "dendropy.PhylogeneticDistanceMatrix", *taxa: "dendropy.Taxon") -> object:
    try:
        return matrix.patristic_distance(*taxa)
    except KeyError:  # compile_from_dict accepts an incomplete set of pairs.
        return np.nan
