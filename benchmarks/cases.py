"""The cases that speed.py times. Their sizes keep the whole run near 20 minutes on 2 cores."""

from collections.abc import Mapping
from typing import NamedTuple

import peer_timing
from workloads import (
    Workload,
    make_block_layer,
    make_cohort_with_priors,
    make_experiment,
    make_gene_trees,
    make_layer_formats,
    make_pair_table,
    make_profiles,
    make_real_alignment,
    make_real_cohort,
    make_real_layer,
    make_real_matrix,
    make_regulated_cohort,
    make_simulated_alignment,
    make_simulated_cohort,
)

GROWTH_FACTOR = 10


class Case(NamedTuple):
    name: str
    small: Workload | None  # None if only a large input takes this path
    large: Workload
    options: Mapping[str, object] = {}
    peers: tuple[peer_timing.Peer, ...] = ()
    # If set, ``previous`` is the result for the input without this many taxa or samples.
    omitted_count: int | None = None
    has_large_flow: bool = False  # Otherwise only ``--all-flows`` times the large input's flow.


class GrowthCase(NamedTuple):
    name: str
    usual: Workload
    exponents: Mapping[str, int]  # for each size or option to grow: that of the work it needs
    options: Mapping[str, object] = {}


_MATRIX, _PAIRS = make_real_matrix(taxa=30), make_pair_table(taxa=20_100)
_MATRICES = _MATRIX, make_real_matrix(taxa=400)
_ALIGNMENTS = make_real_alignment(name="spiders37"), make_real_alignment(name="chameleons203")
_PROFILES = make_profiles(isolates=100, loci=1_000), make_profiles(isolates=1_000, loci=3_000)
_LAYERS = make_real_layer(features=200, samples=20), make_real_layer(features=13_000, samples=100)
_BLOCKS = make_block_layer(features=21_500, samples=400)
_BME, _CLUSTERS = {"tree_method": "bme"}, {"cluster_thresholds": "4,7"}
_MEDIUM_LAYERS = _LAYERS[0], make_real_layer(features=4_000, samples=100)

START_CASES = [
    Case("matrix", *_MATRICES),
    Case("alignment", *_ALIGNMENTS),
    Case("layer", *_LAYERS),
]
WRITER_CASES = [
    Case("matrix", *_MATRICES, {"method": "lasso", "export": "csv", "cluster_thresholds": "0.05"}),
    Case("cohort", *_MEDIUM_LAYERS, {"export": "parquet,h5mu", "draws": 1}),
]
CASES = [
    Case("matrix auto", *_MATRICES, peers=(peer_timing.BIONJS,), has_large_flow=True),
    Case("matrix mf", _MATRIX, make_real_matrix(taxa=100), {"method": "mf"}),
    Case("matrix ae", make_real_matrix(taxa=15), _MATRIX, {"method": "ae"}),
    Case("matrix lsq", *_MATRICES, {"method": "lsq"}),
    Case("matrix lasso", *_MATRICES, {"method": "lasso"}),
    Case("matrix update", *_MATRICES, omitted_count=3),
    Case("sharded matrix", make_pair_table(taxa=2_001), _PAIRS, has_large_flow=True),
    Case("query", _MATRIX, _PAIRS, {"job": "query"}, omitted_count=0),
    Case("alignment bme", *_ALIGNMENTS, _BME, (peer_timing.FASTTREE,)),
    Case("alignment likelihood", *_ALIGNMENTS, peers=(peer_timing.IQTREE,), has_large_flow=True),
    Case("alignment update", *_ALIGNMENTS, omitted_count=3),
    Case("bootstrap bme", *_ALIGNMENTS, _BME | {"bootstrap": 5}),
    Case(
        "bootstrap likelihood",
        make_simulated_alignment(taxa=15, genes=3, sites=300),
        make_simulated_alignment(taxa=60, genes=4, sites=500),
        {"bootstrap": 10},
        (peer_timing.IQTREE,),
    ),
    Case("sharded alignment", None, make_simulated_alignment(taxa=5_001, genes=1, sites=500), _BME),
    Case(
        "gene trees",
        make_gene_trees(taxa=30, genes=50),
        make_gene_trees(taxa=100, genes=500),
        peers=(peer_timing.ASTRAL,),
    ),
    Case("profiles and clusters", *_PROFILES, _CLUSTERS),
    Case("profiles update", *_PROFILES, _CLUSTERS, omitted_count=10),
    Case(
        "study phylo", _MATRIX, make_real_matrix(taxa=60), {"job": "study phylo", "replicates": 1}
    ),
    Case(
        "cohort auto",
        _LAYERS[0],
        make_real_cohort(name="cptac_colon"),
        peers=(peer_timing.ITERATIVE,),
        has_large_flow=True,
    ),
    Case("cohort ensemble", _LAYERS[0], make_real_cohort(name="gbm100"), {"method": "ensemble"}),
    *(
        Case(f"cohort {x}", *_LAYERS, {"method": x}, peer)
        for x, peer in peer_timing.BASE_PEERS.items()
    ),
    Case("cohort ills", *_MEDIUM_LAYERS, {"method": "ills"}),
    Case("cohort in blocks", None, _BLOCKS),
    Case(
        "network",
        make_regulated_cohort(features=200, samples=20),
        make_regulated_cohort(features=5_000, samples=100),
    ),
    Case(
        "value-dependent gaps",
        make_experiment(features=600, samples=8),
        make_experiment(features=6_000, samples=40),
    ),
    Case(
        "design and contrasts",
        make_experiment(features=600, samples=6, contrasts=1),
        make_experiment(features=20_000, samples=6, contrasts=1),
        peers=(peer_timing.LIMMA,),
    ),
    Case(
        "prior and targets", None, make_cohort_with_priors(name="gbm100"), {"network": "mirna:mrna"}
    ),
    Case(
        "layer formats",
        make_layer_formats(features=200, samples=20),
        make_layer_formats(features=2_000, samples=50),
        {"method": "half-minimum"},
    ),
    Case("draws", *_MEDIUM_LAYERS, {"draws": 5}),
    Case("cohort update", *_MEDIUM_LAYERS, omitted_count=5),
    Case("saved model", *_MEDIUM_LAYERS, {"job": "transform"}, omitted_count=5),
    Case(
        "CohortImputer",
        *_MEDIUM_LAYERS,
        {"job": "fit_transform"},
        (peer_timing.KNN_IMPUTER._replace(counterpart="fit_transform"),),
    ),
    Case(
        "study omics",
        _LAYERS[0],
        make_real_layer(features=2_000, samples=100),
        {"job": "study omics", "replicates": 1},
    ),
]

