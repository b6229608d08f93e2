"""Sharded alignments: tree error against the whole path, and time and memory at full size.

python benchmarks/large_alignments.py accuracy [TAXA [SCENARIO...]]
python benchmarks/large_alignments.py DIRECTORY TAXA    (writes an alignment and its true tree)
python benchmarks/large_alignments.py speed TAXA
"""

import resource
import sys
import time
from pathlib import Path

import numpy as np
import xarray as xr
from measuring import format_row, time_call
from skbio import TreeNode

from gapmend.imputation import build_tree, impute_alignment, robinson_foulds
from gapmend.imputation.evaluation.supermatrix_simulation import (
    simulate_sequences,
    simulate_yule_tree,
)
from gapmend.imputation.execution import THREADS
from gapmend.imputation.phylo.alignments.sharded import impute_large_alignment

SITE_COUNT, GENE_COUNT = 1_500, 5
SCENARIOS = ("complete", "fragments", "outbreak", "genes")


def simulate_alignment(count: int, scenario: str, seed: int = 0) -> tuple[xr.DataArray, TreeNode]:
    """In ``outbreak`` the rate is so low that many sequences are identical."""
    rng = np.random.default_rng(seed)
    tree, sites = simulate_yule_tree(count, rng), np.arange(SITE_COUNT)
    genes = sites * GENE_COUNT // SITE_COUNT
    rates = np.full(SITE_COUNT, 0.02 if scenario == "outbreak" else 1.0)
    if scenario == "genes":
        rates = rng.lognormal(0, 0.6, GENE_COUNT)[genes]
    sequences = simulate_sequences(tree, rates, rng)
    letters = np.frombuffer(b"ACGT", "S1")[np.array([sequences[x] for x in sorted(sequences)])]
    if scenario == "fragments":  # Half of the sequences lack up to a third at each end.
        start, end = rng.integers(SITE_COUNT // 3, size=(2, count, 1)) * rng.integers(
            2, size=(count, 1)
        )
        letters[(sites < start) | (sites >= SITE_COUNT - end)] = b"-"
    if scenario == "genes":
        uniform = rng.random((count, GENE_COUNT))
        letters[(uniform < np.minimum(0.3, uniform.max(axis=1, keepdims=True)))[:, genes]] = b"-"
    coords = {"taxon": sorted(sequences), "gene": ("site", genes * (scenario == "genes"))}
    return xr.DataArray(letters, coords, ("taxon", "site")), tree


def measure_path(name: str, alignment: xr.DataArray, truth: TreeNode) -> dict[str, float]:
    impute = impute_alignment if name == "whole" else impute_large_alignment
    start = time.process_time()
    tree, seconds = time_call(
        lambda: build_tree(impute(alignment, constant_sites=0, runner=THREADS))
    )
    row = {"seconds": seconds, "CPU seconds": time.process_time() - start}
    row["tree error"] = robinson_foulds(tree, truth).normalised
    return {f"{name} {key}": value for key, value in row.items()}


if __name__ == "__main__":
    mode, count = sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 2_000
    if mode == "accuracy":
        for scenario in sys.argv[3:] or SCENARIOS:
            simulation = simulate_alignment(count, scenario)
            row = measure_path("sharded", *simulation) | measure_path("whole", *simulation)
            print(format_row({"scenario": scenario} | row), flush=True)
    elif mode == "speed":
        row = measure_path("sharded", *simulate_alignment(count, "fragments"))
        row["peak GiB"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(format_row({"taxa": count} | row))
    else:
        alignment, tree = simulate_alignment(count, "fragments")
        records = zip(alignment["taxon"].values, alignment.values, strict=True)
        text = "".join(f">{name}\n{row.tobytes().decode()}\n" for name, row in records)
        Path(mode, "alignment.fasta").write_text(text)
        Path(mode, "tree.nwk").write_text(str(tree))
