"""Tables with a row for each feature and sample."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from gapmend.imputation import InputError, simulate_cohort
from gapmend.storage import read_annotated_layer, read_layer

LONG_TABLE = (
    "Sample,Group,Assay,Panel,Qvalue,Value\n"
    "a,case,g1,x,0.1,1.5\nb,ctrl,g1,x,0.2,<0.5\nc,ctrl,g1,x,0.3,3\n"
    "a,case,g2,y,0.4,4\nc,ctrl,g2,y,0.5,6\n"
)


def test_pivot_keeps_annotations_and_limits(file):
    layer = read_annotated_layer(file(LONG_TABLE))
    np.testing.assert_array_equal(layer["value"], [[1.5, np.nan, 3], [4, np.nan, 6]])
    assert layer["detection_limit"][0, 1] == 0.5
    assert layer["feature_note"].to_pandas().to_dict("list") == {"Panel": ["x", "y"]}
    assert layer["sample_note"].to_pandas().to_dict("list") == {"Group": ["case", "ctrl", "ctrl"]}


def test_repeated_keys(file):
    repeated = read_layer(file(LONG_TABLE + "a,case,g2,y,0.6,4.0\n"))
    xr.testing.assert_equal(repeated, read_layer(file(LONG_TABLE)))
    with pytest.raises(InputError, match=r"different values of Value: 'g1' in 'c', 'g2' in 'a';"):
        read_layer(file(LONG_TABLE + "a,case,g2,y,0.6,5\nc,ctrl,g1,x,0.3,7\n"))


def test_settings_choose_keys_and_values(file):
    path = file("p,q,r,u,v\nx,1,a,1,5\nx,2,a,2,6\nx,1,b,3,7\nx,2,b,4,8\n")
    with pytest.raises(InputError, match=r"set `columns`.*'u', 'v'"):
        read_layer(path, keys="p,q,r")
    layer = read_layer(path, keys="p,q,r", columns="v").to_pandas()
    assert layer.to_dict() == {"a": {"x_1": 5, "x_2": 6}, "b": {"x_1": 7, "x_2": 8}}
    with pytest.raises(InputError, match="keys must name"):
        read_layer(path, keys="p")


def test_diann_report_in_parquet(file):
    report = {"Run": [*"aaab"], "Protein.Group": ["P1", "P1", "P2", "P1"]}
    report |= {"PG.MaxLFQ": np.float32([1.1, 1.1, 0, 2]), "Precursor.Quantity": [5.0, 6, 7, 8]}
    layer = read_layer(file(pd.DataFrame(report).to_parquet()))
    np.testing.assert_array_equal(layer, np.float32([[1.1, 2], [np.nan, np.nan]]))


def test_rows_without_a_key(file):
    xr.testing.assert_equal(
        read_layer(file(LONG_TABLE + "Total,,,,1.5,\n")), read_layer(file(LONG_TABLE))
    )
    with pytest.raises(InputError, match="'Assay' is empty in 1 rows"):
        read_layer(file(LONG_TABLE + "Total,,,,,14.5\n"))


def test_reader_rejects_non_numeric_value(file):
    with pytest.raises(InputError, match="Value of 'g2' in 'c': 'oops' is not a number"):
        read_layer(file(LONG_TABLE.replace(",6\n", ",oops\n")))


@pytest.mark.parametrize("write", [pd.DataFrame.to_csv, pd.DataFrame.to_parquet])
@pytest.mark.parametrize("order", ["sample", "gene"])
def test_chunked_table_matches_wide_table(file, tiny_limits, monkeypatch, write, order):
    wide = simulate_cohort(9).layers["mrna"].round(3).sort_index()
    long = wide.rename_axis("gene").reset_index().melt("gene", var_name="sample")
    path = file(write(long.sort_values(order, kind="stable"), index=False))
    expected = read_annotated_layer(path)
    np.testing.assert_array_equal(expected["value"], wide)
    tiny_limits()
    monkeypatch.setattr("gapmend.storage.formats.layers.parquet._CHUNK_ROW_COUNT", 100)
    xr.testing.assert_identical(read_annotated_layer(path), expected)
