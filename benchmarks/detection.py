"""Left-censored values: each method's imputation error, and limma's FDR and power.

python benchmarks/detection.py error|limma DATA/omics
"""

import sys
import tempfile
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import peers
from measuring import Rows, is_covered, print_table, run_r

from gapmend.imputation import impute_omics
from gapmend.imputation.evaluation.masks import sample_censoring_mask
from gapmend.storage import read_layer

RANDOM_PEERS = [peer for peer in peers.MAR_PEERS if peer not in ("mofapy2", "iterative, stacked")]
MAX_FEATURES = 500  # IterativeImputer stores a features x features matrix per feature.
SPLIT_COUNT, DRAW_COUNT = 20, 20
EFFECT_SIZES = {3: 4, 10: 2}  # by group size, in units of the median feature standard deviation


def read_complete_tables(data: Path) -> dict[str, pd.DataFrame]:
    def read_subsample(path: str) -> pd.DataFrame:
        layer = read_layer(data / path).to_pandas().dropna().reset_index(drop=True)
        return layer.sample(min(MAX_FEATURES, len(layer)), random_state=0).reset_index(drop=True)

    return {
        "diann": np.log2(read_subsample("raw/diann_report.pg_matrix.tsv")),
        "melanoma": read_subsample("raw/GSE42872_series_matrix.txt.gz"),
        "gbm100 mrna": read_subsample("cohorts/gbm100/mrna.tsv.gz"),
        "lgg425 mirna": read_subsample("cohorts/lgg425/mirna.tsv.gz"),
        "cptac mrna": read_subsample("cohorts/cptac_colon/mrna.tsv.gz"),
    }


def mask_low_values(
    table: pd.DataFrame, rate: float, mcar_fraction: float, seed: int
) -> pd.DataFrame:
    """Drop features with fewer than two observed values, which no method can impute."""
    mask = sample_censoring_mask(table.to_numpy(), rate, np.random.default_rng(seed), mcar_fraction)
    return table.mask(mask).dropna(thresh=2)


def measure_errors(tables: dict[str, pd.DataFrame]) -> Rows:
    sizes = {"diann": (6, 40), "melanoma": (6,), "gbm100 mrna": (20,), "lgg425 mirna": (100,)}
    for name, table in tables.items():
        for size, rate, mcar_fraction in product(sizes.get(name, (12,)), (0.2, 0.4), (0, 0.25)):
            observed = {"x": mask_low_values(table.iloc[:, :size], rate, mcar_fraction, 1)}
            ground_truth = table.iloc[:, :size].loc[observed["x"].index].values
            result = impute_omics(observed)
            peer_names = *RANDOM_PEERS, *peers.LEFT_CENSORED_PEERS
            peer_results = {x: peers.run_peer(x, observed) for x in peer_names}
            imputed = {peer: layers["x"].values for peer, layers in peer_results.items() if layers}
            imputed["auto"], mask = result["x"]["value"].values, result["x"]["imputed"].values
            error = pd.DataFrame({key: (x - ground_truth)[mask] for key, x in imputed.items()})
            rmse = np.sqrt((error**2).mean())
            best = rmse.reindex(RANDOM_PEERS).idxmin()
            yield {"table": name, "samples": size, "rate": rate, "random": mcar_fraction} | {
                "gaps": result["x"].attrs["gaps"],
                "bias": error["auto"].mean(),
                "peer's bias": error[best].mean(),
                "rmse / peer's": rmse["auto"] / rmse[best],
                "rmse / censored": rmse["auto"] / rmse[list(peers.LEFT_CENSORED_PEERS)].min(),
                "coverage": is_covered(result["x"], ground_truth)[mask].mean(),
                "estimated / true": result["x"].attrs["rmse"] / rmse["auto"],
            }


def run_limma(*tables: np.ndarray) -> np.ndarray:
    with tempfile.NamedTemporaryFile() as file:
        np.array(tables, float).tofile(file.name)
        return np.array(run_r("limma.R", *tables[0].shape, file.name)) < 0.05


def measure_discoveries(
    table: pd.DataFrame, size: int, seed: int
) -> Iterator[tuple[str, float, float]]:
    """Yield each method's false discovery proportion and power."""
    rng = np.random.default_rng(seed)
    effect = rng.choice([-1, 1], len(table)) * rng.uniform(0.5, 1.5, len(table))
    effect *= EFFECT_SIZES[size] * table.std(axis=1).median() * (rng.random(len(table)) < 0.1)
    selected = table.sample(2 * size, axis=1, random_state=seed)
    ground_truth = selected + np.outer(effect, np.repeat([-0.5, 0.5], size))
    observed = mask_low_values(ground_truth, (0.2, 0.4)[seed % 2], 0.25 * (seed % 4 > 1), seed)
    result = impute_omics({"x": observed}, draws=DRAW_COUNT)["x"]
    has_effect = effect[observed.index] != 0
    significant = {
        "draws": run_limma(result["value"].values, *result["draws"].values),
        "single imputation": run_limma(result["value"].values),
        "no imputation": run_limma(observed.values),
        "complete data": run_limma(ground_truth.loc[observed.index].values),
    }
    for peer in ("shifted normal", "iterative, features", "iterative, samples as stored"):
        significant[peer] = run_limma(peers.run_peer(peer, {"x": observed})["x"].values)
    for method, is_significant in significant.items():
        false_proportion = sum(is_significant & ~has_effect) / max(sum(is_significant), 1)
        yield method, false_proportion, sum(is_significant & has_effect) / sum(effect != 0)


def report_limma(tables: dict[str, pd.DataFrame]) -> None:
    rows = [
        (name, size, *counts)
        for name, size, seed in product(("diann", "lgg425 mirna"), EFFECT_SIZES, range(SPLIT_COUNT))
        for counts in measure_discoveries(tables[name], size, seed)
    ]
    keys = ["table", "size", "method"]
    rates = pd.DataFrame(rows, columns=[*keys, "fdr", "power"]).groupby(keys).agg(["mean", "sem"])
    print(rates.round(3).to_string())


if __name__ == "__main__":
    complete = read_complete_tables(Path(sys.argv[2]))
    if sys.argv[1] == "error":
        print_table(list(measure_errors(complete)), 2)
    else:
        report_limma(complete)
