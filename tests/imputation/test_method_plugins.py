"""Imputation methods that another installed package provides."""

import json
from dataclasses import replace
from importlib import import_module

import numpy as np
import pandas as pd
import pytest

from gapmend.imputation import InputError, impute_distances, impute_omics, simulate_cohort
from gapmend.imputation.errors import SetupError
from gapmend.imputation.registry import DISTANCE_METHODS, OMICS_METHODS
from gapmend.pipelines.cli import main
from gapmend.pipelines.config import read_job_file
from gapmend.pipelines.demo import write_demo

MODULE = """
import numpy as np

from gapmend.imputation.extension import BaseInput, BaseMethod, DistanceMethod


def predict_two_edge_paths(distances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    shortest = np.array([np.fmin.reduce(row + distances, axis=1) for row in distances])
    return np.nan_to_num(shortest, nan=np.nanmax(distances))


def predict_sample_shifts(data: BaseInput) -> np.ndarray:
    residuals = data.initial_values - data.initial_values.mean(axis=1, keepdims=True)
    shifts = np.array([residuals[subset].mean(axis=0) for subset in data.subsets])
    is_missing = np.isnan(data.values[data.rows])
    return data.initial_values[data.rows] + data.parameter * is_missing * shifts[:, None]


def average_predictors(targets: np.ndarray, predictors: np.ndarray, weight: float) -> np.ndarray:
    return np.where(np.isnan(targets), weight * predictors.mean(axis=1), targets)


PATHS = DistanceMethod("the shortest two-edge path", predict_two_edge_paths)
SHIFT = BaseMethod(
    "the row mean plus the sample's mean residual",
    predict_sample_shifts,
    parameter_name="shrinkage",
    list_parameters=lambda sample_count: [0.5, 1.0],
    predict_cross_layer=average_predictors,
)
MEAN = BaseMethod("the row mean", lambda data: data.initial_values[None, data.rows])
"""
ENTRY_POINTS = """
[gapmend.distance_methods]
paths = example_methods:PATHS
[gapmend.omics_methods]
shift = example_methods:SHIFT
mean = example_methods:MEAN
"""
MATRIX = [[0, 2, np.nan], [2, 0, 6], [np.nan, 6, 0]]
LAYERS = simulate_cohort(12, mrna=20, mirna=8, methylation=0, missing=0.1).layers


@pytest.fixture(autouse=True)
def plugin_module(install_plugins):
    install_plugins("example_methods", MODULE, ENTRY_POINTS)
    return import_module("example_methods")


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    """Return a function that runs a command on the demo's inputs, and returns the summary."""
    write_demo(tmp_path)
    monkeypatch.chdir(tmp_path)

    def run_line(line):
        with pytest.raises(SystemExit, match="0"):
            main(line.split())
        return json.loads((tmp_path / "out" / "summary.json").read_text())

    return run_line


def test_distance_plugin_imputes_matrix():
    assert impute_distances(MATRIX, "paths")["distance"][0, 2] == 8
    assert DISTANCE_METHODS["paths"].description == "the shortest two-edge path"
    with pytest.raises(InputError, match="paths takes no replicates"):
        impute_distances(MATRIX, "paths", replicates=2)


def test_minimal_base_imputes_layer():
    layer = impute_omics(LAYERS, "mean")["mrna"]
    np.testing.assert_allclose(layer["value"], LAYERS["mrna"].T.fillna(LAYERS["mrna"].T.mean()).T)
    assert "parameter" not in layer.attrs
    assert OMICS_METHODS["mean"] == "the row mean"


def test_base_plugin_runs_in_ensemble():
    layer = impute_omics(LAYERS, "ensemble", base="shift")["mrna"]
    assert layer["value"].notnull().all()
    assert layer.attrs["shrinkage"] in (0.5, 1.0)
    assert layer["source"].values.tolist() == ["mrna", "mirna"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "shfit"}, "unknown method 'shfit'; choose from auto, .*shift"),
        ({"method": "ensemble", "base": "shfit"}, "unknown base 'shfit'; choose from knn, .*shift"),
        ({"method": "ensemble", "base": "mean"}, "mean has no predict_cross_layer"),
        ({"method": "shift", "prior": pd.DataFrame([["a", "b"]])}, "use a prior; got shift"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        impute_omics(LAYERS, **options)


def test_prediction_with_wrong_shape_is_rejected(plugin_module):
    plugin_module.MEAN = replace(plugin_module.MEAN, predict=lambda x: x.initial_values[x.rows])
    with pytest.raises(SetupError, match=r"base mean predicted shape \(\d+, 12\)"):
        impute_omics(LAYERS, "mean")


def test_entry_point_with_wrong_type_is_rejected(plugin_module):
    plugin_module.PATHS = plugin_module.predict_two_edge_paths
    with pytest.raises(SetupError, match=r"'paths' .* must be a DistanceMethod"):
        impute_distances(MATRIX, "paths")


def test_built_in_methods_do_not_scan_entry_points(monkeypatch):
    monkeypatch.setattr("gapmend.imputation.plugins._scan_entry_points", pytest.fail)
    impute_distances(MATRIX, "lasso")
    impute_omics(LAYERS, "knn")


def test_distance_plugin_runs_from_command(run_command):
    assert run_command("phylo matrix.phy -o out --method paths")["method"] == "paths"


def test_job_file_accepts_plugin_name(file):
    path = file('job = "phylo"\ninput = "a.phy"\noutput = "out"\nmethod = "paths"', "job.toml")
    assert read_job_file(str(path), {}).method == "paths"


def test_base_plugin_runs_in_study_on_dask_workers(run_command):
    options = "--methods mean,shift --missing 0.1 --replicates 1 --workers 1"
    summary = run_command(f"study omics mirna=mirna.tsv -o out {options}")
    assert summary["scores"].keys() == {"mean", "shift"}
    assert summary["scores"]["mean"] == pytest.approx(1)
