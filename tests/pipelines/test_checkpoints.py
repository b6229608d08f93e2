"""Task serialisation, the build hash, and resuming from checkpoints."""

import json
import pickle
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from servers import LOOPBACK

from gapmend.imputation.phylo.distances.published import lasso
from gapmend.pipelines.execution import rounds, runner
from gapmend.pipelines.execution.serialisation import deserialise_function, serialise_function
from gapmend.storage.build import compute_code_hash
from gapmend.storage.filesystem import output_directory
from gapmend.storage.stores.checkpoints import CheckpointStore


def test_large_arrays_and_labels_are_not_pickled(tmp_path):
    labels = np.array([f"gène{index}" for index in range(20_000)])
    numbers = np.arange(20_000.0).reshape(100, -1)
    arrays = [numbers, numbers.T, numbers > 5, labels, labels.astype(object), np.full(70_000, b"A")]
    arrays.append(np.arange(70_000) % 2 == 0)
    checkpoints = CheckpointStore(str(tmp_path))
    serialised = serialise_function(partial(print, *arrays), checkpoints)
    assert len(serialised) < 22_000  # The 20,000 booleans are below the threshold.
    for actual, expected in zip(
        deserialise_function(serialised, checkpoints).args, arrays, strict=True
    ):
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_scratch_directory_contains_no_pickle(tmp_path):
    values = np.arange(20_000.0)
    options = {"host": LOOPBACK, "protocol": "tcp", "dashboard_address": f"{LOOPBACK}:0"}
    with (
        LocalCluster(n_workers=1, processes=False, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        dask_runner = runner.DaskRunner(CheckpointStore(str(tmp_path)), client)
        (result,) = dask_runner.map("take", partial(np.take, values), [[3, 5]])
    assert result.tolist() == [3, 5]
    files = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert values.tobytes() in files
    assert not any(data.startswith(pickle.PROTO) for data in files)


@pytest.mark.parametrize(("brief_seconds", "expected"), [(1e9, 3), (0, 5)])
def test_only_rounds_that_prove_brief_skip_checkpoints(
    tmp_path, monkeypatch, brief_seconds, expected
):
    monkeypatch.setattr(runner, "_BRIEF_ROUND_SECONDS", brief_seconds)
    for reused_count in (0, expected):
        dask_runner = runner.DaskRunner(CheckpointStore(str(tmp_path)))
        results = [dask_runner.map("round", np.ones, [size])[0] for size in range(1, 6)]
        assert list(map(len, results)) == [1, 2, 3, 4, 5]
        assert dask_runner.reused_count == reused_count


@pytest.mark.parametrize("name", ["imputation/a/b.py", "imputation/weights.npz", "pipelines/c.py"])
def test_code_hash_covers_sources_and_weights_but_not_caches(tmp_path, name):
    (path := tmp_path / name).parent.mkdir(parents=True)
    path.write_text("1")
    original = compute_code_hash(tmp_path)
    path.with_suffix(".nbi").write_text("cache")
    assert compute_code_hash(tmp_path) == original
    path.write_text("2")
    assert compute_code_hash(tmp_path) != original


@pytest.mark.usefixtures("no_figures")
@pytest.mark.parametrize("same_build", [True, False])
def test_study_reuses_checkpoints_only_with_same_build(demo, gapmend, monkeypatch, same_build):
    def predict_or_raise_memory_error(distance, rng):
        if np.isnan(distance).sum() > 2 * 127:  # The baseline on the input succeeds.
            raise MemoryError
        return predict(distance, rng)

    predict = lasso.predict
    command = "study phylo matrix.phy -o out --methods lasso --replicates 1 --missing 0.1"
    with monkeypatch.context() as patch:
        patch.setattr(rounds, "_RETRY_DELAYS", ())
        patch.setattr(lasso, "predict", predict_or_raise_memory_error)
        assert "not enough memory" in gapmend(command, status=1)
    if not same_build:
        monkeypatch.setattr(output_directory, "BUILD_ID", "0.1.0-0123456789ab")
    gapmend(command)
    assert pd.read_table("out/results.tsv")["failure"].isna().all()
    assert bool(json.loads(Path("out/summary.json").read_text())["shards"]["reused"]) == same_build
    assert not Path("out/.gapmend").exists()
