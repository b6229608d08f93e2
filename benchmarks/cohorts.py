"""auto compared with its peers on real cohorts: error, intervals and time.

python benchmarks/cohorts.py random|batches|samples|ensemble|speed DATA/omics/cohorts [COHORT...]
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import peers
import xarray as xr
from measuring import (
    Layers,
    Rows,
    drop_sparse_features,
    is_covered,
    mask_batches,
    mask_random,
    print_table,
    read_cohort,
    time_call,
)

from gapmend.imputation import impute_omics, simulate_cohort
from gapmend.imputation.evaluation.scores import compute_nrmse
from gapmend.imputation.execution import limit_blas_threads
from gapmend.imputation.registry import BASES

HELD_OUT = ["gbm100", "gbm169", "lgg425", "cptac_colon"]


def is_wide(cohort: Layers) -> bool:
    """IterativeImputer on the features of such a cohort takes many minutes and over 10 GiB."""
    return sum(map(len, cohort.values())) > 10_000


def compare_with_peers(ground_truth: Layers, observed: Layers) -> Rows:
    cohort = impute_omics(observed)
    peer_results = {peer: peers.run_peer(peer, observed) for peer in peers.MAR_PEERS}
    for name, layer in ground_truth.items():
        result, x = cohort[name], layer.to_numpy()
        mask = result["imputed"].values & ~np.isnan(x)
        errors = {
            peer: compute_nrmse(x, a[name].values, mask) for peer, a in peer_results.items() if a
        }
        best, error = pd.Series(errors).idxmin(), compute_nrmse(x, result["value"].values, mask)
        row = {"layer": name, "nrmse": error, "best peer": best, "ratio": error / errors[best]}
        yield row | score_calibration(x, result, mask)


def score_calibration(x: np.ndarray, result: xr.DataTree, mask: np.ndarray) -> dict[str, float]:
    deviation, error = np.nanstd(x, axis=1, keepdims=True), result["value"].values - x
    covered = is_covered(result, x)
    low, high = np.quantile(deviation, [1 / 3, 2 / 3])
    return {
        "coverage": covered[mask].mean(),
        "low sd": covered[mask & (deviation <= low)].mean(),
        "high sd": covered[mask & (deviation >= high)].mean(),
        "bias": error[mask].mean() / deviation.mean(),
        "estimated / true": result.attrs["rmse"] / np.sqrt(np.mean(error[mask] ** 2)),
    }


def measure_random(ground_truth: Layers) -> Rows:
    for rate in [0.05] if is_wide(ground_truth) else [0.05, 0.2]:
        observed = mask_random(ground_truth, rate, 1)
        yield from ({"rate": rate} | row for row in compare_with_peers(ground_truth, observed))


def measure_batches(ground_truth: Layers) -> Rows:
    return compare_with_peers(ground_truth, mask_batches(ground_truth, 0.2, 1))


def measure_samples(ground_truth: Layers) -> Rows:
    for name, layer in ground_truth.items():
        other_layers = pd.concat(x.iloc[:0] for key, x in ground_truth.items() if key != name)
        shared = layer.columns.intersection(other_layers.columns).to_series()
        masked_samples = shared.sample(frac=0.2, random_state=1).index
        observed = ground_truth | {name: layer.drop(columns=masked_samples)}
        result = impute_omics(observed, fill_samples=True)[name].sel(sample=masked_samples)
        x = layer[masked_samples].to_numpy()
        mask = ~np.isnan(x)
        reindexed = ground_truth | {name: observed[name].reindex(columns=layer.columns)}
        mofa = peers.run_peer("mofapy2", reindexed)[name][masked_samples].values
        mean = peers.run_peer("row mean", reindexed)[name][masked_samples].values
        error = compute_nrmse(x, result["value"].values, mask)
        covered = is_covered(result, x)
        row = {"layer": name, "nrmse": error, "ratio": error / compute_nrmse(x, mofa, mask)}
        yield row | {
            "to row mean": error / compute_nrmse(x, mean, mask),
            "coverage": covered[mask].mean(),
        }


def measure_ensemble(ground_truth: Layers) -> Rows:
    observed = mask_random(ground_truth, 0.05, 1)
    cohorts = {base: impute_omics(observed, "ensemble", base=base) for base in BASES}
    cohorts["auto"] = impute_omics(observed)
    for name, layer in ground_truth.items():
        mask = (observed[name].isna() & layer.notna()).values
        errors = {
            k: compute_nrmse(layer.values, x[name]["value"].values, mask)
            for k, x in cohorts.items()
        }
        auto_error = errors.pop("auto")
        ratio = auto_error / min(errors.values())
        yield {"layer": name, "nrmse": auto_error, **errors, "ratio": ratio}


def measure_speed(ground_truth: Layers) -> Rows:
    observed = mask_random(ground_truth, 0.05, 1)
    row = {"auto": time_call(partial(impute_omics, observed), 3)[1]}
    for peer in ["iterative, samples"] + ["iterative, features"] * (not is_wide(ground_truth)):
        with limit_blas_threads():  # Its matrices are too small to benefit from more threads.
            row[peer] = time_call(partial(peers.ITERATIVE_PEERS[peer], observed))[1]
    print(row, file=sys.stderr)
    yield dict(row)


def main(measure: str, directory: str, *names: str) -> None:
    paper_cohort = simulate_cohort(50, mrna=5939, mirna=104, methylation=5013).complete
    rows = []
    if measure == "speed":
        seconds = time_call(partial(impute_omics, mask_random(paper_cohort, 0.05, 1)), 3)[1]
        rows.append({"cohort": "the paper's size", "auto": seconds})
    for name in names or HELD_OUT[: 3 if measure in ("batches", "ensemble") else None]:
        ground_truth = drop_sparse_features(read_cohort(Path(directory, name)))
        rows += [{"cohort": name} | row for row in globals()[f"measure_{measure}"](ground_truth)]
    table = print_table(rows)
    if "ratio" in table:
        print(f"Geometric mean of the ratios: {np.exp(np.log(table['ratio']).mean()):.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
