"""Species tree error and CPU time on gene trees.

python benchmarks/gene_trees.py recorded DATA/phylo/gene_trees  # beside ASTRAL-IV's figures
python benchmarks/gene_trees.py simulated REPLICATES            # needs FastTree
python benchmarks/gene_trees.py scaling
"""

import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import Rows, print_table
from skbio import TreeNode

from gapmend.imputation import build_tree, impute_distances, robinson_foulds
from gapmend.imputation.evaluation.gene_tree_simulation import simulate_gene_trees
from gapmend.imputation.evaluation.supermatrix_simulation import simulate_sequences
from gapmend.imputation.phylo.gene_trees.impute import impute_gene_trees
from gapmend.storage import read_tree
from gapmend.storage.formats.gene_trees import read_gene_trees
from gapmend.storage.formats.newick import format_newick

FIRST_SEED = 10_000  # The method was tuned on lower seeds.
simulate_scaffold = partial(simulate_gene_trees, 100, 6, discordance=0, pattern="scaffold")
SCENARIOS = {  # the simulator, and the sites per gene
    "scaffold 20%": (partial(simulate_scaffold, missing=0.8, rate_deviation=0.1), 1000),
    "scaffold 50%": (partial(simulate_scaffold, missing=0.5, rate_deviation=0.1), 1000),
    "coalescent, random": (partial(simulate_gene_trees, 36, 50, missing=0.5), 300),
    "coalescent, clade": (partial(simulate_gene_trees, 36, 50, missing=0.5, pattern="clade"), 300),
}


def compare_recorded(directory: str) -> Rows:
    """The time is for reading, imputing and building the tree, with the kernels loaded."""
    impute_gene_trees(simulate_scaffold().gene_trees)
    for peer in pd.read_csv(Path(directory, "peers.tsv"), sep="\t").itertuples():
        start = time.process_time()
        trees = read_gene_trees(Path(directory, peer.set, "genes.nwk.gz"))
        tree = build_tree(impute_gene_trees(trees))
        seconds = time.process_time() - start
        score = robinson_foulds(tree, read_tree(Path(directory, peer.set, "species.nwk")))
        yield {
            "set": peer.set,
            "error": score.normalised,
            "astral_error": peer.normalised_rf,
            "cpu_s": seconds,
            "astral_cpu_s": peer.cpu_s,
        }


def estimate_gene_tree(tree: TreeNode, site_count: int, rng: np.random.Generator) -> str:
    """Evolve sequences with gamma rates on ``tree``, and return FastTree's estimate."""
    sequences = simulate_sequences(tree, rng.gamma(0.6, 1 / 0.6, site_count), rng)
    letters = np.array(list("ACGT"))
    fasta = "".join(f">{name}\n{''.join(letters[x])}\n" for name, x in sequences.items())
    command = ["FastTree", "-nt", "-quiet", "-cat", "4", "-boot", "100"]
    return subprocess.run(command, input=fasta, text=True, capture_output=True, check=True).stdout


def compare_simulated(replicate_count: str) -> Rows:
    """The baseline is ASTRID's mean internode matrix, imputed by auto."""
    for name, (simulate, site_count) in SCENARIOS.items():
        errors = []
        for seed in range(FIRST_SEED, FIRST_SEED + int(replicate_count)):
            (species, genes), rng = simulate(seed=seed), np.random.default_rng(seed)
            trees = [estimate_gene_tree(gene, site_count, rng) for gene in genes]
            result = impute_gene_trees(trees, join_groups=True)
            baseline = impute_distances(result["pairwise"], join_groups=True)
            errors.append([robinson_foulds(build_tree(x), species)[0] for x in (result, baseline)])
        error, baseline_error = np.mean(errors, axis=0)
        yield {"scenario": name, "error": error, "mean_internode_error": baseline_error}


def measure_scaling() -> Rows:
    """The time is for parsing and imputing."""
    impute_gene_trees(simulate_gene_trees(20, 50).gene_trees)
    for taxon_count, gene_counts in ((50, (250, 1000, 4000)), (200, (250, 1000))):
        genes = simulate_gene_trees(taxon_count, max(gene_counts)).gene_trees
        texts = list(map(format_newick, genes))
        for gene_count in gene_counts:
            start = time.process_time()
            impute_gene_trees(texts[:gene_count])
            yield {"taxa": taxon_count, "genes": gene_count, "cpu_s": time.process_time() - start}


if __name__ == "__main__":
    modes = {
        "recorded": compare_recorded,
        "simulated": compare_simulated,
        "scaling": measure_scaling,
    }
    print_table(list(modes[sys.argv[1]](*sys.argv[2:])), digits=4)
