"""Simulated inputs and an R runner, shared by several test modules."""

import os
import shutil
import subprocess
from functools import cache

import numpy as np
import pandas as pd
import pytest

from gapmend.imputation import simulate_supermatrix

SPECIAL_NAMES = ["a_1", "O'Brien (2)", "NA", "007", "Müller", "=1+1", "<b>x</b>", "a,b;c", "$x^$"]


def simulate_noisy_distances(taxon_count, seed=0):
    return simulate_supermatrix(taxon_count, genes=1, sites=200, seed=seed).distance.to_pandas()


def simulate_tree_distances(taxon_count, seed=0):
    """Return a tree and its patristic distance matrix."""
    tree = simulate_supermatrix(taxon_count, genes=1, sites=10, seed=seed).tree
    return tree, tree.cophenet().to_data_frame()


def mask_random_pairs(matrix, fraction, seed=0):
    mask = np.triu(np.random.default_rng(seed).random(matrix.shape) < fraction, 1)
    assert mask.any()
    return matrix.mask(mask | mask.T)


def format_fasta(sequences):
    return "".join(f">{name}\n{sequence}\n" for name, sequence in sequences.items())


def get_sequences(alignment):
    rows = (row.tobytes().decode() for row in alignment.values)
    return dict(zip(alignment["taxon"].values, rows, strict=True))


def simulate_low_rank_layer(feature_count=80, sample_count=24, missing_fraction=0.1, seed=0):
    """Return a complete rank-3 layer with noise, and a copy with missing values."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(feature_count, 3)) @ rng.normal(size=(3, sample_count))
    values += rng.normal(8, 1, (feature_count, 1)) + rng.normal(0, 0.2, values.shape)
    index = [f"g{i}" for i in range(feature_count)]
    columns = [f"s{i}" for i in range(sample_count)]
    complete = pd.DataFrame(values, index, columns)
    return complete, complete.mask(rng.random(values.shape) < missing_fraction)


@cache
def has_r_packages():
    probe = ["Rscript", "-e", "library(ape); library(limma)"]
    return shutil.which("Rscript") and not subprocess.run(probe, capture_output=True).returncode


def run_r(script, *arguments):
    """Return an R script's stdout. R with ape and limma is optional, except in CI."""
    if not has_r_packages():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "R with ape and limma is not installed"
        )
    command = ["Rscript", "-e", f"args <- commandArgs(TRUE); {script}", *map(str, arguments)]
    env = os.environ | {"LC_ALL": "C.UTF-8"}
    return subprocess.run(command, check=True, capture_output=True, text=True, env=env).stdout
