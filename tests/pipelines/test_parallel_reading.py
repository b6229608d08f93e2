"""The read stage on workers."""

from pathlib import Path

import numpy as np
import pytest

from gapmend.imputation import InputError, resources
from gapmend.pipelines.config import parse_config, read_job_file
from gapmend.pipelines.execution import workspace
from gapmend.pipelines.jobs.omics import layers
from gapmend.pipelines.jobs.stages import JobRun
from gapmend.pipelines.orchestration.batch import run_batch
from gapmend.storage import open_store, read_layer
from gapmend.storage.stores import shared_input_store


@pytest.fixture
def layer(demo, tiny_limits, monkeypatch):
    """Write raw intensities with zeros for missing values, and one censored cell."""
    frame = np.exp2(read_layer("mrna.tsv").to_pandas().iloc[:120, :20] + 12).round().fillna(0)
    frame = frame.astype(object)
    frame.iloc[100, 3] = "<50"
    frame.to_csv("large.csv")
    tiny_limits()
    monkeypatch.setattr(shared_input_store, "_PART_TILE_COUNT", 2)
    return frame


def create_run(output, **settings):
    config = {"job": "omics", "layers": {"x": "large.csv"}, "method": "half-minimum"}
    return JobRun(parse_config(config | {"output": output, **settings}))


def test_workers_give_serial_key_and_description(layer, threaded_scheduler, capsys, monkeypatch):
    expected_key, expected_text = create_run("local").key, capsys.readouterr().out
    assert "Taken as missing" in expected_text and not Path("local").exists()
    monkeypatch.setattr(layers, "open_layer", None)
    Path(f"out/.gapmend/input-{'0' * 32}").mkdir(parents=True)  # as a killed run leaves it
    run = create_run("out", scheduler=threaded_scheduler)
    assert (run.key, capsys.readouterr().out) == (expected_key, expected_text)
    summary = run.run_stages()["layers"]["x"]
    assert summary["imputed"] == (layer == 0).to_numpy().sum() + 1
    is_observed = ~layer.isin([0, "<50"]).to_numpy()
    values = open_store("out/store.zarr")["x/value"].values
    np.testing.assert_array_equal(values[is_observed], layer.to_numpy()[is_observed])
    assert not Path("out/.gapmend").exists()


def test_key_depends_on_last_cell(layer):
    key = create_run("out").key
    layer.iloc[-1, -1] += 1e9
    layer.to_csv("large.csv")
    assert create_run("out").key != key


def test_invalid_input_leaves_nothing(layer, threaded_scheduler):
    layer.iloc[110, 2] = "oops"
    layer.to_csv("large.csv")
    with pytest.raises(InputError, match=r"^large\.csv: line 112, column 'sample3'"):
        create_run("new/out", scheduler=threaded_scheduler)
    assert not Path("new").exists()


def test_batch_item_is_read_on_workers(layer, threaded_scheduler, monkeypatch):
    Path("in/a").mkdir(parents=True)
    layer.to_csv("in/a/x.csv")
    Path("job.toml").write_text(
        f'job = "omics"\nmethod = "half-minimum"\nscheduler = "{threaded_scheduler}"\n'
        'settle_seconds = 0\neach = "in/*"\noutput = "out"\nlayers = {x = "x.csv"}'
    )
    monkeypatch.setattr(layers, "open_layer", None)
    (status,) = run_batch(read_job_file("job.toml", {}))
    assert status.state == "done", status.detail
    assert not list(Path("out").rglob(".gapmend"))


def test_small_input_starts_no_cluster(demo, monkeypatch):
    monkeypatch.setattr(workspace, "open_runner", None)
    create_run("out", layers={"x": "mrna.tsv"}, workers=2)
    assert not Path("out").exists()


def test_cohort_that_cannot_fit_is_refused(demo, gapmend, monkeypatch):
    monkeypatch.setattr(resources, "get_memory_limit", lambda: 100 * 2**20)
    create_run("out", layers={"x": "mrna.tsv"}, method="auto")
    error = gapmend("omics x=mrna.tsv -o out --draws 200", status=2)
    assert "15,000 cells needs at least 120 MiB" in error and "use fewer draws" in error
    assert not Path("out").exists()
