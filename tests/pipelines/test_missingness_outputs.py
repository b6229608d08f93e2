"""The design, limits, zeros and mechanisms, from the command line to the outputs."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from job_files import read_summary

from gapmend.imputation.schema import CELL
from gapmend.pipelines.config import read_job_file
from gapmend.pipelines.reporting.figures import cohorts
from gapmend.pipelines.reporting.omics import missingness_summary
from gapmend.storage import open_store, read_layer
from gapmend.storage.formats import writers

METADATA = {
    "scale": "log",
    "gaps": "low",
    "mechanisms": {"random": 0.1, "detection": 0.6, "batch": 0.3},
    "detection_curve": {"limit": 17.0, "width": 0.5, "random_rate": 0.02},
    "feature_limit_fraction": 0.25,
    "batches": [["a", "b"], ["c", "d"]],
    "batch_source": "inferred",
}


@pytest.fixture
def intensities(tmp_path, monkeypatch):
    """Write protein.tsv, with low values missing, and design.csv to the working directory."""
    monkeypatch.chdir(tmp_path)
    rng, samples = np.random.default_rng(0), [f"Ctrl {n}" for n in range(12)]
    logs = rng.normal(20, 2, (300, 1)) + rng.normal(0, 0.5, (300, 12))
    table = pd.DataFrame(np.exp2(logs).round(), [f"p{n}" for n in range(300)], samples)
    table = table.mask(logs < rng.normal(17, 0.7, logs.shape))
    table.to_csv("protein.tsv", sep="\t")
    columns = {"group": list("ab") * 6, "plex": np.arange(12) // 4, "age": range(12), "site": "x"}
    pd.DataFrame(columns, samples).to_csv("design.csv")
    return table


def test_design_is_reported_and_run_key_covers_only_used_cells(intensities, gapmend):
    command = "omics x=protein.tsv --design design.csv -o out"
    output = gapmend(command)
    expected = "3 batches ('0', '1', '2'); covariates for imputation: 'age'; dropped 'site'"
    assert f"{expected} (constant)" in output
    assert read_summary("out")["read"]["x"]["design"]["batch_sizes"] == dict.fromkeys("012", 4)
    expected, design = Path("out/x.tsv").read_bytes(), pd.read_csv("design.csv", index_col=0)
    design[::-1].to_csv("design.csv")
    gapmend(command)
    assert list(open_store("out/store.zarr")["x/condition"].values) == list(
        design["group"].astype(str)
    )
    design.drop(columns="group").to_csv("design.csv")
    assert "--overwrite" in gapmend(command, status=2)
    gapmend(f"{command} --overwrite")
    assert Path("out/x.tsv").read_bytes() == expected
    design.assign(age=design["age"] ** 2).to_csv("design.csv")
    assert "--overwrite" in gapmend(command, status=2)


def test_invalid_design_stops_before_any_output(intensities, gapmend):
    command = "omics x=protein.tsv -o out"
    assert "--design" in gapmend(f"{command} --samples design.csv", status=2)
    pd.read_csv("design.csv")[1:].to_csv("design.csv", index=False)
    for method in ("auto", "knn"):
        error = gapmend(f"{command} --design design.csv --method {method}", status=2)
        assert "design.csv: the design has no row for 'Ctrl 0'" in error
    assert not Path("out").exists()


def test_design_path_expands_item_placeholder(file):
    text = 'job="omics"\neach="in/*"\noutput="out"\ndesign="{item}/d.csv"\n[layers]\nx="x.tsv"'
    assert "/item/d.csv" in read_job_file(str(file(text)), {}).create_item_config("/item").inputs


def test_study_takes_design_and_masks_zeros(intensities, gapmend):
    intensities.fillna(0).to_csv("zeros.tsv", sep="\t")
    options = "--design design.csv --methods auto,knn --missing 0.1 --replicates 1"
    errors = []
    for name in ("zeros", "protein"):
        gapmend(f"study omics x={name}.tsv -o {name} {options} --sample-counts 10")
        errors.append(pd.read_table(f"{name}/results.tsv")["nrmse"])
    assert errors[0].notna().all() and errors[0].equals(errors[1])


@pytest.mark.parametrize("is_large", [False, True])
def test_zeros_are_equivalent_to_missing_values(intensities, gapmend, tiny_limits, is_large):
    intensities.fillna(0).to_csv("zeros.tsv", sep="\t")
    zero_count = intensities.isna().sum().sum()
    if is_large:
        tiny_limits()
    gapmend("omics x=protein.tsv -o expected --method knn")
    output = gapmend("omics x=zeros.tsv -o actual --method knn")
    assert (
        f"{zero_count} missing values" in output
        and f"Taken as missing: {zero_count} zeros" in output
    )
    for name in ("x.tsv", "x.imputed.tsv"):
        assert Path("actual", name).read_bytes() == Path("expected", name).read_bytes()
    assert read_summary("actual")["layers"]["x"]["zeros_as_missing"] == zero_count
    assert open_store("actual/store.zarr")["x"].attrs["zeros_as_missing"] == zero_count
    gapmend("omics x=zeros.tsv -o unchanged --method knn --set x.zeros=values")
    np.testing.assert_array_equal(read_layer("unchanged/x.tsv"), intensities.fillna(0))


def test_upper_limits_are_counted_and_stored(intensities, gapmend):
    (50 - np.log2(intensities)).to_csv("ct.csv", na_rep="Undetermined")
    output = gapmend("omics x=ct.csv -o out --method knn")
    censored_count = intensities.isna().sum().sum()
    warning = "missing values marked as above an upper limit may be imputed too low"
    assert f"{censored_count} {warning}" in output
    assert read_summary("out")["read"]["x"]["above_limit"] == censored_count
    limits = open_store("out/store.zarr")["x"]["upper_limit"]
    np.testing.assert_array_equal(np.isposinf(limits), intensities.isna())


def test_imputed_table_ends_with_mechanism():
    codes = np.array([[0, 1], [2, 3]], np.int8)
    variables = {"value": np.ones((2, 2)), "imputed": codes > 0, "mechanism": codes}
    layer = xr.Dataset({name: (CELL, x) for name, x in variables.items()})
    table = pd.read_table(io.BytesIO(b"".join(writers.format_imputed_table(layer))))
    assert list(table)[-2:] == ["feature_number", "mechanism"]
    assert table["mechanism"].tolist() == ["random", "detection", "batch"]


def test_summary_reports_fractions_curve_and_batches():
    text = " ".join(missingness_summary.describe_mechanisms(METADATA))
    assert "10% random, 60% below detection, 30% absent from a whole batch (gaps=low)" in text
    assert "midpoint at 17 and a width of 0.5 in log2 units, with 2.0%" in text
    assert "Inferred 2 batches" in text and "--design" in text


def test_figure_draws_detection_curve():
    values = np.random.default_rng(0).normal(18, 2, (40, 6))
    for curve in (METADATA["detection_curve"], None):
        assert (b">fitted<" in cohorts.draw_layer(values, values < 16, "value", curve)) == bool(
            curve
        )


@pytest.mark.parametrize("is_large", [False, True])
def test_all_outputs_include_mechanisms(intensities, gapmend, tiny_limits, is_large):
    if is_large:
        tiny_limits()
    output = gapmend("omics x=protein.tsv -o out")
    summary = read_summary("out")
    metadata = summary["layers"]["x"]
    assert sum(metadata["mechanisms"].values()) == pytest.approx(1)
    assert metadata["detection_curve"]["limit"] == pytest.approx(17, abs=1)
    for text in (output, summary["methods_text"]):
        assert missingness_summary.format_fractions(metadata) in text
        assert missingness_summary.format_curve(metadata) in text
    assert "<th>curve limit</th>" in Path("out/report.html").read_text()
    assert pd.read_table("out/x.imputed.tsv")["mechanism"].mode()[0] == "detection"
    layer = open_store("out/store.zarr")["x"]
    np.testing.assert_array_equal(layer["mechanism"] > 0, layer["imputed"])
