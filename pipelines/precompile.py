"""Running every method on the demo's files, so that numba compiles and caches its kernels."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from ..imputation import registry
from ..imputation.omics.auto import screening
from ..imputation.omics.blocks import plan
from ..storage.formats.distances import read_distances
from ..storage.tables import scanning
from .demo import write_demo
from .jobs.api import run_job

_COHORT = {"layers": {"mrna": "mrna.tsv", "mirna": "mirna.tsv"}, "network": "mirna:mrna"}
_EXPERIMENT = {"design": "design.tsv", "contrast": "treated:control", "draws": 1}


class _Step(NamedTuple):
    subject: str
    run: Callable[[], object]


def compile_kernels(job: str, report_step: Callable[[str], object]) -> None:
    """``job`` is ``phylo`` or ``omics``. It changes the process's directory while it runs."""
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        write_demo(Path())
        read_matrix = partial(read_distances, "matrix.phy")
        reading = partial(_run_above_limit, read_matrix, scanning, "MIN_SCANNED_BYTES")
        steps = _iter_phylo_steps() if job == "phylo" else _iter_omics_steps()
        for subject, run in [_Step("large text files", reading), *steps]:
            report_step(subject)
            with contextlib.redirect_stdout(None):
                run()


def _iter_phylo_steps() -> Iterator[_Step]:
    def make_job(input: str, **settings: Any) -> Callable[..., object]:
        return partial(run_job, "phylo", input=input, output="out", overwrite=True, **settings)

    for method in registry.DISTANCE_METHODS:
        if method != "ae":  # It has no kernel.
            yield _Step(f"matrices, by {method}", make_job("matrix.phy", method=method))
    yield _Step("clusters", clusters := make_job("matrix.phy", cluster_thresholds=0.2))
    yield _Step("large matrices", partial(_run_above_limit, clusters, registry, "MAX_WHOLE_TAXA"))
    alignment = make_job("genes.fasta", partitions="partitions.txt", bootstrap=2)
    yield _Step("DNA alignments", partial(_run_update, alignment, Path("genes.fasta")))
    yield _Step("DNA alignments, by bme", partial(alignment, tree_method="bme"))
    lines = Path("genes.fasta").read_text().splitlines(keepends=True)
    residues = str.maketrans("ACGT", "LEFK")
    text = "".join(x if x.startswith(">") else x.translate(residues) for x in lines)
    Path("proteins.fasta").write_text(text)
    yield _Step("protein alignments", make_job("proteins.fasta", bootstrap=2))
    yield _Step("gene trees", make_job("gene_trees.nwk", bootstrap=2))
    profiles = make_job("profiles.tsv", cluster_thresholds=4)
    yield _Step("allele profiles", partial(_run_update, profiles, Path("profiles.tsv")))


def _iter_omics_steps() -> Iterator[_Step]:
    def make_job(**settings: Any) -> Callable[..., object]:
        return partial(run_job, "omics", output="out", overwrite=True, **settings)

    yield _Step("cohorts", cohort := make_job(**_COHORT))
    screened = partial(_run_above_limit, cohort, screening, "MIN_SCREENED_SAMPLES")
    yield _Step(
        "large cohorts", partial(_run_above_limit, screened, plan, "MAX_IN_MEMORY_FEATURES")
    )
    yield _Step("contrasts", make_job(layers={"x": "proteinGroups.txt"}, **_EXPERIMENT))
    for base in registry.BASES:
        yield _Step(f"cohorts, by {base}", make_job(layers={"x": "mirna.tsv"}, method=base))
    layers = dict.fromkeys("ab", "mirna.tsv")
    yield _Step("cohorts, by ensemble", make_job(layers=layers, method="ensemble"))


def _run_above_limit(run: Callable[[], object], module: ModuleType, limit_name: str) -> None:
    """Large inputs have other kernels, which a size limit of 0 selects for the demo's files."""
    limit = getattr(module, limit_name)
    setattr(module, limit_name, 0)
    try:
        run()
    finally:
        setattr(module, limit_name, limit)


def _run_update(run: Callable[..., object], path: Path) -> None:
    """Run on the file without its last two lines, and then update that result with all of it."""
    text = path.read_text()
    path.write_text("".join(text.splitlines(keepends=True)[:-2]))
    run(output="earlier")
    path.write_text(text)
    run(previous="earlier")
