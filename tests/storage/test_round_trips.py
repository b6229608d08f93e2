"""Written files are read back unchanged, by gapmend and by other libraries."""

import io
import re

import fsspec
import numpy as np
import pandas as pd
import pytest
import skbio
import xarray as xr
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from samples import SPECIAL_NAMES

from gapmend.imputation import InputError, build_tree
from gapmend.imputation.schema import as_distances
from gapmend.storage import open_store, read_distances, read_layer, read_tree
from gapmend.storage.formats import writers
from gapmend.storage.formats.newick import format_newick
from gapmend.storage.stores.result_store import write_store
from gapmend.storage.tables.vocabulary import parse_name

NAMES = st.from_regex(r"[A-Za-z]\w{0,6}( ?[-.'\"(),;:=]{0,2}[A-Za-z0-9]{1,3})?", fullmatch=True)
NAME_LISTS = st.lists(st.sampled_from(SPECIAL_NAMES) | NAMES, min_size=3, max_size=7, unique=True)


@st.composite
def draw_matrix(draw):
    taxa = draw(NAME_LISTS)
    elements = st.floats(0, 50) | st.just(np.nan)
    upper = np.triu(draw(arrays(float, (len(taxa),) * 2, elements=elements)), 1)
    return as_distances(pd.DataFrame(upper + upper.T, taxa, taxa))


@st.composite
def draw_layer(draw):
    features, samples = draw(NAME_LISTS), draw(NAME_LISTS)
    values = draw(
        arrays(float, (len(features), len(samples)), elements=st.floats(allow_infinity=False))
    )
    return pd.DataFrame(values, features, samples)


def write_to_memory(chunks):
    fsspec.filesystem("memory").pipe_file("round-trip", b"".join(chunks))
    return "memory://round-trip"


@pytest.mark.parametrize("write", [writers.format_phylip, writers.format_square_csv])
@given(distance=draw_matrix())
def test_distances(write, distance):
    url = write_to_memory(write(distance))
    try:
        actual = read_distances(url)
    except InputError as error:
        # An isolated round maximum may be a sentinel, so the reader requires an explicit format.
        if not re.search(
            "the maximum is exactly .*--format ceiling.*--format distance", str(error)
        ):
            raise
        actual = read_distances(url, "distance")
    xr.testing.assert_equal(actual, distance)


@given(distance=draw_matrix())
def test_trees(distance):
    tree = build_tree(distance.fillna(1))
    text = format_newick(tree)
    for actual in (
        read_tree(write_to_memory([text.encode()])),
        skbio.TreeNode.read([text], convert_underscores=False),
    ):
        assert [tip.name for tip in actual.tips()] == [tip.name for tip in tree.tips()]
        assert format_newick(actual) == text


@pytest.mark.parametrize(
    "write", [writers.format_delimited, lambda frame: writers.serialise_parquet([frame])]
)
@given(layer=draw_layer())
@example(layer=pd.DataFrame(1.0, ["a", "b"], ["x", "y", "SD"]))
def test_layers(write, layer):
    frame = layer.reset_index(names=["feature id"])
    # A column with a statistic's name, such as "SD", is an annotation unless it is selected.
    has_statistic = any(parse_name(name).is_descriptive for name in layer.columns)
    options = {"orientation": "features-in-rows"} | ({"columns": "*"} if has_statistic else {})
    actual = read_layer(write_to_memory(write(frame)), **options).to_pandas()
    assert (actual.index.tolist(), actual.columns.tolist()) == (
        list(layer.index),
        list(layer.columns),
    )
    np.testing.assert_array_equal(actual, layer)


@given(layer=draw_layer())
def test_h5mu_and_result_store(tmp_path_factory, layer):
    value = xr.DataArray(layer, dims=("feature", "sample"))
    dataset = xr.Dataset({"value": value, "imputed": value > 0}, {"sample_id": value["sample"]})
    actual = read_layer(write_to_memory(writers.serialise_h5mu({"x": dataset})))
    xr.testing.assert_equal(actual, value)
    path = str(tmp_path_factory.mktemp("store"))
    write_store(path, {"x": dataset}, {})
    xr.testing.assert_equal(open_store(path)["x"].to_dataset(), dataset)


def test_formulas_are_escaped():
    texts = ["=1+1", "@SUM(A1)", "+cmd|x", "-2+f(1)", "-1+1", "'=x"]
    written = b"".join(writers.format_delimited(pd.DataFrame({"=id": texts, "x": -1.5})))
    table = pd.read_csv(io.BytesIO(written), sep="\t")
    assert table["'=id"].tolist() == [f"'{text}" for text in texts]
    assert read_layer(write_to_memory([written]))["feature"].values.tolist() == texts


def test_open_store_rejects_newer_or_foreign_store(tmp_path):
    for version, message in [(2, "format 2.*upgrade"), (None, "not written by gapmend")]:
        write_store(str(tmp_path), {}, {"gapmend_format": version})
        with pytest.raises(InputError, match=message):
            open_store(tmp_path)


def test_constant_table_has_no_aggregate_column():
    layer = pd.DataFrame(1.0, list("abcd"), ["s1", "s2", "A"])
    written = writers.format_delimited(layer.reset_index(names=["feature id"]))
    actual = read_layer(write_to_memory(written), orientation="features-in-rows")
    assert actual["sample"].values.tolist() == ["s1", "s2", "A"]
