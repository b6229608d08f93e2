"""Execution of a factorial experiment, with one task for each case, replicate and method."""

import json
import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from ..errors import InputError, TaskError
from ..execution import Runner, limit_blas_threads

Run = dict[str, Any]  # a level of each factor, then "replicate" and "method"
Row = dict[str, object]  # by column of the results table
Evaluator = Callable[[Run, np.random.Generator], list[Row]]
# Calls a named computation with a runner, and checkpoints its result.
NestedExecutor = Callable[[str, Callable[[Runner], np.ndarray]], np.ndarray]
_MAX_RUNS = 100_000


def plan_runs(
    factors: Mapping[str, Sequence[object]], replicates: int, methods: Sequence[str]
) -> list[Run]:
    factors = {**factors, "replicate": range(1, replicates + 1), "method": methods}
    levels = [dict.fromkeys(values) for values in factors.values()]
    if (count := np.prod(list(map(len, levels)))) > _MAX_RUNS:
        raise InputError(f"the study has {count:,} runs, which exceeds the limit of {_MAX_RUNS:,}")
    return [dict(zip(factors, values, strict=True)) for values in product(*levels)]


def execute_runs(evaluate: Evaluator, runs: list[Run], seed: int, runner: Runner) -> pd.DataFrame:
    """Return the rows of ``evaluate`` for each run, or one row with the run's ``failure``."""
    with limit_blas_threads():
        results = runner.map("study", partial(_execute_run, evaluate, seed), runs)
    return _to_table(runs, results)


def execute_nested_runs(
    evaluate: Callable[[Runner, Run, np.random.Generator], list[Row]],
    runs: list[Run],
    seed: int,
    run_nested: NestedExecutor,
) -> pd.DataFrame:
    """Like ``execute_runs``, for runs that have tasks of their own. They run one at a time."""

    def execute_run(run: Run, runner: Runner) -> np.ndarray:
        return _execute_run(partial(evaluate, runner), seed, run)

    with limit_blas_threads():
        results = [run_nested(f"run-{n}", partial(execute_run, x)) for n, x in enumerate(runs)]
    return _to_table(runs, results)


def _to_table(runs: list[Run], encoded: list[np.ndarray]) -> pd.DataFrame:
    results = map(decode_json, encoded)
    return pd.DataFrame(run | row for run, rows in zip(runs, results, strict=True) for row in rows)


def encode_json(record: object) -> np.ndarray:
    """Encode ``record`` as an array, which is what a runner's task must return."""
    return np.frombuffer(json.dumps(record, default=lambda x: x.tolist()).encode(), np.uint8)


def decode_json(array: np.ndarray) -> Any:
    return json.loads(array.tobytes())


def _execute_run(evaluate: Evaluator, seed: int, run: Run) -> np.ndarray:
    # All methods and models get the same mask, regardless of the study's remaining cases.
    case = {key: value for key, value in run.items() if key not in ("method", "model")}
    rng = np.random.default_rng([seed, zlib.crc32(json.dumps(case).encode())])
    try:
        return encode_json([row | {"failure": ""} for row in evaluate(run, rng)])
    except Exception as error:
        return encode_json([{"failure": format_failure(error)}])


def format_failure(error: Exception) -> str:
    """Format a method's failure as one line, which is checkpointed as its result.

    An interruption or a lack of resources is raised again, so that a resumed study retries it.
    """
    if isinstance(error, OSError | MemoryError | TaskError):
        raise error
    if type(error).__name__ == "ResourceExhaustedError":  # TensorFlow's, without importing it
        raise MemoryError from error
    return " ".join((str(error) if isinstance(error, InputError) else repr(error)).split())
