"""The cost and the accuracy of adding isolates with ``previous``, beside a refit.

Usage: python benchmarks/profile_updates.py [ISOLATES [ADDITIONS [SCENARIO [SEED]]]]

Each addition has 20 isolates, and the last one is to ISOLATES. Times are CPU seconds of the last
run. The tree error is the Robinson-Foulds distance to the tree of the complete calls, and "lost" is
the fraction of that tree's branches of at least one allele that the tree lacks.
Development used seeds under 100.
"""

import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from measuring import is_covered, print_table
from skbio import TreeNode

from gapmend.imputation import build_tree, compute_clusters, impute_profiles, robinson_foulds
from gapmend.imputation.flat_tree import FlatTree
from gapmend.imputation.phylo.trees.build import to_flat_tree
from gapmend.imputation.phylo.trees.score import find_unshared_nodes
from gapmend.imputation.phylo.trees.search import search_local_optimum
from gapmend.imputation.profile_schema import as_profiles

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import profile_simulation as simulation

THRESHOLDS = [4, 7]
BATCH_SIZE, LOCUS_COUNT = 20, 3000
_MAX_NEAR_DISTANCE = 30
_DEFAULT_ARGUMENTS = ["2000", "1", "outbreaks", "100"]


class Run(NamedTuple):
    distances: xr.Dataset
    clusters: xr.Dataset
    tree: TreeNode
    seconds: dict[str, float]


def run_stages(profiles: xr.DataArray, previous: Run | None = None) -> Run:
    """Search the tree as the job does above 1,000 isolates."""
    times = [time.process_time()]
    distances = impute_profiles(profiles, previous=previous and previous.distances)
    times.append(time.process_time())
    clusters = compute_clusters(distances, THRESHOLDS, previous=previous and previous.clusters)
    times.append(time.process_time())
    if previous:
        tree = build_tree(distances, previous=previous.tree)
    else:
        taxa, optimum = (
            distances["taxon"].values,
            search_local_optimum(distances["distance"].values),
        )
        tree = to_flat_tree(optimum, taxa.tolist(), np.zeros(len(taxa), bool))
    seconds = np.diff([*times, time.process_time()]).tolist()
    names = "impute s", "clusters s", "tree s"
    return Run(distances, clusters, tree, dict(zip(names, seconds, strict=True)))


def score_run(run: Run, complete: Run, added_count: int) -> dict[str, float]:
    """The errors of new isolates are on their near pairs."""
    expected = complete.distances["distance"].values
    errors = abs(run.distances["distance"].values - expected)
    is_near = run.distances["imputed"].values & (expected <= _MAX_NEAR_DISTANCE)
    is_new = is_near & (np.arange(len(expected)) >= len(expected) - added_count)
    labels = (x.clusters["cluster"].values for x in (run, complete))
    reference = FlatTree.from_nodes(complete.tree)
    is_supported = ~reference.is_tip & (reference.length > 0.5)
    lost = find_unshared_nodes(FlatTree.from_nodes(run.tree), reference)[1]
    return run.seconds | {
        "redrawn": int(run.distances.get("redrawn", np.array(len(expected))).sum()),
        "error": errors.mean(),
        "near": errors[is_near].mean(),
        "new": errors[is_new].mean(),
        "new coverage": is_covered(run.distances, expected)[is_new].mean(),
        "wrong pairs": sum(map(simulation.count_wrong_pairs, *labels)),
        "tree error": robinson_foulds(run.tree, complete.tree).normalised,
        "lost": is_supported[lost].sum() / is_supported.sum(),
    }


def measure_updates(isolate_count: int, addition_count: int, scenario: str, seed: int) -> None:
    """An odd seed masks some loci more often than others."""
    total, added_count = isolate_count + BATCH_SIZE, addition_count * BATCH_SIZE
    alleles = simulation.simulate_profiles(total, LOCUS_COUNT, seed, scenario=scenario)
    alleles = np.random.default_rng(seed).permutation(alleles)
    masked = simulation.mask_calls(alleles, seed, locus_shape=2 * (seed % 2))
    profiles = as_profiles(pd.DataFrame(masked))
    run_stages(profiles[:30, :200], run_stages(profiles[:20, :200]))  # loads the kernels

    run = run_stages(profiles[: total - added_count])
    for count in range(total - added_count + BATCH_SIZE, total + 1, BATCH_SIZE):
        run = run_stages(profiles[:count], run)
    runs, complete = (
        {"update": run, "refit": run_stages(profiles)},
        run_stages(as_profiles(alleles)),
    )
    print_table([{"run": name} | score_run(x, complete, added_count) for name, x in runs.items()])


if __name__ == "__main__":
    size, additions, scenario, seed = sys.argv[1:] + _DEFAULT_ARGUMENTS[len(sys.argv) - 1 :]
    measure_updates(int(size), int(additions), scenario, int(seed))
