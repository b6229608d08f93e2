"""``write_store`` against xarray's own Zarr writer."""

import numpy as np
import pytest
import xarray as xr

from gapmend.storage import open_store
from gapmend.storage.stores import arrays
from gapmend.storage.stores.result_store import write_store


def make_group():
    numbers = np.arange(12).reshape(4, 3)
    variables = {
        dtype: (("row", "column"), numbers.astype(dtype))
        for dtype in ("bool", "int8", "uint16", "int64", "float32", "U2", "S2")
    }
    variables |= {
        "transposed": (("column", "row"), np.where(numbers % 5, numbers, np.nan).T, {"unit": "é"}),
        "big_endian": ("column", np.arange(3, dtype=">f8")),
        "text": (("row", "column"), np.array([["é", "", np.nan]] * 4, object)),
        "boxed": ("column", np.array([1.5, np.nan, 2.0], object)),
        "scalar": ((), np.array("(a,b);", object)),
        "long": ("index", np.arange(20)),
        "empty": (("nothing", "column"), np.empty((0, 3))),
    }
    coords = {"row": np.array(list("abcd"), object), "flag": ("row", [True, False] * 2)}
    coords["unused"] = "other", [1, 2]
    return xr.Dataset(variables, coords, {"count": np.int64(3), "values": np.arange(2), "x": None})


@pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")
@pytest.mark.parametrize("chunk_cells", [8, arrays.STORED_CHUNK_CELLS])
def test_store_opens_as_one_written_by_xarray(tmp_path, monkeypatch, chunk_cells):
    monkeypatch.setattr(arrays, "STORED_CHUNK_CELLS", chunk_cells)
    write_store(str(tmp_path / "actual"), {"group": make_group()}, {"key": "k"})
    make_group().to_zarr(tmp_path / "expected", zarr_format=3, consolidated=False)
    store = open_store(tmp_path / "actual")
    actual = store["group"].to_dataset().load()
    expected = xr.load_dataset(tmp_path / "expected", engine="zarr", consolidated=False)
    xr.testing.assert_identical(actual, expected)
    assert {x: actual[x].dtype.kind for x in actual} == {x: expected[x].dtype.kind for x in actual}
    assert store.attrs == {"gapmend_format": 1, "key": "k"}
    assert actual["long"].encoding["chunks"] == (min(20, chunk_cells),)
