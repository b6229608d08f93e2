"""The sharded path: whole commands on simulated matrices, and its accuracy beside the whole path.

python benchmarks/large_matrices.py SCRATCH sparse|dense RUNS TAXA
python benchmarks/large_matrices.py DATA/phylo/alignments accuracy SOURCE PATTERN...

RUNS is as for sizes.py. SOURCE is an alignment's name, or a number of simulated taxa.
"""

import json
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from masking import compute_tn93_matrix, mask_pairs
from measuring import Rows, format_row, is_covered, time_call
from sizes import compare_runs
from skbio import TreeNode

from gapmend.imputation import (
    branch_stability,
    build_tree,
    get_distances,
    impute_distances,
    impute_pairs,
    robinson_foulds,
)
from gapmend.imputation.evaluation.pair_simulation import compute_pair_distances, simulate_pairs
from gapmend.imputation.execution import THREADS
from gapmend.imputation.schema import as_distances
from gapmend.storage.formats.writers import format_phylip

SEED = 7  # The method was tuned on seed 1, and on raxml1288.


def simulate_matrix(taxon_count: int) -> tuple[pd.DataFrame, str]:
    simulated, taxa = simulate_pairs(taxon_count, SEED), np.arange(taxon_count)
    distance = compute_pair_distances(simulated.bits, taxa[:, None], taxa).round(7)
    return pd.DataFrame(distance, *[simulated.pairs["taxon"].values] * 2), simulated.tree


def write_input(kind: str, taxon_count: int, path: Path) -> None:
    if kind == "sparse":
        pairs, tree, _ = simulate_pairs(taxon_count, SEED)
        names = [pairs["taxon"].values[pairs[x]] for x in ("pair_taxon", "pair_taxon_b")]
        table = pd.DataFrame({"a": names[0], "b": names[1], "d": pairs["pair_distance"].round(7)})
        table.to_csv(path, sep="\t", header=False, index=False)
    else:
        matrix, tree = simulate_matrix(taxon_count)
        matrix[:] = mask_pairs(matrix.to_numpy(), "random", 30, 0)
        with path.open("wb") as file:
            file.writelines(format_phylip(as_distances(matrix)))
    path.with_suffix(".nwk").write_text(tree)


def measure_commands(kind: str, scratch: Path, runs: str, taxon_count: str) -> Rows:
    """A sparse table has about 60 pairs for each taxon. A dense matrix lacks 30% at random."""
    if not (
        path := scratch / f"{kind}{taxon_count}.{'tsv' if kind == 'sparse' else 'phy'}"
    ).exists():
        with ProcessPoolExecutor(1) as pool:  # A child would inherit this process's peak RSS.
            pool.submit(write_input, kind, int(taxon_count), path).result()
    yield from compare_runs(["phylo", path], scratch, runs)
    trees = (TreeNode.read(str(x)) for x in (scratch / "out/tree.nwk", path.with_suffix(".nwk")))
    summary = json.loads((scratch / "out/summary.json").read_text())
    yield {"tree error": robinson_foulds(*trees).normalised, "imputed": summary["imputed_pairs"]}


def mask_matrix(distance: np.ndarray, pattern: str) -> np.ndarray:
    if pattern in ("random", "far"):
        return mask_pairs(distance, pattern, 30, 0)
    rng, rows = np.random.default_rng(SEED), np.arange(len(distance))[:, None]
    order, is_observed = np.argsort(distance, kind="stable"), np.zeros(distance.shape, bool)
    if pattern == "clade":  # 200 related taxa are not compared with each other.
        taxa = order[rng.integers(len(distance)), :200]
        is_observed[:], is_observed[np.ix_(taxa, taxa)] = True, False
    else:
        nearest_count, random_count = {"nearest": (48, 0), "nearest+random": (36, 8)}[pattern]
        is_observed[rows, order[:, : nearest_count + 1]] = True
        is_observed[rows, rng.integers(len(distance), size=(len(distance), random_count))] = True
    return np.where(is_observed | is_observed.T | (rows == rows.T), distance, np.nan)


def measure_accuracy(alignments: Path, source: str, *patterns: str) -> Rows:
    """A real set's reference is each path's own tree on the complete matrix."""
    if source.isdigit():
        matrix, newick = simulate_matrix(int(source))
    else:
        matrix, newick = pd.DataFrame(compute_tn93_matrix(alignments, source, 2_000)), None
    paths: dict[str, Callable[..., xr.Dataset]] = {
        "sharded": impute_pairs,
        "whole": impute_distances,
    }
    for name, function in paths.items():
        impute = partial(function, join_groups=True, runner=THREADS)
        complete_tree = build_tree(impute(matrix))
        reference = TreeNode.read([newick]) if newick else complete_tree
        for pattern in patterns:
            masked = pd.DataFrame(
                mask_matrix(matrix.to_numpy(), pattern), matrix.index, matrix.index
            )
            result, seconds = time_call(partial(impute, masked))
            tree, tile = build_tree(result), get_distances(result, result["taxon"].values)
            mask, expected = tile["lower"].notnull().values, matrix.to_numpy()
            error = np.abs(tile["distance"].values - expected)[mask].mean()
            row = {"path": name, "pattern": pattern, "seconds": seconds}
            row |= {"tree error": robinson_foulds(tree, reference).normalised, "error": error}
            row["coverage"] = is_covered(tile, expected)[mask].mean()
            row["estimated / true error"] = result.attrs["estimated_error"] / error
            if name == "sharded":
                row["stability"] = branch_stability(result, tree)["stability"].values.mean()
                row["in complete tree"] = 1 - robinson_foulds(tree, complete_tree).normalised
            yield row


MODES = {x: partial(measure_commands, x) for x in ("sparse", "dense")} | {
    "accuracy": measure_accuracy
}

if __name__ == "__main__":
    for row in MODES[sys.argv[2]](Path(sys.argv[1]).absolute(), *sys.argv[3:]):
        print(format_row(row), flush=True)
