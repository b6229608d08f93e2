from .formats.alignments import read_alignment
from .formats.design import read_design
from .formats.distances import read_distances, read_pairs
from .formats.gene_trees import read_gene_trees
from .formats.layers import read_annotated_layer, read_layer
from .formats.newick import read_tree
from .formats.priors import read_prior, read_sample_sheet, read_targets
from .formats.profiles import read_profiles
from .stores.result_store import open_store

__all__ = [
    "open_store",
    "read_alignment",
    "read_annotated_layer",
    "read_design",
    "read_distances",
    "read_gene_trees",
    "read_layer",
    "read_pairs",
    "read_prior",
    "read_profiles",
    "read_sample_sheet",
    "read_targets",
    "read_tree",
]
