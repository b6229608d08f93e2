"""The phylogenetics job on the sharded path, which lowered size limits select for small inputs."""

import io
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from job_files import read_summary, read_table

from gapmend.imputation import (
    InputError,
    branch_stability,
    build_tree,
    get_distances,
    get_pair_distances,
    impute_alignment,
    impute_distances,
    impute_pairs,
    registry,
    robinson_foulds,
    simulate_supermatrix,
)
from gapmend.imputation.pair_schema import as_pairs, expand_pairs
from gapmend.imputation.phylo.sharded.estimator import PairEstimator
from gapmend.pipelines.config import PhyloConfig
from gapmend.pipelines.reporting.phylo import branches, exports
from gapmend.pipelines.reporting.phylo.pair_counts import count_missing_pairs
from gapmend.pipelines.reporting.phylo.tiles import add_dense_variables
from gapmend.pipelines.reporting.report import render_file
from gapmend.storage import open_store, read_distances, read_pairs, read_tree
from gapmend.storage.formats.newick import parse_newick
from gapmend.storage.stores.result_store import write_store

pytestmark = pytest.mark.usefixtures("demo")
OPTIONS = "--outgroup t01,t02 --reference true_tree.nwk --cluster-thresholds 0.1 --export csv"
WHOLE_UPDATE_STATE = {"saved_adjacency", "saved_taxon", "trial_kind", "trial_lower", "trial_upper"}
DENSE_FILES = ["distances.phy", "distances.csv", "imputed_pairs.tsv"]


@pytest.fixture(autouse=True)
def sharded(monkeypatch):
    monkeypatch.setattr(registry, "MAX_WHOLE_TAXA", 10)


@pytest.fixture
def matrix(demo):
    """Write groups of 21, 6 and 2 taxa and an unplaced taxon as pairs.tsv."""
    matrix, labels = read_distances("matrix.phy").to_pandas(), np.repeat(range(4), [21, 6, 2, 1])
    matrix.iloc[27, 28] = matrix.iloc[28, 27] = 0.25
    matrix = matrix.where(labels[:, None] == labels)
    matrix.where(np.tri(30, dtype=bool)).stack().dropna().to_csv(
        "pairs.tsv", sep="\t", header=False
    )
    return matrix


def test_sharded_run_has_every_output_of_a_whole_run(gapmend, monkeypatch, request):
    assert "was sharded into" in gapmend(f"phylo matrix.phy -o sharded {OPTIONS}")
    monkeypatch.setattr(registry, "MAX_WHOLE_TAXA", 30)
    request.getfixturevalue("no_figures")
    assert "processed whole" in gapmend(f"phylo matrix.phy -o whole {OPTIONS}")
    whole, sharded = read_summary("whole"), read_summary("sharded")
    assert (whole["path"], sharded["path"]) == ("whole", "sharded")
    assert sharded.keys() - whole.keys() == {"neighbourhoods"} and whole.keys() < sharded.keys()
    assert all(whole[x] == sharded[x] for x in ("files", "read", "imputed_pairs", "outliers"))
    assert "sharded" in sharded["methods_text"] and "sharded" not in whole["methods_text"]
    for name in (x for x in whole["files"] if x.endswith(".tsv")):
        first, second = (read_table(f"{x}/{name}") for x in ("whole", "sharded"))
        assert first.shape == second.shape and list(first) == list(second)
    expected, store = (open_store(f"{x}/store.zarr") for x in ("whole", "sharded"))
    for name, group in expected.children.items():
        for key in group.variables.keys() - WHOLE_UPDATE_STATE:
            assert store[name][key].dims == group[key].dims, (name, key)
    assert "pair" not in store["distances"].dims

    result = impute_pairs(read_distances("matrix.phy"))
    tile = get_distances(result, taxa := result["taxon"].values)
    xr.testing.assert_equal(get_distances(store, taxa), tile)
    np.testing.assert_array_equal(read_distances("sharded/distances.phy"), tile["distance"])
    mean = tile["distance"].values[tile["imputed"].values].mean()
    error = sharded["estimated_error"]
    assert error["relative"] == pytest.approx(error["mean_absolute"] / mean, rel=0.05)
    tree = build_tree(store["distances"], outgroup=["t01", "t02"])
    assert str(tree) == str(build_tree(result, outgroup=["t01", "t02"]))
    assert robinson_foulds(tree, read_tree("sharded/tree.nwk")).splits == 0
    stability = branch_stability(result, tree)
    for name in ("stability", "length", "side", "shift", "node"):
        np.testing.assert_array_equal(store["branches"][name], stability[name])
    sides = [",".join(taxa[side]) for side in stability["side"].values]
    assert read_table("sharded/branches.tsv")["taxa"].tolist() == sides


