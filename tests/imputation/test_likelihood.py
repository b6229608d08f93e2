"""Refining a tree by likelihood, through the public functions."""

import os
import re
import shutil
import subprocess

import numpy as np
import pytest
import xarray as xr
from scipy.linalg import expm
from skbio import TreeNode

from gapmend.imputation import (
    InputError,
    bootstrap,
    branch_stability,
    build_tree,
    impute_alignment,
    refine_tree,
    robinson_foulds,
    simulate_supermatrix,
)
from gapmend.imputation.alignment_schema import RESIDUES, as_alignment
from gapmend.imputation.execution import LocalRunner
from gapmend.imputation.phylo.alignments.protein_matrices import get_protein_model
from gapmend.imputation.phylo.likelihood import evaluation, refine
from gapmend.storage import read_alignment
from gapmend.storage.formats.newick import format_newick

QUINTET = "((a:0.1,b:0.1):0.1,(c:0.1,d:0.1):0.1,e:0.1);"


def read_newick(text):
    return TreeNode.read([text], convert_underscores=False)


def evolve_gene(tree, model, site_count, seed):
    """Return sequences by name, under JC69 or a protein model."""
    rng, residues = np.random.default_rng(seed), RESIDUES["dna" if model == "jc" else "protein"]
    values, frequencies = (1 - np.eye(4), [0.25] * 4) if model == "jc" else get_protein_model(model)
    matrix = values * frequencies - np.diag(values @ frequencies)
    matrix /= -matrix.diagonal() @ frequencies
    states = {id(tree): rng.choice(len(residues), site_count, p=frequencies)}
    for node in tree.preorder(include_self=False):
        cumulative = expm(matrix * node.length).cumsum(axis=1)[states[id(node.parent)], :-1]
        states[id(node)] = (rng.random((site_count, 1)) > cumulative).sum(axis=1)
    return {tip.name: np.array(list(residues), "S1")[states[id(tip)]] for tip in tree.tips()}


def build_alignment(tree, models, site_count=400, absent=()):
    """``absent`` has a string for each gene, with the one-letter taxa that lack it."""
    genes = [evolve_gene(tree, model, site_count, seed) for seed, model in enumerate(models)]
    for gene, taxa in zip(genes, absent, strict=False):
        gene |= dict.fromkeys(taxa, np.full(site_count, b"-"))
    taxa = sorted(genes[0])
    letters = np.hstack([[gene[taxon] for taxon in taxa] for gene in genes])
    coords = {"taxon": taxa, "gene": ("site", np.arange(len(models)).repeat(site_count))}
    return xr.DataArray(letters, coords, ("taxon", "site"))


@pytest.fixture(scope="module")
def patchy():
    true_tree, alignment, _ = simulate_supermatrix(24, genes=5, sites=600, absent=0.3, seed=2)
    imputed = impute_alignment(alignment)
    return (
        true_tree,
        alignment,
        imputed,
        refine_tree(alignment, build_tree(imputed), imputed=imputed),
    )


def test_search_recovers_from_a_random_tree(patchy):
    true_tree, alignment, imputed, refined = patchy
    start = true_tree.copy()
    for tip, name in zip(
        start.tips(), np.random.default_rng(0).permutation(imputed["taxon"].values), strict=True
    ):
        tip.name = name
    start.clear_caches()
    recovered = refine_tree(alignment, start, imputed=imputed)
    assert robinson_foulds(start, true_tree).normalised > 0.9
    assert robinson_foulds(recovered.tree, true_tree).normalised < 0.2
    assert recovered.log_likelihood == pytest.approx(refined.log_likelihood, abs=5)


def test_gene_rates_are_recovered(patchy):
    _, alignment, imputed, refined = patchy
    assert branch_stability(imputed, refined) is refined.branches
    rates = alignment["rate"].values[::600]
    np.testing.assert_allclose(refined.genes["rate"], rates / rates.mean(), rtol=0.2)
    assert refined.genes["log_likelihood"].sum() == pytest.approx(refined.log_likelihood)


