"""False edges after shuffling one layer's samples, and each method's network recovery (AUC).

python benchmarks/network.py DATA/omics/cohorts shuffled|altered|imputed|auc [COHORT...]
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import peers
from measuring import Layers, Rows, format_row, mask_random, print_table, read_cohort
from scipy.stats import sem, t
from sklearn.metrics import roc_auc_score

from gapmend.imputation import build_network, impute_omics
from gapmend.imputation.omics.analysis.network import P_THRESHOLD, compute_network_correlations
from gapmend.imputation.registry import BASES

LAYER_NAMES = "mirna", "mrna"
PEERS = "iterative, samples", "KNNImputer", "impute.knn", "bpca", "mofapy2"
COHORTS = "gbm100", "gbm169", "gbm55", "brca220", "brca348", "cptac_colon", "lgg425"
SHUFFLE_COUNT, MAX_FEATURES = 60, 400
CASES = {
    "shuffled": {"all samples": {}, "design": {"has_design": True}},
    "altered": {
        **{f"{count} samples": {"sample_count": count} for count in (20, 10)},
        **{kind: {"distortion": kind} for kind in ("heavy tails", "zeros", "counts")},
    },
    "imputed": {f"{rate:.0%} imputed": {"rate": rate} for rate in (0.05, 0.2)},
}


def compute_aucs(ground_truth: Layers, rate: float) -> Iterator[tuple[str, float]]:
    degrees_of_freedom = ground_truth["mrna"].shape[1] - 2
    critical_t = t.isf(P_THRESHOLD / 2, degrees_of_freedom)
    critical_r = critical_t / np.sqrt(degrees_of_freedom + critical_t**2)
    edges = compute_network_correlations(impute_omics(ground_truth), *LAYER_NAMES) < -critical_r
    observed = mask_random(ground_truth, rate, 1)
    cohorts = {method: impute_omics(observed, method) for method in ("auto", "ensemble", *BASES)}
    cohorts |= {peer: impute_omics(peers.run_peer(peer, observed), "knn") for peer in PEERS}
    for method, cohort in cohorts.items():
        yield (
            method,
            roc_auc_score(
                edges.ravel(), -compute_network_correlations(cohort, *LAYER_NAMES).ravel()
            ),
        )


def read_layer_pair(directory: Path) -> Layers:
    """Return the layers' shared samples. A cohort without mRNAs uses its proteins."""
    layers = read_cohort(directory)
    pair = {"mirna": layers["mirna"], "mrna": layers.get("mrna", layers.get("protein"))}
    shared = pair["mrna"].columns.intersection(pair["mirna"].columns)
    return {name: x[shared] for name, x in pair.items()}


def shuffle_layers(layers: Layers, sample_count: int | None, rng: np.random.Generator) -> Layers:
    """Also draw features: they are correlated, so more shuffles of fewer are more precise."""
    samples = rng.permutation(layers["mrna"].columns)[:sample_count]
    return {
        name: x[rng.permutation(samples)]
        .set_axis(samples, axis=1)
        .sample(min(len(x), MAX_FEATURES), random_state=rng)
        for name, x in layers.items()
    }


def add_design_effects(layers: Layers, rng: np.random.Generator) -> tuple[Layers, pd.DataFrame]:
    """Add four batches and a covariate, each with effects of one standard deviation."""
    samples = layers["mrna"].columns
    batches, age = np.arange(len(samples)) % 4, rng.normal(size=len(samples))
    columns = np.vstack([np.eye(4)[:, batches], age])
    return {
        name: x + x.std(axis=1).to_numpy()[:, None] * rng.normal(size=(len(x), 5)) @ columns
        for name, x in layers.items()
    }, pd.DataFrame({"batch": batches, "age": age}, samples)


def distort_layer(layer: pd.DataFrame, kind: str, rng: np.random.Generator) -> pd.DataFrame:
    z = layer.sub(layer.mean(axis=1), axis=0).div(layer.std(axis=1) + 1e-12, axis=0)
    if kind == "heavy tails":
        return z / np.sqrt(rng.chisquare(2, z.shape))
    if kind == "zeros":
        return np.exp(z) * (rng.random(z.shape) > rng.uniform(0, 0.8, (len(z), 1)))
    rates = np.exp(z.fillna(0).clip(upper=6) + rng.normal(2, 2, (len(z), 1)))
    return rates.transform(rng.poisson).where(z.notna())


def measure_edge_ratio(
    layers: Layers,
    *,
    sample_count: int | None = None,
    distortion: str | None = None,
    has_design: bool = False,
    rate: float = 0,
) -> str:
    """Return the ratio of shuffled layers' edges to the expected count, and its standard error."""
    ratios = []
    for seed in range(SHUFFLE_COUNT):
        rng, design = np.random.default_rng(seed), None
        shuffled = shuffle_layers(layers, sample_count, rng)
        if distortion:
            shuffled = {name: distort_layer(x, distortion, rng) for name, x in shuffled.items()}
        if has_design:
            shuffled, design = add_design_effects(shuffled, rng)
        zeros = dict.fromkeys(LAYER_NAMES, "values")
        cohort = impute_omics(
            mask_random(shuffled, rate, seed), "auto" if rate else "knn", zeros=zeros
        )
        edges = build_network(cohort, *LAYER_NAMES, design=design)
        ratios.append(len(edges) / (edges.attrs["tested_pairs"] * P_THRESHOLD / 2))
    return f"{np.mean(ratios):.2f} ± {sem(ratios):.2f}"


def compare_aucs(layers: Layers) -> Rows:
    for rate in (0.01, 0.05, 0.1, 0.2):
        aucs = dict(compute_aucs(layers, rate))
        auto_auc, best = aucs.pop("auto"), max(aucs, key=aucs.__getitem__)
        yield {"rate": rate, "auto": auto_auc, "best": best, "best auc": aucs[best]}


def main(directory: str, mode: str, *names: str) -> None:
    rows = []
    for name in names or (COHORTS[:2] if mode == "auc" else COHORTS):
        layers = read_layer_pair(Path(directory, name))
        if mode == "auc":
            rows += [{"cohort": name} | row for row in compare_aucs(layers)]
        else:
            ratios = {case: measure_edge_ratio(layers, **x) for case, x in CASES[mode].items()}
            rows.append({"cohort": name} | ratios)
            print(format_row(rows[-1]), file=sys.stderr)
    print_table(rows, digits=5)


if __name__ == "__main__":
    main(*sys.argv[1:])