def test_store_computes_only_the_upper_tiles_and_each_once(monkeypatch, tiny_limits):
    tiny_limits()
    result, shapes = impute_pairs(read_pairs("matrix.phy")), []
    expected, compute_tile = (
        get_distances(result, result["taxon"].values),
        PairEstimator.compute_tile,
    )

    def record_tile(estimator, rows, columns):
        shapes.append((len(rows), len(columns)))
        return compute_tile(estimator, rows, columns)

    dense = add_dense_variables(result)
    xr.testing.assert_equal(dense[list(expected)].compute(), expected)
    monkeypatch.setattr(PairEstimator, "compute_tile", record_tile)
    write_store("store.zarr", {"distances": dense}, {})
    assert sorted(shapes) == [(14, 14), (16, 30)]
    stored = open_store("store.zarr")
    xr.testing.assert_equal(get_distances(stored, result["taxon"].values), expected)
    assert stored["distances/distance"].encoding["chunks"] == (16, 16)


@pytest.mark.usefixtures("no_figures")
def test_files_are_the_same_without_dense_variables(gapmend, monkeypatch, matrix, tiny_limits):
    command = f"phylo pairs.tsv --join-groups {OPTIONS}"
    gapmend(f"{command} -o dense")
    monkeypatch.setattr(registry, "MAX_TAXA", 20)
    tiny_limits()  # The files are then written in several parts.
    assert "only with --export" in gapmend(f"{command},phylip,pairs -o sparse")
    store, summary = open_store("sparse/store.zarr"), read_summary("sparse")
    assert "taxon_b" not in store["distances"].dims and "side" not in store["branches"]
    assert set(DENSE_FILES) < set(store.attrs["files"])
    for name in set(store.attrs["files"]) - {"report.html"}:
        expected = Path("dense", name).read_bytes()
        assert Path("sparse", name).read_bytes() == expected, name
        assert b"".join(render_file(store, name)) == expected, name
    assert (summary["groups"], summary["unplaced"]) == ([21, 6, 2], ["t30"])
    assert [x["taxa"] for x in summary["trees"]] == [30]
    pairs = read_table("sparse/imputed_pairs.tsv")
    assert len(pairs) == summary["imputed_pairs"] > 0
    assert pairs["lower"].isna().equals(pairs["source"] == "joining assumption")
    completed = pd.read_csv("sparse/distances.csv", index_col=0, float_precision="round_trip")
    np.testing.assert_array_equal(completed.where(matrix.notna()), matrix)


@pytest.mark.usefixtures("no_figures")
def test_alignment_takes_the_sharded_path(gapmend, monkeypatch):
    alignment = simulate_supermatrix(24, genes=1, absent=0, sites=300).alignment
    Path("gene.fasta").write_text(
        "".join(f">{x.taxon.item()}\n{b''.join(x.values).decode()}\n" for x in alignment)
    )
    command = "phylo gene.fasta --cluster-thresholds 30"
    monkeypatch.setattr("gapmend.imputation.phylo.alignments.sharded.MIN_SHARDED_SEQUENCES", 10)
    assert "was sharded" in gapmend(f"{command} --tree-method bme -o dense")
    expected, actual = impute_alignment(alignment), open_store("dense/store.zarr")["distances"]
    assert set(expected.variables) - WHOLE_UPDATE_STATE < set(actual.variables)
    for name in ("distance", "pairwise", "sites"):
        np.testing.assert_allclose(actual[name], expected[name], rtol=1e-6)
    monkeypatch.setattr(registry, "MAX_TAXA", 20)
    assert "alignment has over 20 taxa" in gapmend(f"{command} --export phylip -o sparse")
    assert count_missing_pairs(expected).items() <= read_summary("sparse")["read"].items()
    for name in ("distances.phy", "tree.nwk", "clusters.tsv"):
        assert Path("sparse", name).read_bytes() == Path("dense", name).read_bytes()
    assert "Concatenated the 5 genes" in gapmend(
        "phylo genes.fasta --partitions partitions.txt -o genes"
    )


def test_query_computes_the_pairs_that_a_large_run_omits(gapmend, monkeypatch, matrix):
    monkeypatch.setattr(registry, "MAX_TAXA", 20)
    monkeypatch.setattr(branches, "MAX_LISTED_SIDE", 3)
    gapmend("phylo pairs.tsv -o out")
    assert not any(Path("out", name).exists() for name in DENSE_FILES)
    assert [x["taxa"] for x in read_summary("out")["trees"]] == [21, 6, 2]
    table = read_table("out/branches.tsv")
    assert table["taxa"].isna().equals(table["size"] > 3) and table["size"].max() > 3
    rows = read_table(io.StringIO(gapmend("query out t01 t29")))
    assert rows["taxon_b"].tolist() == matrix.index.tolist() * 2
    given = matrix.loc[["t01", "t29"]].values.ravel()
    np.testing.assert_array_equal(rows["distance"].mask(rows["imputed"]), given)
    imputed = rows[rows["imputed"]]
    assert len(imputed) and imputed["distance"].between(imputed["lower"], imputed["upper"]).all()
    rows.to_csv("rows.tsv", sep="\t", index=False)
    assert read_table(io.StringIO(gapmend("query out/store.zarr --pairs rows.tsv"))).equals(rows)
    assert "no taxon 'x'" in gapmend("query out t01 --against x", status=2)
    assert "either taxa" in gapmend("query out", status=2)


