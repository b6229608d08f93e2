"""The stages' progress bars, and the runner's rules for where and in which order tasks run."""

from itertools import count

import numpy as np
import pytest
from distributed import get_worker
from servers import wait_until

from gapmend.imputation.execution import declare_rounds
from gapmend.pipelines.execution import progress, runner
from gapmend.pipelines.execution.cluster import open_runner
from gapmend.storage.stores.checkpoints import CheckpointStore


class Clock:
    seconds = 0

    def __call__(self):
        return self.seconds


def test_remaining_time_covers_declared_rounds_and_ignores_reused_tasks():
    stage = progress.StageProgress("impute", clock := Clock())
    stage.declare_rounds([("omitted", 10), ("first", 20), ("second", 70)])
    with stage.track_round("first", 4, reused_count=2) as update_task:
        clock.seconds = 10
        update_task("a", 1)
        bar = stage.format_bar(80)
        assert bar.startswith("impute (first):  25%")
        assert bar.endswith("00:10 elapsed, 02:30 remaining")
    with stage.track_round("undeclared", 1, 0) as update_task:
        update_task("a", 1)
        assert " 30%" in stage.format_bar(80)
    with stage.track_round("second", 1, 0) as update_task:
        clock.seconds = 90
        update_task("a", 0.5)
        assert stage.format_bar(80).endswith("01:30 elapsed, 01:10 remaining")


def test_undeclared_round_has_its_own_remaining_time():
    stage = progress.StageProgress("impute", clock := Clock())
    for _ in range(2):
        with stage.track_round("search", 4, 0) as update_task:
            clock.seconds += 5
            update_task("a", 1)
            assert stage.format_bar(99).endswith("00:15 remaining in this round")


def test_bar_is_drawn_only_for_long_stage(tmp_path, capsys, monkeypatch):
    with progress.show_progress("store"):
        pass
    assert not capsys.readouterr().err
    monkeypatch.setattr(progress, "_LOG_SECONDS", (0.01, 0.01))
    with progress.show_progress("store"):
        declare_rounds([("a", 1), ("b", 3)])
        runner.DaskRunner(CheckpointStore(str(tmp_path))).map_transient("a", abs, [1, 2])
        wait_until(lambda: "store:  25%" in capsys.readouterr().err, timeout=10)


_task_numbers = count()


def get_task_number(_key):
    return next(_task_numbers)


def is_on_worker(_key):
    try:
        return np.array([bool(get_worker())])
    except ValueError:
        return np.array([False])


@pytest.fixture
def cluster_runner(tmp_path, threaded_scheduler):
    with open_runner(CheckpointStore(str(tmp_path)), 0, threaded_scheduler) as opened:
        yield opened


def test_transient_tasks_start_in_key_order(cluster_runner):
    numbers = cluster_runner.map_transient("x", get_task_number, range(12))
    assert numbers == sorted(numbers)


def test_brief_rounds_of_large_job_stay_on_workers(cluster_runner, monkeypatch):
    monkeypatch.setattr(runner, "_BRIEF_ROUND_SECONDS", 1e9)
    locations = [cluster_runner.map("x", is_on_worker, [0])[0].item() for _ in range(4)]
    assert locations == [True, True, True, False]
    cluster_runner.map_large("large", dict, [{"a": np.ones(1)}])
    assert cluster_runner.map("x", is_on_worker, [0])[0].item()


def test_round_with_more_tasks_is_not_brief(tmp_path):
    local_runner = runner.DaskRunner(CheckpointStore(str(tmp_path)))
    local_runner._timings["x"] = [runner._Timing(task_count=2, seconds=0.2)] * 3
    assert local_runner._is_brief("x", 4) and not local_runner._is_brief("x", 6)
