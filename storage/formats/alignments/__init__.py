"""Read an alignment: one file with its partitions, or a directory with a file for each gene."""

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ....imputation.alignment_schema import (
    RESIDUES,
    as_letters,
    assign_alphabets,
    drop_excluded_sites,
    infer_alphabet,
)
from ....imputation.errors import InputError, check_choice, format_names, prefix_errors
from ...filesystem import streams
from ...filesystem.streams import (
    EmptyFileError,
    Location,
    decode_text,
    redact_url,
    resolve_filesystem,
)
from ..plugins import SNIFF_BYTES, find_plugin, list_plugins, run_plugin
from . import clustal, fasta, nexus, phylip
from .base import AlignmentReader, RawAlignment, Records
from .genes import concatenate_genes, find_concatenations
from .partitions import SiteSets, compute_excluded_mask, map_sites_to_genes, read_partitions

_READERS: dict[str, AlignmentReader] = {  # in order of detection
    "fasta": fasta,
    "nexus": nexus,
    "phylip": phylip,
    "clustal": clustal,
}
_PLUGIN_GROUP = "alignment_formats"
GENE_FILE = re.compile(
    r"(?i)((?!\.|~\$)..*?)\.(fa|fas|fasta|fna|faa|afa|mfa|fst|aln|clw|clustal|phy|phylip"
    r"|nex|nexus|nxs)(\.(gz|bz2|xz|zip))?"
)


class AlignmentFile(NamedTuple):
    alignment: xr.DataArray  # from ``as_letters``, with gaps at the excluded sites
    site_sets: SiteSets
    conversions: Counter[str]  # counts by description


def read_alignment(
    location: Location, partitions: Location | None = None, *, format: str | None = None
) -> xr.DataArray:
    r"""Read an alignment in FASTA, PHYLIP, NEXUS, Clustal or a plugin's format.

    Parameters
    ----------
    location
        A path or an fsspec URL: a file, or a directory with a file for each gene.
    partitions
        A RAxML partition file or NEXUS sets, which override the alignment's own.
    format
        The name of a plugin to use, or of a built-in format to bypass plugins.

    Returns
    -------
    xarray.DataArray
        Residues on ``(taxon, site)``, with the coordinate ``gene`` if genes are defined. Sites
        that the file excludes are gaps, flagged by the coordinate ``excluded``. The attribute
        ``notes`` lists each conversion, and ``alphabet`` is ``dna``, ``protein`` or ``mixed``.
        A mixed alignment has the coordinate ``is_protein``.

    Examples
    --------
    >>> import fsspec
    >>> fsspec.filesystem("memory").pipe("example.fasta", b">a\nACGT\n>b\nAC-T")
    >>> read_alignment("memory://example.fasta").shape
    (2, 4)
    """
    if format is not None:
        check_choice("format", format, list_formats())
    if is_directory(location):
        if partitions is not None:
            raise InputError("partitions cannot be used with a directory; its files are the genes")
        return _read_directory(location, format)
    with streams.open_input(location) as data:
        file = parse_alignment(data, format)
    return assign_genes(file, location, partitions)


def list_formats() -> list[str]:
    return [*_READERS, *list_plugins(_PLUGIN_GROUP)]


def is_directory(location: Location) -> bool:
    with prefix_errors(redact_url(location)), streams.wrap_parse_errors("a file"):
        filesystem, path = resolve_filesystem(location)
        # fsspec's HTTP filesystem reports any page with links as a directory.
        return "http" not in filesystem.protocol and filesystem.isdir(path)


def detect_format(data: bytes, *, use_plugins: bool = True) -> str | None:
    """Return the name of the file's format, or None if it is not an alignment."""
    if use_plugins and (plugin := find_plugin(_PLUGIN_GROUP, data)):
        return plugin
    # The sniffers match only ASCII, to which UTF-16 reduces without its NUL bytes.
    head = data[:SNIFF_BYTES].replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    name = next((name for name, reader in _READERS.items() if reader.can_read(head, data)), None)
    if not name and re.match(rb"# STOCKHOLM [0-9]", head):
        raise InputError("STOCKHOLM is not supported; convert it to FASTA, PHYLIP or NEXUS")
    return name


def parse_alignment(data: bytes, format: str | None) -> AlignmentFile:
    if format is None or format in _READERS:
        format = detect_format(data, use_plugins=format is None)
    if format is None:
        if not decode_text(data).strip():
            raise EmptyFileError("the file is empty")
        raise InputError("unknown alignment format; expected FASTA, PHYLIP, NEXUS or Clustal")
    if format in _READERS:
        raw = _READERS[format].read_sequences(decode_text(data))
        description = format.upper() + raw.variant
    else:
        result = run_plugin(_PLUGIN_GROUP, format, data, Mapping)  # type: ignore[type-abstract]
        raw, description = RawAlignment([(str(x), str(result[x])) for x in result]), format
    if duplicates := [x for x, count in Counter(x for x, _ in raw.records).items() if count > 1]:
        hint = "; a FASTA name ends at the first space" * (format == "fasta")
        raise InputError(f"duplicate taxa: {format_names(duplicates)}{hint}")
    if not any(sequence for _, sequence in raw.records):
        raise EmptyFileError(f"alignment is empty: {len(raw.records)} taxa, 0 sites")
    sequences, conversions = _remove_aligner_annotations(raw.records)
    alignment = _resolve_dots(as_letters(sequences)).assign_attrs(alphabet=raw.alphabet)
    if raw.is_protein is not None:
        alignment = alignment.assign_coords(is_protein=("site", raw.is_protein))
    excluded = compute_excluded_mask(raw.site_sets, alignment.sizes["site"])
    if excluded_count := int(excluded.sum()):
        alignment.values[:, excluded] = b"-"
        alignment = alignment.assign_coords(excluded=("site", excluded))
        description += f" with {excluded_count:,} sites excluded"
        conversions["Sites excluded by NEXUS commands"] = excluded_count
    return AlignmentFile(alignment.assign_attrs(format=description), raw.site_sets, conversions)


