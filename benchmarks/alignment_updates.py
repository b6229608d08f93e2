"""Updates of a likelihood tree with ``previous``, beside a refit: CPU time and tree error.

python benchmarks/alignment_updates.py DATA/phylo/alignments [command|series] [SET ...]

``command`` adds 20 taxa once, and times both whole commands. ``series`` adds 1% of the taxa 20
times, in Python. A simulated set, TAXAxGENESxSEED, loses 30% of its genes. A real set has no true
tree, so the trees are compared with each other, beside a second refit with the taxa shuffled.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import xarray as xr
from dropping import iter_gene_masks, write_supermatrix
from likelihood_speed import load_set
from measuring import GAPMEND, Rows, format_row
from simulating import simulate_genes
from skbio import TreeNode

from gapmend.imputation import (
    RefinedTree,
    build_tree,
    impute_alignment,
    refine_tree,
    robinson_foulds,
)
from gapmend.storage import read_tree

_ADDED_COUNT, _UPDATE_COUNT = 20, 20


def load_shuffled_set(directory: Path, name: str) -> tuple[TreeNode | None, xr.DataArray]:
    if name[0].isdigit():
        tree, complete = simulate_genes(*map(int, name.split("x")))
        patterns = iter_gene_masks(complete, tree, None, ["random 30%"])
        return tree, next(patterns)[1]  # The simulated taxa are in random order.
    alignment = load_set(directory, name)
    return None, alignment[np.random.default_rng(0).permutation(len(alignment))]


def time_command(alignment: xr.DataArray, directory: Path, *options: str) -> float:
    """Return the CPU seconds."""
    write_supermatrix(alignment, directory)
    command = [GAPMEND, "phylo", "in.fasta", "--partitions", "genes.nex", *options]
    start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(command, cwd=directory, check=True, capture_output=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start


def measure_command(directory: Path, names: list[str]) -> Rows:
    for index, name in enumerate(["40x4x1", *(names or ["2000x5x141"])]):
        true_tree, alignment = load_shuffled_set(directory, name)
        with tempfile.TemporaryDirectory() as scratch_directory:
            path = Path(scratch_directory)
            time_command(alignment[:-_ADDED_COUNT], path, "-o", "first")
            update = time_command(alignment, path, "-o", "update", "--previous", "first")
            refit = time_command(alignment, path, "-o", "refit")
            trees = {x: read_tree(path / x / "tree.nwk") for x in ("update", "refit")}
        row = {"set": name, "update CPU": update, "refit CPU": refit, "ratio": update / refit}
        if index:  # The first set compiles the kernels.
            yield row | compare_trees(trees, true_tree or trees["refit"])


def measure_series(directory: Path, names: list[str], count: int = _UPDATE_COUNT) -> Rows:
    for name in names or ["300x5x11", "catfish152"]:
        true_tree, alignment = load_shuffled_set(directory, name)
        step = max(len(alignment) // 100, 2)
        refined, imputed, _ = fit_tree(alignment[: -count * step], None, None)
        for remaining in reversed(range(count)):
            subset = alignment[: len(alignment) - remaining * step]
            refined, imputed, seconds = fit_tree(subset, refined, imputed)
        refit, refit_imputed, refit_seconds = fit_tree(alignment, None, None)
        trees = {"update": refined.tree, "refit": refit.tree}
        if true_tree:
            trees |= {"update bme": build_tree(imputed), "refit bme": build_tree(refit_imputed)}
        else:
            trees["shuffled refit"] = fit_tree(alignment[::-1], None, None)[0].tree
        row = {"set": name, "last update CPU": seconds, "refit CPU": refit_seconds}
        row["log-likelihood gain"] = refined.log_likelihood - refit.log_likelihood
        row["mean support gain"] = float(
            refined.branches["support"].mean() - refit.branches["support"].mean()
        )
        yield row | compare_trees(trees, true_tree or refit.tree)


def fit_tree(
    alignment: xr.DataArray, refined: RefinedTree | None, imputed: xr.Dataset | None
) -> tuple[RefinedTree, xr.Dataset, float]:
    start = time.process_time()
    imputed = impute_alignment(alignment, previous=imputed)
    refined = refine_tree(alignment, imputed=imputed, previous=refined)
    return refined, imputed, time.process_time() - start


def compare_trees(trees: dict[str, TreeNode], reference: TreeNode) -> dict[str, object]:
    return {
        f"RF of {name}": robinson_foulds(tree, reference).normalised
        for name, tree in trees.items()
        if tree is not reference
    }


if __name__ == "__main__":
    for mode in sys.argv[2:3] or ["command", "series"]:
        for result in globals()[f"measure_{mode}"](Path(sys.argv[1]), sys.argv[3:]):
            print(format_row(result), flush=True)