def test_trees_of_a_result_with_several_groups(matrix):
    result = impute_pairs(read_pairs("pairs.tsv"))
    trees = [build_tree(result, group=x) for x in range(4)]
    assert [x.count(tips=True) for x in trees] == [21, 6, 2, 1]
    assert trees[2].total_length() == pytest.approx(0.25)
    assert [branch_stability(result, x).sizes["branch"] for x in trees[:3]] == [18, 3, 0]
    with pytest.raises(InputError, match="4 groups"):
        build_tree(result)
    with pytest.raises(InputError, match="from 0 to 3"):
        build_tree(result, group=4)
    with pytest.raises(InputError, match="from build_tree"):
        branch_stability(result, read_tree("true_tree.nwk"))


def test_queries_of_a_whole_result(matrix):
    result = impute_distances(matrix, "lasso")
    assert build_tree(result, group=1).subset() == set(matrix.index[21:27])
    tile = get_distances(result, ["t09", "t01", "t09"], "t06")
    xr.testing.assert_equal(tile, result[list(tile)].isel(taxon=[8, 0, 8], taxon_b=[5]))
    table = get_pair_distances(result, [("t09", "t06"), ("t01", "t06")])
    assert table["distance"].tolist() == tile["distance"].values[:2, 0].tolist()
    assert get_pair_distances(result, []).empty
    with pytest.raises(InputError, match="two taxon names"):
        get_pair_distances(result, ["t01", "t02"])


@pytest.mark.usefixtures("no_figures")
def test_other_methods_and_studies_take_a_pair_table_whole(gapmend, matrix):
    gapmend("phylo pairs.tsv -o out --method lasso")
    assert read_summary("out")["path"] == "whole"
    assert len(parse_newick(Path("out/tree.nwk").read_text()).tips) == 21
    gapmend("study phylo pairs.tsv -o study --methods lasso --replicates 1 --missing 0.1")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("phylo pairs.tsv --method lsq", "method lsq supports at most 20 taxa; got 30"),
        ("phylo pairs.tsv --export phylip,pairs", "phylip,pairs would write about"),
        ("phylo genes.fasta --bootstrap 2", "bootstrap supports at most 20 taxa"),
        ("phylo genes.fasta --tree-method ml", "tree_method ml supports at most 20 taxa"),
        ("study phylo pairs.tsv", "a study supports at most 20 taxa"),
        ("study phylo genes.fasta", "a study supports at most 20 taxa"),
    ],
)
def test_refusals_above_the_dense_limit(gapmend, monkeypatch, matrix, arguments, message):
    monkeypatch.setattr(registry, "MAX_TAXA", 20)
    monkeypatch.setattr(exports, "MAX_EXPORT_BYTES", 50_000)
    assert message in gapmend(f"{arguments} -o out", status=2)
    assert not Path("out").exists()


def test_export_is_refused_with_its_size(monkeypatch):
    config = PhyloConfig(input="pairs.tsv", output="memory://out", export="phylip")
    exports.check_export_size(config, {"taxa": 100_000})
    with pytest.raises(InputError, match=r"18,626\.5 GiB for 1,000,000 taxa, and the limit"):
        exports.check_export_size(config, {"taxa": 1_000_000})
    monkeypatch.setattr(exports, "disk_usage", lambda _: SimpleNamespace(free=2**35))
    with pytest.raises(InputError, match=r"the disk has 32\.0 GiB"):
        exports.check_export_size(config.model_copy(update={"output": "a/b"}), {"taxa": 100_000})


@pytest.mark.parametrize(("method", "path"), [("auto", "sharded"), ("lsq", "whole")])
def test_job_that_cannot_fit_is_refused(gapmend, monkeypatch, method, path):
    monkeypatch.setattr("gapmend.imputation.resources.get_memory_limit", lambda: 30_000)
    message = gapmend(f"phylo matrix.phy -o out --method {method}", status=2)
    assert f"the {path} matrix of 30 taxa needs at least" in message


def test_missing_pairs_of_a_search_are_counted_without_expanding():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(np.argwhere(np.tril(rng.random((12, 12)) < 0.4, -1)))
    pairs = as_pairs(frame.assign(value=rng.choice([1, np.nan, np.inf], len(frame))))
    roles = rng.random((2, pairs.sizes["taxon"])) < 0.6
    pairs = pairs.assign(is_query=("taxon", roles[0]), is_reference=("taxon", roles[1]))
    counts = count_missing_pairs(pairs)
    assert counts == count_missing_pairs(expand_pairs(pairs)) and len(counts["gaps_by_reason"]) == 3
