"""auto on real missingness: spike-ins, absent plexes, limits by compound and disjoint panels.

python benchmarks/missingness.py MODE DATA/omics [TABLE...]
MODE is spikeins, plexes, merged, limits, censored, random, panels or seeds.
"""

import sys
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from measuring import Rows, is_covered, print_table
from scipy.stats import norm

from gapmend.imputation import impute_omics
from gapmend.imputation.evaluation.masks import (
    compute_absence_rates,
    sample_batch_mask,
    sample_limit_mask,
)
from gapmend.storage import read_layer

MASK_SEEDS = range(3)
METABOLOMICS = {
    "biocrates158": "metabolomics/biocrates158.tsv.gz",
    "qmdiab356": "metabolomics/qmdiab356.tsv.gz",
    "targeted40": "raw/metabolomics_targeted_lcms.csv",
}
MIN_CHANGED_FEATURES = 5


def read_table(path: Path) -> pd.DataFrame:
    return read_layer(path).to_pandas().reset_index(drop=True)


def score_masked(
    ground_truth: pd.DataFrame, mask: np.ndarray, result: xr.DataTree
) -> dict[str, float]:
    """Score the masked cells in log2 units. The arguments are on the linear scale."""
    mask = mask & result["imputed"].values
    actual, expected = np.log2(result["value"].values[mask]), np.log2(ground_truth.values[mask])
    covered = is_covered(result, ground_truth.values)
    rmse = np.sqrt(np.mean((actual - expected) ** 2))
    scores = {"bias": np.mean(actual - expected), "rmse": rmse, "coverage": covered[mask].mean()}
    # The estimate covers all imputed cells, so it is comparable only if all were masked.
    has_ground_truth = mask.sum() == result["imputed"].sum()
    ratio = result.attrs["rmse"] / rmse if has_ground_truth else np.nan
    return scores | {"estimated / true": ratio}


def compute_rmse(ground_truth: pd.DataFrame, mask: np.ndarray, log_values: np.ndarray) -> float:
    return float(np.sqrt(np.mean((log_values - np.log2(ground_truth.values))[mask] ** 2)))


def measure_spikeins(data: Path, names: Sequence[str]) -> Rows:
    peers = pd.read_table(data / "spikeins/peers.tsv").groupby("set")["rmse_balanced"].min()
    for name in names or peers.index:
        table = pd.read_table(data / f"spikeins/{name}.tsv.gz", index_col=0)
        expected = table.pop("expected_log2_ratio").values
        values = np.log2(impute_omics({"x": table})["x"]["value"].values)
        fold_change = np.nan_to_num(values[:, 3:].mean(axis=1) - values[:, :3].mean(axis=1))
        missing, changed = table.isna().values, expected != 0
        squares, incomplete = (fold_change - expected) ** 2, missing.any(axis=1)
        on_off = changed & np.where(expected > 0, *(x.all(axis=1) for x in np.hsplit(missing, 2)))
        row = {"table": name, "on/off": on_off.sum()}
        row["wrong sign"] = np.sum(on_off & (fold_change * expected <= 0))
        if np.sum(incomplete & changed) >= MIN_CHANGED_FEATURES:
            errors = [squares[incomplete & x].mean() for x in (changed, ~changed)]
            row |= {"changed": errors[0] ** 0.5, "unchanged": errors[1] ** 0.5}
            row |= {"balanced": np.mean(errors) ** 0.5, "best peer": peers[name]}
        yield row


def mask_plexes(table: pd.DataFrame, plexes: np.ndarray, seed: int) -> np.ndarray:
    """Mask complete proteins in one plex, as often as proteins of similar abundance lack one."""
    rng, missing = np.random.default_rng(seed), table.isna()
    absence_rate = compute_absence_rates(np.log2(table.values), plexes)
    selected = ~missing.any(axis=1).values & (rng.random(len(table)) < absence_rate / 2)
    return selected[:, None] & (rng.choice(np.unique(plexes), len(table))[:, None] == plexes)


