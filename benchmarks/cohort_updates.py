"""New samples on a previous result, against a refit: error, coverage, drift alarms and time.

python benchmarks/cohort_updates.py accuracy|growth|drift|tissues|blocks DATA/omics [COHORT...]
python benchmarks/cohort_updates.py time LAYER.tsv [WORKERS]

LAYER.tsv is from large_cohorts.write_layer. Its last 30 samples are the new ones.
"""

import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import permutations
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import xarray as xr
from commands import measure_command
from measuring import Layers, Rows, format_row, is_covered, read_cohort

from gapmend.imputation import impute_omics
from gapmend.imputation.evaluation import masks
from gapmend.imputation.omics.blocks import plan
from gapmend.imputation.omics.preprocessing.scales import ScaleTransform
from gapmend.imputation.omics.updates.drift import Drift, measure_drift

NEW_COUNT, BATCH_SIZE, SPLIT_COUNT = 30, 10, 30
TISSUE_COHORTS = "brca220", "lgg425"
MASKS = {
    "random": partial(masks.sample_random_mask, fraction=0.1),
    "detection": partial(masks.sample_censoring_mask, fraction=0.2, mcar_fraction=0.25),
    "limits": partial(masks.sample_limit_mask, fraction=0.1),
    "batches": partial(masks.sample_batch_mask, fraction=0.1),
}


def read_layers(data: Path, name: str) -> Layers:
    """Metabolites are returned as logs. Only the samples that all layers have are kept."""
    if name == "qmdiab356":
        return {name: np.log2(read_cohort(data / "metabolomics")[name])}
    layers = read_cohort(data / (name if name == "methylation" else f"cohorts/{name}"))
    samples = pd.concat(layers.values(), join="inner").columns
    return {key: layer[samples] for key, layer in layers.items()}


def shuffle_samples(layers: Layers, seed: int) -> Layers:
    return {name: x.sample(frac=1, axis=1, random_state=seed) for name, x in layers.items()}


def mask_layers(layers: Layers, kind: str) -> Layers:
    rng = np.random.default_rng(1)
    return {name: x.mask(MASKS[kind](x.values, rng=rng)) for name, x in layers.items()}


def select_samples(layers: Layers, count: int) -> Layers:
    return {name: layer.iloc[:, :count] for name, layer in layers.items()}


def score_new(result: xr.DataTree, ground_truth: pd.DataFrame, count: int) -> tuple[float, float]:
    """Return the RMSE and the coverage in the last ``count`` samples."""
    layer, expected = result.ds.isel(sample=slice(-count, None)), ground_truth.values[:, -count:]
    cells = layer["imputed"].values & ~np.isnan(expected)
    error = np.sqrt(np.mean((layer["value"].values - expected)[cells] ** 2))
    return float(error), float(is_covered(layer, expected)[cells].mean())


def compare_results(
    updated: xr.DataTree,
    refit: xr.DataTree,
    previous: xr.DataTree,
    ground_truth: Layers,
    count: int,
) -> Rows:
    assert not updated.attrs["update"]["refit_reason"]
    for name, expected in ground_truth.items():
        (error, coverage), reference = (
            score_new(x[name], expected, count) for x in (updated, refit)
        )
        old = previous[name].ds[["value", "lower", "upper"]]
        yield {
            "layer": name,
            "error / refit": error / reference[0],
            "coverage": coverage,
            "refit coverage": reference[1],
            "unchanged": updated[name].ds[list(old)].sel(sample=old["sample"]).equals(old),
            "drift": updated[name].attrs["update"]["drifted"],
        }


