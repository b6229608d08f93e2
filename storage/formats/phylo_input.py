"""Read the input of a phylogenetics job: distances, an alignment, gene trees or allele profiles."""

from collections.abc import Sequence
from itertools import chain

import xarray as xr

from ...imputation import registry
from ...imputation.alignment_schema import drop_excluded_sites
from ...imputation.errors import InputError, check_choice
from ...imputation.pair_schema import expand_pairs
from ..filesystem.streams import Location, join_chunks, open_input_chunks
from . import alignments, distances, gene_trees, profiles
from .plugins import find_plugin

PhyloInput = xr.DataArray | xr.Dataset  # Gene trees and sparse distances are Datasets.
MATRIX, ALIGNMENT = "a distance matrix", "an alignment"
GENE_TREES, PROFILES = "a set of gene trees", "a table of allele profiles"
_KIND_OF_FORMAT = {"newick": GENE_TREES, profiles.FORMAT: PROFILES}


def read_phylo_input(
    location: Location,
    format: str | None = None,
    partitions: Location | None = None,
    *,
    cutoff: float | None = None,
    columns: Sequence[str] = (),
) -> PhyloInput:
    """Return the result of the input's reader. An alignment's excluded sites are dropped.

    A pair table of more than ``MAX_WHOLE_TAXA`` taxa is returned as by ``read_pairs``.
    """
    alignment_formats = alignments.list_formats()
    if format is not None:
        formats = [*distances.list_formats(), *alignment_formats, *_KIND_OF_FORMAT]
        check_choice("format", format, dict.fromkeys(formats))
    if alignments.is_directory(location):
        kind = _detect_directory_kind(location, format)
        _check_options(kind, partitions, cutoff, columns)
        if kind == GENE_TREES:
            return gene_trees.read_gene_trees(location)
        gene_format = format if format in alignment_formats else None
        return alignments.read_alignment(location, partitions, format=gene_format)
    with open_input_chunks(location) as chunks:  # Read once, since the file may be a pipe.
        data, later_chunks = distances.read_input_data(chunks, location, format, columns)
        kind = _detect_file_kind(data, format, has_columns=bool(columns))
        _check_options(kind, partitions, cutoff, columns)
        if kind == MATRIX:
            result = distances.parse_distances(
                data, later_chunks, location, format, cutoff, list(columns)
            )
            is_small = result.sizes["taxon"] <= registry.MAX_WHOLE_TAXA
            return expand_pairs(result) if is_small and isinstance(result, xr.Dataset) else result
        data = join_chunks(chain([data], later_chunks or ()))
        if kind == GENE_TREES:
            return gene_trees.parse_gene_trees(data)
        if kind == PROFILES:
            return profiles.parse_profiles(data)
        file = alignments.parse_alignment(data, format)
    return drop_excluded_sites(alignments.assign_genes(file, location, partitions))


def _detect_directory_kind(location: Location, format: str | None) -> str:
    if format == profiles.FORMAT:
        raise InputError(f"format {format} needs one file; the input is a directory")
    if format is None and gene_trees.is_gene_tree_directory(location):
        return GENE_TREES
    return _KIND_OF_FORMAT.get(format or "", ALIGNMENT)


def _detect_file_kind(data: bytes, format: str | None, *, has_columns: bool) -> str:
    if format in _KIND_OF_FORMAT:
        return _KIND_OF_FORMAT[format]
    if format in (None, "nexus") and gene_trees.is_gene_tree_data(data) and not _has_plugin(data):
        return GENE_TREES
    if format not in (None, *distances.list_formats()):
        return ALIGNMENT
    if format in (None, *alignments.list_formats()) and alignments.detect_format(data):
        return ALIGNMENT
    is_detected = format is None and not has_columns and not _has_plugin(data)
    return PROFILES if is_detected and profiles.detect_profiles(data) else MATRIX


def _has_plugin(data: bytes) -> bool:
    return any(find_plugin(group, data) for group in ("alignment_formats", "distance_formats"))


def _check_options(
    kind: str, partitions: Location | None, cutoff: float | None, columns: Sequence[str]
) -> None:
    if partitions is not None and kind != ALIGNMENT:
        raise InputError(f"partitions need an alignment; the input is {kind}")
    if (cutoff is not None or columns) and kind != MATRIX:
        raise InputError(f"cutoff and columns apply to distances; the input is {kind}")
