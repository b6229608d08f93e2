"""Trees from incomplete matrices: `auto` compared with ape's four methods.

python benchmarks/matrices.py DATA/phylo/alignments SCRATCH [tuning]

ape's trees take most of the time, and are cached in SCRATCH for the next run.
"""

import hashlib
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from masking import compute_tn93_matrix, iter_masked_matrices
from measuring import is_covered, run_r
from skbio import TreeNode

from gapmend.imputation import branch_stability, build_tree, impute_distances, robinson_foulds

TUNING = ["raxml218", "zilla500", "fishes188", "rainbowfish139", "raxml128", "ladybirds97"]
TUNING += ["mammals78", "ants54", "caterino37"]
HELD_OUT = ["raxml2000", "raxml1288", "chameleons203", "euphorbia197", "raxml404", "catfish152"]
HELD_OUT += ["vertebrates110", "crocodiles79", "raxml59", "fishes56", "rbcl55"]
HELD_OUT += ["saxifragales40", "spiders37"]
PEERS = ["bionjs", "njs", "additive", "ultrametric"]
MAX_TAXA = 300  # bionjs takes seconds on each matrix even at this size
STABILITY_BINS = [(0, 0.3), (0.3, 0.5), (0.5, 0.7), (0.7, 0.9), (0.9, 1.1)]


def build_ape_trees(matrices: np.ndarray, method: str, scratch: Path) -> list[TreeNode | None]:
    cache = scratch / f"{method}-{hashlib.sha256(matrices).hexdigest()[:16]}.nwk"
    if not cache.exists():
        matrices.tofile(matrix_file := cache.with_suffix(".bin"))
        newicks = run_r("ape.R", matrix_file, matrices.shape[1], method, parse=str)
        cache.write_text("\n".join(newicks))
        matrix_file.unlink()
    return [None if text == "NA" else TreeNode.read([text]) for text in cache.read_text().split()]


def compute_tree_error(tree: TreeNode | None, reference: TreeNode) -> float:
    return np.nan if tree is None else robinson_foulds(tree, reference).normalised


def is_in_tree(branches: xr.Dataset, tree: TreeNode) -> np.ndarray:
    """Return whether ``tree`` has each branch in a ``branch_stability`` result."""
    taxa, splits = branches["taxon"].values, tree.biparts()
    masks = branches["side"].values
    return np.array([bool({frozenset(taxa[x]), frozenset(taxa[~x])} & splits) for x in masks])


def score_set(alignments: Path, scratch: Path, name: str) -> list[dict[str, object]]:
    complete = compute_tn93_matrix(alignments, name, MAX_TAXA)
    kinds, matrices = zip(*iter_masked_matrices(complete), strict=True)
    stacked = np.array([complete, *matrices])
    peers = {peer: build_ape_trees(stacked, peer, scratch) for peer in PEERS}
    complete_tree, fastme = build_tree(complete), peers["additive"][0]
    rows = []
    for index, (kind, matrix) in enumerate(zip(kinds, matrices, strict=True), 1):
        result, is_missing = impute_distances(matrix), ~np.isfinite(matrix)
        tree = build_tree(result["distance"])
        row = {"set": name, "gaps": kind, "auto": compute_tree_error(tree, complete_tree)}
        for peer, trees in peers.items():
            row[peer] = compute_tree_error(trees[index], trees[0])
            row[f"{peer} to FastME"] = compute_tree_error(trees[index], fastme)
        row["auto to FastME"] = compute_tree_error(tree, fastme)

        row["coverage"] = is_covered(result, complete)[is_missing].mean()
        estimate, value = result.attrs["estimated_error"], result["distance"].values[is_missing]
        row["estimate over error"] = estimate / np.abs(value - complete[is_missing]).mean()

        branches = branch_stability(result, tree)
        is_correct = is_in_tree(branches, complete_tree)
        for low, high in STABILITY_BINS:
            in_bin = (low <= branches["stability"].values) & (branches["stability"].values < high)
            row |= {f"branches {low}": in_bin.sum(), f"correct {low}": is_correct[in_bin].sum()}
        rows.append(row)
    return rows


def print_comparison(set_means: pd.DataFrame, peer: str, suffix: str) -> None:
    errors, peer_errors = set_means["auto" + suffix], set_means[peer + suffix]
    print(
        f"auto{suffix} {errors.mean():.3f} ± {errors.sem():.3f}, {peer} {peer_errors.mean():.3f} "
        f"± {peer_errors.sem():.3f}: ratio {errors.mean() / peer_errors.mean():.3f}"
    )


def print_summary(runs: pd.DataFrame) -> None:
    methods = ["auto", *PEERS]
    print("Failures of", len(runs), runs[methods].isna().sum().to_dict())
    # Mask kinds have equal weight in each set. A peer's failed cases are excluded.
    means = runs.groupby(["set", "gaps"]).mean()
    for by in ("set", "gaps"):
        columns = [*methods, "coverage", "estimate over error"]
        print(means.groupby(by)[columns].mean().round(3).to_string())
    for suffix in ("", " to FastME"):
        for peer in PEERS:
            paired = runs.dropna(subset=peer).groupby(["set", "gaps"]).mean().groupby("set").mean()
            print_comparison(paired, peer, suffix)
    coverage = means.groupby("set")["coverage"].mean()
    print(f"Interval coverage {coverage.mean():.1%} ± {coverage.sem():.1%}")
    for low, _ in STABILITY_BINS:
        total, correct = runs[f"branches {low}"].sum(), runs[f"correct {low}"].sum()
        print(f"Stability from {low}: {correct / total:.1%} of {total} branches are correct")


if __name__ == "__main__":
    score = partial(score_set, Path(sys.argv[1]), Path(sys.argv[2]))
    with ProcessPoolExecutor(2) as pool:
        results = pool.map(score, TUNING if sys.argv[3:] else HELD_OUT)
        print_summary(pd.DataFrame([row for rows in results for row in rows]))
