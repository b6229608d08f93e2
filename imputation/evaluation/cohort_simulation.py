"""Simulation of layers that share latent factors, with miRNAs that repress their targets."""

from typing import NamedTuple

import numpy as np
import pandas as pd

_FACTOR_COUNT = 6
_TARGET_FRACTION = 0.2  # of the mRNAs


class SimulatedCohort(NamedTuple):
    layers: dict[str, pd.DataFrame]
    complete: dict[str, pd.DataFrame]
    targets: pd.DataFrame


def simulate_cohort(
    samples: int = 50,
    *,
    mrna: int = 300,
    mirna: int = 40,
    methylation: int = 200,
    missing: float = 0.05,
    seed: int = 0,
) -> SimulatedCohort:
    """Simulate log expression and methylation betas from a sparse factor model with noise.

    Parameters
    ----------
    samples, mrna, mirna, methylation
        The sample count, and each layer's feature count.
    missing
        The fraction of mRNA and miRNA values to mask at random. Methylation stays complete.
    seed
        The random seed.

    Returns
    -------
    SimulatedCohort
        ``layers`` (masked), ``complete`` (unmasked) and ``targets`` (the true miRNA-gene pairs).

    Examples
    --------
    >>> simulate_cohort(10, mrna=30).layers["mrna"].shape
    (30, 10)
    """
    rng = np.random.default_rng(seed)
    factors = rng.normal(size=(_FACTOR_COUNT, samples))

    def simulate_features(count: int) -> np.ndarray:
        shape = count, _FACTOR_COUNT
        loadings = rng.normal(size=shape) * (rng.random(shape) < 0.4)
        return 0.5 * loadings @ factors + rng.normal(0, 0.5, (count, samples))

    regulators, expression = simulate_features(mirna), simulate_features(mrna)
    repressed = rng.permutation(mrna)[: round(_TARGET_FRACTION * mrna)]
    repressors = rng.integers(mirna, size=len(repressed))
    expression[repressed] -= rng.uniform(0.8, 1.6, (len(repressed), 1)) * regulators[repressors]
    expression += rng.normal(8, 1.5, (mrna, 1))
    regulators += rng.normal(7, 1.5, (mirna, 1))
    logits = simulate_features(methylation) + rng.normal(0, 1.5, (methylation, 1))
    values = {"mrna": expression, "mirna": regulators, "methylation": 1 / (1 + np.exp(-logits))}
    labels = {"mrna": "gene{}", "mirna": "miR-{}", "methylation": "cg{:08}"}
    columns = [f"sample{index + 1}" for index in range(samples)]
    complete = {
        name: pd.DataFrame(x, [labels[name].format(n + 1) for n in range(len(x))], columns)
        for name, x in values.items()
        if len(x)
    }
    layers = {
        name: layer.mask(rng.random(layer.shape) < missing * (name != "methylation"))
        for name, layer in complete.items()
    }
    mirnas, genes = complete["mirna"].index[repressors], complete["mrna"].index[repressed]
    return SimulatedCohort(layers, complete, pd.DataFrame({"mirna": mirnas, "gene": genes}))
