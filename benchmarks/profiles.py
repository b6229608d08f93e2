"""Allele distances and clusters with masked calls, beside pairwise deletion.

Usage: python benchmarks/profiles.py accuracy DATA/phylo/profiles [REPLICATES]
       python benchmarks/profiles.py matrices DATA/phylo/profiles [REPLICATES]
       python benchmarks/profiles.py speed SCRATCH [ISOLATES [SCENARIO]]

The simulations use seeds from 100, and development used lower ones. The prior of the locus rates
was chosen after inspecting agona67.
"""

import resource
import sys
import time
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import is_covered, print_table, time_call

from gapmend.imputation import impute_distances
from gapmend.imputation.execution import THREADS
from gapmend.imputation.phylo.clusters import compute_clusters
from gapmend.imputation.phylo.profiles.impute import impute_profiles
from gapmend.storage.formats.profiles import read_profiles

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import profile_simulation as simulation

THRESHOLDS = [2, 4, 7, 10, 15]
SCENARIOS = "outbreaks", "coalescent", "diverse"
_FIRST_SEED, _BIN_EDGES = 100, [0, 0.5, 0.7, 0.9, 0.99, 1]


def iter_cases(directory: Path, replicates: int) -> Iterator[tuple[str, np.ndarray, int]]:
    """Yield a name, complete profiles and a seed. Real profiles keep only their complete loci."""
    for path in sorted(directory.glob("*.profile")):
        alleles = read_profiles(path).values
        yield from ((path.stem, alleles[:, alleles.all(axis=0)], x) for x in range(3 * replicates))
    for scenario in SCENARIOS:
        for seed in range(_FIRST_SEED, _FIRST_SEED + replicates):
            yield scenario, simulation.simulate_profiles(200, 3000, seed, scenario=scenario), seed


def measure_accuracy(directory: Path, replicates: int) -> None:
    """Odd seeds mask some loci more often than others, as well as some isolates."""
    totals, assignments, pairs = dict[str, Counter](), [], []
    for name, alleles, seed in iter_cases(directory, replicates):
        masked = simulation.mask_calls(alleles, seed, locus_shape=2 * (seed % 2))
        expected, _ = simulation.count_differences(alleles)
        raw, shared = simulation.count_differences(masked)
        result = impute_profiles(masked, seed=seed)
        clusters = compute_clusters(result, THRESHOLDS)
        rescaled = raw * alleles.shape[1] / shared
        estimates = {"gapmend": result["distance"].values, "raw": raw, "rescaled": rescaled}
        counts = totals.setdefault(name, Counter())
        for threshold, labels, probability in zip(
            THRESHOLDS, clusters["cluster"].values, clusters["probability"].values, strict=True
        ):
            truth = simulation.find_single_linkage(expected, threshold)
            for method, distance in estimates.items():
                partition = simulation.find_single_linkage(distance, threshold)
                is_wrong = (distance <= threshold) != (expected <= threshold)
                counts["pairs", method] += is_wrong.sum() // 2
                counts["clusters", method] += simulation.count_wrong_pairs(
                    labels if method == "gapmend" else partition, truth
                )
            is_correct = simulation.find_correct_assignments(labels, truth)
            assignments.append(pd.DataFrame({"stated": probability, "correct": is_correct}))
            assignments[-1]["is_real"] = name not in SCENARIOS
        is_imputed = result["imputed"].values
        row = {f"{x} error": abs(y - expected)[is_imputed].mean() for x, y in estimates.items()}
        row["coverage"] = is_covered(result, expected)[is_imputed].mean()
        row["width"] = float((result["upper"] - result["lower"]).mean())
        pairs.append({"data": name, **row, "estimated error": result.attrs["estimated_error"]})
    print_table(
        [
            {"data": name, "wrong": kind, **{x: counts[kind, x] for x in estimates}}
            | {f"over {x}": counts[kind, "gapmend"] / counts[kind, x] for x in ("raw", "rescaled")}
            for name, counts in totals.items()
            for kind in ("pairs", "clusters")
        ]
    )
    print(pd.DataFrame(pairs).groupby("data", sort=False).mean().round(3).to_string())
    for is_real, table in pd.concat(assignments, ignore_index=True).groupby("is_real"):
        print_calibration("real profiles" if is_real else "simulated profiles", table)


def measure_matrices(directory: Path, replicates: int) -> None:
    """Mask 30% of a matrix's pairs, or all pairs among half of its taxa for odd seeds."""
    assignments, counts = [], Counter()
    for _, alleles, seed in iter_cases(directory, replicates):
        expected, rng = simulation.count_differences(alleles[:80])[0], np.random.default_rng(seed)
        is_query = rng.random(len(expected)) < 0.5
        mask = is_query[:, None] & is_query if seed % 2 else rng.random(expected.shape) < 0.3
        mask = np.triu(mask, 1)
        result = impute_distances(np.where(mask | mask.T, np.nan, expected))
        clusters = compute_clusters(result, np.add(THRESHOLDS, 0.5))
        for threshold in clusters["threshold"].values:
            row = clusters.sel(threshold=threshold)
            labels, truth = (
                row["cluster"].values,
                simulation.find_single_linkage(expected, threshold),
            )
            is_correct = simulation.find_correct_assignments(labels, truth)
            assignments.append(pd.DataFrame({"stated": row["probability"], "correct": is_correct}))
            estimated = simulation.find_single_linkage(result["distance"].values, threshold)
            counts["reported clusters"] += simulation.count_wrong_pairs(labels, truth)
            counts["clusters of the point estimate"] += simulation.count_wrong_pairs(
                estimated, truth
            )
    print("Wrong pairs:", dict(counts))
    print_calibration("matrices", pd.concat(assignments, ignore_index=True))


def print_calibration(title: str, table: pd.DataFrame) -> None:
    bins = table.groupby(pd.cut(table["stated"], _BIN_EDGES, include_lowest=True), observed=True)
    means = bins[["stated", "correct"]].mean().assign(assignments=bins.size())
    print(means.rename_axis(title).round(3).to_string(), flush=True)


def measure_speed(scratch: Path, isolate_count: int, scenario: str) -> None:
    path = scratch / "profiles.tsv"
    for count in (1500, isolate_count):  # The first run compiles the kernels.
        alleles = simulation.simulate_profiles(count, 3000, _FIRST_SEED, scenario=scenario)
        table = pd.DataFrame(simulation.mask_calls(alleles, _FIRST_SEED)).add_prefix("locus")
        table.rename("isolate{}".format).to_csv(path, sep="\t", index_label="FILE")
        del alleles, table
        start = time.process_time()
        profiles, reading = time_call(partial(read_profiles, path))
        result, imputing = time_call(partial(impute_profiles, profiles, runner=THREADS))
        _, clustering = time_call(partial(compute_clusters, result, [4, 7]))
    row = {
        "isolates": isolate_count,
        "read": reading,
        "distances": imputing,
        "clusters": clustering,
    }
    row["CPU seconds"] = time.process_time() - start
    print_table([row | {"peak GiB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20}], 1)


if __name__ == "__main__":
    mode, directory, *options = sys.argv[1:]
    if mode == "speed":
        size, scenario = options + ["10000", "outbreaks"][len(options) :]
        measure_speed(Path(directory), int(size), scenario)
    else:
        measure = {"accuracy": measure_accuracy, "matrices": measure_matrices}[mode]
        measure(Path(directory), int(options[0]) if options else 10)