def compare_update(ground_truth: Layers, kind: str, count: int) -> Rows:
    observed, options = mask_layers(ground_truth, kind), {}
    if kind == "batches":
        samples = next(iter(observed.values())).columns
        options["design"] = pd.DataFrame({"batch": np.arange(len(samples)) // BATCH_SIZE}, samples)
    previous = impute_omics(select_samples(observed, -count), **options)
    updated = impute_omics(observed, previous=previous, **options)
    refit = impute_omics(observed, **options)
    return compare_results(updated, refit, previous, ground_truth, count)


def measure_accuracy(data: Path, names: Sequence[str]) -> Rows:
    for name in names or ("brca348", "lgg425", "qmdiab356"):
        layers = shuffle_samples(read_layers(data, name), 0)
        layers = select_samples(layers, min(330, next(iter(layers.values())).shape[1]))
        for kind in MASKS:
            yield from (
                {"cohort": name, "mask": kind} | x for x in compare_update(layers, kind, NEW_COUNT)
            )


def measure_blocks(data: Path, names: Sequence[str]) -> Rows:
    """The limit is patched, so that real layers use the saved regressions of a large cohort."""
    with patch.object(plan, "MAX_IN_MEMORY_CELLS", 1):
        for name in names or ("cptac_colon", "gbm169", "methylation"):
            layers = shuffle_samples(read_layers(data, name), 0)
            largest = max(layers, key=lambda key: len(layers[key]))
            rows = compare_update({largest: layers[largest]}, "random", 10)
            yield from ({"cohort": name} | x for x in rows)


def measure_growth(data: Path, names: Sequence[str]) -> Rows:
    """The last 30 samples, under a model of fewer and fewer of the others."""
    for name in names or ("brca348", "lgg425", "qmdiab356", "gbm100"):
        ground_truth = shuffle_samples(read_layers(data, name), 0)
        refit = impute_omics(observed := mask_layers(ground_truth, "random"))
        total = next(iter(observed.values())).shape[1]
        count = min(NEW_COUNT, total // 6)
        for growth in (1.25, 1.5, 2, 3):
            previous = impute_omics(select_samples(observed, round(total / growth)))
            updated = impute_omics(observed, previous=previous)
            ratios = [
                x["error / refit"]
                for x in compare_results(updated, refit, previous, ground_truth, count)
            ]
            yield {"cohort": name, "growth": growth, "mean": np.mean(ratios), "worst": max(ratios)}


def measure_alarms(data: Path, names: Sequence[str]) -> Rows:
    """The fractions of random splits that alarm, and of their new samples that are flagged."""
    changes: dict[str, Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]] = {
        "none": lambda new, deviation, noise: new,
        "batch effect of 0.3 SD": lambda new, deviation, noise: (
            new + 0.3 * deviation * noise[:, :1]
        ),
        "batch effect of 0.5 SD": lambda new, deviation, noise: (
            new + 0.5 * deviation * noise[:, :1]
        ),
        "offset of 1 SD": lambda new, deviation, noise: new + np.median(deviation),
        "noise of 1 SD": lambda new, deviation, noise: new + deviation * noise,
        "times 2": lambda new, deviation, noise: 2 * new,
        "not logged": lambda new, deviation, noise: 2**new,
    }
    for name in names or ("brca348", "lgg425", "qmdiab356", "brca220", "gbm55", "nci60"):
        layers, rng = mask_layers(read_layers(data, name), "random"), np.random.default_rng(0)
        scaled = [ScaleTransform.from_values(x.values).transform(x.values) for x in layers.values()]
        for label, change in changes.items():
            drifts = []
            for values in scaled * (SPLIT_COUNT if label == "none" else 2):
                count = min(NEW_COUNT, values.shape[1] // 5)
                new, fitted = np.hsplit(rng.permutation(values, axis=1), [count])
                deviation = pd.DataFrame(fitted).std(axis=1).fillna(0).values[:, None]
                drifts.append(
                    measure_drift(fitted, change(new, deviation, rng.normal(size=new.shape)))
                )
            states = np.concatenate([x.states for x in drifts])
            yield {
                "cohort": name,
                "change": label,
                "layers": np.mean([x.is_drifted for x in drifts]),
                "samples": np.mean(states != Drift.NONE),
                "other scale": np.mean(states == Drift.OTHER_SCALE),
            }


def measure_tissues(data: Path, names: Sequence[str]) -> Rows:
    """miRNAs of other tumours, on their shared features, with each sample's median removed."""
    cohorts = {x: read_cohort(data / f"cohorts/{x}")["mirna"] for x in names or TISSUE_COHORTS}
    for name, layer in cohorts.items():
        layer = layer.set_axis(layer.index.str.lower())
        cohorts[name] = (layer - layer.median())[~layer.index.duplicated()]
    for (name, fitted), (other, new) in permutations(cohorts.items(), 2):
        fitted, new = fitted.align(new.iloc[:, :NEW_COUNT], "inner", axis=0)
        drift = measure_drift(fitted.values, new.values)
        labels = {"fitted": name, "new": other, "features": len(fitted)}
        yield labels | {"layer": drift.is_drifted, "samples": np.mean(drift.states != Drift.NONE)}


def measure_time(path: Path, arguments: Sequence[str]) -> Rows:
    table = pd.read_table(path, index_col=0)
    rows, values = np.hsplit(np.load(path.with_suffix(".npy")), [1])
    ground_truth = table * np.nan
    ground_truth.iloc[rows[:, 0].astype(int)] = values
    previous, results, seconds = impute_omics({"x": table.iloc[:, :-NEW_COUNT]}), [], []
    for start in (previous, None):
        clocks = np.array([time.perf_counter(), time.process_time()])
        results.append(impute_omics({"x": table}, previous=start))
        seconds.append([time.perf_counter(), time.process_time()] - clocks)
    for index, clock in enumerate(("wall", "CPU")):
        update, refit = (x[index] for x in seconds)
        yield {"Python": clock, "update": update, "refit": refit, "ratio": update / refit}
    yield from compare_results(*results, previous, {"x": ground_truth}, NEW_COUNT)
    del previous, results

    with tempfile.TemporaryDirectory(dir=path.parent) as name:
        directory, worker_count = Path(name), int(arguments[0]) if arguments else 0
        table.iloc[:, :-NEW_COUNT].to_csv(directory / "first.tsv", sep="\t")
        commands = {
            "first": ["omics", f"x={directory / 'first.tsv'}"],
            "update": ["omics", f"x={path}", "--previous", directory / "first"],
            "refit": ["omics", f"x={path}"],
        }
        runs = {k: measure_command(x, directory / k, worker_count) for k, x in commands.items()}
    runs["update"].print_tables()
    for clock, key in (("wall", "seconds"), ("CPU", "all cpu")):
        update, refit = (runs[x].totals[key] for x in ("update", "refit"))
        yield {"command": clock, "update": update, "refit": refit, "ratio": update / refit}


def main(mode: str, path: str, *arguments: str) -> None:
    modes = {
        "accuracy": measure_accuracy,
        "blocks": measure_blocks,
        "growth": measure_growth,
        "drift": measure_alarms,
        "tissues": measure_tissues,
        "time": measure_time,
    }
    for row in modes[mode](Path(path), arguments):
        print(format_row(row), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