def test_result_does_not_depend_on_the_thread_count(patchy, monkeypatch):
    _, alignment, imputed, refined = patchy
    monkeypatch.setattr(evaluation, "_MIN_TASK_WORK", 1)
    first, second = (
        refine_tree(alignment, refined.tree, imputed=imputed, runner=LocalRunner(count))
        for count in (1, 2)
    )
    assert format_newick(first.tree) == format_newick(second.tree)
    xr.testing.assert_identical(first.branches, second.branches)


def test_mixed_genes_get_their_own_models():
    true_tree = read_newick(QUINTET.replace("0.1", "0.3"))
    alignment = build_alignment(true_tree, ["jc", "wag", "lg"])
    refined = refine_tree(alignment, read_newick("(a,b,c,d,e);"), outgroup="e")
    assert refined.genes["model"].tolist() == ["GTR+G4", "WAG+G4", "LG+G4"]
    assert robinson_foulds(refined.tree, true_tree).splits == 0
    assert refined.tree.find("e").parent is refined.tree
    assert refined.tree.total_length() == pytest.approx(true_tree.total_length(), rel=0.1)
    proteins = alignment[:, 400:]
    assert set(refine_tree(proteins, true_tree, model="k80/wag").genes["model"]) == {"WAG+G4"}


def test_branch_without_a_decisive_gene_is_marked():
    alignment = build_alignment(read_newick(QUINTET), ["jc", "jc"], absent=["a", "b"])
    refined = refine_tree(alignment, read_newick("((a,c),(b,d),e);"))
    undecided, decided = (x for _, x in refined.branches.groupby("decisive_genes"))
    assert decided["taxon"][decided["side"][0]].values.tolist() == ["c", "d"]
    assert undecided["decisive_genes"] == 0 < decided["decisive_genes"]
    assert undecided["support"] < 0.9 < decided["support"]
    assert undecided["stability"] < 0.9 < decided["stability"]


@pytest.mark.parametrize("cherry", ["ab", "ac", "ad"])
def test_imputed_distances_break_a_tie(cherry):
    alignment = dict.fromkeys("abcd", "ACGTTGCA" * 20)
    imputed = impute_alignment(alignment)
    side = np.isin(list("abcd"), list(cherry))
    imputed["distance"].values[:] = (1 - np.eye(4)) * (1 + 5 * (side[:, None] != side))
    start = read_newick(
        f"(({cherry[0]},{cherry[1]}),{','.join(sorted(set('abcd') - set(cherry)))});"
    )
    tied = refine_tree(alignment, start, imputed=impute_alignment(alignment))
    refined = refine_tree(alignment, read_newick("((a,b),c,d);"), imputed=imputed)
    assert robinson_foulds(refined.tree, start).splits == 0
    assert tied.branches["support"] < 0.4
    assert tied.tree.total_length() == 0
    assert tied.branches["stability"] == 1


def test_bootstrap_separates_a_long_branch_from_a_polytomy():
    alignment = build_alignment(read_newick(QUINTET.replace("):0.1,e", "):0,e")), ["jc"])
    imputed = impute_alignment(alignment)
    refined = refine_tree(alignment, build_tree(imputed), imputed=imputed, outgroup="a")
    labels = [int(x.name) for x in bootstrap(imputed, refined, 20).non_tips() if x.name]
    assert max(labels) == 100
    assert min(labels) < 80


def test_joined_groups_stay_clades_without_support():
    tree = read_newick(f"({QUINTET[:-1]}:0.1,{QUINTET[:-1].upper()}:0.1);")
    alignment = build_alignment(tree, ["jc", "jc"], 100, absent=["abcde", "ABCDE"])
    imputed = impute_alignment(alignment, join_groups=True)
    refined = refine_tree(alignment, build_tree(imputed), imputed=imputed, outgroup="a")
    clade = bootstrap(imputed, refined, 3).lca(list("ABCDE"))
    assert (clade.count(tips=True), clade.name) == (5, "0")
    assert refined.branches["support"][refined.branches["side"].sum("taxon") == 5] == 0


def test_masked_sequence_is_left_out():
    alignment = build_alignment(tree := read_newick(QUINTET), ["jc", "jc"])
    imputed = impute_alignment(alignment)
    imputed["masked"][0, 1] = True
    dropped = build_alignment(tree, ["jc", "jc"], absent=["", "a"])
    expected = refine_tree(dropped, tree).log_likelihood
    assert refine_tree(alignment, tree, imputed=imputed).log_likelihood == pytest.approx(
        expected, abs=0.2
    )


