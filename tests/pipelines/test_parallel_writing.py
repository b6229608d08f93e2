"""The result store and the exports, as tasks write them."""

import hashlib
import pickle

import dask.array
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

from gapmend.imputation.execution import LocalRunner
from gapmend.imputation.schema import CELL, as_distances
from gapmend.pipelines.jobs.stages import store_result
from gapmend.pipelines.jobs.writing import write_files
from gapmend.storage import open_store, read_annotated_layer
from gapmend.storage.filesystem import manifest, staging
from gapmend.storage.filesystem.output_directory import OutputDirectory
from gapmend.storage.filesystem.streams import resolve_filesystem
from gapmend.storage.formats import writers
from gapmend.storage.stores.layout import get_tile_size
from gapmend.storage.stores.result_store import write_store

SQUARE = "taxon", "taxon_b"


class RepeatingRunner(LocalRunner):
    """Runs each task twice from a pickle, as a cluster may after it loses a worker."""

    def map_transient(self, name, function, keys):
        function, keys = pickle.loads(pickle.dumps((function, keys)))
        return [[function(key), function(key)][1] for key in keys]


def simulate_distance(taxon_count):
    values = np.random.default_rng(0).random((taxon_count, taxon_count))
    values = (values + values.T) * (1 - np.eye(taxon_count))
    names = [f"taxon {number}" for number in range(taxon_count)]
    return as_distances(xr.DataArray(values, dict.fromkeys(SQUARE, names), SQUARE))


@pytest.mark.parametrize("is_chunked", [False, True])
@pytest.mark.parametrize("protocol", ["", "memory://"])
def test_joined_parts_match_whole_files(tmp_path, tiny_limits, protocol, is_chunked):
    distance = simulate_distance(50)
    formats = {"distances.phy": writers.format_phylip, "distances.csv": writers.format_square_csv}
    expected = {name: b"".join(write(distance)) for name, write in formats.items()}
    assert len(writers.format_phylip(distance).row_ranges) == 1
    tiny_limits()
    assert len(writers.format_phylip(distance).row_ranges) == 4
    group = xr.Dataset({"distance": distance.chunk(taxon=16) if is_chunked else distance})
    attrs = {"files": list(formats), "settings": {"job": "phylo"}, "summary": {}}
    names, runner = [*formats, manifest.STORE, manifest.SUMMARY], RepeatingRunner(1)
    directory = OutputDirectory(url := f"{protocol}{tmp_path}/out", "0" * 16, names)
    with directory.acquire_lock():
        store = store_result(directory.staged_store_url, {"distances": group}, attrs, runner)
        assert list(write_files(store, directory, runner)) == list(formats)
        checksums = directory.publish_results({})[0][manifest.CHECKSUMS_FIELD]
    filesystem, path = resolve_filesystem(url)
    for name, contents in expected.items():
        assert filesystem.cat_file(f"{path}/{name}") == contents
        assert checksums[name] == hashlib.sha256(contents).hexdigest()
    store_path = f"{path}/{manifest.STORE}"
    assert checksums[manifest.STORE] == manifest.compute_store_checksum(filesystem, store_path)


@pytest.mark.parametrize("orientation", ["features-in-rows", "samples-in-rows"])
def test_layer_parts_keep_the_source_text_of_unimputed_cells(file, tiny_limits, orientation):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(1, 99, (60, 40))).add_prefix("x").add_prefix("y", axis=0)
    table = table.astype(str).mask(is_censored := rng.random(table.shape) < 0.1, "<0.5")
    layer = read_annotated_layer(file(table.to_csv(), "layer.csv"), orientation=orientation)
    is_imputed = is_censored & (rng.random(table.shape) < 0.5)
    layer["imputed"] = writers.get_input_dims(layer), is_imputed
    layer["imputed"] = layer["imputed"].transpose(*CELL)
    layer["value"] = layer["value"].where(~layer["imputed"], 0.25)
    tiny_limits()
    assert len((actual := writers.format_layer_table(layer, ",")).row_ranges) > 2
    assert b"".join(actual).decode() == table.mask(is_imputed, "0.25").to_csv()


def test_failed_write_keeps_earlier_file(tmp_path):
    def iter_chunks():
        yield b"partial"
        raise OSError("simulated")

    staging.write_file(url := str(tmp_path / "file"), [b"complete"])
    with pytest.raises(OSError, match="simulated"):
        staging.write_file(url, iter_chunks())
    assert (tmp_path / "file").read_bytes() == b"complete"


def test_shared_computation_runs_once_and_matrix_is_tiled(tmp_path, tiny_limits):
    tiny_limits()
    values, calls = simulate_distance(50).values, []

    def compute_rows(rows):
        calls.append(len(rows))
        return np.stack([rows, rows - 1, rows + 1])

    source = dask.array.from_array(values, (get_tile_size(), -1))
    options = {"new_axis": 0, "chunks": (3, *source.chunks), "meta": np.empty((0, 0, 0))}
    stacked = source.map_blocks(compute_rows, **options)
    variables = zip(("distance", "lower", "upper"), stacked, strict=True)
    write_store(str(tmp_path), {"x": xr.Dataset({k: (SQUARE, x) for k, x in variables})}, {})
    assert sorted(calls) == [2, 16, 16, 16]
    np.testing.assert_array_equal(open_store(tmp_path)["x/upper"], values + 1)
    assert zarr.open_array(tmp_path / "x/lower").chunks == (16, 16)
