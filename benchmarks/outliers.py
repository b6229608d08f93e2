"""Planted outlier sequences: how many are flagged, and the tree error against FastTree's.

python benchmarks/outliers.py DATA/phylo/alignments SCRATCH [tuning]

FastTree's trees take most of the time, and are cached in SCRATCH for the next run.
"""

import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from dropping import build_peer_tree, get_gene_indices, normalise_taxa, read_supermatrix
from matrices import compute_tree_error
from supermatrices import HELD_OUT, TUNING

from gapmend.imputation import build_tree, impute_alignment

SEED_COUNT = 3
MIN_SITES = 100  # of a planted sequence, and of the one that it replaces
COMPLEMENT = bytes.maketrans(b"ACGT", b"TGCA")


def sample_sequences(
    alignment: xr.DataArray, distance: np.ndarray, seed: int
) -> Iterator[tuple[int, int, int]]:
    """Yield a taxon, a gene, and another taxon with that gene beyond the median distance."""
    rng, gene = np.random.default_rng(seed), get_gene_indices(alignment)
    is_definite = np.isin(alignment.values, [b"A", b"C", b"G", b"T"])
    is_eligible = np.array([np.bincount(gene, row) for row in is_definite]) >= MIN_SITES
    for taxon, index in rng.permutation(np.argwhere(is_eligible)):
        is_source = is_eligible[:, index] & (distance[taxon] > np.median(distance))
        if is_source.any():
            yield taxon, index, rng.choice(np.flatnonzero(is_source))


def insert_outliers(
    alignment: xr.DataArray, sequences: Iterator[tuple[int, int, int]], kinds: list[str]
) -> tuple[xr.DataArray, np.ndarray]:
    gene, letters = get_gene_indices(alignment), alignment.values
    corrupted, is_planted = letters.copy(), np.zeros((len(letters), gene.max() + 1), bool)
    for kind, (taxon, index, source) in zip(kinds, sequences, strict=False):
        sites, is_planted[taxon, index] = gene == index, True
        reverse = np.frombuffer(letters[taxon, sites].tobytes().translate(COMPLEMENT)[::-1], "S1")
        corrupted[taxon, sites] = reverse if kind == "reverse" else letters[source, sites]
        if kind == "swap":
            corrupted[source, sites], is_planted[source, index] = letters[taxon, sites], True
    return alignment.copy(data=corrupted), is_planted


def score_set(directory: Path, scratch: Path, name: str) -> list[dict[str, object]]:
    clean = normalise_taxa(read_supermatrix(directory / name))
    clean_result = impute_alignment(clean, join_groups=True)
    distance = clean_result["pairwise"].fillna(clean_result["distance"]).values
    clean_tree, rows = build_tree(clean_result), []
    for seed in range(SEED_COUNT):
        sequences = sample_sequences(clean, distance, seed)
        corrupted, is_planted = insert_outliers(clean, sequences, ["copy"] * 3 + ["reverse"])
        swapped, is_swapped = insert_outliers(clean, sequences, ["swap"])
        result = impute_alignment(corrupted, join_groups=True)
        unmasked = impute_alignment(corrupted, join_groups=True, keep_outliers=True)
        is_flagged = result["outlier_reason"].values > 0
        is_present = (unmasked["coverage"].values > 0) & ~is_planted
        is_masked = impute_alignment(swapped, "lasso")["masked"].values
        peer_trees = (build_peer_tree("fasttree", x, scratch)[0] for x in (corrupted, clean))
        rows.append(
            {
                "set": name,
                "planted flagged": is_flagged[is_planted].mean(),
                "others flagged": is_flagged[is_present].mean(),
                "tree error": compute_tree_error(build_tree(result), clean_tree),
                "with keep_outliers": compute_tree_error(build_tree(unmasked), clean_tree),
                "FastTree": compute_tree_error(*peer_trees),
                "swapped masked": is_masked[is_swapped].mean(),
            }
        )
    return rows


if __name__ == "__main__":
    score = partial(score_set, Path(sys.argv[1]), Path(sys.argv[2]))
    with ProcessPoolExecutor(2) as pool:
        results = pool.map(score, TUNING if sys.argv[3:] else HELD_OUT)
        by_set = pd.DataFrame([row for rows in results for row in rows]).groupby("set").mean()
    print(pd.concat([by_set, by_set.agg(["mean", "sem"])]).round(4).to_string())
