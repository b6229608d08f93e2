"""Simulated inputs, and a job file for each job. Existing files are not replaced."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from ..imputation.evaluation.cohort_simulation import simulate_cohort
from ..imputation.evaluation.experiment_simulation import simulate_experiment
from ..imputation.evaluation.gene_tree_simulation import simulate_gene_trees
from ..imputation.evaluation.supermatrix_simulation import simulate_supermatrix
from ..storage.formats import writers
from ..storage.formats.newick import format_newick

_PHYLO_JOB = """\
job = "phylo"
input = "matrix.phy"
reference = "true_tree.nwk"
output = "phylo"
workers = 2
"""
_OMICS_JOB = """\
job = "omics"
output = "omics"
network = "mirna:mrna"
workers = 2

[layers]
mrna = "mrna.tsv"
mirna = "mirna.tsv"
methylation = "methylation.tsv"
"""


def write_demo(directory: Path) -> None:
    supermatrix, cohort = simulate_supermatrix(30, genes=5, absent=0.45), simulate_cohort()
    rows = zip(supermatrix.alignment["taxon"].values, supermatrix.alignment.values, strict=True)
    files: dict[str, Iterable[bytes]] = {
        "matrix.phy": writers.format_phylip(supermatrix.distance),
        "genes.fasta": (b">%b\n%b\n" % (name.encode(), row.tobytes()) for name, row in rows),
        "partitions.txt": (
            f"DNA, gene{n + 1} = {500 * n + 1}-{500 * n + 500}\n".encode() for n in range(5)
        ),
        "true_tree.nwk": [format_newick(supermatrix.tree).encode()],
        "gene_trees.nwk": (
            format_newick(x).encode() for x in simulate_gene_trees(30, 40).gene_trees
        ),
        "profiles.tsv": writers.format_delimited(_simulate_profiles(40, 200)),
        "targets.tsv": writers.format_delimited(cohort.targets),
        "phylo.toml": [_PHYLO_JOB.encode()],
        "omics.toml": [_OMICS_JOB.encode()],
    }
    for name, layer in cohort.layers.items():
        files[f"{name}.tsv"] = writers.format_delimited(layer.round(4).reset_index(names="feature"))
    intensities, design, _ = simulate_experiment()
    protein_groups = (
        intensities.fillna(0).round().add_prefix("LFQ intensity ").reset_index(names="Protein IDs")
    )
    protein_groups.insert(1, "Majority protein IDs", protein_groups["Protein IDs"])
    files["proteinGroups.txt"] = writers.format_delimited(protein_groups)
    files["design.tsv"] = writers.format_delimited(design.reset_index())
    directory.mkdir(parents=True, exist_ok=True)
    for name, contents in files.items():
        if not (directory / name).exists():
            (directory / name).write_bytes(b"".join(contents))


def _simulate_profiles(isolate_count: int, locus_count: int) -> pd.DataFrame:
    """Return chewBBACA's table for outbreaks of 8 isolates, each lacking up to 15% of its calls."""
    rng, alleles = np.random.default_rng(0), np.ones((isolate_count, locus_count), int)
    for index in range(1, isolate_count):
        rank = index % 8
        alleles[index] = alleles[rng.integers(index - rank if rank else 0, index)]
        loci = rng.integers(locus_count, size=rng.poisson(2 if rank else 20))
        alleles[index, loci] = alleles[:, loci].max(axis=0) + 1
    is_missing = rng.random(alleles.shape) < rng.uniform(0, 0.15, (isolate_count, 1))
    calls = np.where(is_missing, "LNF", alleles.astype(str))
    isolates = [f"isolate{n + 1:02}" for n in range(isolate_count)]
    table = pd.DataFrame(calls, isolates, [f"locus{n + 1}" for n in range(locus_count)], object)
    return table.reset_index(names="FILE")
