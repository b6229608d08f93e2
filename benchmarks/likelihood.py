"""Likelihood trees from supermatrices with genes dropped, beside IQ-TREE's.

python benchmarks/likelihood.py DATA/phylo/alignments SCRATCH [SET ...]

A set is a real supermatrix, or TAXAxGENESxSEED for a simulated one. By default they are those held
out from tuning. IQ-TREE's trees take most of the time, and are cached in SCRATCH.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from dropping import build_peer_tree, iter_gene_masks, normalise_taxa, read_supermatrix
from matrices import compute_tree_error, is_in_tree
from measuring import Rows, format_row
from simulating import simulate_genes
from skbio import TreeNode

from gapmend.imputation import build_tree, impute_alignment
from gapmend.imputation.execution import THREADS
from gapmend.imputation.phylo.likelihood.refine import RefinedTree, refine_tree

SIMULATED = [f"60x{genes}x{100 + genes}" for genes in (4, 6, 10)]
SIMULATED += ["100x5x111", "100x8x112", "100x12x113", "200x8x121", "400x6x131", "1000x5x141"]
REAL = ["saxifragales40", "fishes56", "raxml59", "spiders37", "crocodiles79", "catfish152"]
REAL += ["chameleons203", "euphorbia197", "metazoa78"]
_PATTERNS = ["random 30%", "random 50%"]
_MAX_PROTEIN_GENES = 12
_MAX_TAXA_FULL_SEARCH = 60
_TIMEOUT_SECONDS = 3600


def load_set(directory: Path, scratch: Path, name: str) -> tuple[xr.DataArray, TreeNode]:
    """Return the alignment, and the true tree or, for real data, IQ-TREE's tree."""
    if name[0].isdigit():
        return simulate_genes(*map(int, name.split("x")))[::-1]
    alignment = read_supermatrix(directory / name)
    if alignment.attrs["alphabet"] == "protein":
        genes = pd.unique(alignment["gene"].values)[:_MAX_PROTEIN_GENES]
        alignment = alignment[:, np.isin(alignment["gene"].values, genes)]
    alignment = normalise_taxa(alignment)
    return alignment, build_peer_tree("iqtree -p -fast", alignment, scratch, _TIMEOUT_SECONDS)[0]


def iter_cases(
    complete: xr.DataArray, reference: TreeNode, scratch: Path
) -> Iterator[tuple[str, xr.DataArray, dict[str, TreeNode | None]]]:
    peers = ["iqtree -p -fast"] + ["iqtree -p"] * (len(complete) <= _MAX_TAXA_FULL_SEARCH)
    for pattern, alignment in iter_gene_masks(complete, reference, None, _PATTERNS):
        trees = {x: build_peer_tree(x, alignment, scratch, _TIMEOUT_SECONDS)[0] for x in peers}
        yield pattern, alignment, trees


def build_trees(alignment: xr.DataArray) -> tuple[TreeNode, RefinedTree]:
    imputed = impute_alignment(alignment, join_groups=True, runner=THREADS)
    start = build_tree(imputed)
    return start, refine_tree(alignment, start, imputed=imputed, runner=THREADS)


def score_set(directory: Path, scratch: Path, name: str, branches: list[pd.DataFrame]) -> Rows:
    complete, reference = load_set(directory, scratch, name)
    complete_tree = build_trees(complete)[1].tree
    for pattern, alignment, trees in iter_cases(complete, reference, scratch):
        trees["bme"], refined = build_trees(alignment)
        trees["ml"] = refined.tree
        table = refined.branches[["support", "stability"]].to_dataframe()
        table["in reference"] = is_in_tree(refined.branches, reference)
        branches.append(table.assign(in_complete=is_in_tree(refined.branches, complete_tree)))
        row = {method: compute_tree_error(tree, reference) for method, tree in trees.items()}
        print(format_row(row := {"set": name, "pattern": pattern} | row), flush=True)
        yield row


def print_summary(runs: pd.DataFrame, branches: pd.DataFrame) -> None:
    for peer in runs.columns.drop(["set", "pattern", "ml"]):
        paired = runs.dropna(subset=peer).groupby("set")[["ml", peer]].mean()
        own, other = paired.mean()
        error = (paired["ml"] - own / other * paired[peer]).sem() / other
        print(f"{len(paired)} sets: {own:.3f}, {peer} {other:.3f}: {own / other:.2f} ± {error:.2f}")
    for name, truth in {"support": "in reference", "stability": "in_complete"}.items():
        groups = branches.groupby(
            pd.cut(branches[name], [-1, 0.5, 0.7, 0.9, 0.99, 1]), observed=True
        )
        print(groups[[name, truth]].mean().assign(count=groups.size()).round(3).to_string())


if __name__ == "__main__":
    data, scratch = map(Path, sys.argv[1:3])
    for names in [sys.argv[3:]] if sys.argv[3:] else [SIMULATED, REAL]:
        tables: list[pd.DataFrame] = []
        rows = [row for name in names for row in score_set(data, scratch, name, tables)]
        print_summary(pd.DataFrame(rows), pd.concat(tables, ignore_index=True))
