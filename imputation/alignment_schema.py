"""The labelled array of an alignment, and its input validation."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

from .adapters import AlignmentLike, SequenceRecords, extract_sequences, make_type_error
from .errors import InputError, check_choice
from .pair_schema import check_sharded_taxon_count
from .schema import MAX_CELLS, as_labels, check_unique

ALIGNMENT_DIMS = ("taxon", "site")
UNKNOWN = 255  # the state of a gap or an ambiguity code
MIXED = "mixed"  # the attribute ``alphabet`` of DNA and protein genes together
RESIDUES = {"dna": "ACGT", "protein": "ACDEFGHIKLMNPQRSTVWY"}
ALPHABET_NAMES = {"dna": "DNA", "protein": "protein", MIXED: "DNA and protein"}  # for messages
_UNKNOWN_SYMBOLS = {"dna": "RYWSKMBDHVNXO-?.~", "protein": "BZJXUO*-?.~"}
_MIN_DNA_RESIDUES, _MIN_DNA_SITES = 100, 30  # A smaller protein gene could resemble DNA.
_MIN_PROTEIN_SYMBOLS = 10  # that are not DNA symbols, in a protein gene among DNA genes
_IGNORED, _NUCLEOTIDE, _N, _AMBIGUITY, _OTHER = range(5)  # symbol classes
_CELLS_PER_BATCH = 2**20
_UPPER_CASE = np.frombuffer(bytes(range(256)).upper(), np.uint8)


def as_alignment(sequences: AlignmentLike) -> xr.DataArray:
    """Return upper-case bytes on ``ALIGNMENT_DIMS``, with the attribute ``alphabet``.

    The optional coordinates ``gene`` and ``excluded`` give each site's gene, and the sites to drop.
    If ``alphabet`` is ``MIXED``, the result has ``gene``, and the coordinate ``is_protein``.
    """
    return assign_alphabets(as_letters(sequences))


def as_letters(sequences: AlignmentLike) -> xr.DataArray:
    """Return the array of ``as_alignment``, before its alphabets are inferred and validated."""
    if records := extract_sequences(sequences):
        sequences = _stack_records(records)
    if not isinstance(sequences, xr.DataArray) or set(sequences.dims) != set(ALIGNMENT_DIMS):
        raise make_type_error(
            sequences,
            "a dict of sequences by name, a DataArray on taxon and site, a scikit-bio TabularMSA "
            "or a DendroPy character matrix",
        )
    if sequences.dims != ALIGNMENT_DIMS:  # ``transpose`` deep-copies each site's gene name.
        sequences = sequences.transpose(*ALIGNMENT_DIMS)
    sequences = drop_excluded_sites(sequences)
    check_alignment_size(*sequences.shape)
    check_unique("taxa", taxa := as_labels(sequences["taxon"].values.tolist()))
    letters = _translate_letters(np.asarray(sequences.values, "S1"), _UPPER_CASE)
    coords = {"taxon": taxa}
    if "gene" in sequences.coords:
        indices, names = pd.factorize(sequences["gene"].values, use_na_sentinel=False)
        coords["gene"] = "site", names.astype(str).astype(object)[indices]
    if "is_protein" in sequences.coords:
        coords["is_protein"] = "site", sequences["is_protein"].values.astype(bool)
    # The constructor would deep-copy each site's gene name.
    alignment = xr.DataArray(letters.view("S1"), dims=ALIGNMENT_DIMS, attrs=dict(sequences.attrs))
    return alignment.assign_coords(coords)


def assign_alphabets(alignment: xr.DataArray) -> xr.DataArray:
    """Set the alphabets of a result of ``as_letters``, and validate its symbols.

    The coordinate ``is_protein`` takes precedence over the attribute ``alphabet``, and that over
    inference, except that a gene of a protein alignment may be inferred to be DNA.
    """
    if "is_protein" in alignment.coords:
        is_protein = alignment["is_protein"].values
    elif not alignment.attrs.get("alphabet") and not _find_invalid_symbol(alignment.values, "dna"):
        return alignment.assign_attrs(alphabet="dna")  # No gene can contradict it.
    else:
        is_protein = _infer_protein_sites(alignment)
    _check_symbols(alignment, is_protein)
    if is_protein.all() or not is_protein.any():
        alignment = alignment.drop_vars("is_protein", errors="ignore")
        return alignment.assign_attrs(alphabet="protein" if is_protein[0] else "dna")
    genes = _split_genes_by_alphabet(alignment, is_protein)
    alignment = alignment.assign_coords(gene=("site", genes), is_protein=("site", is_protein))
    return alignment.assign_attrs(alphabet=MIXED)


def infer_alphabet(letters: np.ndarray) -> str:
    """Return the alphabet of taxa x sites upper-case bytes, taken as one gene."""
    return "dna" if _is_like_dna(_count_symbol_classes(letters).sum(axis=1)) else "protein"


def get_site_alphabets(alignment: xr.DataArray | xr.Dataset) -> np.ndarray:
    """Return ``"dna"`` or ``"protein"`` for each site.

    ``alignment`` is the result of ``as_alignment`` or of ``impute_alignment``.
    """
    if alignment.attrs["alphabet"] == MIXED:
        return np.where(alignment["is_protein"].values, "protein", "dna")
    return np.full(alignment.sizes["site"], alignment.attrs["alphabet"])


def drop_excluded_sites(alignment: xr.DataArray) -> xr.DataArray:
    if "excluded" not in alignment.coords:
        return alignment
    return alignment.isel(site=~alignment["excluded"].values).drop_vars("excluded")


def encode_states(alignment: xr.DataArray) -> np.ndarray:
    """Return each letter's index in the ``RESIDUES`` of its site's alphabet, or ``UNKNOWN``."""
    if (alphabet := alignment.attrs["alphabet"]) != MIXED:
        return _encode_letters(alignment.values, alphabet)
    states = _encode_letters(alignment.values, "dna")
    np.copyto(
        states, _encode_letters(alignment.values, "protein"), where=alignment["is_protein"].values
    )
    return states


def check_alignment_size(taxon_count: int, site_count: int) -> None:
    check_sharded_taxon_count(taxon_count)
    size = f"{taxon_count:,} taxa by {site_count:,} sites"
    if not taxon_count or not site_count:
        raise InputError(f"the alignment is empty: {size}")
    if taxon_count * site_count > MAX_CELLS:
        raise InputError(f"an alignment of {size} exceeds the limit of {MAX_CELLS:,} cells")


def _stack_records(records: SequenceRecords) -> xr.DataArray:
    check_unique("taxa", taxa := as_labels(records.names))
    lengths = pd.Series(map(len, records.sequences), taxa, int)
    check_alignment_size(len(taxa), max(lengths, default=0))
    modal_length = lengths.value_counts(sort=False).idxmax()
    if len(unequal := lengths[lengths != modal_length]):
        raise InputError(
            f"{unequal.index[0]!r} ends at site {unequal.iloc[0]:,}, and "
            f"{(lengths == modal_length).idxmax()!r} at site {modal_length:,}; "
            "align the sequences first"
        )
    for taxon, text in zip(taxa, records.sequences, strict=True):
        if not text.isascii():
            site = [letter.isascii() for letter in text].index(False)
            raise InputError(f"{taxon!r}, site {site + 1:,}: {text[site]!r} is not a residue")
    letters = np.empty((len(taxa), modal_length), "S1")
    for rows in _iter_row_batches(letters):
        batch = np.frombuffer("".join(records.sequences[rows]).encode(), "S1")
        letters[rows] = batch.reshape(letters[rows].shape)
    coords = {"taxon": taxa} | ({} if records.genes is None else {"gene": ("site", records.genes)})
    return xr.DataArray(letters, coords, ALIGNMENT_DIMS, attrs={"alphabet": records.alphabet})


def _translate_letters(letters: np.ndarray, lookup: np.ndarray) -> np.ndarray:
    """Return ``lookup[letters]`` without converting each byte to a 64-bit index."""
    translated, table = np.empty(letters.shape, np.uint8), lookup.tobytes()
    for rows in _iter_row_batches(letters):
        batch = np.frombuffer(letters[rows].tobytes().translate(table), np.uint8)
        translated[rows] = batch.reshape(translated[rows].shape)
    return translated


def _encode_letters(letters: np.ndarray, alphabet: str) -> np.ndarray:
    residues, lookup = RESIDUES[alphabet], np.full(256, UNKNOWN, np.uint8)
    lookup[list(residues.encode())] = range(len(residues))
    if alphabet == "dna":
        lookup[ord("U")] = lookup[ord("T")]
    return _translate_letters(letters, lookup)


def _count_symbol_classes(letters: np.ndarray) -> np.ndarray:
    """Return symbol classes x sites counts, with 0 for the class ``_IGNORED``."""
    lookup = np.full(256, _OTHER, np.uint8)
    lookup[list(_UNKNOWN_SYMBOLS["dna"].encode())] = _AMBIGUITY
    lookup[list(b"ACGTU")], lookup[ord("N")], lookup[list(b"X-?.~")] = _NUCLEOTIDE, _N, _IGNORED
    counts = np.zeros((_OTHER + 1, letters.shape[1]), int)
    count_type = np.min_scalar_type(len(letters))
    batch_size = _CELLS_PER_BATCH // len(letters) + 1
    for start in range(0, letters.shape[1], batch_size):
        classes = _translate_letters(letters[:, start : start + batch_size], lookup)
        for label in range(_NUCLEOTIDE, _OTHER + 1):
            counts[label, start : start + batch_size] = (classes == label).sum(0, count_type)
    return counts


def _is_like_dna(counts: np.ndarray) -> np.ndarray:
    """``counts`` has the symbol classes on its first axis."""
    return (counts[_OTHER] == 0) | (counts[_NUCLEOTIDE] + counts[_N] >= 0.9 * counts.sum(axis=0))


def _infer_protein_sites(alignment: xr.DataArray) -> np.ndarray:
    """Infer each gene's alphabet if a large gene contradicts that of the whole alignment."""
    declared, site_count = alignment.attrs.get("alphabet"), alignment.sizes["site"]
    if declared:
        check_choice("alphabet", declared, [*RESIDUES, MIXED])
    if declared == "dna" or (declared == "protein" and "gene" not in alignment.coords):
        return np.full(site_count, declared == "protein")
    site_counts = _count_symbol_classes(alignment.values)
    is_protein = declared == "protein" or not _is_like_dna(site_counts.sum(axis=1))
    if "gene" in alignment.coords:
        gene_of_site = pd.factorize(alignment["gene"].values)[0]
        counts = np.array([np.bincount(gene_of_site, row) for row in site_counts])
        is_dna_gene = _is_like_dna(counts)
        if is_protein:
            is_contradicting = is_dna_gene & (counts[_NUCLEOTIDE] >= _MIN_DNA_RESIDUES)
            is_contradicting &= np.bincount(gene_of_site) >= _MIN_DNA_SITES
        else:  # A few stray letters in a small DNA gene are an error.
            is_contradicting = ~is_dna_gene & (counts[_OTHER] >= _MIN_PROTEIN_SYMBOLS)
        if is_contradicting.any() or declared == MIXED:
            return ~is_dna_gene[gene_of_site]
    return np.full(site_count, is_protein)