def measure_plexes(data: Path, names: Sequence[str]) -> Rows:
    for name in names or ("breast30", "lens18"):
        table = read_table(data / f"plexes/{name}/protein.tsv.gz")
        design = pd.read_table(data / f"plexes/{name}/design.tsv", index_col=0)
        plexes = design.filter(regex="^(plex|batch)$").loc[table.columns].values[:, 0]
        for rows, has_design, seed in product(("all", "complete"), (False, True), MASK_SEEDS):
            is_selected = table.notna().all(axis=1).values | (rows == "all")
            ground_truth, mask = table[is_selected], mask_plexes(table, plexes, seed)[is_selected]
            options = {"design": design} if has_design else {}
            result = impute_omics({"x": ground_truth.mask(mask)}, **options)["x"]
            observed = np.log2(ground_truth.mask(mask))
            means = observed.mean(axis=1)
            baseline = means.values[:, None] + observed.sub(means, axis=0).median().values
            scores = score_masked(ground_truth, mask, result)
            scores["rmse / baseline"] = scores["rmse"] / compute_rmse(ground_truth, mask, baseline)
            yield {"table": name, "rows": rows, "design": has_design} | scores


def measure_merged(data: Path, names: Sequence[str]) -> Rows:
    """Features are absent from batches of consecutive samples, besides real missing values."""
    paths = {"diann40": "raw/diann_report.pg_matrix.tsv", "hepg2": "replicates/hepg2_27.tsv.gz"}
    paths |= METABOLOMICS
    for name in names or paths:
        table = read_table(data / paths[name]).dropna(thresh=2)
        for (size, fraction), has_design, seed in product(
            ((10, 0.2), (10, 0.05), (5, 0.1)), (False, True), MASK_SEEDS
        ):
            batches, rng = np.arange(table.shape[1]) // size, np.random.default_rng(seed)
            mask = sample_batch_mask(np.log2(table.values), fraction, rng, batches)
            mask &= table.notna().values
            design = pd.DataFrame({"batch": batches}, table.columns) if has_design else None
            result = impute_omics({"x": table.mask(mask)}, design=design, scale={"x": "log"})["x"]
            labels = {"table": name, "design": has_design, "mask": f"{fraction:.0%} in {size}s"}
            yield labels | score_masked(table, mask, result)


