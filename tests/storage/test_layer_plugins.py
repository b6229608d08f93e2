"""Layer formats that other packages add through the entry point group gapmend.layer_formats."""

import gzip

import numpy as np
import pytest

from gapmend.imputation import InputError
from gapmend.storage import read_layer

PLUGIN_SOURCE = """
import pandas as pd

from gapmend.storage.extension import FileFormat


def read_json_layer(file):
    return pd.read_json(file, orient="split")


JSON = FileFormat(sniff=lambda head: head.startswith(b'{"columns"'), read=read_json_layer)
BYTES = FileFormat(sniff=lambda head: False, read=lambda file: file.read())
"""
ENTRY_POINTS = "[gapmend.layer_formats]\njson = json_layers:JSON\nbytes = json_layers:BYTES\n"
TEXT = '{"columns": ["a", "b"], "index": ["g1", "g2"], "data": [[1.5, null], [-9, 4]]}'


@pytest.fixture(autouse=True)
def installed_plugin(install_plugins):
    install_plugins("json_layers", PLUGIN_SOURCE, ENTRY_POINTS)


def test_plugin_is_detected_in_compressed_file(file):
    layer = read_layer(file(gzip.compress(TEXT.encode()), "layer.gz"), missing="-9")
    np.testing.assert_array_equal(layer, [[1.5, np.nan], [np.nan, 4]])
    assert (layer.attrs["format"], layer["sample"].values.tolist()) == ("json", ["a", "b"])
    assert read_layer(file("id,a,b\ng1,1,2\n")).attrs["format"] == "csv"


def test_format_setting_selects_plugin(file):
    assert read_layer(file(" " + TEXT), format="json").shape == (2, 2)
    with pytest.raises(InputError, match=r"unknown format 'yaml'.*gct.*json"):
        read_layer(file(TEXT), format="yaml")


@pytest.mark.parametrize(
    ("text", "format_name", "message"),
    [
        (TEXT[:-9], None, "cannot be read as json: "),
        (TEXT.replace("1.5", "Infinity"), None, "feature 'g1', sample 'a' is infinite"),
        (TEXT.replace("1.5", '"high"'), None, "must be numbers"),
        (TEXT, "bytes", "must return a DataFrame; got bytes"),
    ],
)
def test_plugin_errors_name_file_and_cause(file, text, format_name, message):
    with pytest.raises(InputError, match=f"input.txt: .*{message}") as error:
        read_layer(file(text), format=format_name)
    assert "\n" not in str(error.value)
