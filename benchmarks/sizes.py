"""Large jobs from file to file: time, memory, tasks, store requests and error.

python benchmarks/sizes.py SCRATCH cohort RUNS FEATURES SAMPLES [OPTION...]
python benchmarks/sizes.py SCRATCH command RUNS phylo INPUT [OPTION...]
python benchmarks/sizes.py SCRATCH features|samples|workers [METHOD...]
python benchmarks/sizes.py DATA/omics/cohorts search

RUNS lists worker counts, and s3 for two workers that share only S3, as in 1,2,s3. Each run's
outputs are compared with the first's. Generated inputs are kept in SCRATCH for later runs.
"""

import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
from commands import measure_command, measure_on_s3
from large_cohorts import write_layer
from measuring import (
    Rows,
    drop_sparse_features,
    format_row,
    is_covered,
    mask_random,
    read_cohort,
)

from gapmend.imputation import impute_omics, simulate_supermatrix
from gapmend.imputation.evaluation.scores import compute_nrmse
from gapmend.imputation.omics.blocks import plan, simhash
from gapmend.storage import open_store
from gapmend.storage.formats import writers


def compare_runs(arguments: list[object], directory: Path, runs: str = "2") -> Rows:
    """A local run leaves its results in ``directory / "out"``."""
    first = None
    for run in runs.split(","):
        if run == "s3":
            result = measure_on_s3(arguments, directory)
        else:
            result = measure_command(arguments, directory / "out", int(run))
        result.print_tables()
        row: dict[str, object] = {"run": run, **result.totals}
        if first:
            names = {name for name, _ in first.digests.items() ^ result.digests.items()}
            row["speed-up"] = first.totals["seconds"] / result.totals["seconds"]
            row["different files"] = f"{len(names)} of {len(first.digests)} {sorted(names)[:3]}"
        first = first or result
        yield row


def score_layer(output: Path, name: str, layer: Path) -> dict[str, float]:
    """Score the missing values of every tenth feature, in up to 2,000 samples."""
    rows, ground_truth = np.hsplit(np.load(layer.with_suffix(".npy")), [1])
    result = open_store(output / "store.zarr")[name].to_dataset()[["value", "lower", "upper"]]
    result = result.isel(feature=rows[:, 0].astype(int), sample=slice(ground_truth.shape[1])).load()
    error = np.sqrt(np.nanmean((result["value"].values - ground_truth) ** 2))
    coverage = is_covered(result, ground_truth)[~np.isnan(ground_truth)].mean()
    return {"rmse": error, "coverage": coverage}


def write_cohort(directory: Path, tenths: int) -> dict[str, Path]:
    sizes = {"methylation": 45_000, "mrna": 2_000, "mirna": 100}
    return {name: write_layer(directory, name, tenths * size, 500) for name, size in sizes.items()}


def make_omics_arguments(layers: dict[str, Path]) -> list[object]:
    return ["omics", *(f"{name}={path}" for name, path in layers.items())]


def measure_any_command(directory: Path, runs: str, *arguments: str) -> Rows:
    return compare_runs(list(arguments), directory, runs)


def measure_cohort(directory: Path, runs: str, features: str, samples: str, *options: str) -> Rows:
    layer = write_layer(directory, "methylation", int(features), int(samples))
    arguments = [*make_omics_arguments({"methylation": layer}), *options]
    yield from compare_runs(arguments, directory, runs)
    if runs != "s3" and "--method" not in options:
        yield score_layer(directory / "out", "methylation", layer)


def measure_features(directory: Path) -> Rows:
    for tenths in (1, 10):
        layers = write_cohort(directory, tenths)
        (row,) = compare_runs([*make_omics_arguments(layers), "--network", "mirna:mrna"], directory)
        scores = score_layer(directory / "out", "methylation", layers["methylation"])
        yield {"sites": 45_000 * tenths} | row | scores


def measure_samples(directory: Path) -> Rows:
    for sample_count in (2_000, 10_000):
        layer = write_layer(directory, "mrna", 20_000, 10_000, sample_count)
        (row,) = compare_runs(make_omics_arguments({"mrna": layer}), directory)
        yield {"samples": sample_count} | row | score_layer(directory / "out", "mrna", layer)


def measure_workers(directory: Path, *methods: str) -> Rows:
    def make_replicate_arguments(method: str, taxa: int, count: int) -> list[object]:
        distance = simulate_supermatrix(taxa, genes=5, absent=0.45).distance
        (path := directory / f"{taxa}.phy").write_bytes(b"".join(writers.format_phylip(distance)))
        return ["phylo", path, "--method", method, "--replicates", count]

    sizes = {"mrna": 57_344, "mirna": 512}
    narrow = {name: write_layer(directory, name, size, 20) for name, size in sizes.items()}
    commands = {
        "mf": make_replicate_arguments("mf", 200, 16),
        "ae": make_replicate_arguments("ae", 60, 16),
        "auto": make_omics_arguments(write_cohort(directory, 2)),
        "ensemble": [*make_omics_arguments(narrow), "--method", "ensemble"],
    }
    for name in methods or commands:
        yield from ({"method": name} | x for x in compare_runs(commands[name], directory, "1,2"))


def measure_search(directory: Path) -> Rows:
    """The cohort fits in memory, so the limits are patched to force the blocked path."""
    ground_truth = drop_sparse_features(read_cohort(directory / "cptac_colon"))
    in_memory = impute_omics(observed := mask_random(ground_truth, 0.1, 1))
    for divisor in (1, 16):
        with (
            patch.object(plan, "MAX_IN_MEMORY_FEATURES", 0),
            patch.object(plan, "BLOCK_ROWS", (plan.BLOCK_ROWS[1] // divisor,) * 2),
            patch.object(plan, "CANDIDATE_ROWS", (plan.CANDIDATE_ROWS[1] // divisor,) * 2),
            patch.object(simhash, "_WINDOW_WORDS", simhash._WINDOW_WORDS // divisor),
        ):
            blocked = impute_omics(observed)
        for name, layer in ground_truth.items():
            x, result = layer.to_numpy(), blocked[name]
            mask = result["imputed"].values & ~np.isnan(x)
            errors = [
                compute_nrmse(x, tree[name]["value"].values, mask) for tree in (blocked, in_memory)
            ]
            row = {"size divisor": divisor, "layer": name, "ratio": errors[0] / errors[1]}
            yield row | {"coverage": is_covered(result, x)[mask].mean()}


MODES = {
    "command": measure_any_command,
    "cohort": measure_cohort,
    "features": measure_features,
    "samples": measure_samples,
    "workers": measure_workers,
    "search": measure_search,
}

if __name__ == "__main__":
    for row in MODES[sys.argv[2]](Path(sys.argv[1]).absolute(), *sys.argv[3:]):
        print(format_row(row), flush=True)
