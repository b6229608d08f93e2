"""The inputs that speed.py times. Neither their seed nor their real data were used in tuning."""

import json
import re
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from dropping import iter_gene_masks, normalise_taxa, read_supermatrix, write_supermatrix
from interfaces import Job
from large_cohorts import write_layer
from large_matrices import write_input
from masking import compute_tn93_matrix, mask_pairs
from measuring import Layers, drop_sparse_features, mask_random, read_cohort
from saving import iter_layer_writers

from gapmend.imputation import simulate_cohort, simulate_supermatrix
from gapmend.imputation.evaluation.experiment_simulation import simulate_experiment
from gapmend.imputation.evaluation.gene_tree_simulation import simulate_gene_trees
from gapmend.imputation.schema import as_distances
from gapmend.storage.formats.newick import format_newick
from gapmend.storage.formats.writers import format_delimited, format_phylip

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import profile_simulation

SEED = 24_000
_compute_cached_matrix = cache(compute_tn93_matrix)


class Workload(NamedTuple):
    """A job's input files. ``write`` takes the data directory, its own directory and ``size``."""

    write: Callable[..., Job]
    size: dict[str, int | str]

    def __str__(self) -> str:
        items = self.size.items()
        return ", ".join(x if isinstance(x, str) else f"{x:,} {key}" for key, x in items)

    def resize(self, **size: int) -> "Workload":
        return self._replace(size=self.size | size)

    def load_job(self, data: Path, scratch: Path) -> Job:
        """Write the files, unless ``scratch`` has them."""
        name = "-".join([self.write.__name__, *(f"{key}={x}" for key, x in self.size.items())])
        if not (path := scratch / "inputs" / name / "job.json").exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(self.write(data, path.parent, **self.size), default=str))
        return json.loads(path.read_text())


def create_workload_factory(write: Callable[..., Job]) -> Callable[..., Workload]:
    """In a writer, ``omitted`` is the count of last taxa or samples to omit, for an update."""
    return lambda **size: Workload(write, size)


@create_workload_factory
def make_real_matrix(data: Path, directory: Path, taxa: int, omitted: int = 0) -> Job:
    """30% of the pairs are masked."""
    real = _compute_cached_matrix(data / "phylo/alignments", "raxml2000", 2000)
    indices, end = np.random.default_rng(SEED).permutation(len(real))[:taxa], taxa - omitted
    masked = mask_pairs(real[np.ix_(indices, indices)].round(7), "random", 30, SEED)[:end, :end]
    (path := directory / "matrix.phy").write_bytes(b"".join(format_phylip(as_distances(masked))))
    return {"job": "phylo", "input": path}


@create_workload_factory
def make_pair_table(data: Path, directory: Path, taxa: int) -> Job:
    write_input("sparse", taxa, path := directory / "pairs.tsv")
    return {"job": "phylo", "input": path}


@create_workload_factory
def make_real_alignment(data: Path, directory: Path, name: str, omitted: int = 0) -> Job:
    """30% of the sequences of genes are dropped."""
    complete = normalise_taxa(read_supermatrix(data / "phylo/alignments" / name))
    tree = simulate_supermatrix(len(complete), genes=1, sites=1).tree  # Random masks ignore it.
    ((_, masked),) = iter_gene_masks(complete, tree, None, ["random 30%"])
    return _write_alignment(directory, masked[: len(masked) - omitted])


@create_workload_factory
def make_simulated_alignment(data: Path, directory: Path, taxa: int, genes: int, sites: int) -> Job:
    """``sites`` is for each gene."""
    shape = {"genes": genes, "sites": sites, "absent": 0.3 * (genes > 1)}
    return _write_alignment(directory, simulate_supermatrix(taxa, **shape, seed=SEED).alignment)


@create_workload_factory
def make_gene_trees(data: Path, directory: Path, taxa: int, genes: int) -> Job:
    trees = simulate_gene_trees(taxa, genes, seed=SEED).gene_trees
    (path := directory / "genes.nwk").write_text("\n".join(map(format_newick, trees)))
    return {"job": "phylo", "input": path}