_GENES = make_simulated_alignment(taxa=30, genes=4, sites=500)
_COHORT = make_simulated_cohort(features=1_000, samples=40)
GROWTH_CASES = [
    GrowthCase("matrix auto", make_real_matrix(taxa=60), {"taxa": 2}),
    GrowthCase("alignment bme", _GENES, {"taxa": 2, "sites": 1, "genes": 1}, _BME),
    GrowthCase("alignment likelihood", _GENES, {"taxa": 2, "sites": 1, "genes": 1}),
    GrowthCase("bootstrap bme", _GENES, {"bootstrap": 1}, _BME | {"bootstrap": 5}),
    GrowthCase("gene trees", make_gene_trees(taxa=30, genes=100), {"taxa": 2, "genes": 1}),
    GrowthCase(
        "profiles and clusters",
        make_profiles(isolates=200, loci=1_000),
        {"isolates": 2, "loci": 1},
        _CLUSTERS,
    ),
    GrowthCase("cohort auto", _COHORT, {"features": 1, "samples": 2}),
    GrowthCase(
        "cohort layers", make_simulated_cohort(features=200, samples=30, layers=2), {"layers": 1}
    ),
    GrowthCase("cohort knn", _COHORT, {"features": 2, "samples": 1}, {"method": "knn"}),
    GrowthCase("cohort lls", _COHORT, {"features": 2, "samples": 1}, {"method": "lls"}),
    GrowthCase(
        "cohort bpca",
        make_simulated_cohort(features=50, samples=200),
        {"samples": 1, "features": 1},
        {"method": "bpca"},
    ),
    GrowthCase("network", make_regulated_cohort(features=1_000, samples=40), {"features": 2}),
    GrowthCase(
        "value-dependent gaps",
        make_experiment(features=1_000, samples=12),
        {"features": 1, "samples": 2},
    ),
    GrowthCase("draws", _COHORT, {"draws": 1}, {"draws": 5}),
    GrowthCase(
        "contrasts", make_experiment(features=1_000, samples=36, contrasts=1), {"contrasts": 1}
    ),
]
