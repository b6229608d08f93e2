"""Concatenate the single-gene alignments of a directory into a supermatrix."""

import math
from bisect import bisect
from collections import Counter
from itertools import accumulate

import numpy as np
import xarray as xr

from ....imputation.alignment_schema import (
    ALIGNMENT_DIMS,
    MIXED,
    RESIDUES,
    as_alignment,
    check_alignment_size,
    get_site_alphabets,
)
from ....imputation.errors import InputError, format_names
from ....imputation.sample_matching import normalise_name

_SAMPLED_TAXA, _KMERS_PER_TAXON = 3, 64


def find_concatenations(files: dict[str, xr.DataArray]) -> list[str]:
    """Return the names of the files that concatenate the others, in any order, trimmed or not."""
    lengths = {name: alignment.sizes["site"] for name, alignment in files.items()}
    names, concatenations = sorted(files, key=lengths.__getitem__), []
    while len(names) > 2:
        candidate = files[name := names.pop()]
        shorter = {x: files[x] for x in names if lengths[x] < lengths[name]}
        hits = _count_kmer_hits(candidate, shorter)
        sources = [source for source, _ in hits.most_common() if source]
        if len(sources) < 2 or (hit_fraction := 1 - hits[""] / hits.total()) < 0.25:
            break
        # A paralogue also matches other files, but is not much longer than one of them.
        if lengths[name] < lengths[sources[0]] + lengths[sources[1]] / 2:
            break
        source_taxa = {taxon for gene in shorter.values() for taxon in gene["taxon"].values}
        extra_taxa = {*candidate["taxon"].values} - source_taxa
        if extra_taxa or hit_fraction < 0.5 or lengths[name] > sum(lengths[x] for x in shorter):
            raise InputError(
                f"{name!r} duplicates the sequences of {format_names(sorted(sources), 3)}, but has "
                "more sites or taxa; remove it from the directory, or use it as input with "
                "--partitions"
            )
        concatenations.append(name)
    return concatenations


def _count_kmer_hits(candidate: xr.DataArray, files: dict[str, xr.DataArray]) -> Counter[str]:
    """Count sampled k-mers by the first file that has them in the same taxon, or "" for none."""
    sequences = [_remove_gaps(row) for row in candidate.values]
    names, hits = list(files), Counter[str]()
    residue_count = len(RESIDUES.get(candidate.attrs["alphabet"], RESIDUES["dna"]))
    for index in np.argsort([-len(x) for x in sequences], kind="stable")[:_SAMPLED_TAXA]:
        taxon, query = candidate["taxon"].values[index], sequences[index]
        targets = [_remove_gaps(x.values[x.indexes["taxon"] == taxon]) for x in files.values()]
        text, ends = b" ".join(targets), list(accumulate(len(target) + 1 for target in targets))
        # At this k, a random k-mer matches with a probability of about 0.001.
        k = math.ceil(math.log(1000 * (len(text) + 1), residue_count))
        for start in range(0, len(query) - k + 1, max(1, len(query) // _KMERS_PER_TAXON)):
            position = text.find(query[start : start + k])
            hits[names[bisect(ends, position)] if position >= 0 else ""] += 1
    return hits


def _remove_gaps(residues: np.ndarray) -> bytes:
    return residues.tobytes().translate(None, b"-?.~NX")  # and unknown residues


def concatenate_genes(genes: dict[str, xr.DataArray], *, has_declared_dna: bool) -> xr.DataArray:
    """``has_declared_dna`` is whether a file states that it is DNA, which rules out protein."""
    taxa = list(dict.fromkeys(name for gene in genes.values() for name in gene["taxon"].values))
    spellings: dict[str, str] = {}
    for name in taxa:
        first = spellings.setdefault(normalise_name(name.replace("_", " ")), name)
        if first != name and not any({first, name} <= {*x["taxon"].values} for x in genes.values()):
            raise InputError(f"{first!r} and {name!r} may be one taxon; use one spelling")
    lengths = [gene.sizes["site"] for gene in genes.values()]
    check_alignment_size(len(taxa), sum(lengths))
    if len(genes) > 1 and len(taxa) == sum(map(len, genes.values())):
        raise InputError(f"no taxon is in two files; names must match, got {format_names(taxa, 2)}")
    residues, indices = np.full((len(taxa), sum(lengths)), b"-"), {x: i for i, x in enumerate(taxa)}
    for gene, end, length in zip(genes.values(), accumulate(lengths), lengths, strict=True):
        residues[[indices[name] for name in gene["taxon"].values], end - length : end] = gene.values
    coords = {"taxon": taxa, "gene": ("site", np.repeat(list(genes), lengths))}
    alphabets = {gene.attrs["alphabet"] for gene in genes.values()}
    if has_declared_dna or MIXED in alphabets:
        site_alphabets = np.concatenate(list(map(get_site_alphabets, genes.values())))
        coords["is_protein"] = "site", site_alphabets == "protein"
    # Otherwise, if any gene is protein, the genes that resemble DNA may all be small proteins.
    attrs = {"alphabet": "protein" if "protein" in alphabets else "dna"}
    # The constructor would deep-copy each site's gene name.
    alignment = xr.DataArray(residues, dims=ALIGNMENT_DIMS, attrs=attrs).assign_coords(coords)
    return as_alignment(alignment)
