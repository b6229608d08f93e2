"""Sample annotations, censored values and duplicate samples, from input tables to outputs."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from gapmend.imputation import InputError, simulate_cohort
from gapmend.pipelines import run_job
from gapmend.pipelines.reporting.omics.design_summary import infer_design
from gapmend.storage import read_annotated_layer

LAYER = simulate_cohort(12, mrna=30, methylation=0).layers["mrna"].round(3)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_sample_annotations_are_proposed_as_design(capsys):
    table = LAYER.T
    table.insert(0, "Class", ["case", "control"] * 6)
    table.insert(1, "Batch", [1] * 6 + [2] * 6)
    table.to_csv("x.csv")
    run_job("omics", layers={"x": "x.csv"}, output="first", method="lls")
    stdout = capsys.readouterr().out
    for text in ("Samples: 'sample1'", "Features: 'gene1'", "Annotations: 'Class', 'Batch'"):
        assert text in stdout
    assert "x.design.tsv, with 'condition', 'batch'" in stdout and "--design" in stdout
    imputed = pd.read_csv("first/x.tsv", sep="\t", index_col=0)
    pd.testing.assert_frame_equal(imputed.iloc[:, :2], table.iloc[:, :2], check_names=False)
    run_job("omics", layers={"x": "x.csv"}, output="second", design="first/x.design.tsv")
    assert "2 batches ('1', '2'); no covariates" in capsys.readouterr().out


def test_only_imputed_censored_values_are_replaced():
    table = LAYER.astype(object)
    table.iloc[0] = ["<0.05"] * 11 + [1.5]
    table.iloc[1, 0] = "<0.05"
    table.to_csv("x.csv")
    run_job("omics", layers={"x": "x.csv"}, output="out", method="lls")
    rows = [line.split("\t") for line in Path("out/x.tsv").read_text().splitlines()]
    assert rows[1][1:] == ["<0.05"] * 11 + ["1.5"]
    assert float(rows[2][1])


def test_duplicate_sample_is_rejected_only_when_matched(capsys):
    table = LAYER.rename(columns={"sample2": "sample1", "sample3": "sample1"})
    table.to_csv("x.csv")
    LAYER.to_csv("all.csv")
    LAYER.iloc[:, 3:].assign(extra1=LAYER["sample1"]).to_csv("others.csv")
    layers = {"x": "x.csv", "y": "others.csv"}
    run_job("omics", layers=layers, output="out", fill_samples=True, export=["h5mu", "parquet"])
    assert "kept as separate samples: 'sample1'" in capsys.readouterr().out
    assert Path("out/x.tsv").read_text().split("\n")[0].split("\t")[1:13] == list(table.columns)
    with pytest.raises(InputError, match=r"x: samples are repeated: 'sample1'.*another layer"):
        run_job("omics", layers={"x": "x.csv", "y": "all.csv"}, output="matched")
    pd.DataFrame({"batch": 1}, LAYER.columns).to_csv("design.csv")
    with pytest.raises(InputError, match=r"repeated: 'sample1'.*the design"):
        run_job("omics", layers={"x": "x.csv"}, output="designed", design="design.csv")


@pytest.mark.parametrize(
    ("field_name", "labels"),
    [("", ["Veh", "", "Dex", ""]), ("Muscle loss", ["Veh"] * 2 + ["Dex"] * 2)],
)
def test_unrecognised_annotation_is_proposed_as_condition(field_name, labels):
    annotations = ("sample", "sample_field"), np.array([["Area", "", "", ""], labels], object).T
    layer = xr.Dataset(
        {"sample_note": annotations}, {"sample": [*"abcd"], "sample_field": ["", field_name]}
    )
    expected = {"sample": [*"abcd"], "condition": ["Veh", "Veh", "Dex", "Dex"]}
    assert infer_design(layer).to_dict("list") == expected


def test_label_row_name_is_read_from_prefix(file):
    rows = "".join(f"{n}.1,{n}.2,{n}.3,{n}.4,P{n}\n" for n in range(20, 30))
    label_rows = "#!{Type}E,E,E,E,T\n#!{C:Group1}Veh,Veh,Drug,Drug,\n"
    layer = read_annotated_layer(file("a_1,a_2,b_1,b_2,Protein IDs\n" + label_rows + rows))
    expected = {"sample": ["a_1", "a_2", "b_1", "b_2"], "condition": ["Veh"] * 2 + ["Drug"] * 2}
    assert infer_design(layer).to_dict("list") == expected
