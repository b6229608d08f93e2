"""Trees from supermatrices: the gene-aware method against bionjs, SDM with mvrs, and FastTree.

python benchmarks/supermatrices.py DATA/phylo/alignments SCRATCH [tuning]

The peers' trees take most of the time, and are cached in SCRATCH for the next run.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from dropping import (
    build_peer_tree,
    compute_gene_presence,
    iter_gene_masks,
    normalise_taxa,
    read_supermatrix,
)
from matrices import compute_tree_error, is_in_tree, print_comparison
from measuring import is_covered
from skbio import TreeNode

from gapmend.imputation import branch_stability, build_tree, impute_alignment, simulate_supermatrix

TUNING = ["fishes188", "raxml128", "rainbowfish139", "ladybirds97", "mammals78", "ants54"]
TUNING += ["caterino37"]
HELD_OUT = ["euphorbia197", "vertebrates110", "chameleons203", "catfish152", "crocodiles79"]
HELD_OUT += ["raxml59", "fishes56", "saxifragales40", "spiders37"]
SIMULATED = ["1", "2", "3"]  # seeds
PEERS = ["bionjs", "sdm", "fasttree"]


def load_set_and_reference(
    directory: Path, scratch: Path, name: str
) -> tuple[xr.DataArray, TreeNode]:
    """Return the alignment, and the simulated tree or, for real data, IQ-TREE's tree."""
    if name not in SIMULATED:
        alignment = normalise_taxa(read_supermatrix(directory / name))
        return alignment, build_peer_tree("iqtree", alignment, scratch)[0]
    tree, alignment, _ = simulate_supermatrix(50, genes=8, sites=400, seed=int(name))
    for tip in tree.tips():
        tip.name = f"t{int(tip.name[1:]) - 1}"
    return normalise_taxa(alignment), tree


def score_set(directory: Path, scratch: Path, name: str) -> list[dict[str, object]]:
    complete, reference = load_set_and_reference(directory, scratch, name)
    complete_distance = impute_alignment(complete, join_groups=True)["distance"]
    complete_trees = {peer: build_peer_tree(peer, complete, scratch)[0] for peer in PEERS}
    complete_trees["auto"] = build_tree(complete_distance)
    real_presence, rows = compute_gene_presence(read_supermatrix(directory / "raxml404")), []
    for pattern, alignment in iter_gene_masks(complete, reference, real_presence):
        result = impute_alignment(alignment, join_groups=True)
        trees = {
            peer: complete_trees[peer] and build_peer_tree(peer, alignment, scratch)[0]
            for peer in PEERS
        }
        trees["auto"] = build_tree(result["distance"])
        row = {"set": name, "pattern": pattern}
        for method, tree in trees.items():
            row[method] = compute_tree_error(tree, complete_trees[method])
            row[f"{method} to reference"] = compute_tree_error(tree, reference)
        branches = branch_stability(result, trees["auto"])
        is_stable = branches["stability"].values >= 0.9
        is_correct = is_in_tree(branches, complete_trees["auto"])
        row |= {"stable": is_stable.sum(), "correct": is_correct[is_stable].sum()}
        has_interval = result["lower"].notnull().values
        covered = is_covered(result, complete_distance.values)[has_interval]
        rows.append(row | {"coverage": covered.mean() if len(covered) else np.nan})
    return rows


def print_summary(runs: pd.DataFrame) -> None:
    methods = ["auto", *PEERS]
    print("Failures of", len(runs), runs[methods].isna().sum().to_dict())
    for by in ("set", "pattern"):
        print(runs.groupby(by)[[*methods, "coverage"]].mean().round(3).to_string())
    for suffix in ("", " to reference"):
        for peer in PEERS:
            paired = runs.dropna(subset=peer).groupby("set").mean(numeric_only=True)
            print_comparison(paired, peer, suffix)
    print(f"Interval coverage {runs['coverage'].mean():.1%}")
    correct, stable = runs["correct"].sum(), runs["stable"].sum()
    print(
        f"Stability from 0.9: {correct / stable:.1%} of {stable} branches are correct", flush=True
    )


if __name__ == "__main__":
    score = partial(score_set, Path(sys.argv[1]), Path(sys.argv[2]))
    with ProcessPoolExecutor(2) as pool:
        for names in [TUNING] if sys.argv[3:] else [HELD_OUT, SIMULATED]:
            print_summary(pd.DataFrame([row for rows in pool.map(score, names) for row in rows]))
