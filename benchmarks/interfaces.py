"""One job, timed from Python, as a command and as a flow, each with a timeout."""

import contextlib
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from measuring import GAPMEND, Layers, Result, time_call

from gapmend import imputation, storage
from gapmend.pipelines import load_model, run_job

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from servers import PrefectServer

# As in a job file, without the output. ``job`` may also be a key of ``_FUNCTIONS``.
Job = dict[str, Any]
_QUERY_TAXON_COUNT = 20


class Timing(NamedTuple):
    seconds: float
    summary: dict[str, Any]
    stderr: str = ""

    @property
    def computation_seconds(self) -> float:
        stages = self.summary["seconds"].items()
        return sum(x for stage, x in stages if stage not in ("read", "store", "write"))

    @property
    def writing_fraction(self) -> float:
        return sum(self.summary["seconds"].get(x, 0) for x in ("store", "write")) / self.seconds


class Worker:
    """A process that stays warm between calls. A timeout or a crash replaces it."""

    def __init__(self) -> None:
        self._executor: ProcessPoolExecutor | None = None
        self.warm_cases: set[str] = set()

    def call_function(self, function: Callable[[], Result], timeout: float) -> Result:
        if not self._executor:
            self._executor = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            self._process = psutil.Process(self._executor.submit(os.getpid).result())
        try:
            return self._executor.submit(function).result(timeout)
        except (TimeoutError, BrokenProcessPool):
            self.close()
            raise

    def close(self) -> None:
        if self._executor:
            with contextlib.suppress(psutil.NoSuchProcess):
                for process in (self._process, *self._process.children(recursive=True)):
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.kill()
            self._executor.shutdown()
        self._executor, self.warm_cases = None, set()


class Interfaces:
    """Each ``run_*`` method returns None for a job that its interface does not have."""

    def __init__(self, scratch: Path, timeout: float) -> None:
        self.scratch, self.timeout = scratch, timeout
        self.worker, self.peer_worker = Worker(), Worker()
        self._outputs: dict[str, Path] = {}
        shutil.rmtree(scratch / "outputs", ignore_errors=True)

    @cached_property
    def server(self) -> PrefectServer:
        return PrefectServer(self.scratch / "prefect")

    def close(self) -> None:
        self.worker.close()
        self.peer_worker.close()
        if "server" in vars(self):
            self.server.kill()
        shutil.rmtree(self.scratch / "outputs", ignore_errors=True)

    def get_output(self, job: Job) -> Path:
        """Return the output directory of a job's last run from Python."""
        return self._outputs.setdefault(str(job), self.scratch / f"outputs/{len(self._outputs)}")

    def run_python(self, job: Job) -> Timing:
        shutil.rmtree(output := self.get_output(job), ignore_errors=True)
        return self.worker.call_function(partial(_time_python, job, output), self.timeout)

    def run_command(self, job: Job, **environment: str) -> Timing | None:
        if job["job"] == "query":
            return self.run_gapmend("query", job["previous"], *_list_query_taxa(job))
        if job["job"] in _FUNCTIONS:
            return None
        return self.run_gapmend(*_iter_arguments(job), "-o", self._command_output, **environment)

    def run_flow(self, job: Job) -> Timing | None:
        if job["job"] in _FUNCTIONS:
            return None
        settings = job | {"output": self._command_output}
        settings |= {f"layers.{name}": x for name, x in settings.pop("layers", {}).items()}
        lines = (f"{key} = {json.dumps(value, default=str)}\n" for key, value in settings.items())
        (path := self.scratch / "job.toml").write_text("".join(lines))
        return self.run_gapmend("run", path, **self.server.environment)

    def run_gapmend(self, *arguments: object, **environment: str) -> Timing:
        shutil.rmtree(self._command_output, ignore_errors=True)
        options = {"env": os.environ | environment, "capture_output": True, "text": True}
        command = [GAPMEND, *map(str, arguments)]
        process, seconds = time_call(
            partial(subprocess.run, command, **options, timeout=self.timeout)
        )
        if process.returncode:
            raise RuntimeError(f"exit status {process.returncode}: {process.stderr}")
        path = self._command_output / "summary.json"
        return Timing(
            seconds, json.loads(path.read_text()) if path.exists() else {}, process.stderr
        )

    @property
    def _command_output(self) -> Path:
        return self.scratch / "outputs/command"


def read_layers(job: Job) -> Layers:
    return {name: storage.read_layer(path).to_pandas() for name, path in job["layers"].items()}


def _time_python(job: Job, output: Path) -> Timing:
    if job["job"] in _FUNCTIONS:
        seconds = time_call(_FUNCTIONS[job["job"]](job))[1]
        return Timing(seconds, {"seconds": {"impute": seconds}})
    with contextlib.redirect_stdout(None):
        summary, seconds = time_call(partial(run_job, **job, output=output))
    return Timing(seconds, summary)


def _list_query_taxa(job: Job) -> list[str]:
    taxa = storage.open_store(f"{job['previous']}/store.zarr")["distances"]["taxon"]
    return taxa.values[:_QUERY_TAXON_COUNT].tolist()


def _prepare_query(job: Job) -> Callable[[], object]:
    taxa, location = _list_query_taxa(job), f"{job['previous']}/store.zarr"
    return lambda: imputation.get_distances(storage.open_store(location), taxa).compute()


def _prepare_transform(job: Job) -> Callable[[], object]:
    layers = read_layers(job)
    return lambda: load_model(job["previous"]).transform(layers)


def _prepare_fit_transform(job: Job) -> Callable[[], object]:
    (layer,) = read_layers(job).values()
    return partial(imputation.CohortImputer().fit_transform, layer.T)


def _prepare_imputation(job: Job) -> Callable[[], object]:
    return partial(imputation.impute_omics, read_layers(job), job.get("method", "auto"))


def _prepare_tests(job: Job) -> Callable[[], object]:
    layers, design = read_layers(job), storage.read_design(job["design"])
    arguments = layers, *layers, design, job["contrast"]
    return partial(imputation.compute_differential_abundance, *arguments)


# The calls that are timed without a job. Each function reads the inputs, and returns the call.
_FUNCTIONS: Mapping[str, Callable[[Job], Callable[[], object]]] = {
    "impute_omics": _prepare_imputation,
    "compute_differential_abundance": _prepare_tests,
    "query": _prepare_query,
    "transform": _prepare_transform,
    "fit_transform": _prepare_fit_transform,
}


def _iter_arguments(job: Job) -> Iterator[object]:
    for key, value in job.items():
        if key == "job":
            yield from value.split()
        elif key == "layers":
            yield from (f"{name}={path}" for name, path in value.items())
        elif key == "input":
            yield value
        else:
            for item in value if isinstance(value, list) else [value]:
                yield from (f"--{key.replace('_', '-')}", item)
