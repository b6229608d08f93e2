"""Other tools, timed on the input of a job."""

import shutil
import subprocess
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import peers
from differential import run_limma
from interfaces import Job, read_layers
from measuring import run_r, time_call
from scale import BIONJS_SCRIPT

from gapmend.imputation import impute_omics
from gapmend.imputation.execution import limit_blas_threads
from gapmend.imputation.registry import BASES


class Peer(NamedTuple):
    name: str
    time_job: Callable[[Job], float]
    counterpart: str  # what it is compared with: "command", or a function that interfaces.py times
    program: str = ""
    r_packages: tuple[str, ...] = ()

    def is_installed(self) -> bool:
        if self.program and not shutil.which(self.program):
            return False
        commands = (["Rscript", "-e", f"find.package('{x}')"] for x in self.r_packages)
        return not any(subprocess.run(x, capture_output=True).returncode for x in commands)


def _time_command(*command: object) -> float:
    with tempfile.TemporaryDirectory() as directory:
        options = {"cwd": directory, "check": True, "capture_output": True}
        return time_call(partial(subprocess.run, list(map(str, command)), **options))[1]


def _time_bionjs(job: Job) -> float:
    return _time_command("Rscript", "-e", BIONJS_SCRIPT, job["input"], "tree.nwk")


def _time_fasttree(job: Job) -> float:
    return _time_command("FastTree", "-nt", "-gtr", "-nosupport", job["input"])


def _time_iqtree(job: Job) -> float:
    options = ["-fast", "-keep-ident", "-seed", "1", "-quiet", "-T", "2", "-pre", "out"]
    options += ["-b", job["bootstrap"]] if "bootstrap" in job else []
    return _time_command("iqtree2", "-s", job["input"], "-p", job["partitions"], *options)


def _time_astral(job: Job) -> float:
    return _time_command("astral4", "-t", 2, "-i", job["input"], "-o", "tree.nwk")


def _time_imputer(name: str, job: Job) -> float:
    with warnings.catch_warnings(action="ignore"):
        return time_call(partial(peers.MAR_PEERS[name], read_layers(job)))[1]


def _time_iterative_imputer(job: Job) -> float:
    with limit_blas_threads():  # Its matrices are too small to benefit from more threads.
        return _time_imputer("iterative, samples", job)


def _time_r_base(job: Job) -> float:
    """Use the setting that gapmend selects."""
    base, (layer,) = job["method"], read_layers(job).values()
    setting = impute_omics({"x": layer}, base)["x"].attrs[BASES[base].parameter_name]
    with tempfile.NamedTemporaryFile() as file:
        layer.to_numpy().tofile(file.name)
        return run_r("bases.R", base, setting, len(layer), file.name)[0]


def _time_limma(job: Job) -> float:
    return run_limma([np.log2(layer.to_numpy()) for layer in read_layers(job).values()])[1]


def _define_r_base(name: str) -> Peer:
    return Peer(name, _time_r_base, "impute_omics", "Rscript", ("impute", "pcaMethods"))


BIONJS = Peer("ape bionjs", _time_bionjs, "command", "Rscript", ("ape",))
FASTTREE = Peer("FastTree", _time_fasttree, "command", "FastTree")
IQTREE = Peer("IQ-TREE -fast", _time_iqtree, "command", "iqtree2")
ASTRAL = Peer("ASTRAL-IV", _time_astral, "command", "astral4")
LIMMA = Peer("limma", _time_limma, "compute_differential_abundance", "Rscript", ("limma",))
ITERATIVE = Peer("IterativeImputer", _time_iterative_imputer, "impute_omics")
KNN_IMPUTER = Peer("KNNImputer", partial(_time_imputer, "KNNImputer"), "impute_omics")
BASE_PEERS = {
    "knn": (_define_r_base("impute.knn"), KNN_IMPUTER),
    "svd": (_define_r_base("svdImpute"),),
    "bpca": (_define_r_base("bpca"),),
    "lls": (_define_r_base("llsImpute"),),
}
