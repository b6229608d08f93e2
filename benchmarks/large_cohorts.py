"""Simulated cohorts written chunk by chunk, with the ground truth of some missing values."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from gapmend.imputation.chunks import iter_chunks, prefetch_map
from gapmend.storage.formats import writers

FACTOR_COUNT, MODULE_SIZE, MISSING_RATE = 30, 10, 0.1
LABELS = {"mrna": "gene{}", "mirna": "miR-{}", "methylation": "cg{:08}"}
MAX_SCORED_SAMPLES = 2_000


def write_layer(
    directory: Path, name: str, feature_count: int, sample_count: int, written_sample_count: int = 0
) -> Path:
    """Features load on global factors, and on one of many modules, assigned at random.

    If ``written_sample_count`` is nonzero, only that many samples are written.
    """
    path = directory / f"{name}-{feature_count}x{written_sample_count or sample_count}.tsv"
    if path.with_suffix(".npy").exists():
        return path
    factors = np.random.default_rng(0).standard_normal((FACTOR_COUNT, sample_count), np.float32)
    rng, masked_values = np.random.default_rng([1, list(LABELS).index(name)]), []
    modules = rng.standard_normal((feature_count // MODULE_SIZE + 1, sample_count), np.float32)
    columns = [f"sample{number + 1}" for number in range(written_sample_count or sample_count)]

    def iter_frames() -> Iterator[pd.DataFrame]:
        for rows in iter_chunks((feature_count, sample_count)):
            row_count = rows.stop - rows.start
            loadings = rng.normal(0, 0.3, (row_count, FACTOR_COUNT))
            loadings *= rng.random(loadings.shape) < 0.15
            noise = rng.standard_normal((row_count, sample_count), np.float32)
            x = loadings @ factors + 0.5 * noise
            module_loadings = rng.uniform(-0.8, 0.8, (row_count, 1))
            x += module_loadings * modules[rng.integers(len(modules), size=row_count)]
            x += rng.normal(0, 1.5, (row_count, 1))
            x = (1 / (1 + np.exp(-x)) if name == "methylation" else x + 8).round(4)
            x, mask = x[:, : len(columns)], (rng.random(x.shape) < MISSING_RATE)[:, : len(columns)]
            row_indices = np.arange(rows.start, rows.stop)
            scored = np.where(mask, x, np.nan)[::10, :MAX_SCORED_SAMPLES]
            masked_values.append(np.column_stack([row_indices[::10], scored]))
            labels = map(LABELS[name].format, row_indices)
            yield pd.DataFrame(np.where(mask, np.nan, x), labels, columns).reset_index(names="id")

    def format_frame(item: tuple[int, pd.DataFrame]) -> bytes:
        return b"".join(writers.format_delimited(item[1], header=not item[0]))

    with path.open("wb") as file:
        file.writelines(prefetch_map(format_frame, enumerate(iter_frames())))
    np.save(path.with_suffix(".npy"), np.vstack(masked_values))
    return path
