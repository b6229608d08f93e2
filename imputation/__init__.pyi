from .errors import InputError as InputError
from .evaluation.cohort_simulation import simulate_cohort as simulate_cohort
from .evaluation.supermatrix_simulation import simulate_supermatrix as simulate_supermatrix
from .omics.analysis.differential.abundance import (
    compute_differential_abundance as compute_differential_abundance,
)
from .omics.analysis.network import build_network as build_network
from .omics.auto.cohort import CohortModel as CohortModel
from .omics.blocks.model import BlockModel as BlockModel
from .omics.impute import impute_omics as impute_omics
from .omics.transformer import CohortImputer as CohortImputer
from .phylo.alignments.distances import sequence_distances as sequence_distances
from .phylo.alignments.impute import impute_alignment as impute_alignment
from .phylo.alignments.sharded import impute_large_alignment as impute_large_alignment
from .phylo.clusters import compute_clusters as compute_clusters
from .phylo.distances.impute import impute_distances as impute_distances
from .phylo.distances.outliers import find_outlier_distances as find_outlier_distances
from .phylo.gene_trees.concordance import compute_gene_concordance as compute_gene_concordance
from .phylo.gene_trees.impute import impute_gene_trees as impute_gene_trees
from .phylo.likelihood.refine import RefinedTree as RefinedTree
from .phylo.likelihood.refine import refine_tree as refine_tree
from .phylo.profiles.impute import impute_profiles as impute_profiles
from .phylo.queries import get_distances as get_distances
from .phylo.queries import get_pair_distances as get_pair_distances
from .phylo.sharded.impute import impute_pairs as impute_pairs
from .phylo.support import bootstrap as bootstrap
from .phylo.support import branch_stability as branch_stability
from .phylo.trees.build import build_tree as build_tree
from .phylo.trees.score import robinson_foulds as robinson_foulds
