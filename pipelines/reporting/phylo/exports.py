"""The files of a phylogenetics job."""

from collections.abc import Iterable
from pathlib import Path
from shutil import disk_usage

import xarray as xr

from ....imputation import registry
from ....imputation.errors import InputError
from ....imputation.resources import format_bytes
from ....storage.filesystem.operations import is_local
from ....storage.filesystem.streams import resolve_filesystem
from ....storage.formats import writers
from ....storage.formats.distances.taxon_names import escape_taxon_names
from ...config import PhyloConfig
from ..results import Summary, format_count
from .annotated_tree import ANNOTATED_TREE, format_annotated_tree
from .imputed_pairs import format_imputed_pairs
from .tiles import format_computed_matrix

MAX_EXPORT_BYTES = 2**40
_BYTES_PER_CELL = {"phylip": 20, "csv": 20, "pairs": 45}  # of the square matrix


def list_files(
    config: PhyloConfig, taxon_count: int, *, has_outliers: bool, has_branches: bool
) -> list[str]:
    formats = {*config.export, *["phylip", "pairs"] * (taxon_count <= registry.MAX_TAXA)}
    is_written = {
        "distances.phy": "phylip" in formats,
        "tree.nwk": True,
        ANNOTATED_TREE: True,
        "imputed_pairs.tsv": "pairs" in formats,
        "outliers.tsv": has_outliers,
        "branches.tsv": has_branches,
        "clusters.tsv": config.cluster_thresholds,
        "cluster_history.tsv": config.cluster_thresholds and config.previous,
        "new_taxa.tsv": config.previous,
        "distances.csv": "csv" in formats,
    }
    return [name for name in is_written if is_written[name]]


def check_export_size(config: PhyloConfig, input_summary: Summary) -> None:
    """Refuse dense files that exceed ``MAX_EXPORT_BYTES`` or the local disk's free space."""
    if (taxon_count := input_summary["taxa"]) <= registry.MAX_TAXA or not config.export:
        return
    size = sum(_BYTES_PER_CELL[name] for name in set(config.export)) * taxon_count**2
    limit, description = MAX_EXPORT_BYTES, "the limit is"
    filesystem, path = resolve_filesystem(config.output)
    if is_local(filesystem):
        directory = next(x for x in (Path(path), *Path(path).parents) if x.exists())
        limit, description = min((limit, description), (disk_usage(directory).free, "the disk has"))
    if size > limit:
        raise InputError(
            f"export {','.join(config.export)} would write about {format_bytes(size)} for "
            f"{taxon_count:,} taxa, and {description} {format_bytes(limit)}; omit it, and read the "
            "pairs that you need with gapmend query"
        )


def export_file(store: xr.DataTree, name: str) -> Iterable[bytes]:
    distances = store.children["distances"].to_dataset()
    if name == "tree.nwk":
        return (text.encode() for text in store.children["trees"].dataset["newick"].values)
    if name == ANNOTATED_TREE:
        return format_annotated_tree(store)
    if name == "imputed_pairs.tsv":
        return format_imputed_pairs(distances, store.attrs["summary"].get("max_listed_distance"))
    format_matrix = writers.format_phylip if name == "distances.phy" else writers.format_square_csv
    if "distance" not in distances:
        return format_computed_matrix(format_matrix, distances)
    return format_matrix(distances["distance"])


def describe_escaped_names(taxa: list[str]) -> list[str]:
    escaped = [(x, y) for x, y in zip(taxa, escape_taxon_names(taxa), strict=True) if x != y]
    return [
        f"distances.phy has {format_count(len(escaped), 'escaped name')}, such as {text} for "
        f"{name!r}, which gapmend decodes when it reads the file. --export csv writes names with "
        "their spaces."
        for name, text in escaped[:1]
    ]