def test_variable_sites_keep_the_units_of_their_distances():
    alignment = build_alignment(
        tree := read_newick(QUINTET.replace("0.1", "0.002")), ["jc"], 20_000
    )
    variable = alignment[:, (alignment != alignment[0]).any("taxon").values]
    for constant_sites in (None, 20_000 - variable.sizes["site"]):
        imputed = impute_alignment(variable, constant_sites=constant_sites)
        length = refine_tree(variable, tree, imputed=imputed).tree.total_length()
        assert length == pytest.approx(build_tree(imputed).total_length(), rel=0.1)


@pytest.mark.parametrize("newick", ["(a,b);", "(a,c,e);"])
def test_tree_may_have_a_few_of_the_taxa(newick):
    true_tree, start = read_newick(QUINTET.replace("0.1", "0.02")), read_newick(newick)
    refined = refine_tree(build_alignment(true_tree, ["jc"], 10_000), start)
    first, second = (tip.name for tip in list(start.tips())[:2])
    expected = true_tree.find(first).distance(true_tree.find(second))
    assert refined.tree.find(first).distance(refined.tree.find(second)) == pytest.approx(
        expected, rel=0.2
    )
    assert refined.branches.sizes["branch"] == 0


def test_invalid_input_is_refused(patchy, monkeypatch):
    true_tree, alignment, imputed, _ = patchy
    with pytest.raises(InputError, match="tips that are not taxa"):
        refine_tree(alignment, read_newick(QUINTET), imputed=imputed)
    with pytest.raises(InputError, match="other taxa or sites"):
        refine_tree(alignment[:, 1:], true_tree, imputed=imputed)
    monkeypatch.setattr(refine, "MAX_SEARCH_CELLS", alignment.size)
    assert not refine.is_over_search_limit(as_alignment(alignment))
    monkeypatch.setattr(refine, "MAX_SEARCH_CELLS", 1_000)
    with pytest.raises(InputError, match="limited to 1,000 cells"):
        refine_tree(alignment, true_tree)


@pytest.mark.parametrize(("name", "gene_count"), [("raxml59", 3), ("metazoa78", 2)])
def test_log_likelihood_matches_iqtree(data, tmp_path, name, gene_count):
    if not shutil.which("iqtree2"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("IQ-TREE is not installed")
    directory = data / "phylo/alignments" / name
    alignment = read_alignment(directory / "alignment.fasta.gz", directory / "partitions.txt")[:20]
    genes = alignment["gene"].values
    alignment = alignment[:, np.isin(genes, list(dict.fromkeys(genes))[:gene_count])]
    imputed = impute_alignment(alignment, join_groups=True, keep_outliers=True)
    refined = refine_tree(alignment, build_tree(imputed), imputed=imputed)
    assert len(refined.genes) == gene_count
    for gene in refined.genes.itertuples():
        has_gene = imputed["coverage"].sel(gene=gene.gene).values > 0
        letters = alignment[has_gene, alignment["gene"].values == gene.gene]
        rows = zip(letters["taxon"].values, letters.values, strict=True)
        (tmp_path / "in.fasta").write_text(
            "".join(f">{x}\n{row.tobytes().decode()}\n" for x, row in rows)
        )
        tree = refined.tree.shear(letters["taxon"].values)
        for node in tree.preorder(include_self=False):
            node.length *= gene.rate
        (tmp_path / "in.nwk").write_text(format_newick(tree))
        model = gene.model.removesuffix("+G4")
        if gene.exchangeabilities:
            values = (",".join(map(str, x)) for x in (gene.exchangeabilities[:5], gene.frequencies))
            model += "{{{}}}+F{{{}}}".format(*values)
        options = "-s in.fasta -te in.nwk -blfix -blmin 1e-9 -keep-ident -redo -quiet -m"
        command = ["iqtree2", *options.split(), f"{model}+G4{{{gene.gamma_shape}}}"]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
        report = (tmp_path / "in.fasta.iqtree").read_text()
        expected = float(re.search(r"Log-likelihood of the tree: (\S+)", report)[1])
        assert gene.log_likelihood == pytest.approx(expected, abs=0.02)
