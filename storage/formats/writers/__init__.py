"""Writers of the output files. Each gives its file as an iterable of bytes."""

from .binary import serialise_h5mu, serialise_parquet
from .nexus_trees import format_nexus_trees
from .parts import PartitionedFile, plan_matrix_parts, read_region
from .text import (
    format_delimited,
    format_imputed_table,
    format_layer_table,
    format_phylip,
    format_square_csv,
    get_input_dims,
    iter_layer_frames,
)

__all__ = [
    "PartitionedFile",
    "format_delimited",
    "format_imputed_table",
    "format_layer_table",
    "format_nexus_trees",
    "format_phylip",
    "format_square_csv",
    "get_input_dims",
    "iter_layer_frames",
    "plan_matrix_parts",
    "read_region",
    "serialise_h5mu",
    "serialise_parquet",
]
