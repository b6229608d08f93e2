"""The timing of a job's stages, and a progress bar for each."""

import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial

from tqdm import tqdm

from ...imputation.execution import use_progress_callback, use_round_listener

ProgressCallback = Callable[[str, float], None]  # takes a task's name and its completed fraction
# Seconds before the bar appears, and between its updates.
_TERMINAL_SECONDS, _LOG_SECONDS = (1.5, 0.5), (15.0, 30.0)
_LOG_WIDTH = 100
_current_stage: ContextVar["StageProgress"] = ContextVar("current_stage")


class StageProgress:
    """The completed fraction of a stage, whose rounds of tasks are weighted by declared costs.

    Until the stage declares rounds, the fraction and the remaining time are those of its round.
    """

    def __init__(self, name: str, get_time: Callable[[], float] = time.monotonic) -> None:
        self._name, self._round_name, self._get_time = name, "", get_time
        self._start = self._estimate_start = get_time()
        self._lock = threading.Lock()
        self._is_planned = False
        self._future_rounds: list[tuple[str, float]] = []
        # Costs. Work that was skipped, as on resuming, says nothing of the speed.
        self._total = self._completed = self._skipped = 0.0

    def declare_rounds(self, costs: Iterable[tuple[str, float]]) -> None:
        with self._lock:
            self._future_rounds, self._is_planned = list(costs), True
            self._reset_estimate(sum(cost for _, cost in self._future_rounds))

    @contextmanager
    def track_round(
        self, name: str, task_count: int, reused_count: int
    ) -> Iterator[ProgressCallback]:
        """``task_count`` includes the ``reused_count`` tasks that have a checkpoint."""
        fractions: dict[str, float] = {}
        is_open = True
        with self._lock:
            task_cost = self._start_round(name) / max(1, task_count)
            self._skipped += reused_count * task_cost

        def update_task(task: str, fraction: float) -> None:
            if not is_open and fraction < 1:
                raise InterruptedError  # Ctrl-C cannot stop a thread from outside.
            with self._lock:
                if is_open and (increase := fraction - fractions.get(task, 0)) > 0:
                    fractions[task] = fraction
                    self._completed += increase * task_cost

        try:
            yield update_task
        finally:
            with self._lock:
                is_open, self._round_name = False, ""
                unreported = task_count - reused_count - sum(fractions.values())
                self._completed += unreported * task_cost

    def format_bar(self, width: int) -> str:
        with self._lock:
            now, done = self._get_time(), self._completed + self._skipped
            fraction = min(1, done / self._total) if self._total else 0
            times = f"{tqdm.format_interval(now - self._start)} elapsed"
            if self._completed and fraction < 1 - 1e-9:
                seconds = (now - self._estimate_start) * (self._total - done) / self._completed
                times += f", {tqdm.format_interval(seconds)} remaining"
                times += "" if self._is_planned else " in this round"
            has_suffix = self._round_name not in ("", self._name)
            label = f"{self._name} ({self._round_name})" if has_suffix else self._name
        template = "{desc}: {percentage:3.0f}% |{bar}| " + times
        return tqdm.format_meter(fraction, 1, 0, width, label, ascii=True, bar_format=template)

    def _start_round(self, name: str) -> float:
        """Return the round's cost. Declared rounds that precede it have been skipped."""
        self._round_name, names = name, [x for x, _ in self._future_rounds]
        if name in names:
            *skipped, (_, cost) = self._future_rounds[: names.index(name) + 1]
            del self._future_rounds[: len(skipped) + 1]
            self._skipped += sum(x for _, x in skipped)
            return cost
        if names:
            return 0
        self._is_planned = False
        self._reset_estimate(1)
        return 1

    def _reset_estimate(self, total: float) -> None:
        self._total, self._completed, self._skipped = total, 0, 0
        self._estimate_start = self._get_time()


@contextmanager
def show_progress(name: str) -> Iterator[StageProgress]:
    """Draw a stage's bar on stderr: after a delay, and rarely where stderr is a log."""
    progress, closed = StageProgress(name), threading.Event()
    thread = threading.Thread(target=_draw_bars, args=(progress, closed), daemon=True)
    token = _current_stage.set(progress)
    thread.start()
    try:
        with use_round_listener(progress.declare_rounds):
            yield progress
    finally:
        _current_stage.reset(token)
        closed.set()
        thread.join()


@contextmanager
def track_round(
    name: str, task_count: int = 1, reused_count: int = 0
) -> Iterator[ProgressCallback]:
    """Add a round to the current stage's bar. Outside a stage, the round has its own bar."""
    stage = _current_stage.get(None)
    with (
        nullcontext(stage) if stage else show_progress(name) as progress,
        progress.track_round(name, task_count, reused_count) as callback,
    ):
        yield callback


@contextmanager
def track_client_round(name: str) -> Iterator[None]:
    """Count this thread's work, which may call ``report_progress``, as a round of one task."""
    with track_round(name) as callback, use_progress_callback(partial(callback, name)):
        yield


@contextmanager
def measure_time(seconds: dict[str, float], name: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    seconds[name] = round(time.perf_counter() - start, 3)


def _draw_bars(progress: StageProgress, closed: threading.Event) -> None:
    is_terminal, width = sys.stderr.isatty(), 0
    timeout, interval = _TERMINAL_SECONDS if is_terminal else _LOG_SECONDS
    while not closed.wait(timeout):
        timeout = interval
        width = shutil.get_terminal_size().columns - 1 if is_terminal else _LOG_WIDTH
        end = "\r" if is_terminal else "\n"
        print(progress.format_bar(width), end=end, file=sys.stderr, flush=True)
    if is_terminal and width:
        print(" " * width, end="\r", file=sys.stderr, flush=True)
