"""Real distance matrices, and masks for them."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from measuring import read_square_matrix, run_r

from gapmend.imputation.evaluation.tree_masks import mask_far_pairs
from gapmend.imputation.phylo.distances.components import find_components

MASK_LEVELS = [("random", 10), ("random", 30), ("random", 50), ("block", 10), ("block", 30)]
MASK_LEVELS += [("far", 10), ("far", 30)]
SEED_COUNT = 5


def compute_tn93_matrix(alignments: Path, name: str, max_taxa: int) -> np.ndarray:
    """Return a matrix without undefined or zero distances, subsampled to ``max_taxa``."""
    with tempfile.NamedTemporaryFile() as file:
        run_r("tn93.R", alignments / name / "alignment.fasta.gz", file.name)
        distance = read_square_matrix(file.name)
    indices = np.sort(np.random.default_rng(0).permutation(len(distance))[:max_taxa])
    return distance[np.ix_(indices, indices)]


def mask_pairs(distance: np.ndarray, kind: str, percent: int, seed: int) -> np.ndarray:
    """Mask ``percent`` of the pairs: with infinity if ``kind`` is "far", otherwise with NaN."""
    rng, pairs = np.random.default_rng([seed, percent]), np.triu_indices(len(distance), 1)
    count, mask = len(pairs[0]) * percent / 100, np.zeros(distance.shape, bool)
    if kind == "far":
        return mask_far_pairs(distance, percent / 100)
    # A study's random and block masks draw differently, and each has documented figures.
    if kind == "random":
        mask[pairs] = rng.permutation(len(pairs[0])) < count
    else:
        block_size, order = round(count**0.5), rng.permutation(len(distance))
        mask[np.ix_(order[:block_size], order[block_size : 2 * block_size])] = True
    return np.where(mask | mask.T, np.nan, distance)


def iter_masked_matrices(distance: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each mask kind, level and seed, except masks that disconnect the taxa."""
    for kind, percent in MASK_LEVELS:
        for seed in range(1 if kind == "far" else SEED_COUNT):
            matrix = mask_pairs(distance, kind, percent, seed)
            if not find_components(np.where(np.isinf(matrix), np.nan, matrix)).any():
                yield f"{kind} {percent}%", matrix
