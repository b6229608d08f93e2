"""Shared timing, masking, scoring and printing, and calls to R scripts."""

import math
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from gapmend.imputation.evaluation.masks import drop_batches, resolve_batches
from gapmend.storage import read_layer

Result = TypeVar("Result")
Layers = dict[str, pd.DataFrame]
Rows = Iterator[dict[str, object]]
GAPMEND = Path(sys.executable).with_name("gapmend")


def time_call(function: Callable[[], Result], repeats: int = 1) -> tuple[Result, float]:
    """Return the result, and the median duration in seconds."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - start)
    return result, float(np.median(seconds))


def run_r(
    script: str,
    *arguments: object,
    parse: Callable[[str], Any] = float,
    timeout: float | None = None,
) -> list[Any]:
    """Run an R script in this directory, and ``parse`` each token that it prints."""
    command = ["Rscript", Path(__file__).with_name(script), *map(str, arguments)]
    stdout = subprocess.check_output(command, text=True, timeout=timeout)
    return list(map(parse, stdout.split()))


def read_square_matrix(path: Path | str) -> np.ndarray:
    """Read the raw float64 values that an R script wrote."""
    values = np.fromfile(path)
    return values.reshape(math.isqrt(len(values)), -1)


def read_cohort(directory: Path) -> Layers:
    paths = sorted(directory.glob("*.tsv.gz"))
    return {path.name.partition(".")[0]: read_layer(path).to_pandas() for path in paths}


def drop_sparse_features(layers: Layers) -> Layers:
    """Some peers reject a feature with more than half of its values missing."""
    return {name: x[x.notna().mean(axis=1) >= 0.5] for name, x in layers.items()}


def is_covered(result: xr.Dataset | xr.DataTree, expected: np.ndarray) -> np.ndarray:
    return (result["lower"].values <= expected) & (expected <= result["upper"].values)


def mask_random(layers: Layers, rate: float, seed: int) -> Layers:
    rng = np.random.default_rng(seed)
    return {name: layer.mask(rng.random(layer.shape) < rate) for name, layer in layers.items()}


def mask_batches(layers: Layers, rate: float, seed: int) -> Layers:
    """Mask batches of ten samples in each feature, leaving at least one batch observed."""
    rng, masked_layers = np.random.default_rng(seed), {}
    for name, layer in layers.items():
        batches = resolve_batches(None, layer.shape[1])
        masked_layers[name] = layer.mask(drop_batches(layer.values, rate, rng, batches))
    return masked_layers


def print_table(rows: list[dict[str, object]], digits: int = 3) -> pd.DataFrame:
    table = pd.DataFrame(rows)
    print(table.round(digits).to_string(index=False), flush=True)
    return table


def format_row(row: dict[str, object]) -> str:
    return ", ".join(
        f"{k}: {x:.4g}" if isinstance(x, float) else f"{k}: {x}" for k, x in row.items()
    )
