"""Supermatrices with genes dropped, and the trees that other programs build from them."""

import hashlib
import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import xarray as xr
from scipy.sparse.csgraph import connected_components
from skbio import TreeNode

from gapmend.imputation.alignment_schema import RESIDUES
from gapmend.imputation.evaluation.masks import restore_empty_rows
from gapmend.storage import read_alignment

PATTERNS = ["random 30%", "random 60%", "clades", "real"]
TIMEOUT_SECONDS = 150
_R_COMMAND = ["Rscript", str(Path(__file__).with_name("supermatrix.R")), "in.fasta", "genes.txt"]
_IQTREE_COMMAND = "iqtree2 -s in.fasta -keep-ident -seed 1 -quiet -pre out {} && cat out.treefile"
COMMANDS = {
    "bionjs": [*_R_COMMAND, "bionjs"],
    "sdm": [*_R_COMMAND, "sdm"],
    "fasttree": ["FastTree", "-nt", "-gtr", "-nosupport", "in.fasta"],
    "iqtree": ["sh", "-c", _IQTREE_COMMAND.format("-m GTR+G -fast")],
    "iqtree -p -fast": ["sh", "-c", _IQTREE_COMMAND.format("-p genes.nex -fast")],
    "iqtree -p": ["sh", "-c", _IQTREE_COMMAND.format("-p genes.nex")],
}


def read_supermatrix(directory: Path) -> xr.DataArray:
    return read_alignment(directory / "alignment.fasta.gz", directory / "partitions.txt")


def get_gene_indices(alignment: xr.DataArray) -> np.ndarray:
    """Return each site's gene index, in order of first occurrence."""
    _, first, gene = np.unique(alignment["gene"].values, return_index=True, return_inverse=True)
    return first.argsort().argsort()[gene]


def compute_gene_presence(alignment: xr.DataArray) -> np.ndarray:
    residues = RESIDUES[alignment.attrs.get("alphabet", "dna")]
    is_definite = np.isin(alignment.values, np.array(list(residues), "S1"))
    gene = get_gene_indices(alignment)
    return np.array([is_definite[:, gene == n].any(axis=1) for n in range(gene.max() + 1)]).T


def normalise_taxa(alignment: xr.DataArray) -> xr.DataArray:
    """Drop taxa without a sequence, and assign names that every program accepts."""
    selected = alignment[compute_gene_presence(alignment).any(axis=1)]
    return selected.assign_coords(taxon=[f"t{n}" for n in range(len(selected))])


def iter_gene_masks(
    alignment: xr.DataArray,
    tree: TreeNode,
    real_presence: np.ndarray | None,
    patterns: list[str] = PATTERNS,
) -> Iterator[tuple[str, xr.DataArray]]:
    """Yield the alignment masked in each pattern. ``real_presence`` is taxa x genes."""
    is_present, taxa = compute_gene_presence(alignment), alignment["taxon"].values
    clades = np.array([np.isin(taxa, list(split)) for split in tree.biparts()])
    clades = np.unique(clades[clades.mean(axis=1) > 0.15], axis=0)
    for seed, pattern in enumerate(patterns):
        rng, is_retained = np.random.default_rng(seed), np.eye(2)
        while connected_components(is_retained @ is_retained.T)[0] > 1:
            uniform_draws = rng.random(is_present.shape) * is_present
            if pattern == "clades":
                is_retained = ~rng.choice(clades, is_present.shape[1]).T
            elif pattern == "real":
                genes = np.resize(rng.permutation(real_presence.shape[1]), is_present.shape[1])
                is_retained = rng.choice(real_presence, len(is_present))[:, genes]
            else:
                is_retained = uniform_draws > int(pattern[-3:-1]) / 100
            is_retained = restore_empty_rows(is_retained & is_present, uniform_draws)
        letters = np.where(is_retained[:, get_gene_indices(alignment)], alignment.values, b"-")
        yield pattern, alignment.copy(data=letters)


def format_fasta(alignment: xr.DataArray) -> bytes:
    rows = zip(alignment["taxon"].values, alignment.values, strict=True)
    return b"".join(b">%b\n%b\n" % (name.encode(), row.tobytes()) for name, row in rows)


def write_supermatrix(alignment: xr.DataArray, directory: Path) -> None:
    """Write in.fasta, and its genes as genes.txt for R and as genes.nex for IQ-TREE and gapmend."""
    genes = get_gene_indices(alignment)
    model = "LG+G" if alignment.attrs.get("alphabet") == "protein" else "GTR+G"
    sets = [
        f"charset g{gene} = {' '.join(map(str, np.flatnonzero(genes == gene) + 1))};"
        for gene in range(genes.max() + 1)
    ]
    models = ", ".join(f"{model}:g{gene}" for gene in range(len(sets)))
    lines = ["#NEXUS", "begin sets;", *sets, f"charpartition genes = {models};", "end;\n"]
    (directory / "genes.nex").write_text("\n".join(lines))
    (directory / "in.fasta").write_bytes(format_fasta(alignment))
    np.savetxt(directory / "genes.txt", genes, "%d")


def build_peer_tree(
    peer: str, alignment: xr.DataArray, scratch: Path, timeout: int = TIMEOUT_SECONDS
) -> tuple[TreeNode | None, float]:
    """Return the tree (None on failure) and the duration in seconds, cached in ``scratch``."""
    text = format_fasta(alignment)
    cache = scratch / f"{peer}-{hashlib.sha256(text).hexdigest()[:16]}.json"
    if not cache.exists():
        with tempfile.TemporaryDirectory() as directory:
            write_supermatrix(alignment, Path(directory))
            start, command = time.perf_counter(), ["timeout", str(timeout), *COMMANDS[peer]]
            process = subprocess.run(command, cwd=directory, capture_output=True, text=True)
            cache.write_text(json.dumps([process.stdout.strip(), time.perf_counter() - start]))
    newick, seconds = json.loads(cache.read_text())
    return TreeNode.read([newick]) if newick.endswith(";") else None, seconds
