"""Design tables in each supported layout."""

import numpy as np
import pandas as pd
import pytest

from gapmend.imputation import InputError
from gapmend.storage import read_design

EXPECTED = pd.DataFrame(
    {
        "condition": ["Day 1", "Day 2", "Day 1"],
        "age": [1.5, np.nan, 30],
        "batch": ["Plex 1", "Plex 1", "Plex 2"],
    },
    pd.Index(["Ctrl 0", "Ctrl 1", "Case 0"], name="sample"),
)
WRITERS = {
    "plain.csv": lambda table, path: table.to_csv(path),
    "tabs.tsv": lambda table, path: table.to_csv(path, sep="\t", na_rep="NA"),
    "semicolons.csv": lambda table, path: table.to_csv(path, sep=";", decimal=","),
    "bom.csv": lambda table, path: table.to_csv(path, encoding="utf-8-sig"),
    "empty_index_name.csv": lambda table, path: table.to_csv(path, index_label=""),
    "write_table.txt": lambda table, path: table.to_csv(path, sep="\t", index_label=False),
    "workbook.xlsx": lambda table, path: table.to_excel(path, startrow=1, startcol=1),
}


@pytest.mark.parametrize("columns", [["condition", "age", "batch"], ["batch"]])
@pytest.mark.parametrize("name", WRITERS)
def test_variants_give_equal_designs(tmp_path, name, columns):
    WRITERS[name](EXPECTED[columns], tmp_path / name)
    actual = read_design(tmp_path / name)
    pd.testing.assert_frame_equal(
        actual, EXPECTED[columns], check_dtype=False, check_index_type=False
    )


def test_numeric_ids_and_batches_remain_strings(file):
    design = read_design(file("id,Plex,age\n007,1,>89\n8,2,40\n"))
    assert design.to_dict() == {"Plex": {"007": "1", "8": "2"}, "age": {"007": 89, "8": 40}}


def test_id_only_file_is_accepted(file):
    assert read_design(file("sample\nCtrl 0\nCtrl 1\n")).index.tolist() == ["Ctrl 0", "Ctrl 1"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sample,batch\n", "no sample follows"),
        ("batch,sample\n1,a\n2,b\n", "first column is 'batch'"),
        ("sample,batch\na,1\nb,1\nc,2,x\n", "line 4 has 3 cells"),
        ('sample,dose\na,"1,234"\nb,2\n', "line 2, column 'dose'"),
    ],
)
def test_invalid_file_is_rejected(file, text, message):
    with pytest.raises(InputError, match=f"input.txt: .*{message}"):
        read_design(file(text))
