"""The differential test beside limma, and beside the recorded results of limpa and proDA.

python benchmarks/differential.py spikeins|null|planted|speed DATA/omics [TABLE...]
"""

import sys
import tempfile
import time
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from measuring import Rows, print_table, run_r
from scipy.stats import false_discovery_control, sem

from gapmend.imputation import compute_differential_abundance, impute_omics
from gapmend.imputation.evaluation.experiment_simulation import simulate_experiment
from gapmend.imputation.evaluation.masks import sample_censoring_mask
from gapmend.imputation.execution import SERIAL
from gapmend.storage import read_layer

TABLES = {  # the path, and whether the values are raw intensities
    "hepg2": ("replicates/hepg2_27.tsv.gz", True),
    "biocrates": ("metabolomics/biocrates158.tsv.gz", True),
    "lgg425": ("cohorts/lgg425/mirna.tsv.gz", False),
}
GROUP_SIZES = (3, 10)
NULL_SPLIT_COUNT, PLANTED_SPLIT_COUNT = 400, 50
EFFECT_SIZES = {3: 6, 10: 3}  # by group size, in units of the median feature standard deviation
SEED = 2027


class Tests(NamedTuple):
    fold_change: np.ndarray
    p: np.ndarray
    q: np.ndarray


def run_gapmend(values: np.ndarray) -> Tests:
    design = pd.DataFrame({"condition": np.repeat(["A", "B"], values.shape[1] // 2)})
    table = compute_differential_abundance({"x": 2**values}, "x", design, "B:A", runner=SERIAL)
    return Tests(*table[["log2_fold_change", "p", "q"]].to_numpy().T)


def run_limma(tables: Sequence[np.ndarray]) -> tuple[list[Tests], float]:
    """Also return the CPU seconds."""
    with tempfile.NamedTemporaryFile() as file:
        np.array(tables).tofile(file.name)
        (seconds,) = run_r("differential.R", *tables[0].shape, file.name)
        results = np.fromfile(file.name).reshape(len(tables), 2, -1)
    results[~np.isfinite(results)] = np.nan  # R's NA is a signalling NaN.
    tests = [Tests(*result, result[1].copy()) for result in results]
    for _, p, q in tests:
        q[~np.isnan(p)] = false_discovery_control(p[~np.isnan(p)])
    return tests, seconds


def run_methods(tables: Sequence[np.ndarray]) -> dict[str, list[Tests]]:
    filled = [np.log2(impute_omics({"x": 2**x}, "downshift")["x"]["value"].values) for x in tables]
    return {
        "gapmend": list(map(run_gapmend, tables)),
        "limma, no imputation": run_limma(tables)[0],
        "down-shifted normal, limma": run_limma(filled)[0],
    }


def count_hits(tests: Tests, expected: np.ndarray) -> tuple[int, int]:
    """Return the true and false discoveries. A wrong sign is false."""
    is_listed, is_correct = tests.q < 0.05, tests.fold_change * expected > 0
    return int(np.sum(is_listed & is_correct)), int(np.sum(is_listed & ~is_correct))


def compute_average_precision(tests: Tests, expected: np.ndarray) -> float:
    is_last = np.isnan(tests.p) | (tests.fold_change * expected < 0)
    is_changed = expected[np.argsort(np.where(is_last, 2, tests.p), kind="stable")] != 0
    return np.mean((np.cumsum(is_changed) / np.arange(1, len(expected) + 1))[is_changed])


def read_spikein(data: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    table = pd.read_table(data / f"spikeins/{name}.tsv.gz", index_col=0)
    expected = table.pop("expected_log2_ratio").to_numpy()
    return np.log2(table.to_numpy()), expected


def read_table(data: Path, name: str) -> np.ndarray:
    path, is_raw = TABLES[name]
    values = read_layer(data / path).values
    return np.log2(np.where(values > 0, values, np.nan)) if is_raw else values + 10


def measure_spikeins(data: Path, names: Sequence[str]) -> Rows:
    peers = pd.read_table(data / "spikeins/peers.tsv")
    for name in names or peers["set"].unique():
        values, expected = read_spikein(data, name)
        recorded, results = peers[peers["set"] == name].set_index("method"), run_methods([values])
        precision = {key: compute_average_precision(x, expected) for key, (x,) in results.items()}
        best = recorded["average_precision"]
        yield {
            "set": name,
            **precision,
            "best recorded": f"{best.max()} ({best.idxmax()})",
            "error ratio": (1 - precision["gapmend"]) / (1 - best.max()),
            "hits": count_hits(results["gapmend"][0], expected),
            "limpa's": tuple(recorded.loc["limpa", ["true_hits", "false_hits"]]),
        }


def measure_null(data: Path, names: Sequence[str]) -> Rows:
    """Yield the fraction of random splits with any discovery."""
    for name, size in product(names or TABLES, GROUP_SIZES):
        values, rng = read_table(data, name), np.random.default_rng([SEED, size])
        splits = [rng.permutation(values, axis=1)[:, : 2 * size] for _ in range(NULL_SPLIT_COUNT)]
        results = run_methods(splits).items()
        rates = {key: np.mean([(x.q < 0.05).any() for x in tests]) for key, tests in results}
        yield {"table": name, "size": size, **rates}


def measure_planted(data: Path, names: Sequence[str]) -> Rows:
    """Yield the false discovery rate and the power, in percent, with standard errors."""
    for name, size, rate in product(names or TABLES, GROUP_SIZES, (0.2, 0.4)):
        values, rng = read_table(data, name), np.random.default_rng([SEED, size])
        values, tables, effects = values[~np.isnan(values).any(axis=1)], [], []
        for split in range(PLANTED_SPLIT_COUNT):
            effect = rng.choice([-1, 1], len(values)) * rng.uniform(0.5, 1.5, len(values))
            effect *= EFFECT_SIZES[size] * np.median(values.std(axis=1))
            effects.append(effect * (rng.random(len(values)) < 0.1))
            table = rng.permutation(values, axis=1)[:, : 2 * size]
            table += np.outer(effects[-1], np.repeat([-0.5, 0.5], size))
            mask = sample_censoring_mask(table, rate, rng, 0.25 * (split % 2))
            tables.append(np.where(mask, np.nan, table))
        row = {"table": name, "size": size, "masked": rate}
        for method, tests in run_methods(tables).items():
            true, false = np.array(list(map(count_hits, tests, effects))).T
            fractions = false / (true + false).clip(1), true / np.count_nonzero(effects, axis=1)
            row[method] = " / ".join(
                f"{100 * x.mean():.1f} ({100 * sem(x):.1f})" for x in fractions
            )
        yield row


def measure_speed(data: Path, names: Sequence[str]) -> Rows:
    """limma runs here and in the recorded run, so it relates the two machines' CPU times."""

    def time_test(values: np.ndarray) -> float:
        start = time.process_time()
        run_gapmend(values)
        return time.process_time() - start

    peers = pd.read_table(data / "spikeins/peers.tsv").set_index(["set", "method"])["cpu_s"]
    time_test(np.log2(simulate_experiment().intensities.to_numpy()))
    for name in names or peers.index.levels[0]:
        values = read_spikein(data, name)[0]
        recorded = peers[name].reindex(["limma, no imputation", "limpa", "proDA"])
        seconds = np.median([time_test(values) for _ in range(5)])
        row = {"input": name, "gapmend": seconds, "limma": run_limma([values])[1]}
        yield row | recorded.add_prefix("recorded ").to_dict()
    for shape in (10_000, 3), (100_000, 3), (1_000_000, 3), (10_000, 100), (10_000, 1000):
        values = np.log2(simulate_experiment(*shape).intensities.to_numpy())
        yield {"input": f"{len(values):,} x {values.shape[1]:,}", "gapmend": time_test(values)}


if __name__ == "__main__":
    mode, directory, *table_names = sys.argv[1:]
    print_table(list(globals()[f"measure_{mode}"](Path(directory), table_names)))
