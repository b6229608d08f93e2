"""Reading a layer in each format, and the errors for invalid files."""

import csv
import io

import anndata
import mudata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from layer_files import CSV, LAYER, MAXQUANT, SAME

from gapmend.imputation import InputError
from gapmend.storage import read_annotated_layer, read_layer
from gapmend.storage.formats import writers
from gapmend.storage.formats.layers.orientation import reconcile_orientations
from gapmend.storage.formats.layers.settings import LayerOptions, LayerSettings
from gapmend.storage.formats.layers.table_body import BodyParser
from gapmend.storage.tables.delimited import DelimitedTable

nan = np.nan


def assert_layer_equal(layer, expected=LAYER):
    assert layer["feature"].values.tolist() == expected.index.tolist()
    assert layer["sample"].values.tolist() == expected.columns.tolist()
    np.testing.assert_array_equal(layer, expected)


@pytest.mark.parametrize("variant", SAME)
def test_text_variants_give_same_layer(file, variant):
    assert_layer_equal(read_layer(file(SAME[variant])))


@pytest.mark.filterwarnings("ignore")
def test_binary_formats(file, tmp_path):
    book = io.BytesIO()
    with pd.ExcelWriter(book) as sheets:
        pd.DataFrame(["Read me"]).to_excel(sheets, sheet_name="notes", index=False)
        LAYER.to_excel(sheets, sheet_name="data", startrow=1)
    assert_layer_equal(read_layer(file(book.getvalue())))
    assert_layer_equal(read_layer(file(LAYER.to_parquet())))
    assert_layer_equal(read_layer(file(LAYER.assign(note="x").reset_index().to_parquet())))

    sparse = scipy.sparse.csr_matrix(LAYER.T.fillna(0).values)
    annotated = anndata.AnnData(LAYER.T, layers={"counts": sparse})
    annotated.write(tmp_path / "x.h5ad")
    assert_layer_equal(read_layer(tmp_path / "x.h5ad"))
    assert_layer_equal(read_layer(tmp_path / "x.h5ad", matrix="counts"), LAYER.fillna(0))
    mudata.MuData({"rna": annotated, "prot": annotated[:2].copy()}).write(tmp_path / "x.h5mu")
    assert_layer_equal(read_layer(tmp_path / "x.h5mu", modality="prot"), LAYER.iloc[:, :2])
    with pytest.raises(InputError, match=r"`modality`.*'prot'"):
        read_layer(tmp_path / "x.h5mu")


def test_maxquant_zeros_are_missing_except_in_flagged_rows(file):
    layer = read_annotated_layer(file(MAXQUANT))
    assert_layer_equal(
        layer["value"], pd.DataFrame([[nan, 5], [0, 4]], ["P1;P2", "P3"], ["a", "b"])
    )
    assert layer["excluded"].values.tolist() == [False, True]
    written = b"".join(writers.format_layer_table(layer)).decode()
    assert written == MAXQUANT.replace("8\t0", "8\tNA")
    assert read_layer(file(MAXQUANT), columns="Intensity *").values.tolist() == [[8], [7]]


def test_diann_counts_are_not_samples(file):
    header = "Protein.Group\tGenes\tN.Sequences\tN.Proteotypic.Sequences\tD:\\x\\a.raw\t/x/b.mzML\n"
    assert_layer_equal(
        read_layer(file(header + "P1\t\t3\t2\t\t9\n")), pd.DataFrame([[nan, 9]], ["P1"], [*"ab"])
    )


def test_firehose_reports_selected_measure(file):
    measures = "\traw_count\tscaled_estimate\ttranscript_id"
    path = file(
        f"Hybridization REF\ta\ta\ta\tb\tb\tb\ngene_id{measures * 2}\n?|1\t1\t2\tx\t3\t4\ty\n"
    )
    assert read_layer(path).attrs["format"] == "Firehose, scaled_estimate"
    assert read_layer(path).values.tolist() == [[2, 4]]
    assert read_layer(path, columns="raw_count").values.tolist() == [[1, 3]]


def test_samples_in_rows_with_numeric_phenotype(file):
    text = "Patient ID,group,age,alanine,glycine\np,case,61,1,2\nq,control,70,3,NA\n"
    assert read_layer(file(text))["feature"].values.tolist() == ["alanine", "glycine"]
    assert read_layer(file(text), columns="*")["feature"][0] == "age"
    layer = read_annotated_layer(file(text), annotations="age")
    assert_layer_equal(
        layer["value"], pd.DataFrame([[1, 3], [2, nan]], ["alanine", "glycine"], [*"pq"])
    )
    assert b"".join(writers.format_layer_table(layer, ",")).decode() == text
    assert_layer_equal(read_layer(file(CSV), orientation="samples-in-rows"), LAYER.T)


def test_orientation_is_inferred_from_second_layer(file):
    default, transposed = file(CSV), file("x,g1,g2\nb,1,2\na,3,4\n", "transposed.csv")
    layers = reconcile_orientations(
        {"x": read_annotated_layer(default), "y": read_annotated_layer(transposed)}
    )
    assert_layer_equal(layers["x"]["value"])
    assert_layer_equal(layers["y"]["value"], pd.DataFrame([[1, 3], [2, 4]], ["g1", "g2"], [*"ba"]))
    assert next(writers.iter_layer_frames(layers["y"])).columns.tolist() == ["x", "g1", "g2"]


