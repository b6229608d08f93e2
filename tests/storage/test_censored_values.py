"""Cells that report a value as below or above a limit."""

import numpy as np
import pytest
import xarray as xr

from gapmend.imputation import simulate_cohort
from gapmend.imputation.chunks import is_chunked
from gapmend.storage import read_layer
from gapmend.storage.formats.layers import open_layer

UNSTATED_LOWER = "<LOD|< LOD|<lloq|<L.O.D.|ND|n.d.|N/D|BDL|BLQ|below LOD|Not detected|OOR <"
UNSTATED_UPPER = "Undetermined|UNDETERMINED|Undet.|No Ct|No Cq|NoCt|>ULOQ|> ULOQ|ALQ|OOR >"
CENSORED_CELLS = [
    *((text, "detection_limit", np.inf) for text in UNSTATED_LOWER.split("|")),
    *((text, "detection_limit", 0.05) for text in ("<0.05", "< .05", "<=0.05", "≤5e-2")),
    ("<-3", "detection_limit", -3),
    *((text, "upper_limit", np.inf) for text in UNSTATED_UPPER.split("|")),
    *((text, "upper_limit", 40) for text in (">40", "> 40.0", ">=40", "≥40")),
]


@pytest.mark.parametrize(("text", "name", "limit"), CENSORED_CELLS)
def test_censored_cell_gives_missing_value_and_limit(file, text, name, limit):
    layer = read_layer(file(f"id,a,b\ng1,1.5,{text}\ng2,NA,3\n"))
    np.testing.assert_array_equal(layer, [[1.5, np.nan], [np.nan, 3]])
    np.testing.assert_array_equal(layer[name], [[np.nan, limit], [np.nan, np.nan]])
    assert set(layer.coords) == {"feature", "sample", name}


def test_missing_setting_overrides_censoring(file):
    layer = read_layer(file("id,a,b\ng1,<LOD,Undetermined\ng2,2,3\n"), missing="Undetermined")
    assert "upper_limit" not in layer.coords and "detection_limit" in layer.coords


@pytest.mark.parametrize("header", ["Assay,Sample A,NTC", "1,Sample A,NTC"])
def test_fully_censored_column_is_sample(file, header):
    rows = "".join(f"{n},{'No Ct' if n % 2 else 21.5},Undetermined\n" for n in range(30))
    layer = read_layer(file(f"{header}\n{rows}"))
    assert layer["sample"].values.tolist() == ["Sample A", "NTC"]
    assert np.isposinf(layer["upper_limit"][:, 1]).all()


def test_reader_rejects_text_in_censored_column(file):
    rows = "".join(f"g{n},21.5,{'Undetermined' if n else 'Omit'}\n" for n in range(30))
    with pytest.raises(ValueError, match="column 'NTC': 'Omit' is not a number"):
        read_layer(file(f"id,a,NTC\n{rows}"))


def test_chunked_limits_match_in_memory_limits(tmp_path, tiny_limits):
    table = simulate_cohort(20).layers["mrna"].round(3).astype(object)
    table.iloc[[20, 150, 222], 3] = "<0.5", ">40", "Undetermined"
    table.to_csv(path := tmp_path / "layer.csv")
    expected = read_layer(path)
    tiny_limits()
    actual = open_layer(path)["value"]
    assert is_chunked(actual["upper_limit"].data)
    xr.testing.assert_equal(actual.as_numpy(), expected)
