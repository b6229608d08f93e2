"""``--contrast``, from the command line to the files and the store."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from gapmend.imputation import compute_differential_abundance
from gapmend.pipelines import run_job
from gapmend.storage import open_store, read_design, read_layer

COMMAND = "omics protein=proteinGroups.txt --design design.tsv --method half-minimum -o out"


def test_file_matches_python_function_in_blocks(demo, gapmend, tiny_limits):
    conditions = ["WT/1"] * 4 + ["=KO:2"] * 2 + ["naïve"] * 2
    design = read_design("design.tsv").assign(condition=conditions, batch=list("ab") * 4)
    design.to_csv("design.tsv", sep="\t")
    table = pd.read_table("proteinGroups.txt").assign(Reverse=["+"] + [""] * 599)
    table.assign(**{"Gene names": "G" + table["Protein IDs"]}).to_csv(
        "proteinGroups.txt", sep="\t", index=False
    )
    contrasts = ["=KO:2:WT/1", "naïve:WT/1"]
    expected = compute_differential_abundance(
        {"x": read_layer("proteinGroups.txt")}, "x", design, contrasts
    )
    tiny_limits()
    output = gapmend(COMMAND, "--contrast", contrasts[0], "--contrast", contrasts[1])
    assert "naïve:WT/1 (2 against 4 samples); adjusts for 'batch' (2 levels)." in output

    actual = pd.read_table("out/protein.differential.tsv")
    assert list(actual) == [*expected, "gene"] and actual["gene"][601] == "GP00001"
    assert actual["contrast"][0] == "'=KO:2:WT/1" and np.isnan(actual["p"][0])
    np.testing.assert_allclose(actual.iloc[:, 2:-1], expected.iloc[:, 2:])
    stored = compute_differential_abundance(
        open_store("out/store.zarr"), "protein", design, contrasts
    )
    pd.testing.assert_frame_equal(stored, expected)
    summary = json.loads(Path("out/summary.json").read_text())
    counts = summary["differential"]["protein"]["contrasts"][contrasts[1]]
    assert counts["changed"] == np.sum(expected["q"][600:] < 0.05) > 20
    assert "The test of protein was adjusted for batch." in summary["methods_text"]


def test_invalid_contrast_stops_before_any_output(demo, gapmend):
    error = gapmend(f"{COMMAND} --contrast drug:control", status=2)
    assert "design.tsv: protein: the contrast 'drug:control' has the unknown condition" in error
    error = gapmend("omics protein=proteinGroups.txt -o out --contrast a:b", status=2)
    assert "contrast needs a design" in error and not Path("out").exists()


def test_design_with_headings_typo_and_collinear_column_warns(demo, gapmend):
    design = (
        read_design("design.tsv").assign(order=range(8)).rename(index="LFQ intensity {}".format)
    )
    design.iloc[0, 0] = "contrl"
    design.to_csv("design.tsv", sep="\t")
    output = gapmend(f"{COMMAND} --contrast treated:control")
    assert "adjusts for 'order' (numeric)" in output and "confounded with 'order'" in output
    assert "only one sample has the condition 'contrl'" in output


def test_job_adjusts_network_and_tests_every_layer(demo):
    samples = read_layer("mrna.tsv")["sample"].values
    pd.DataFrame({"group": list("AB") * 25, "plex": np.arange(50) // 10}, samples).to_csv("d.csv")
    options = {"method": "knn", "design": "d.csv", "contrast": "B:A", "network": "mirna:mrna"}
    layers = {"mrna": "mrna.tsv", "mirna": "mirna.tsv"}
    summary = run_job("omics", layers=layers, output="out", **options)
    assert summary["network"]["batches"] == 5 and list(summary["differential"]) == list(layers)
    assert len(pd.read_table("out/mirna.differential.tsv")) == 40