def test_missing_value_sentinels(file):
    layer = read_layer(file(CSV.replace(",NA", ",<LOD")))
    assert_layer_equal(layer)
    assert np.argwhere(layer["detection_limit"].notnull().values).tolist() == [[0, 1]]
    assert_layer_equal(read_layer(file(CSV.replace(",NA", ",failed")), missing="failed"))
    assert_layer_equal(read_layer(file(CSV.replace(",NA", ",-999.0")), missing="-999"))


def test_repeated_features_stay_separate_rows(file):
    assert_layer_equal(
        read_layer(file(CSV.replace("007", "NA"))), LAYER.rename(index={"007": "NA"})
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CSV.replace("1234.25", "oops"), "line 3, column 'b': 'oops' is not a number"),
        (CSV.replace("1.5", "oops"), "line 2, column 'a': 'oops'"),
        (CSV.replace(",b,", ",a,"), "samples are repeated: 'a'"),
        (CSV.replace(",b,", ",,"), "column 3 has no name"),
        (CSV.replace(",6", ""), "line 3 has 3 cells; the header has 4"),
        (CSV.replace(",6", ",6,7"), "line 3 has 5 cells"),
        (CSV.replace(",6", ",-inf"), "'007', sample 'c' is infinite"),
        ("gene;a;b\nx;1,5;1.234\n", "line 2, column 'b': .*decimals or thousands"),
        ("gene,a,b\nx,1,oops\n" + "x,1,NA\n" * 50 + "x,1,2\n", "line 2, column 'b': 'oops'"),
        ('gene\tnote\ta\nA\t"5 prime\t1\nB\tx\t3\nC\t3" end\t5\n', "line 2: a quotation mark"),
        ("a\tb\tc\nTP53\t1\t2\t\nMYC\t7\t8\t\n", "one cell fewer"),
        ("s1,s2\n15,21\n42,6\n", "add row names"),
        (CSV + "Total,6.5,1242.25,6\n", "is a summary row"),
        ("sample1,sample2\n1.5,2\n2.5,3\n", "add row names"),
        ("gene\ta\tb\nx\t1,234\t5\n", "decimals or thousands"),
        ("TP53,1,2\nMYC,3,4\n", "needs a header"),
        ("a,b\n1.5,2\n2.5,3\n", "add row names"),
        ("gene,a,b\n", "no row follows"),
        ("gene,a\nx,y\n", "no column .* holds numbers"),
        (SAME["gct 1.2"].replace("3\t3", "4\t3"), "declares 4 rows"),
        (SAME["gct 1.2"].replace("3\t3", "900000000\t3"), "past the limit"),
        ('!Series_x\t1\n"ID_REF"\t"GSM1"\n!series_matrix_table_end\n', "supplementary"),
        (b"PAR1 broken PAR1", "cannot be read as parquet"),
        (b"PK\x03\x04 broken", "cannot be read as a workbook"),
    ],
)
def test_error_names_file_position_and_cause(file, text, message):
    with pytest.raises(InputError, match=f"input.txt: .*{message}"):
        read_layer(file(text))


@given(st.lists(st.tuples(st.floats(allow_infinity=False), st.floats(-9, 9)), min_size=1))
def test_arrow_parser_matches_row_parser(rows):
    table = DelimitedTable(("id,a,b\n" + "".join(f"x,{a},{b}\n" for a, b in rows)).encode())
    parser = BodyParser(["id", "a", "b"], [1, 2], [0], is_strict=False)
    actual, reference = parser.parse_floats(table, 1), parser.parse_rows(table, 1)
    assert actual.text == reference.text
    np.testing.assert_array_equal(actual.values, rows)
    np.testing.assert_array_equal(reference.values, rows)


def test_stated_detection_limit_is_retained(tmp_path):
    (tmp_path / "x.csv").write_text("id;a;b;c\ng1;1,5;< 0,05;<LOD\ng2;2;3;NA\n")
    layer = read_layer(tmp_path / "x.csv")
    np.testing.assert_array_equal(layer[0], [1.5, np.nan, np.nan])
    np.testing.assert_array_equal(layer["detection_limit"], [[np.nan, 0.05, np.inf], [np.nan] * 3])


@pytest.mark.parametrize("variant", ["decimal commas", "geo"])
def test_common_variants_skip_row_parser(file, monkeypatch, variant):
    monkeypatch.delattr(BodyParser, "parse_rows")
    text = SAME[variant].replace("gene", '"gene"').replace("007", '"007"')
    np.testing.assert_array_equal(read_layer(file(text)), LAYER)


def test_reader_rejects_truncated_series_matrix(file):
    with pytest.raises(InputError, match="truncated"):
        read_layer(file(SAME["geo"].partition("Müller")[0]))


def test_columns_setting_accepts_list(file):
    np.testing.assert_array_equal(
        read_layer(file(SAME["csv"]), columns=["a", "c"]), LAYER[["a", "c"]]
    )


def test_long_field_is_read_without_changing_csv_limit(file):
    limit, ids = csv.field_size_limit(), "P1;" * 100_000
    layer = read_annotated_layer(file(f"gene,ids,a,b\nx,{ids},1,2\ny,P2,3,4\n"))
    assert layer["feature_note"].values.tolist() == [[ids], ["P2"]]
    assert csv.field_size_limit() == limit < len(ids)


def test_keyword_types_list_every_setting():
    assert LayerOptions.__annotations__ == LayerSettings.__annotations__
