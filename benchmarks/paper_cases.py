"""Tree error on the cases of Bhattacharjee and Bayzid (2020), against their recorded errors.

python benchmarks/paper_cases.py DATA/phylo/paper [METHOD ...]
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from gapmend.imputation import build_tree, impute_distances, robinson_foulds
from gapmend.storage import read_distances, read_tree

RECORDED = {"mf": "nrf_mf", "ae": "nrf_ae", "lsq": "nrf_dambe", "lasso": "nrf_lasso_reported"}
LASSO_MEANS = {"carnivores10": 0.2575, "baculovirus9": 0.40, "mtdnapri7": 0.2625}  # small sets


def compute_tree_error(directory: Path, method: str, matrix: str, reference: str) -> float:
    result = impute_distances(read_distances(directory / matrix), method, join_groups=True)
    tree = build_tree(result["distance"])
    return robinson_foulds(tree, read_tree(directory / reference)).normalised


def compare_auto(directory: Path, pool: ProcessPoolExecutor) -> pd.DataFrame:
    """Compare with each peer on the cases for which it has a recorded error."""
    cases = pd.read_csv(directory / "cases.tsv", sep="\t").query("condition != 'extra'")
    score = partial(compute_tree_error, directory, "auto")
    cases["auto"] = list(pool.map(score, cases["matrix"], cases["reference_tree"]))
    katydids = cases.query("set == 'katydids24'")["matrix"]
    recomputed = [score(matrix, "katydids24/reference_recomputed.nwk") for matrix in katydids]
    print(f"auto on the katydids, against the recomputed reference: {np.mean(recomputed):.3f}")
    is_small = cases["set"].isin(LASSO_MEANS)
    # For the small sets, LASSO has only means, over each set's four lower levels.
    rank = cases.groupby("set")["level"].rank(method="dense")
    cases.loc[is_small, "nrf_lasso_reported"] = cases["set"].map(LASSO_MEANS).where(rank <= 4)
    cases.loc[is_small, "set"] = "small sets"
    paired = cases.melt(["set", "auto"], [*RECORDED.values(), "nrf_bionjs"], "peer", "recorded")
    paired = paired.dropna().assign(difference=lambda x: x["auto"] - x["recorded"])
    groups = paired.groupby(["set", "peer"])
    return groups.mean().assign(standard_error=groups["difference"].sem(), cases=groups.size())


def compare_published(directory: Path, method: str, pool: ProcessPoolExecutor) -> pd.DataFrame:
    cases = pd.read_csv(directory / "cases.tsv", sep="\t").query("condition != 'extra'")
    if method == "ae":  # A 201-taxon case takes two minutes, so one in six is run.
        cases = cases.drop(cases.query("set == 'sim201'").query("index % 6 != 0").index)
    score = partial(compute_tree_error, directory, method)
    cases["gapmend"] = list(pool.map(score, cases["matrix"], cases["reference_tree"]))
    cases["recorded"] = cases[RECORDED[method]]
    cases["difference"] = cases["gapmend"] - cases["recorded"]
    # Compare case by case where the set has recorded errors; otherwise report only gapmend's.
    paired = cases["recorded"].notna() | (cases.groupby("set")["recorded"].transform("count") == 0)
    # The cases with half of the pairs missing have two components, which the method does not join.
    connected = cases[paired].query("set == 'sim201' and level < 10000")
    selected = pd.concat([cases[paired], connected.assign(set="sim201, connected")])
    return selected.groupby("set").agg(
        cases=("gapmend", "size"),
        gapmend=("gapmend", "mean"),
        recorded=("recorded", "mean"),
        difference=("difference", "mean"),
        standard_error=("difference", "sem"),
    )


if __name__ == "__main__":
    directory = Path(sys.argv[1])
    with ProcessPoolExecutor(2) as pool:
        for name in sys.argv[2:] or ["auto", *RECORDED]:
            if name in RECORDED:
                table = compare_published(directory, name, pool)
            else:
                table = compare_auto(directory, pool)
            print(f"\n{name}\n{table.round(3).to_string()}", flush=True)