@create_workload_factory
def make_profiles(data: Path, directory: Path, isolates: int, loci: int, omitted: int = 0) -> Job:
    alleles = profile_simulation.simulate_profiles(isolates, loci, SEED)
    table = pd.DataFrame(profile_simulation.mask_calls(alleles, SEED)).add_prefix("locus")
    table = table.rename("isolate{}".format)[: isolates - omitted]
    table.to_csv(path := directory / "profiles.tsv", sep="\t", index_label="FILE")
    return {"job": "phylo", "input": path}


@create_workload_factory
def make_real_layer(
    data: Path, directory: Path, features: int, samples: int, omitted: int = 0
) -> Job:
    """5% of the colon cohort's mRNA values are masked."""
    layer = _read_masked_cohort(data / "omics/cohorts/cptac_colon")["mrna"]
    return _write_layers(directory, {"mrna": layer.iloc[:features, : samples - omitted]})


@create_workload_factory
def make_real_cohort(data: Path, directory: Path, name: str) -> Job:
    """5% of the values are masked."""
    return _write_layers(directory, _read_masked_cohort(data / "omics/cohorts" / name))


@create_workload_factory
def make_cohort_with_priors(data: Path, directory: Path, name: str) -> Job:
    job, priors = make_real_cohort(name=name).write(data, directory, name), data / "omics/priors"
    return job | {"prior": priors / "string_links.tsv.gz", "targets": priors / "mirtarbase.tsv.gz"}


@create_workload_factory
def make_layer_formats(data: Path, directory: Path, features: int, samples: int) -> Job:
    """The same layer in each format."""
    layer = simulate_cohort(samples, mrna=features, seed=SEED).layers["mrna"].round(5)
    paths = {}
    for name, write in iter_layer_writers(layer):
        write(path := directory / name)
        paths[re.sub(r"\W", "_", name)] = path
    return {"job": "omics", "layers": paths}


@create_workload_factory
def make_simulated_cohort(
    data: Path, directory: Path, features: int, samples: int, layers: int = 1
) -> Job:
    """``features`` is for each layer."""
    cohort = simulate_cohort(samples, mrna=features * layers, methylation=0, seed=SEED)
    table = cohort.layers["mrna"].round(5)
    return _write_layers(directory, {f"layer{n}": table[n::layers] for n in range(layers)})


@create_workload_factory
def make_regulated_cohort(data: Path, directory: Path, features: int, samples: int) -> Job:
    """A tenth as many miRNAs regulate the mRNAs."""
    cohort = simulate_cohort(samples, mrna=features, mirna=features // 10, methylation=0, seed=SEED)
    layers = {name: layer.round(5) for name, layer in cohort.layers.items()}
    return _write_layers(directory, layers) | {"network": "mirna:mrna"}


@create_workload_factory
def make_block_layer(data: Path, directory: Path, features: int, samples: int) -> Job:
    return {"job": "omics", "layers": {"mrna": write_layer(directory, "mrna", features, samples)}}


@create_workload_factory
def make_experiment(
    data: Path, directory: Path, features: int, samples: int, contrasts: int = 0
) -> Job:
    """Low values are missing. With ``contrasts``, each 3 samples have a condition."""
    intensities = simulate_experiment(features, samples // 2, SEED).intensities
    job = _write_layers(directory, {"protein": intensities.round().dropna(how="all")})
    if not contrasts:
        return job
    conditions = [f"c{index // 3}" for index in range(samples)]
    design = pd.DataFrame({"sample": intensities.columns, "condition": conditions})
    design.to_csv(path := directory / "design.csv", index=False)
    return job | {"design": path, "contrast": [f"c{n + 1}:c0" for n in range(contrasts)]}


@cache
def _read_masked_cohort(directory: Path) -> Layers:
    return mask_random(drop_sparse_features(read_cohort(directory)), 0.05, SEED)


def _write_alignment(directory: Path, alignment: xr.DataArray) -> Job:
    write_supermatrix(alignment, directory)
    return {"job": "phylo", "input": directory / "in.fasta", "partitions": directory / "genes.nex"}


def _write_layers(directory: Path, layers: Layers) -> Job:
    paths = {name: directory / f"{name}.tsv" for name in layers}
    for name, layer in layers.items():
        paths[name].write_bytes(b"".join(format_delimited(layer.reset_index(names="id"))))
    return {"job": "omics", "layers": paths}
