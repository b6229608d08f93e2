"""The stages of every job: read, impute, analyse, store, write and publish."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib import import_module
from importlib.metadata import version
from typing import Any, Generic, NamedTuple, TypeVar

import xarray as xr

from ...imputation.errors import format_names
from ...imputation.execution import Runner
from ...storage.filesystem.discovery import LATEST, read_record, write_record
from ...storage.filesystem.manifest import STORE, SUMMARY
from ...storage.filesystem.output_directory import OutputDirectory
from ...storage.filesystem.state_directory import StateDirectory
from ...storage.filesystem.streams import Location, record_reads, redact_url
from ...storage.stores.checkpoints import CheckpointStore
from ...storage.stores.result_store import reopen_groups, write_store
from ..config import JobConfig, serialise_config
from ..execution.progress import measure_time, show_progress, track_client_round
from ..execution.workspace import Workspace, use_workspace
from ..reporting.report import REPORT
from ..reporting.results import JobResult, ReportText, Summary
from .previous import is_following_output
from .run_key import combine_keys, compute_run_key
from .writing import write_files

_JOB_MODULES = {  # Each defines ``STAGES``.
    "phylo": ".phylo.job",
    "omics": ".omics.job",
    "study phylo": ".phylo.study",
    "study omics": ".omics.study",
}
Config = TypeVar("Config")
Data = TypeVar("Data")
Imputed = TypeVar("Imputed")
Result = TypeVar("Result")


class JobInputs(NamedTuple, Generic[Data]):
    data: Data  # for the impute stage
    key_inputs: list[object]  # the arrays and JSON values in ``data`` that affect the result
    description: list[str]  # printed lines
    files: list[str]  # the names of the files to export
    previous: xr.DataTree | None = None  # from ``open_previous``


class JobStages(NamedTuple, Generic[Config, Data, Imputed]):
    """The stages that differ between jobs."""

    read: Callable[[Config], JobInputs[Data]]
    impute: Callable[[Config, Data, Runner], Imputed]
    analyse: Callable[[Config, Imputed, Runner], JobResult]
    analysis_name: str  # in the summary's ``seconds``, and in Prefect


@dataclass(frozen=True)
class StageExecutor:
    """Calls stages directly. ``PrefectExecutor`` runs the same functions as tasks."""

    item_name: str = ""  # in a batch

    def run_stage(self, name: str, function: Callable[..., Result], *arguments: object) -> Result:
        return function(*arguments)

    def create_artifacts(self, report: ReportText) -> None:
        pass


def load_stages(config: JobConfig) -> JobStages[Any, Any, Any]:
    """Import only the libraries that this job needs."""
    return import_module(_JOB_MODULES[config.job], __package__).STAGES


def read_inputs(config: JobConfig, workspace: Workspace) -> tuple[JobInputs[object], set[Location]]:
    """Also return the input paths, including those that ``config`` omits, such as gene files."""
    with record_reads() as locations, use_workspace(workspace), track_client_round("read"):
        return load_stages(config).read(config), {*config.inputs, *locations}


def store_result(
    url: str, groups: Mapping[str, xr.Dataset], attrs: Summary, runner: Runner
) -> xr.DataTree:
    """Write the store and return its tree, with NumPy variables still in memory."""
    write_store(url, groups, attrs, runner)
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs), **reopen_groups(url, groups)})


def publish_summary(directory: OutputDirectory, summary: Summary) -> Summary:
    summary, retained = directory.publish_results(summary)
    if retained:
        names = format_names(retained)
        print(f"Kept the previous job's {names}: modified, or an input of this job.")
    return summary


class JobRun:
    """Sequences the stages. Construction reads the inputs, which gives ``key`` and ``files``.

    Reading may start the workspace. ``run_stages`` closes it; a caller that omits that call must.
    With ``keeps_history``, or if the job follows its output, each run key gets a directory in it.
    """

    def __init__(
        self,
        config: JobConfig,
        executor: StageExecutor | None = None,
        workspace: Workspace | None = None,
        keeps_history: bool = False,
    ) -> None:
        self._config, self._executor = config, executor or StageExecutor()
        self._workspace = workspace or Workspace(config.output, config.workers, config.scheduler)
        self._seconds: dict[str, float] = {}
        with ExitStack() as stack:
            stack.callback(self._workspace.close)
            if is_following := is_following_output(
                config
            ):  # Two runs must not build on one result.
                self._workspace.acquire_lock()
            inputs, self._locations = self._time_stage("read", read_inputs, config, self._workspace)
            self.key = self._input_key = compute_run_key(config, inputs.key_inputs)
            stack.pop_all()
        print(*inputs.description, sep="\n")
        self._data, self._description = inputs.data, inputs.description
        self.files = [*inputs.files, REPORT, STORE, SUMMARY]
        self._keeps_history, self._is_unchanged = keeps_history or is_following, False
        if inputs.previous is not None:
            attrs = inputs.previous.attrs
            has_files = set(inputs.files) <= set(attrs.get("files", []))
            self._is_unchanged = is_following and has_files and attrs.get("input_key") == self.key
            self.key = attrs["key"] if self._is_unchanged else combine_keys(attrs["key"], self.key)

    def run_stages(self) -> Summary:
        with closing(self._workspace):
            if not self._keeps_history:
                return self._write_results(self._workspace.state_directory)
            history = self._config.output.rstrip("/")
            output = f"{history}/{self.key}"
            summary = read_record(f"{output}/{SUMMARY}")
            has_files = set(self.files) <= set(summary.get("files", []))
            if self._is_unchanged or (has_files and not self._config.overwrite):
                print(f"The input has not changed. Results are in {redact_url(output)}")
            else:
                summary = self._write_results(output)
            write_record(f"{history}/{LATEST}", key=self.key, folder=redact_url(output))
            return summary

    def _write_results(self, location: str | StateDirectory) -> Summary:
        config, workspace = self._config, self._workspace
        directory = OutputDirectory(
            location, self.key, self.files, self._locations, config.overwrite
        )
        with directory.acquire_lock():
            with workspace.open_runner(CheckpointStore(directory.scratch_url)) as runner:
                store = self._compute_store(directory.staged_store_url, runner)
                file_seconds = self._time_stage("write", write_files, store, directory, runner)
            report: ReportText = store.attrs["report"]
            summary = {
                "job": config.job,
                **store.attrs["summary"],
                "cautions": report["warnings"],
                **{name: store.attrs[name] for name in ("key", "version", "created", "settings")},
                "shards": {"run": runner.run_count, "reused": runner.reused_count},
                "methods_text": report["methods_text"],
                "seconds": self._seconds,
                "seconds_in_shards": runner.seconds,
                "seconds_by_file": file_seconds | {STORE: self._seconds["store"]},
            }
            summary = self._executor.run_stage("publish", publish_summary, directory, summary)
        self._executor.create_artifacts(report)
        if reused := runner.reused_count:
            print(f"Resumed: {reused:,} of {reused + runner.run_count:,} tasks had a checkpoint.")
        print(*report["findings"], *report["warnings"], sep="\n")
        print(f"Results are in {directory.name}")
        return summary

    def _compute_store(self, url: str, runner: Runner) -> xr.DataTree:
        config, stages = self._config, load_stages(self._config)
        imputed = self._time_stage("impute", stages.impute, config, self._data, runner)
        del self._data  # A large matrix would otherwise be in memory twice.
        result = self._time_stage(stages.analysis_name, stages.analyse, config, imputed, runner)
        attrs = {
            "key": self.key,
            "input_key": self._input_key,
            "version": version("gapmend"),
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "settings": serialise_config(config),
            "summary": result.summary,
            "files": [name for name in self.files if name not in (STORE, SUMMARY)],
            "report": result.to_report(self._description),
        }
        return self._time_stage("store", store_result, url, result.groups, attrs, runner)

    def _time_stage(self, name: str, function: Callable[..., Result], *arguments: object) -> Result:
        with measure_time(self._seconds, name), show_progress(name):
            return self._executor.run_stage(name, function, *arguments)