def assign_genes(
    file: AlignmentFile, location: Location, partitions: Location | None
) -> xr.DataArray:
    sets = file.site_sets if partitions is None else read_partitions(partitions)
    notes = [*_describe_conversions(file.conversions), *file.site_sets.notes]
    alignment = file.alignment
    with prefix_errors(redact_url(partitions or location)):
        if sets.error:
            raise InputError(sets.error)
        if sets.partitions:
            genes, gene_notes = map_sites_to_genes(sets.partitions, alignment.sizes["site"])
            alignment = _declare_alphabets(alignment.assign_coords(gene=("site", genes)), sets)
            notes += [*sets.partition_notes, *gene_notes]
    with prefix_errors(redact_url(location)):
        return assign_alphabets(alignment).assign_attrs(notes=notes)


def _declare_alphabets(alignment: xr.DataArray, sets: SiteSets) -> xr.DataArray:
    """Apply the partitions' alphabets if they include both, and infer the undeclared ones.

    Concatenation tools write one placeholder model for all partitions, whatever their alphabet.
    """
    if set(sets.alphabets.values()) != set(RESIDUES):
        return alignment
    gene_of_site, names = pd.factorize(alignment["gene"].values)
    alphabets = [
        sets.alphabets.get(name) or infer_alphabet(alignment.values[:, gene_of_site == index])
        for index, name in enumerate(names)
    ]
    is_protein = np.equal(alphabets, "protein")[gene_of_site]
    return alignment.assign_coords(is_protein=("site", is_protein))


def _remove_aligner_annotations(records: Records) -> tuple[dict[str, str], Counter[str]]:
    """Remove MAFFT's prefix for a reverse complement, and convert MACSE's frameshifts to gaps."""
    names, sequences, conversions = {name for name, _ in records}, {}, Counter[str]()
    for name, sequence in records:
        # If the file also has the unprefixed name, these are two sequences.
        if (unprefixed := name.removeprefix("_R_")) and unprefixed not in names:
            name = unprefixed
            conversions["MAFFT prefixes (_R_) removed from names"] += 1
        if "!" in sequence:
            conversions["MACSE frameshifts (!) read as gaps"] += sequence.count("!")
        sequences[name] = sequence.replace("!", "-")
    return sequences, conversions


def _describe_conversions(conversions: Counter[str]) -> list[str]:
    return [f"{description}: {count:,}." for description, count in conversions.items()]


def _resolve_dots(alignment: xr.DataArray) -> xr.DataArray:
    """Treat "." as a match to the first sequence if explicit matches are rare, else as a gap."""
    residues = alignment.values
    is_dot = residues.view(np.uint8) == ord(".")
    if not is_dot.any():
        return alignment
    is_match = np.char.isalpha(residues[0]) & (residues[1:] == residues[0])
    if is_dot[0].any() or is_match.sum() >= 0.05 * is_dot.sum():
        return alignment
    return alignment.copy(data=np.where(is_dot, residues[0], residues))


def _read_directory(location: Location, format: str | None) -> xr.DataArray:
    filesystem, path = resolve_filesystem(location)
    names = sorted(x.rstrip("/").rpartition("/")[2] for x in filesystem.ls(path, detail=False))
    gene_names = {match[0]: match[1] for match in map(GENE_FILE.fullmatch, names) if match}
    files: dict[str, AlignmentFile] = {}
    declared_alphabets = set[str | None]()
    for name in gene_names:
        url = f"{str(location).rstrip('/')}/{name}"
        stream = streams.open_input_chunks(url, streams.MAX_IN_MEMORY_BYTES)
        with stream as chunks, suppress(EmptyFileError):  # A trimmer may remove every sequence.
            file = parse_alignment(streams.join_chunks(chunks), format)
            files[name] = file._replace(alignment=assign_alphabets(file.alignment))
            declared_alphabets.add(file.alignment.attrs["alphabet"])
    with prefix_errors(redact_url(location)):
        if not files:
            raise InputError("the directory has no alignment file, such as .fasta, .phy or .nex")
        concatenations = find_concatenations({name: x.alignment for name, x in files.items()})
        genes, conversions = {}, Counter[str]()
        for name in (name for name in files if name not in concatenations):
            if (gene := gene_names[name]) in genes:
                raise InputError(f"{name}: duplicate file for the gene {gene!r}; remove one")
            genes[gene] = drop_excluded_sites(files[name].alignment)
            conversions += files[name].conversions
        alignment = concatenate_genes(genes, has_declared_dna="dna" in declared_alphabets)
    unrecognised = [name for name in names if name not in gene_names and not name.startswith(".")]
    skipped = {
        "files without an alignment extension": unrecognised,
        "empty files": [name for name in gene_names if name not in files],
        "concatenations of the other files": concatenations,
    }
    notes = [f"Skipped {kind}: {format_names(x, 20)}." for kind, x in skipped.items() if x]
    notes += _describe_conversions(conversions)
    return alignment.assign_attrs(format="a directory of genes", notes=notes)
