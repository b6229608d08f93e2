"""Chunked reading into the input store matches in-memory reading."""

import csv
import gzip
import pickle
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr

from gapmend.imputation import InputError, simulate_cohort
from gapmend.imputation.chunks import is_chunked
from gapmend.storage import read_annotated_layer
from gapmend.storage.filesystem import shared_files
from gapmend.storage.formats import writers
from gapmend.storage.formats.layers import open_layer
from gapmend.storage.formats.layers.parallel import read_on_workers
from gapmend.storage.formats.layers.settings import LayerSettings
from gapmend.storage.stores.arrays import is_shared
from gapmend.storage.stores.shared_input_store import SharedInputStore

LAYER = simulate_cohort(20).layers["mrna"].round(3)
ANNOTATED = LAYER.assign(note=["Müller's", 'two\nlines, "quoted"', "5' end"] * 100)
CENSORED = LAYER.astype(object)
CENSORED.iloc[[150, 222], 3] = "<0.5", "ND"
LONG = LAYER.rename_axis("gene").reset_index().melt("gene", var_name="sample")


class RecordingRunner:
    """Runs tasks serially, with the pickling that workers need, and records each round's name."""

    def __init__(self):
        self.names = []

    def map_transient(self, name, function, keys):
        self.names.append(name)
        function, keys = pickle.loads(pickle.dumps((function, keys)))
        return pickle.loads(pickle.dumps([function(key) for key in keys]))


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr("gapmend.storage.stores.shared_input_store._PART_TILE_COUNT", 2)
    monkeypatch.setattr("gapmend.storage.formats.layers.parts._TASK_CHUNK_COUNT", 5)
    return SharedInputStore(str(tmp_path / "store"), RecordingRunner())


def make_h5ad_writer(convert):
    def write_h5ad(path):
        frame = LAYER.T.rename(str)
        labels = (pd.DataFrame(index=x.astype(object)) for x in (frame.index, frame.columns))
        anndata.AnnData(convert(frame.to_numpy()), *labels).write_h5ad(path)

    return write_h5ad


WRITERS = {
    "default.tsv": lambda path: LAYER.to_csv(path, sep="\t"),
    "transposed.csv.gz": LAYER.T.to_csv,
    "annotated.csv": lambda path: ANNOTATED.to_csv(path, encoding="cp1252", lineterminator="\r\n"),
    "late annotation.csv": LAYER.assign(note=["NA"] * 299 + ["late"]).to_csv,
    "late text.csv": LAYER.assign(extra=["NA"] * 299 + ["late"]).to_csv,
    "carriage returns.csv": lambda path: LAYER.to_csv(path, lineterminator="\r"),
    "decimal commas.csv": lambda path: LAYER.to_csv(path, sep=";", decimal=","),
    "utf-16.txt": lambda path: LAYER.to_csv(path, encoding="utf-16"),
    "censored.csv": CENSORED.to_csv,
    "comments.csv": lambda path: path.write_text("# text\n" * 900 + LAYER.to_csv() + "#\n" * 4000),
    "line breaks.csv": LAYER.assign(note="two\nlines")[["note", *LAYER]].to_csv,
    "quoted.csv": lambda path: LAYER.to_csv(path, quoting=csv.QUOTE_NONNUMERIC),
    "long rows.csv": LAYER.T.add(1e-12).to_csv,
    "long.csv": lambda path: LONG.to_csv(path, index=False),
    "long.parquet": LONG.to_parquet,
    "table.parquet": ANNOTATED.to_parquet,
    "dense.h5ad": make_h5ad_writer(np.asarray),
    "csr.h5ad": make_h5ad_writer(scipy.sparse.csr_matrix),
    "csc.h5ad": make_h5ad_writer(scipy.sparse.csc_matrix),
}

STREAMED = ("line breaks", "late text", "utf-16", "long.", "dense", "csr", "csc")


@pytest.mark.parametrize("name", WRITERS)
def test_chunked_read_matches_in_memory_read(tmp_path, tiny_limits, store, name):
    WRITERS[name](path := tmp_path / name)
    expected = read_annotated_layer(path)
    expected_text = b"".join(writers.format_layer_table(expected))
    tiny_limits()
    layer = open_layer(path)
    assert is_chunked(layer["value"].data) or name.startswith("long.")
    assert layer["value"].shape == LAYER.shape
    assert b"".join(writers.format_layer_table(layer)) == expected_text
    xr.testing.assert_identical(layer.as_numpy(), expected)

    layer = read_on_workers(path, LayerSettings(), store)
    assert ("stream" in store.runner.names) == name.startswith(STREAMED)
    assert is_shared(layer["value"].data) and not Path(store.parts_url).exists()
    xr.testing.assert_identical(layer.as_numpy(), expected)


def test_file_that_workers_cannot_see_is_copied(file, tiny_limits, store, monkeypatch):
    path = file(gzip.compress(LAYER.to_csv().encode()), "layer.csv.gz")
    other = file(gzip.compress((LAYER + 1).to_csv().encode()), "other.csv.gz")
    expected, map_transient = read_annotated_layer(path), store.runner.map_transient
    resolve = shared_files.resolve_filesystem

    def map_with_other_file(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(shared_files, "resolve_filesystem", resolve_on_worker)
            return map_transient(*arguments)

    def resolve_on_worker(location):
        return resolve(other if str(location) == str(path) else location)

    tiny_limits()
    store.runner.map_transient = map_with_other_file
    xr.testing.assert_identical(read_on_workers(path, LayerSettings(), store).as_numpy(), expected)
    assert store.runner.names[:4] == ["decompress", "decompress", "plan", "parse"]


@pytest.mark.parametrize(
    ("cell", "message"),
    [("oops", "line 252, column 'sample2'"), ("inf", "'gene251', sample 'sample2' is infinite")],
)
def test_error_in_later_chunk_names_position(file, tiny_limits, store, cell, message):
    layer = LAYER.astype(object)
    layer.iloc[250, 1] = cell
    tiny_limits()
    check_error(file(gzip.compress(layer.to_csv().encode()), "a.csv.gz"), store, message)


def test_reader_rejects_truncated_gzip(file, tiny_limits, store):
    tiny_limits()
    path = file(gzip.compress(LAYER.to_csv().encode())[:-500], "truncated.csv.gz")
    check_error(path, store, "cannot be read")


def test_reader_rejects_truncated_series_matrix(file, tiny_limits, store):
    tiny_limits()
    text = "!Series_title\tx\n!series_matrix_table_begin\n" + LAYER.to_csv(sep="\t")
    check_error(file(text), store, "the file is truncated")


def check_error(path, store, message):
    with pytest.raises(InputError, match=message) as serial:
        open_layer(path)
    with pytest.raises(InputError) as parallel:
        read_on_workers(path, LayerSettings(), store)
    assert str(parallel.value) == str(serial.value)
