"""The speed of the likelihood search: beside IQ-TREE, by gene count, and against the peak.

python benchmarks/likelihood_speed.py DATA/phylo/alignments [commands|genes|kernel] [SET ...]
"""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numba
import numpy as np
import xarray as xr
from dropping import iter_gene_masks, normalise_taxa, read_supermatrix, write_supermatrix
from measuring import GAPMEND, Rows, format_row, time_call
from simulating import simulate_genes

from gapmend.imputation import build_tree, impute_alignment
from gapmend.imputation.kernels.simd import LANE_COUNT, fill_vector, store
from gapmend.imputation.phylo.likelihood import evaluation
from gapmend.imputation.phylo.likelihood.pruning import CATEGORY_COUNT
from gapmend.imputation.phylo.likelihood.refine import refine_tree
from gapmend.storage import read_alignment

_COMMAND_SETS = ["100x5x111", "100x12x113", "catfish152", "chameleons203", "400x6x131"]
_COMMAND_SETS += ["raxml404", "zilla500", "1000x5x141"]
_IQTREE = "iqtree2 -s in.fasta -p genes.nex -fast -keep-ident -seed 1 -quiet -T 2"


def load_set(directory: Path, name: str) -> xr.DataArray:
    """A simulated set, TAXAxGENESxSEED, loses 30% of its genes. A real one stays as it is."""
    if (directory / name / "partitions.txt").exists():
        return normalise_taxa(read_supermatrix(directory / name))
    if not name[0].isdigit():
        alignment = read_alignment(directory / name / "alignment.fasta.gz")
        return normalise_taxa(alignment.assign_coords(gene=("site", [0] * alignment.shape[1])))
    tree, alignment = simulate_genes(*map(int, name.split("x")))
    return next(iter_gene_masks(alignment, tree, None, ["random 30%"]))[1]


def time_commands(alignment: xr.DataArray, has_peer: bool) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as directory:
        write_supermatrix(alignment, Path(directory))
        run = partial(subprocess.run, cwd=directory, check=True, capture_output=True)
        command = [GAPMEND, "phylo", "in.fasta", "--partitions", "genes.nex", "-o", "out"]
        row = {"gapmend": time_call(partial(run, command))[1]}
        if has_peer:
            row["iqtree"] = time_call(partial(run, _IQTREE.split()))[1]
            row["ratio"] = row["iqtree"] / row["gapmend"]
        stages = json.loads(Path(directory, "out/summary.json").read_text())["seconds"]
    return row | {f"{stage} stage": stages[stage] for stage in ("impute", "tree")}


def measure_commands(directory: Path, names: list[str], has_peer: bool = True) -> Rows:
    time_commands(load_set(directory, "30x4x1"), False)  # It compiles the kernels.
    for name in names or _COMMAND_SETS:
        yield {"set": name} | time_commands(load_set(directory, name), has_peer)


def measure_genes(directory: Path, names: list[str]) -> Rows:
    return measure_commands(directory, names or [f"100x{x}x1" for x in (10, 100, 1000)], False)


def measure_kernel(directory: Path, names: list[str]) -> Rows:
    """Count only the operations of matrix products, over all kernel calls of one search."""
    step_count, out = 10**8, np.zeros((1, LANE_COUNT), np.float32)
    seconds = time_call(partial(_run_multiply_adds, out, step_count), 3)[1]
    peak, run_schedule = 2 * 6 * LANE_COUNT * step_count / seconds, evaluation.run_schedule
    totals = np.zeros(2)

    def run_timed(*arguments: Any) -> float:
        schedule, _, weights, _, blocks, _, sums = arguments
        result, seconds = time_call(partial(run_schedule, *arguments))
        product_count = len(schedule.operations) + 3 * (schedule.operations[:, 4] >= 0).sum()
        product_count += len(sums.slopes) + len(sums.outer_products)
        product_count *= CATEGORY_COUNT * weights.size
        totals[:] += 2 * (4 * len(blocks)) ** 2 * product_count, seconds
        return result

    evaluation.run_schedule = run_timed
    for name in names or ["400x6x131", "fishes188", "papilloma140"]:
        imputed = impute_alignment(alignment := load_set(directory, name))
        search = partial(refine_tree, alignment, build_tree(imputed), imputed=imputed)
        search()
        totals[:] = 0
        seconds, rate = time_call(search)[1], totals[0] / totals[1]
        row = {"set": name, "search": seconds, "in kernel": totals[1], "GFLOP/s": rate / 1e9}
        yield row | {"peak": peak / 1e9, "fraction": rate / peak}


@numba.njit
def _run_multiply_adds(out: np.ndarray, step_count: int) -> None:
    """Six independent chains of vectors in registers keep the vector units busy."""
    a, b, c = fill_vector(out, 1), fill_vector(out, 2), fill_vector(out, 3)
    d, e, f, x = (
        fill_vector(out, 4),
        fill_vector(out, 5),
        fill_vector(out, 6),
        fill_vector(out, 0.3),
    )
    for _ in range(step_count):
        a, b, c, d, e, f = a * x + x, b * x + x, c * x + x, d * x + x, e * x + x, f * x + x
    store(out, (0,), a + b + c + d + e + f)


if __name__ == "__main__":
    for mode in sys.argv[2:3] or ["commands", "genes", "kernel"]:
        for result in globals()[f"measure_{mode}"](Path(sys.argv[1]), sys.argv[3:]):
            print(format_row(result), flush=True)
