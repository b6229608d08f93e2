"""Trees from the variable sites of an alignment, against the tree from all of its sites.

python benchmarks/snp_alignments.py DATA/phylo/alignments [tuning]
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import xarray as xr
from measuring import print_table
from skbio import TreeNode

from gapmend.imputation import build_tree, impute_alignment, robinson_foulds, simulate_supermatrix
from gapmend.storage import read_alignment

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from clonal_simulation import BASES, simulate_clonal_alignment, split_constant_sites

HELD_OUT = ["caterino37", "fishes188", "euphorbia197", "raxml218", "zilla500", "rainbowfish139"]
TUNING = ["rbcl55", "crocodiles79", "saxifragales40", "fishes56", "ants54", "mammals78"]


def generate_alignments(directory: Path) -> Iterator[tuple[str, xr.DataArray]]:
    for seed, ratio in enumerate((10, 30, 300)):
        alignment = simulate_clonal_alignment(60, 200_000, ratio, seed, gamma_shape=0.5)
        yield f"clonal, 1 site in {ratio}", alignment
    yield "even rates", simulate_supermatrix(30).alignment.drop_vars("gene")
    for name in TUNING if sys.argv[2:] else HELD_OUT:
        # A core alignment has only the sites that every taxon has.
        alignment = read_alignment(directory / name / "alignment.fasta.gz")
        is_definite = np.isin(alignment.values, BASES)
        taxa = is_definite.mean(axis=1) >= np.median(is_definite.mean(axis=1))
        yield name, alignment[taxa, is_definite[taxa].all(axis=0)]


def compute_length_error(tree: TreeNode, reference: TreeNode) -> float:
    """Return the largest error of a path, with both trees scaled to the same longest path."""
    taxa = [tip.name for tip in reference.tips()]
    actual, expected = (x.cophenet(taxa).data for x in (tree, reference))
    return np.abs(actual / actual.max() - expected / expected.max()).max()


if __name__ == "__main__":
    rows = []
    for name, alignment in generate_alignments(Path(sys.argv[1])):
        snps, counts = split_constant_sites(alignment)
        reference = build_tree(impute_alignment(alignment))
        row = {"set": name, "variable": snps.size / alignment.size}
        for label, setting in {"uncorrected": 0, "estimated": None, "counted": counts}.items():
            result = impute_alignment(snps, constant_sites=setting, join_groups=True)
            tree = build_tree(result)
            row[f"{label}: splits"] = robinson_foulds(tree, reference).normalised
            row[f"{label}: lengths"] = compute_length_error(tree, reference)
            if setting is None:
                estimated_count = sum(result.attrs.get("constant_sites", []))
                row["estimated / true count"] = estimated_count / sum(counts)
        rows.append(row)
    print_table(rows)
