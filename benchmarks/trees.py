"""Tree length and speed compared with ape's fastme.bal with SPR.

python benchmarks/trees.py DATA/phylo/alignments
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import read_square_matrix, run_r, time_call

from gapmend.imputation import build_tree

# The search's settings were tuned on other resamplings.
SETS = ["rbcl55", "raxml59", "crocodiles79", "ladybirds97", "vertebrates110", "catfish152"]
SETS += ["chameleons203", "zilla500", "raxml1288", "raxml2000"]
SEEDS = range(200, 210)


def compare_with_ape(alignments: Path, name: str, seed: int) -> dict[str, object]:
    with tempfile.NamedTemporaryFile() as file:
        alignment = alignments / name / "alignment.fasta.gz"
        ape_length, ape_seconds = run_r("trees.R", alignment, 500, seed, file.name)
        distance = read_square_matrix(file.name)
    tree, seconds = time_call(partial(build_tree, distance), repeats=3)
    edge_counts = tree.cophenet(list(map(str, range(len(distance)))), use_length=False).data
    excess = np.sum(distance * 2.0**-edge_counts) / ape_length - 1
    return {
        "set": name,
        "taxa": len(distance),
        "shorter": excess < -1e-10,
        "longer": excess > 1e-10,
        "excess_percent": 100 * excess,
        "seconds": seconds,
        "ape_seconds": ape_seconds,
    }


if __name__ == "__main__":
    runs = [compare_with_ape(Path(sys.argv[1]), x, n) for x in SETS for n in SEEDS]
    groups = pd.DataFrame(runs).groupby("set", sort=False)
    table = groups.mean().assign(**groups[["shorter", "longer"]].sum())
    table["worst_excess_percent"] = groups["excess_percent"].max()
    print(table.assign(speedup=table["ape_seconds"] / table["seconds"]).round(4).to_string())
