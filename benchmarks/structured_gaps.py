"""Error, interval coverage and estimated error under structured missingness.

python benchmarks/structured_gaps.py DATA/phylo SCRATCH [tuning]

The complete matrices are cached in SCRATCH, which also receives a table of all cases.
"""

import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from masking import compute_tn93_matrix, mask_pairs
from matrices import HELD_OUT, MAX_TAXA, TUNING
from measuring import is_covered
from scipy.spatial.distance import squareform

from gapmend.imputation import build_tree, impute_distances
from gapmend.imputation.evaluation.tree_masks import mask_pairs_within
from gapmend.imputation.phylo.distances.components import find_components
from gapmend.storage import read_alignment

MIN_CLADE_SIZE, CLADE_COUNT, PROFILE_CLADE_COUNT = 6, 6, 20
LOCUS_LENGTH = 12
# Alignments cut into loci, as a second source of allele distances.
TUNING_ALLELES = ["rainbowfish139", "ladybirds97", "mammals78"]
HELD_OUT_ALLELES = ["crocodiles79", "chameleons203", "catfish152"]


def count_allele_differences(alleles: np.ndarray) -> np.ndarray:
    """Count the loci at which both isolates have a call (> 0) and the calls differ."""
    is_called = alleles > 0
    rows = zip(alleles, is_called, strict=True)
    return np.array([((alleles != row) & is_called & called).sum(axis=1) for row, called in rows])


def read_profiles(path: Path) -> np.ndarray:
    table = pd.read_table(path, index_col=0, na_values="-").drop(columns="ST")
    return table.fillna(0).to_numpy(int)


def call_alleles(path: Path) -> np.ndarray:
    """Cut an alignment into loci, and keep the taxa and loci with the most calls."""
    letters = read_alignment(path).values
    loci = letters[:, : letters.shape[1] // LOCUS_LENGTH * LOCUS_LENGTH]
    loci = loci.reshape(len(letters), -1, LOCUS_LENGTH)
    is_called = np.isin(loci, [b"A", b"C", b"G", b"T"]).all(axis=2)
    codes = np.unique(loci.copy().view(f"S{LOCUS_LENGTH}")[..., 0], return_inverse=True)[1]
    alleles = ((codes.reshape(is_called.shape) + 1) * is_called)[:, is_called.mean(axis=0) > 0.7]
    return alleles[(alleles > 0).mean(axis=1) > 0.9]


def load_matrix(data: Path, scratch: Path, source: str, name: str) -> np.ndarray:
    if not (cache := scratch / f"{source}-{name}.npy").exists():
        if source == "tn93":
            matrix = compute_tn93_matrix(data / "alignments", name, MAX_TAXA)
        elif source == "cgMLST":
            matrix = count_allele_differences(read_profiles(data / "profiles" / f"{name}.profile"))
        else:
            path = data / "alignments" / name / "alignment.fasta.gz"
            matrix = count_allele_differences(call_alleles(path))
        np.save(cache, matrix.astype(float))
    return np.load(cache)


def generate_masks(complete: np.ndarray, clade_count: int) -> Iterator[tuple[str, np.ndarray]]:
    taxon_count, rng = len(complete), np.random.default_rng(0)

    splits = sorted(sorted(map(int, split)) for split in build_tree(complete).biparts())
    clades = [split for split in splits if MIN_CLADE_SIZE <= len(split) <= taxon_count / 3]
    for index in rng.permutation(len(clades))[:clade_count]:
        yield "clade", mask_pairs_within(complete, np.array(clades[index]))
    for _ in range(2):
        yield (
            "queries",
            mask_pairs_within(complete, rng.permutation(taxon_count)[: taxon_count // 4]),
        )
    for percent in (10, 20, 30):
        yield "far", mask_pairs(complete, "far", percent, 0)
    for percent in (10, 30, 50):
        yield "random", mask_pairs(complete, "random", percent, 0)
    yield "block", mask_pairs(complete, "block", 20, 0)


def score_set(data: Path, scratch: Path, key: tuple[str, str]) -> list[dict[str, object]]:
    complete, rows = load_matrix(data, scratch, *key), []
    clade_count = PROFILE_CLADE_COUNT if key[0] == "cgMLST" else CLADE_COUNT
    for mask, matrix in generate_masks(complete, clade_count):
        is_missing = ~np.isfinite(matrix)
        if not is_missing.any() or find_components(np.where(is_missing, np.nan, matrix)).any():
            continue
        result, expected = impute_distances(matrix), complete[is_missing]
        lower, value, upper = (result[x].values[is_missing] for x in ("lower", "distance", "upper"))
        error, scale = np.abs(value - expected).mean(), squareform(complete).mean()
        rows.append(
            {
                "source": key[0],
                "set": key[1],
                "mask": mask,
                "pairs": is_missing.sum() // 2,
                "error": error / scale,
                "width": (upper - lower).mean() / scale,
                "coverage": is_covered(result, complete)[is_missing].mean(),
                "ratio": result.attrs["estimated_error"] / error,
            }
        )
    return rows


def summarise_cases(cases: pd.DataFrame) -> pd.DataFrame:
    """Errors and widths are fractions of the complete matrix's mean distance."""
    return cases.groupby(["mask", "source"]).agg(
        cases=("error", "size"),
        error=("error", "mean"),
        error_sem=("error", "sem"),
        width=("width", "mean"),
        coverage=("coverage", "mean"),
        coverage_sem=("coverage", "sem"),
        estimated_over_true=("ratio", lambda ratios: np.exp(np.log(ratios).mean())),
        under_a_third=("ratio", lambda ratios: np.mean(ratios < 1 / 3)),
    )


if __name__ == "__main__":
    data, scratch, is_tuning = Path(sys.argv[1]), Path(sys.argv[2]), bool(sys.argv[3:])
    keys = [("tn93", name) for name in (TUNING if is_tuning else HELD_OUT)]
    keys += [("alleles", name) for name in (TUNING_ALLELES if is_tuning else HELD_OUT_ALLELES)]
    keys += [] if is_tuning else [("cgMLST", "agona67")]
    with ProcessPoolExecutor(2) as pool:
        results = pool.map(partial(score_set, data, scratch), keys)
        cases = pd.DataFrame([row for rows in results for row in rows])
    cases.to_csv(scratch / "structured_gaps.tsv", sep="\t", index=False)
    print(summarise_cases(cases).round(4).to_string())
