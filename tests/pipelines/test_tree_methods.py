"""The choice between likelihood and minimum evolution, and the outputs of a likelihood tree."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from job_files import read_summary, write_fasta

from gapmend.imputation import (
    build_tree,
    impute_alignment,
    refine_tree,
    robinson_foulds,
    simulate_supermatrix,
)
from gapmend.pipelines.reporting.phylo.figures import draw_figures
from gapmend.storage import open_store, read_alignment, read_tree
from gapmend.storage.formats.newick import format_newick

pytestmark = pytest.mark.usefixtures("demo")


def simulate_sequences(taxon_count):
    return simulate_supermatrix(taxon_count, genes=1, absent=0).alignment.copy()


def test_default_is_likelihood_and_bme_gives_the_distance_tree(gapmend):
    command = "phylo genes.fasta --partitions partitions.txt --outgroup t01"
    stdout = gapmend(f"{command} -o out")
    imputed = impute_alignment(alignment := read_alignment("genes.fasta", "partitions.txt"))
    start = build_tree(imputed, outgroup="t01")
    expected = refine_tree(alignment, start, imputed=imputed, outgroup="t01")
    assert robinson_foulds(start, expected.tree).normalised > 0
    assert robinson_foulds(tree := read_tree("out/tree.nwk"), expected.tree).normalised == 0
    assert tree.find("t01").parent is tree
    summary, branches = read_summary(), pd.read_table("out/branches.tsv")
    assert summary["likelihood"]["log_likelihood"] == pytest.approx(expected.log_likelihood)
    assert [gene["model"] for gene in summary["likelihood"]["genes"]] == ["GTR+G4"] * 5
    assert "by maximum likelihood" in stdout and "Log-likelihood: -" in stdout
    assert "GTR (Tavaré 1986)" in summary["methods_text"]
    assert summary["branches"]["supported"] == (branches["support"] >= 0.9).sum()
    undecidable_count = (branches["decisive_genes"] == 0).sum()
    assert summary["branches"]["undecidable"] == undecidable_count > 0
    assert f"No gene can decide {undecidable_count} branch" in stdout
    figure = next(draw_figures(open_store("out/store.zarr")))
    assert "likelihood support, in percent" in figure.caption and "A cross" in figure.caption
    crosses = ElementTree.fromstring(figure.svg).findall(".//*[@id='undecidable']//{*}use")
    assert len(crosses) == undecidable_count

    assert "by balanced minimum evolution" in gapmend(f"{command} -o bme --tree-method bme")
    assert Path("bme/tree.nwk").read_text() == format_newick(start)
    assert list(pd.read_table("bme/branches.tsv")) == list(branches)[:5]


@pytest.mark.parametrize(("option", "expected"), [("", "bme"), ("--tree-method ml", "ml")])
def test_published_method_uses_likelihood_only_on_request(gapmend, option, expected):
    write_fasta(simulate_sequences(6))
    stdout = gapmend(f"phylo x.fasta -o out --method lasso {option}")
    assert read_summary()["tree_method"] == expected and "would take hours" not in stdout
    assert Path("out/branches.tsv").exists() == (expected == "ml")


def test_large_alignment_uses_minimum_evolution(gapmend, monkeypatch):
    monkeypatch.setattr("gapmend.imputation.phylo.likelihood.refine.MAX_SEARCH_CELLS", 100)
    write_fasta(simulate_sequences(6))
    error = gapmend("phylo x.fasta -o out --tree-method ml", status=2)
    assert "limited to 100 cells" in error and not Path("out").exists()
    assert "minimum evolution, since a likelihood search" in gapmend("phylo x.fasta -o out")
    assert read_summary()["tree_method"] == "bme" and "likelihood" not in read_summary()


def test_mixed_alignment_takes_a_model_for_each_alphabet(gapmend):
    alignment = simulate_sequences(6)
    protein = alignment.values[:, 300:].tobytes().translate(bytes.maketrans(b"ACGT", b"EFIL"))
    alignment[:, 300:] = np.frombuffer(protein, "S1").reshape(6, -1)
    write_fasta(alignment)
    Path("genes.txt").write_text("DNA, a = 1-300\nWAG, b = 301-500\n")
    gapmend("phylo x.fasta -o out --partitions genes.txt --model k80/wag")
    summary = read_summary()
    assert summary["model"] == "k80/wag"
    assert [gene["model"] for gene in summary["likelihood"]["genes"]] == ["GTR+G4", "WAG+G4"]


@pytest.mark.parametrize("taxon_count", [1, 2, 3])
def test_alignment_of_one_to_three_taxa(gapmend, taxon_count):
    write_fasta(simulate_sequences(4)[:taxon_count])
    gapmend("phylo x.fasta -o out --bootstrap 2")
    assert read_tree("out/tree.nwk").count(tips=True) == taxon_count


@pytest.mark.parametrize(("option", "sizes"), [("", [5, 2]), ("--join-groups", [8])])
def test_each_component_is_refined(gapmend, option, sizes):
    alignment = simulate_sequences(8)
    alignment[:5, 250:] = alignment[5:, :250] = alignment[7] = np.bytes_(b"-")
    write_fasta(alignment)
    gapmend(f"phylo x.fasta -o out --outgroup {alignment['taxon'].values[0]} {option}")
    summary = read_summary()
    assert [tree["taxa"] for tree in summary["trees"]] == sizes
    genes = pd.DataFrame(summary["likelihood"]["genes"])
    assert genes["tree"].nunique() == len(sizes)
    assert genes["log_likelihood"].sum() == pytest.approx(summary["likelihood"]["log_likelihood"])


def test_previous_run_starts_the_likelihood_search(gapmend):
    write_fasta((alignment := simulate_sequences(12))[1:])
    gapmend("phylo x.fasta -o first")
    write_fasta(alignment)
    stdout = gapmend("phylo x.fasta --previous first -o out")
    assert "started from the previous tree" in stdout
    assert "tree of a previous run" in read_summary()["methods_text"]
    gapmend("phylo x.fasta --previous out -o same")
    for name in ("tree.nwk", "branches.tsv", "distances.phy"):
        assert Path("same", name).read_text() == Path("out", name).read_text()
