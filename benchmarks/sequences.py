"""Each model's speed and distances, against ape and phangorn, and the protein models' trees.

python benchmarks/sequences.py DATA/phylo/alignments [protein]
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import xarray as xr
from measuring import read_square_matrix, run_r, time_call
from skbio import TreeNode

from gapmend.imputation import build_tree, impute_alignment, robinson_foulds, sequence_distances
from gapmend.imputation.alignment_schema import UNKNOWN, encode_states
from gapmend.storage import read_alignment

APE_MODELS = {"p": "raw", "jc69": "JC69", "k80": "K80", "f81": "F81", "tn93": "TN93"}
APE_MODELS |= {"logdet": "logdet", "paralinear": "paralin"}
PROTEIN_SETS = ["papilloma140", "fungi37", "metazoa78"]
PROTEIN_MODELS = ["f81", "lg", "lg+g0.8", "wag+g0.8"]
MAX_REFERENCE_SITES, SAMPLE_SITES, SAMPLE_COUNT = 10_000, 600, 10


def compare_models(path: Path, scratch: Path) -> None:
    alignment = read_alignment(path)
    for model, ape_model in APE_MODELS.items():
        distance, seconds = time_call(partial(sequence_distances, alignment, model), repeats=3)
        [ape_seconds] = run_r("dist_dna.R", path, ape_model, scratch / "matrix")
        difference = np.abs(distance.values - read_square_matrix(scratch / "matrix"))
        print(
            f"{model}: {seconds:.2f} s, ape {ape_seconds:.2f} s, {ape_seconds / seconds:.1f} "
            f"times as long; maximum difference {np.nanmax(difference):.0e}",
            flush=True,
        )


def write_fasta(alignment: xr.DataArray, path: Path) -> Path:
    """Write ambiguity codes as gaps, because gapmend does not compare them."""
    letters = np.where(encode_states(alignment) == UNKNOWN, b"-", alignment.values)
    rows = zip(alignment["taxon"].values, letters, strict=True)
    path.write_text("".join(f">{name}\n{row.tobytes().decode()}\n" for name, row in rows))
    return path


def compare_with_phangorn(alignment: xr.DataArray, scratch: Path) -> None:
    path = write_fasta(alignment, scratch / "protein.fasta")
    for model in ("lg", "wag"):
        distance, seconds = time_call(partial(sequence_distances, alignment, model), repeats=3)
        [peer_seconds] = run_r("dist_ml.R", path, model.upper(), scratch / "matrix")
        difference = np.abs(distance.values - read_square_matrix(scratch / "matrix"))
        print(
            f"{model}: {seconds:.2f} s, phangorn {peer_seconds:.2f} s; "
            f"maximum difference {np.nanmax(difference):.0e}",
            flush=True,
        )


def compare_protein_trees(name: str, alignment: xr.DataArray, scratch: Path) -> None:
    """Print each model's RF to FastTree's LG tree: on all sites, and on random samples of them."""
    site_count, rng = alignment.sizes["site"], np.random.default_rng(0)
    path = write_fasta(alignment[:, :: -(-site_count // MAX_REFERENCE_SITES)], scratch / "a.fasta")
    newick = subprocess.check_output(["FastTree", "-quiet", "-lg", "-nosupport", path], text=True)
    reference = TreeNode.read([newick], convert_underscores=False)
    subsets = [rng.permutation(site_count)[:SAMPLE_SITES] for _ in range(SAMPLE_COUNT)]
    samples = [alignment[:, sites].drop_vars("gene", errors="ignore") for sites in subsets]
    for model in PROTEIN_MODELS:
        results = (
            impute_alignment(x, model=model, join_groups=True) for x in [alignment, *samples]
        )
        full, *errors = (robinson_foulds(build_tree(x), reference).normalised for x in results)
        print(f"{name}, {model}: all sites {full:.3f}, samples {np.mean(errors):.3f}", flush=True)


def compare_protein_models(directory: Path, scratch: Path) -> None:
    for name in PROTEIN_SETS:
        partitions = next((directory / name).glob("partitions.txt"), None)
        alignment = read_alignment(directory / name / "alignment.fasta.gz", partitions)
        if name == PROTEIN_SETS[0]:
            compare_with_phangorn(alignment, scratch)
        compare_protein_trees(name, alignment, scratch)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        if not sys.argv[2:]:
            compare_models(Path(sys.argv[1], "raxml2000", "alignment.fasta.gz"), Path(temporary))
        compare_protein_models(Path(sys.argv[1]), Path(temporary))
