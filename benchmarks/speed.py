"""Every feature, timed from Python, as a command and as a flow, beside its fastest peer.

python benchmarks/speed.py DATA SCRATCH [SECTION ...] [--cases PATTERN ...] [--interfaces NAME ...]

It prints Markdown tables of seconds, in about 20 minutes on 2 cores, and caches the inputs in
SCRATCH. Run ``gapmend compile`` first.

"Python" is ``run_job`` in a warm process, and "computation" is the part of it that neither reads
nor writes. A peer's command is compared with the command, and its function with gapmend's.
Every small input runs as a flow, and only some large ones do, unless ``--all-flows`` is passed.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from cases import CASES, GROWTH_CASES, GROWTH_FACTOR, START_CASES, WRITER_CASES, Case, GrowthCase
from interfaces import Interfaces, Job, Timing
from measuring import Result, Rows, time_call
from peer_timing import Peer
from reading import measure_readers
from workloads import Workload

INTERFACES = "python", "command", "flow"
TIMEOUT_SECONDS, PEER_TIMEOUT_SECONDS = 120, 30
_START_REPEATS, _MAX_REPEATED_SECONDS = 5, 0.5
AnyCase = TypeVar("AnyCase", Case, GrowthCase)


class Failure(NamedTuple):
    status: str  # "absent", "failed" or "timeout"

    def __str__(self) -> str:
        return self.status


def call_or_report_failure(function: Callable[..., Result], *arguments: object) -> Result | Failure:
    try:
        return function(*arguments)
    except (TimeoutError, subprocess.TimeoutExpired):
        return Failure("timeout")
    except Exception as error:  # One case must not end the run.
        print(f"{type(error).__name__}: {error}", file=sys.stderr, flush=True)
        return Failure("failed")


def get_field(timing: Timing | Failure | None, name: str = "seconds") -> object:
    return getattr(timing, name) if isinstance(timing, Timing) else timing


def compute_ratio(numerator: object, denominator: object) -> float | None:
    if isinstance(numerator, float) and isinstance(denominator, float) and denominator:
        return numerator / denominator
    return None


class Benchmark(NamedTuple):
    data: Path
    interfaces: Interfaces
    patterns: Sequence[str]
    interface_names: Sequence[str]
    has_all_flows: bool

    def select_cases(self, cases: Iterable[AnyCase]) -> list[AnyCase]:
        return [x for x in cases if any(fnmatch(x.name, pattern) for pattern in self.patterns)]

    def load_job(self, case: Case | GrowthCase, workload: Workload) -> Job:
        """Also run any job whose result this one needs."""
        job = workload.load_job(self.data, self.interfaces.scratch) | dict(case.options)
        if (count := getattr(case, "omitted_count", None)) is None:
            return job
        earlier = (workload.resize(omitted=count) if count else workload).load_job(
            self.data, self.interfaces.scratch
        )
        earlier |= {key: x for key, x in case.options.items() if key != "job"}
        if not ((output := self.interfaces.get_output(earlier)) / "summary.json").exists():
            self.interfaces.run_python(earlier)
        return job | {"previous": str(output)}

    def time_python(self, case: Case | GrowthCase, job: Job) -> Timing:
        """A case's first run, on its smallest input, loads modules and kernels."""
        warm_cases, run = self.interfaces.worker.warm_cases, self.interfaces.run_python
        smallest = case.small if isinstance(case, Case) else case.usual
        if smallest and case.name not in warm_cases:
            run(self.load_job(case, smallest))
            warm_cases.add(case.name)
        timings = [run(job)]
        timings += [run(job) for _ in range(2 * (timings[0].seconds < _MAX_REPEATED_SECONDS))]
        return sorted(timings, key=get_field)[len(timings) // 2]

    def time_interfaces(
        self, case: Case, job: Job | Failure, has_flow: bool = True
    ) -> dict[str, Timing | Failure | None]:
        runners = {
            "python": partial(self.time_python, case),
            "command": self.interfaces.run_command,
            "flow": self.interfaces.run_flow,
        }
        return dict.fromkeys(runners) | {
            name: job if isinstance(job, Failure) else call_or_report_failure(runners[name], job)
            for name in self.interface_names
            if has_flow or name != "flow"
        }

    def time_peer(self, peer: Peer, job: Job) -> float | Failure:
        if not peer.is_installed():
            return Failure("absent")
        call = self.interfaces.peer_worker.call_function
        return call_or_report_failure(call, partial(peer.time_job, job), PEER_TIMEOUT_SECONDS)

    def compare_peers(self, case: Case, job: Job | Failure, command: object) -> dict[str, object]:
        """The ratio is for the fastest peer. It is a lower bound if each had a timeout."""
        results = {x: self.time_peer(x, job) for x in case.peers if not isinstance(job, Failure)}
        row = {"peers": "; ".join(f"{x.name} {format_cell(y)}" for x, y in results.items())}
        bounds = {x: y for x, y in results.items() if isinstance(y, float)} or {
            x: float(PEER_TIMEOUT_SECONDS) for x, y in results.items() if y == Failure("timeout")
        }
        if not bounds:
            return row | dict.fromkeys(("compared with", "peer / gapmend"))
        peer, seconds = min(bounds, key=bounds.get), command
        if peer.counterpart != "command":
            call = job | {"job": peer.counterpart}
            seconds = get_field(call_or_report_failure(self.time_python, case, call))
        ratio, prefix = (
            compute_ratio(bounds[peer], seconds),
            "over " * (results[peer] != bounds[peer]),
        )
        row["compared with"] = f"{peer.counterpart} {format_cell(seconds)}"
        return row | {"peer / gapmend": ratio and prefix + format_cell(ratio)}

    def measure_features(self, size: str) -> Rows:
        for case in self.select_cases(x for x in CASES if getattr(x, size)):
            job = call_or_report_failure(self.load_job, case, workload := getattr(case, size))
            has_flow = size == "small" or not case.small or case.has_large_flow
            timings = self.time_interfaces(case, job, has_flow or self.has_all_flows)
            row = {"case": case.name, "input": workload}
            row["computation"] = get_field(timings["python"], "computation_seconds")
            row |= {name: get_field(timing) for name, timing in timings.items()}
            yield row | self.compare_peers(case, job, row["command"])

    def measure_growth(self) -> Rows:
        """``needed`` is the growth of the work that the job needs, without its fixed costs."""

        def time_job(case: GrowthCase, workload: Workload, options: Job) -> Timing:
            return self.time_python(case, self.load_job(case, workload) | options)

        for case in self.select_cases(GROWTH_CASES):
            usual = call_or_report_failure(time_job, case, case.usual, {})
            for dimension, exponent in case.exponents.items():
                count = {**case.usual.size, **case.options}[dimension]
                grown = {dimension: GROWTH_FACTOR * count}
                inputs = (case.usual, grown)
                if dimension in case.usual.size:
                    inputs = case.usual.resize(**grown), {}
                timings = usual, call_or_report_failure(time_job, case, *inputs)
                row = {"case": case.name, "usual input": case.usual}
                row |= {"dimension": f"{dimension}: {count:,} to {grown[dimension]:,}"}
                for name, field in ("computation", "computation_seconds"), ("python", "seconds"):
                    before, after = (get_field(x, field) for x in timings)
                    row |= {name: (before, after), f"{name} ratio": compute_ratio(after, before)}
                row["needed"] = GROWTH_FACTOR**exponent
                yield row | {
                    "writing fraction": (*(get_field(x, "writing_fraction") for x in timings),)
                }

    def measure_start(self) -> Rows:
        """Time small jobs, interleaved with a baseline import, and with an empty numba cache."""
        command = [sys.executable, "-c", "import xarray, zarr, numba"]
        jobs = {x.name: self.load_job(x, x.small) for x in self.select_cases(START_CASES)}
        timers = {
            "import": lambda: Timing(time_call(partial(subprocess.check_call, command))[1], {}),
            "help": partial(self.interfaces.run_gapmend, "--help"),
            **{name: partial(self.interfaces.run_command, job) for name, job in jobs.items()},
        }
        repeats = [[timer().seconds for timer in timers.values()] for _ in range(_START_REPEATS)]
        seconds = dict(zip(timers, np.median(repeats, axis=0), strict=True))
        for name, median in seconds.items():
            row = {"case": name, "command": median, "ratio to import": median / seconds["import"]}
            row |= dict.fromkeys(("compiling", "reports compiling"))
            if name in jobs:
                with tempfile.TemporaryDirectory() as empty_cache:
                    first = timers[name](NUMBA_CACHE_DIR=empty_cache)
                row["compiling"] = first.seconds - median
                row["reports compiling"] = "Compiling" in first.stderr
            yield row

    def measure_writers(self) -> Rows:
        for case in self.select_cases(WRITER_CASES):
            timings = self.time_interfaces(
                case, call_or_report_failure(self.load_job, case, case.large)
            )
            summaries = {key: get_field(x, "summary") for key, x in timings.items()}
            seconds = {k: x["seconds_by_file"] for k, x in summaries.items() if isinstance(x, dict)}
            for name in next(iter(seconds.values()), [None]):
                row = {"case": case.name, "input": case.large, "file": name} | summaries
                yield row | {key: x[name] for key, x in seconds.items()}


SECTIONS: dict[str, Callable[[Benchmark], Rows]] = {
    "small": partial(Benchmark.measure_features, size="small"),
    "start": Benchmark.measure_start,
    "growth": Benchmark.measure_growth,
    "large": partial(Benchmark.measure_features, size="large"),
    "writers": Benchmark.measure_writers,
    "readers": lambda benchmark: measure_readers(benchmark.interfaces.scratch, is_large=False),
}


def format_cell(value: object) -> str:
    if type(value) is tuple:
        return " to ".join(map(format_cell, value))
    if isinstance(value, float):
        return np.format_float_positional(value, 3, fractional=False, trim="-")
    return "" if value is None else str(value)


def print_rows(rows: Iterator[dict[str, object]]) -> None:
    """Print a Markdown table, one row at a time. Every row has the keys of the first."""
    for index, row in enumerate(rows):
        if not index:
            print(f"| {' | '.join(row)} |\n{'|---' * len(row)}|")
        print(f"| {' | '.join(map(format_cell, row.values()))} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("sections", nargs="*", help=f"from {', '.join(SECTIONS)}; default all")
    parser.add_argument("--cases", nargs="+", default=["*"], help="glob patterns of case names")
    parser.add_argument("--interfaces", nargs="+", choices=INTERFACES, default=INTERFACES)
    parser.add_argument("--all-flows", action="store_true", help="adds about 4 minutes")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"unknown sections: {', '.join(sorted(unknown))}")
    (scratch := options.scratch.absolute()).mkdir(parents=True, exist_ok=True)
    with closing(Interfaces(scratch, TIMEOUT_SECONDS)) as interfaces:
        benchmark = Benchmark(
            options.data.absolute(),
            interfaces,
            options.cases,
            options.interfaces,
            options.all_flows,
        )
        for name in options.sections or SECTIONS:
            print(f"## {name}\n", flush=True)
            start = time.perf_counter()
            status = call_or_report_failure(print_rows, SECTIONS[name](benchmark)) or "finished"
            print(f"\nSection {status} after {time.perf_counter() - start:.0f} s.\n", flush=True)


if __name__ == "__main__":
    main()
