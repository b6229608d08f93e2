"""A simulated label-free proteomics experiment with two conditions."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit


class SimulatedExperiment(NamedTuple):
    intensities: pd.DataFrame  # proteins x samples, with NaN below detection
    design: pd.DataFrame
    log2_fold_change: np.ndarray  # of treated over control


def simulate_experiment(
    protein_count: int = 600, replicate_count: int = 4, seed: int = 0
) -> SimulatedExperiment:
    """A tenth of the proteins change. Low ones are noisier, and are detected less often."""
    rng = np.random.default_rng(seed)
    conditions = np.repeat(["control", "treated"], replicate_count)
    samples = [f"{x}_{index % replicate_count + 1}" for index, x in enumerate(conditions)]
    abundance = rng.normal(25, 2.5, protein_count)
    change = rng.choice([-1, 1], protein_count) * (0.5 + rng.exponential(1.5, protein_count))
    change *= rng.random(protein_count) < 0.1
    deviation = 0.3 * np.exp((25 - abundance) / 10) / np.sqrt(rng.gamma(3, 1 / 3, protein_count))
    values = abundance[:, None] + np.outer(change, conditions == "treated")
    values += deviation[:, None] * rng.standard_normal(values.shape)
    values[rng.random(values.shape) < expit((22 - values) / 0.7)] = np.nan
    proteins = [f"P{index:05d}" for index in range(protein_count)]
    design = pd.DataFrame({"condition": conditions}, pd.Index(samples, name="sample"))
    return SimulatedExperiment(pd.DataFrame(2**values, proteins, samples), design, change)