def _find_invalid_symbol(letters: np.ndarray, alphabet: str) -> bytes:
    """Return the first byte that is not a symbol of ``alphabet``, if there is one."""
    valid = f"U{RESIDUES[alphabet]}{_UNKNOWN_SYMBOLS[alphabet]}".encode()
    batches = (letters[rows].tobytes() for rows in _iter_row_batches(letters))
    return next(filter(None, (batch.translate(None, valid) for batch in batches)), b"")[:1]


def _iter_row_batches(letters: np.ndarray) -> Iterator[slice]:
    """A batch's copies stay in the processor's cache, and need no new pages."""
    step = _CELLS_PER_BATCH * len(letters) // max(1, 4 * letters.size) + 1
    return (slice(start, start + step) for start in range(0, len(letters), step))


def _check_symbols(alignment: xr.DataArray, is_protein: np.ndarray) -> None:
    letters = alignment.values.view(np.uint8)
    for alphabet, is_selected in {"dna": ~is_protein, "protein": is_protein}.items():
        selected = letters if is_selected.all() else letters.compress(is_selected, axis=1)
        if invalid := _find_invalid_symbol(selected, alphabet):
            row, site = divmod(((letters == invalid[0]) & is_selected).argmax(), letters.shape[1])
            taxon, symbol = alignment["taxon"].values[row], chr(invalid[0])
            kind = ALPHABET_NAMES[alphabet]
            raise InputError(f"{taxon!r}, site {site + 1:,}: {symbol!r} is not a {kind} symbol")


def _split_genes_by_alphabet(alignment: xr.DataArray, is_protein: np.ndarray) -> np.ndarray:
    """Return each site's gene name, with the alphabet appended if the gene has both alphabets."""
    labels = np.array([ALPHABET_NAMES["dna"], ALPHABET_NAMES["protein"]], object)[1 * is_protein]
    if "gene" not in alignment.coords:
        return labels + " sites"
    genes = alignment["gene"].values.astype(object)
    indices = pd.factorize(genes)[0]
    is_split = (np.bincount(indices, is_protein) % np.bincount(indices) > 0)[indices]
    genes[is_split] += " (" + labels[is_split] + ")"
    return genes
