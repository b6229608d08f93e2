"""Outliers, uncompared groups and SNP alignments, from the command to its files."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from job_files import read_summary, write_fasta

from gapmend.imputation import simulate_supermatrix
from gapmend.storage import open_store, read_distances

pytestmark = pytest.mark.usefixtures("demo")


@pytest.mark.parametrize("option", ["", "--keep-outliers"])
def test_outlier_sequences_are_listed_and_drawn(gapmend, option):
    _, alignment, distance = simulate_supermatrix(16, genes=4)
    alignment.values[2, :500] = alignment.values[distance.values[2].argmax(), :500]
    write_fasta(alignment)
    Path("x.txt").write_text(
        "".join(f"DNA, g{n} = {500 * n + 1}-{500 * n + 500}\n" for n in range(4))
    )
    masked_count = int(not option)
    stdout = gapmend(f"phylo x.fasta --partitions x.txt -o out {option}")
    assert f"Found 1 outlier sequence, and masked {masked_count}." in stdout
    table = pd.read_table("out/outliers.tsv")
    assert list(table) == ["gene", "taxon", "reason", "score", "masked"]
    assert table.drop(columns="score").values.tolist() == [["g0", "t03", "misplaced", not option]]
    assert read_summary("out")["outliers"] == {"listed": 1, "masked": masked_count}
    assert open_store("out/store.zarr")["distances"]["masked"].sum() == masked_count
    assert 'alt="Outlier scores"' in Path("out/report.html").read_text()


def test_outlier_distance_is_listed_and_unchanged(gapmend):
    matrix = simulate_supermatrix(20).distance.to_pandas()
    matrix.loc["t03", "t09"] = matrix.loc["t09", "t03"] = 3.25
    matrix.to_csv("x.csv")
    assert "'t03' to 't09' is 3.25, expected" in gapmend("phylo x.csv -o out")
    assert pd.read_table("out/outliers.tsv").values[:, :3].tolist() == [["t03", "t09", 3.25]]
    assert read_distances("out/distances.phy").sel(taxon="t03", taxon_b="t09") == 3.25


def test_uncompared_group_is_reported_with_pairs_to_measure(gapmend):
    tree, _, distance = simulate_supermatrix(24)
    matrix = distance.to_pandas()
    taxa = sorted(next(x.subset() for x in tree.postorder() if x.count(tips=True) >= 6))
    matrix.loc[taxa, taxa] = np.where(np.eye(len(taxa)), 0, np.nan)
    matrix.to_csv("x.csv")
    assert f"{len(taxa)} taxa were compared with others" in gapmend("phylo x.csv -o out")
    (group,) = read_summary("out")["uncompared_groups"]
    assert (group["taxa"], group["missing_pairs"]) == (taxa, matrix.isna().values.sum() // 2)
    assert len(group["pairs_to_measure"]) == 5
    assert all(np.isnan(matrix.loc[a, b]) for a, b in group["pairs_to_measure"])
    assert "The pairs to measure first" in Path("out/report.html").read_text()


def test_censored_pair_without_scale_is_reported_as_placeholder(gapmend):
    matrix = pd.DataFrame(0.0, list("abcde"), list("abcde"))
    matrix.loc["a", "b"] = matrix.loc["b", "a"] = np.inf
    matrix.to_csv("x.csv")
    assert "placeholders with no upper bound" in gapmend("phylo x.csv -o out")
    assert read_summary("out")["estimated_error"] is None


def test_snp_alignment_reports_units(gapmend):
    alignment = simulate_supermatrix(6, genes=1).alignment
    snps = alignment[:, (alignment.values != alignment.values[0]).any(axis=0)]
    write_fasta(snps)
    assert "substitutions per variable site" in gapmend("phylo x.fasta -o estimated")
    assert read_summary("estimated")["constant_sites"]["estimated"]
    gapmend("phylo x.fasta -o counted --constant-sites 100,200,300,400")
    summary = read_summary("counted")
    assert summary["constant_sites"] == {"count": 1000, "estimated": False}
    assert summary["units"] == "substitutions per site"
    assert "4 counts" in gapmend("phylo x.fasta -o bad --constant-sites 1,2", status=2)
    assert "got '4.6e6'" in gapmend("phylo x.fasta -o bad --constant-sites 4.6e6", status=2)
    error = gapmend("phylo matrix.phy -o bad --constant-sites 5", status=2)
    assert "the input is a distance matrix" in error
