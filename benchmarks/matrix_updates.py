"""Updates of a distance matrix with ``previous``, beside a refit.

python benchmarks/matrix_updates.py DATA/phylo/alignments SOURCE PATTERN whole|sharded STEPS
python benchmarks/matrix_updates.py SCRATCH command sparse|dense TAXA

SOURCE is an alignment's name, or a number of simulated taxa. PATTERN is as for large_matrices.py,
or sparse for a simulated pair table. Each step adds 20 random taxa. A real set's reference is the
tree of its complete matrix. The times are CPU seconds of the last step, to the tree's stability.
``command`` times whole commands, with 20 taxa more than TAXA.
"""

import json
import resource
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from large_matrices import SEED, mask_matrix, simulate_matrix, write_input
from masking import compute_tn93_matrix
from measuring import GAPMEND, Rows, format_row, is_covered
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
from gapmend.imputation.pair_schema import as_pairs, expand_pairs
from gapmend.storage import read_pairs
from gapmend.storage.formats.writers import format_phylip

STEP_SIZE = 20


class Fit(NamedTuple):
    result: xr.Dataset | None = None
    tree: TreeNode | None = None
    branches: xr.Dataset | None = None
    seconds: float = 0


def select_taxa(pairs: xr.Dataset, is_selected: np.ndarray) -> xr.Dataset:
    ends, indices = ["pair_taxon", "pair_taxon_b"], is_selected.cumsum() - 1
    is_retained = is_selected[pairs[ends].to_array().values].all(axis=0)
    pairs = pairs.isel(taxon=is_selected, pair=is_retained)
    return pairs.assign({x: ("pair", indices[pairs[x].values]) for x in ends})


def fit_matrix(pairs: xr.Dataset, path: str, previous: Fit) -> Fit:
    observed = pairs if path == "sharded" else expand_pairs(pairs)
    start, impute = time.process_time(), impute_pairs if path == "sharded" else impute_distances
    result = impute(observed, previous=previous.result)
    tree = build_tree(result, group=0, previous=previous.tree)
    branches = branch_stability(result, tree, previous=previous.branches)
    return Fit(result, tree, branches, time.process_time() - start)


def measure_updates(alignments: Path, source: str, pattern: str, path: str, steps: str) -> Rows:
    if pattern == "sparse":
        pairs, newick, bits = simulate_pairs(int(source), SEED)
    else:
        if source.isdigit():
            matrix, newick = simulate_matrix(int(source))
        else:
            matrix = pd.DataFrame(compute_tn93_matrix(alignments, source, 2_000))
            newick = str(build_tree(matrix))
        masked = mask_matrix(matrix.to_numpy(), pattern)
        pairs = as_pairs(pd.DataFrame(masked, matrix.index, matrix.index))
    taxa, reference = pairs["taxon"].values, TreeNode.read([newick])
    ranks = np.random.default_rng(SEED).permutation(len(taxa))
    fit = Fit()
    for rank in (60, 70):  # loads the kernels
        fit = fit_matrix(select_taxa(pairs, ranks < rank), path, fit)
    fit, first_count = Fit(), len(taxa) - STEP_SIZE * int(steps)
    for count in range(first_count, len(taxa) + 1, STEP_SIZE):
        fit = fit_matrix(select_taxa(pairs, ranks < count), path, fit)
    rows = np.flatnonzero(ranks >= first_count)[:200]
    if pattern == "sparse":
        expected = compute_pair_distances(bits, rows[:, None], np.arange(len(taxa)))
    else:
        expected = matrix.to_numpy()[rows]
    for name, x in (("update", fit), ("refit", fit_matrix(pairs, path, Fit()))):
        tile = get_distances(x.result, taxa[rows], taxa)
        mask, errors = tile["lower"].notnull().values, np.abs(tile["distance"].values - expected)
        yield {
            "run": name,
            "seconds": x.seconds,
            "tree error": robinson_foulds(x.tree, reference).normalised,
            "new rows' error": errors[mask].mean(),
            "coverage": is_covered(tile, expected)[mask].mean(),
            "stability": x.branches["stability"].values.mean(),
        }


def measure_commands(scratch: Path, kind: str, taxon_count: str) -> Rows:
    path = scratch / f"{kind}{int(taxon_count) + STEP_SIZE}.{'tsv' if kind == 'sparse' else 'phy'}"
    write_input(kind, int(taxon_count) + STEP_SIZE, path)
    pairs, earlier = read_pairs(path), path.with_stem("earlier")
    is_earlier = np.random.default_rng(SEED).permutation(pairs.sizes["taxon"]) >= STEP_SIZE
    if kind == "sparse":
        table, taxa = pd.read_table(path, header=None, dtype=str), pairs["taxon"].values[is_earlier]
        table = table[table[0].isin(taxa) & table[1].isin(taxa)]
        table.to_csv(earlier, sep="\t", header=False, index=False)
    else:
        earlier.write_bytes(b"".join(format_phylip(expand_pairs(select_taxa(pairs, is_earlier)))))
    runs = {"first": [earlier], "update": [path, "--previous", scratch / "first"], "refit": [path]}
    for name, arguments in runs.items():
        start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        command = [GAPMEND, "phylo", *arguments, "-o", scratch / name, "--overwrite"]
        subprocess.run(command, check=True, capture_output=True)
        summary = json.loads((scratch / name / "summary.json").read_text())
        seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start
        yield {"run": name, "CPU": seconds, "path": summary["path"], **summary["seconds"]}


if __name__ == "__main__":
    directory = Path(sys.argv[1]).absolute()
    if sys.argv[2] == "command":
        rows = measure_commands(directory, *sys.argv[3:])
    else:
        rows = measure_updates(directory, *sys.argv[2:])
    for row in rows:
        print(format_row(row), flush=True)
