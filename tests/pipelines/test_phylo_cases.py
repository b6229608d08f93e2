"""Each file from another program gives the same result as its equivalent in a standard format."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gapmend.pipelines import run_job
from gapmend.storage import read_distances

# The input file name, the job options, and an expected substring of stdout.
CASES = {
    "fasttree-matrix": ("matrix.txt", {}, "The value 3 is read as too far or no overlap: 5 pairs"),
    "sourmash-ani": ("compare.csv", {}, "distance = 1 - value."),
    "sourmash-distance": ("compare.csv", {}, "The value 1 is read as too far: 5 pairs"),
    "snp-dists-molten": ("molten.tsv", {}, "8 taxa, 28 pairs, 3 missing"),
    "plink-mdist": ("cohort.mdist", {}, "from cohort.mdist.id"),
    "mothur-column": ("reads.dist", {"cutoff": 0.19}, "10 too far"),
    "ani-three-columns": ("ani.tsv", {}, "distance = 1 - value/100."),
    "mafft-reversed": ("genes", {}, "MAFFT prefixes (_R_) removed"),
    "nexus-eliminate": ("alignment.nex", {}, "390 DNA sites"),
    "mrbayes-exclude": ("alignment.nex", {}, "380 DNA sites"),
}


@pytest.mark.parametrize("case", CASES)
def test_case_matches_reference_input(data, tmp_path, capsys, request, case):
    (name, options, message), directory = CASES[case], data / "cases" / case
    (reference_input,) = directory.glob("expected.*")
    run_job("phylo", input=directory / name, output=tmp_path / "actual", **options)
    assert message in capsys.readouterr().out
    request.getfixturevalue("no_figures")
    run_job("phylo", input=reference_input, output=tmp_path / "expected")
    actual, expected = (
        read_distances(tmp_path / run / "distances.phy").to_pandas()
        for run in ("actual", "expected")
    )
    assert sorted(actual.index) == sorted(expected.index)
    np.testing.assert_allclose(actual.loc[expected.index, expected.index], expected, rtol=1e-6)


def test_targetscan_seed_suffixes_match_unsuffixed_name(data, tmp_path):
    directory, networks = data / "cases/targetscan-suffix", []
    layers = {name: directory / f"{name}.tsv" for name in ("mirna", "mrna")}
    for name in ("Predicted_Targets_Info.txt", "expected.tsv"):
        targets, output = directory / name, tmp_path / name
        run_job("omics", layers=layers, network="mirna:mrna", targets=targets, output=output)
        networks.append(pd.read_csv(output / "network.tsv", sep="\t"))
    assert len(networks[1]) == 20
    pd.testing.assert_frame_equal(*networks)


@pytest.mark.usefixtures("demo", "no_figures")
@pytest.mark.parametrize("command", ["phylo", "study phylo --methods lsq --replicates 1"])
def test_cutoff_and_columns_options(gapmend, command):
    pairs = read_distances("matrix.phy").to_pandas().stack().dropna().rename("x").reset_index()
    pairs.assign(y=pairs["x"] + 1).to_csv("pairs.csv", index=False)
    assert "--cutoff" in gapmend(f"{command} pairs.csv --columns x -o default")
    assert "too far)" in gapmend(f"{command} pairs.csv --columns 1,2,3 --cutoff 50 -o out")
    notes = json.loads(Path("out/summary.json").read_text())["read"]["notes"]
    assert "beyond the cutoff of 50" in notes[-1]