def draw_qrilc(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw from the lower tail of a normal that is fitted to each row's observed quantiles."""
    draws = values.copy()
    for row, missing in zip(draws, np.isnan(values), strict=True):
        count = missing.sum()
        scores = norm.ppf((np.arange(count, len(row)) + 0.5) / len(row))
        deviation, mean = np.polyfit(scores, np.sort(row[~missing]), 1)
        row[missing] = mean + deviation * norm.ppf(rng.random(count) * count / len(row))
    return draws


def iter_metabolomics(data: Path, names: Sequence[str]) -> Iterator[tuple[dict, pd.DataFrame]]:
    """Yield each table with and without the compounds that have real missing values."""
    for name in names or METABOLOMICS:
        table = read_table(data / METABOLOMICS[name]).dropna(thresh=2)
        yield {"table": name, "rows": "all"}, table
        yield {"table": name, "rows": "complete"}, table.dropna()


def mask_lowest(table: pd.DataFrame, seed: int) -> np.ndarray:
    """Half of the complete compounds lose their lowest 10 to 40%."""
    mask = sample_limit_mask(table.values, 0.125, np.random.default_rng(seed))
    return mask & table.notna().all(axis=1).values[:, None]


def measure_limits(data: Path, names: Sequence[str]) -> Rows:
    for (labels, table), seed in product(iter_metabolomics(data, names), MASK_SEEDS):
        mask = mask_lowest(table, seed)
        result = impute_omics({"x": table.mask(mask)}, scale={"x": "log"})["x"]
        observed = np.log2(table.mask(mask).values)
        minimum = np.nanmin(observed, axis=1, keepdims=True)
        peers = minimum - 1, minimum, draw_qrilc(observed, np.random.default_rng(seed))
        scores = score_masked(table, mask, result)
        scores["rmse / best peer"] = scores["rmse"] / min(
            compute_rmse(table, mask, values) for values in peers
        )
        above = np.log2(result["value"].values) > minimum + 1e-9
        yield labels | scores | {"above minimum": above[mask].mean()}


def measure_censored(data: Path, names: Sequence[str]) -> Rows:
    """Every compound loses its lowest values, at one quantile or its own, and some at random."""
    paths = METABOLOMICS | {"cachexia": "raw/metabolomics_cachexia.csv"}
    masks = {"15%": (0.15, 0.15, 0), "5-40%": (0.05, 0.4, 0), "5-40%, 5% random": (0.05, 0.4, 0.05)}
    for name in names or paths:
        table = read_table(data / paths[name]).dropna()
        for count, label, seed in product((table.shape[1], 20), masks, MASK_SEEDS):
            (low, high, random_rate), rng = masks[label], np.random.default_rng(seed)
            ground_truth = table.sample(count, axis=1, random_state=seed)
            quantiles = rng.uniform(low, high, (len(table), 1))
            mask = ground_truth.rank(axis=1, pct=True).values <= quantiles
            mask |= rng.random(mask.shape) < random_rate
            observed = ground_truth.mask(mask)
            scores = score_masked(ground_truth, mask, impute_omics({"x": observed})["x"])
            half_minimum = np.log2(observed.min(axis=1).values[:, None] / 2)
            ratio = scores["rmse"] / compute_rmse(ground_truth, mask, half_minimum)
            labels = {"table": name, "samples": str(count), "mask": label}
            yield labels | scores | {"rmse / half minimum": ratio}


def measure_random(data: Path, names: Sequence[str]) -> Rows:
    """Mask 10% of the complete compounds' values at random."""
    for (labels, table), seed in product(iter_metabolomics(data, names), MASK_SEEDS):
        mask = np.random.default_rng(seed).random(table.shape) < 0.1
        mask &= table.notna().all(axis=1).values[:, None]
        result = impute_omics({"x": table.mask(mask)}, scale={"x": "log"})["x"]
        error = np.log2(result["value"].values / table.values)
        bias = (error / np.log2(table).std(axis=1).values[:, None])[mask].mean()
        yield labels | score_masked(table, mask, result) | {"bias / sd": bias}


def measure_panels(data: Path, names: Sequence[str]) -> Rows:
    """Two halves of the samples have disjoint features, except ``shared`` features."""
    for name in names or ("gbm100/mrna", "lgg425/mirna", "brca348/mrna", "nci60/hgu95"):
        table = 2 ** read_table(data / f"cohorts/{name}.tsv.gz")
        for (feature_count, sample_count), shared, seed in product(
            ((40, 24), (250, 60)), (0, 2), MASK_SEEDS
        ):
            ground_truth = table.sample(feature_count, random_state=seed)
            ground_truth = ground_truth.sample(sample_count, axis=1, random_state=seed)
            mask = (np.arange(feature_count) % 2)[:, None] == np.arange(sample_count) % 2
            mask[:shared] = False
            result = impute_omics({"x": ground_truth.mask(mask)}, scale={"x": "log"})["x"]
            scores = score_masked(ground_truth, mask, result)
            yield {"table": name, "features": str(feature_count)} | scores


def measure_seeds(data: Path, names: Sequence[str]) -> Rows:
    """The estimated RMSE over eight seeds, on tables with their real missing values."""
    for name in names or (
        "raw/maxquant_proteinGroups.txt",
        "raw/maxquant_ubilength_proteinGroups.txt.gz",
        "raw/maxquant_dotted_proteinGroups.txt",
        "raw/diann_report.pg_matrix.tsv",
        "replicates/hepg2_27.tsv.gz",
        "spikeins/ups1_500_5000.tsv.gz",
        "spikeins/three_species_dia_proteins.tsv.gz",
        "plexes/lens18/protein.tsv.gz",
        *METABOLOMICS.values(),
    ):
        layer = read_layer(data / name)
        layer = layer.isel(sample=layer["sample"].values != "expected_log2_ratio")
        estimates = [impute_omics({"x": layer}, seed=seed)["x"].attrs["rmse"] for seed in range(8)]
        ratio = max(estimates) / min(estimates)
        yield {"table": name, "rmse": np.mean(estimates), "max / min": ratio}


def main(measure: str, data: str, *names: str) -> None:
    rows = pd.DataFrame(globals()[f"measure_{measure}"](Path(data), names))
    labels = [x for x in ("table", "rows", "design", "features", "samples", "mask") if x in rows]
    means = rows.groupby(labels, sort=False).mean().reset_index()
    print_table(means.to_dict("records"))
    if measure == "spikeins":
        print(means[["balanced", "best peer"]].mean().round(3).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
