"""Inference of sample, feature and annotation columns, and rejection of ambiguous files."""

import io
from contextlib import nullcontext, suppress

import numpy as np
import pandas as pd
import pytest
from program_layouts import PROGRAMS, ProgramLayouts

from gapmend.imputation import InputError
from gapmend.storage import read_annotated_layer, read_layer
from gapmend.storage.formats import writers

SEEDS = range(60)
REJECTED_PROGRAMS = {"mirdeep2", "somascan"}
TISSUES = [
    *("liver", "kidney", "brain", "heart", "lung", "spleen"),
    *("colon", "skin", "muscle", "bone", "blood", "retina"),
]
SAMPLE_NAMES = [
    lambda n: f"{('ctrl', 'drug')[n % 2]}_{n // 2 + 1}",
    lambda n: f"S{n + 1}",
    lambda n: f"{'UVKW'[n % 4]}{n * 37 % 89}{'abc'[n % 3]}",
    lambda n: f"{('RT', 'cold', 'total')[n % 3]}_{n // 3 + 1}",
    lambda n: TISSUES[n],
]


def simulate_table(rng):
    """Return features x samples as intensities, their logs, counts or log ratios."""
    shape = int(rng.integers(25, 120)), int(rng.integers(4, 13))
    noise = rng.normal(0, 0.4, shape)
    logs = rng.normal(9, 1.8, (shape[0], 1)) + noise
    values = [np.exp(logs + 3), logs + 10, rng.poisson(np.exp(logs - 3)), noise][rng.integers(4)]
    values = np.where(rng.random(shape) < 0.1, np.nan, values.round(3))
    features = ["".join(rng.choice(list("BDFGHKLVWXZ"), 7)) for _ in values]
    samples = map(SAMPLE_NAMES[rng.integers(len(SAMPLE_NAMES))], range(shape[1]))
    return pd.DataFrame(values, features, list(samples))


def add_annotations(table, rng):
    count = len(table)
    annotations = {
        "m/z": rng.uniform(80, 900, count).round(4),
        "RT": rng.uniform(0.5, 25, count).round(2),
        "Charge": rng.integers(1, 5, count),
        "PubChem": rng.integers(100, 9_000_000, count),
        "adj.P.Val": rng.random(count).round(5),
        "Mean": table.mean(axis=1).round(4),
        "Pathway": rng.choice(["lipid", "amino acid"], count),
        "Hydropathy": rng.normal(0, 1, count).round(2) * 40,
        "Cluster": rng.integers(1, 9, count),
        "Ordinal": np.arange(count) * 3,
    }
    table = table.copy()
    for name in rng.choice(list(annotations), rng.integers(1, 5), replace=False):
        table.insert(int(rng.choice([0, table.shape[1]])), str(name), annotations[name])
    return table.to_csv()


def transpose_table(table, rng):
    table = table.T
    count = len(table)
    properties = {"Class": np.arange(count) % 2, "Batch": 1, "Age": rng.integers(20, 80, count)}
    for name in rng.choice(list(properties), rng.integers(0, 3), replace=False):
        table.insert(0, str(name), properties[name])
    return table.to_csv(index_label=rng.choice(["", "id", "Sample", "sample_id"]))


def to_long_table(table, rng):
    names = [("gene", "sample", "value"), ("Var1", "Var2", "Freq"), ("id", "variable", "level")]
    feature, sample, value = names[rng.integers(3)]
    long = table.rename_axis(feature).reset_index().melt(feature, None, sample, value)
    if rng.random() < 0.5:
        long = long[[sample, feature, value]]
    return long.to_csv(index=rng.random() < 0.3)


def assert_layer_equal(layer, expected):
    assert layer["feature"].values.tolist() == expected.index.tolist()
    assert layer["sample"].values.tolist() == expected.columns.tolist()
    np.testing.assert_array_equal(layer, expected)


def write_table(layer):
    return b"".join(writers.format_layer_table(layer, ",")).decode()


@pytest.mark.parametrize("transform", [add_annotations, transpose_table, to_long_table])
def test_transformed_table_gives_same_layer_or_error(file, transform):
    read_count = 0
    for seed in SEEDS:
        table = simulate_table(rng := np.random.default_rng(seed))
        with suppress(InputError):
            assert_layer_equal(read_layer(file(transform(table, rng))), table)
            read_count += 1
    assert read_count >= 2 / 3 * len(SEEDS)


@pytest.mark.parametrize("anomaly", ["outlying", "blank", "zero", "failed", "sparse"])
def test_anomalous_sample_is_retained(file, anomaly):
    for seed in SEEDS:
        table = simulate_table(rng := np.random.default_rng(seed))
        name = rng.choice(table.columns)
        noise = np.abs(rng.normal(0, table[name].abs().min() / 2 + 0.1, len(table))).round(3)
        table[name] = {
            "outlying": table[name] * 50,
            "blank": np.nan,
            "zero": 0,
            "failed": noise,
            "sparse": np.where(rng.random(len(table)) < 0.8, np.nan, noise),
        }[anomaly]
        # Without numbered names, a failed sample is indistinguishable from an annotation.
        with suppress(InputError) if "liver" in table else nullcontext():
            assert_layer_equal(read_layer(file(table.to_csv())), table)


@pytest.mark.parametrize("program", PROGRAMS)
def test_program_layout(file, program):
    layouts = ProgramLayouts(seed=0)
    path = file(getattr(layouts, f"write_{program}")())
    if program in REJECTED_PROGRAMS:
        with pytest.raises(InputError, match=r"`annotations`.*`columns`"):
            read_layer(path)
    else:
        np.testing.assert_array_equal(read_layer(path), layouts.expected)


def test_label_rows_round_trip(file):
    text = "Sample,note,a,b,c\nLabel,,WT,KO,KO\nBatch,,1,1,2\ng1,x,1.5,2,3\ng2,y,4,NA,6\n"
    layer = read_annotated_layer(file(text))
    assert layer["feature"].values.tolist() == ["g1", "g2"]
    assert layer["sample_note"].values.tolist() == [["WT", "1"], ["KO", "1"], ["KO", "2"]]
    assert write_table(layer) == text


def test_row_of_dashes_is_skipped(file):
    text = "Sample,note,a,b\n,-,-,-\nLabel,,0,1\ng1,x,1.5,2\n,-,-,-\ng2,y,4,6\n"
    assert read_layer(file(text))["feature"].values.tolist() == ["g1", "g2"]


def test_unnamed_labels_in_last_column(file):
    layer = read_layer(file("a,b,\n1.5,2,g1\n3,4,g2\n"))
    assert_layer_equal(layer, pd.DataFrame([[1.5, 2], [3, 4]], ["g1", "g2"], ["a", "b"]))


def test_reader_rejects_silac_channels_without_ratios(file):
    names = [f"Intensity{label}{name}" for name in ("", " a", " b") for label in ("", " L", " H")]
    text = "\t".join(["Protein IDs", *names]) + "\nP1" + "\t5" * 9 + "\n"
    with pytest.raises(InputError, match="'Intensity L', 'Intensity H'; set `columns`"):
        read_layer(file(text))


def test_numeric_annotations_keep_their_text(file):
    text = "id,PubChem,m/z,a,b\ng1,007,100.10,1.5,2\ng2,12345678901234567890,200.00,4,NA\n"
    assert write_table(read_annotated_layer(file(text))) == text


@pytest.mark.parametrize("index_name", ["Sample", "SampleID"])
@pytest.mark.parametrize("level_sd", [0, 3])
def test_many_samples_in_rows(file, index_name, level_sd):
    rng = np.random.default_rng(0)
    values = rng.normal(20, 1, (100, 8)) + rng.normal(0, level_sd, 8)
    table = pd.DataFrame(values, [f"P{n:03}" for n in range(100)], list("HJKLUVWX"))
    assert_layer_equal(read_layer(file(table.to_csv(index_label=index_name))), table.T)


def test_features_named_by_mass_in_columns(file):
    table = ProgramLayouts(seed=0).expected.set_axis([f"mz_{101.5 + 7 * n}" for n in range(36)])
    assert_layer_equal(read_layer(file(table.T.to_csv())), table)


def test_undecided_orientation_names_the_setting(file):
    table = pd.DataFrame(
        np.random.default_rng(0).normal(size=(4, 12)), [*"wxyz"], [*"ABCDEFGHIJKL"]
    )
    with pytest.raises(InputError, match=r"rows \('w', 'x'.*columns \('A', 'B'.*`orientation`"):
        read_layer(file(table.to_csv()))
    assert_layer_equal(read_layer(file(table.to_csv()), orientation="features-in-rows"), table)


def test_two_equal_measures_name_the_setting(file):
    text = "id,a Area,b Area,a Intensity,b Intensity\ng1,1,2,3,4\ng2,5,6,7,8\n"
    with pytest.raises(InputError, match=r"'Area', 'Intensity'; set `columns`"):
        read_layer(file(text))
    assert read_layer(file(text), columns="*Area*").values.tolist() == [[1, 2], [5, 6]]


@pytest.mark.parametrize("word", ["total", "RT", "base", "Reference", "30 min"])
def test_vocabulary_word_in_sample_names(file, word):
    table = ProgramLayouts(seed=0).expected.rename(columns=lambda x: x.replace("liver", word))
    for pattern in ("{}", "Intensity {}", "{} Peak area"):
        named = table.rename(columns=pattern.format).assign(Score=np.arange(len(table)) % 7)
        np.testing.assert_array_equal(read_layer(file(named.to_csv())), table)


@pytest.mark.parametrize(
    ("text", "samples", "values"),
    [
        ("Accession,101,102\nP1,1,2\nP2,3,4\n", ["101", "102"], [[1, 2], [3, 4]]),
        ("x,101,102\nP1,1.5,2.5\nP2,3.5,4\n", ["101", "102"], [[1.5, 2.5], [3.5, 4]]),
        (
            "id;a;b\nP1;5 247,2;1 300\nP2;12 000,5;4,5\n",
            ["a", "b"],
            [[5247.2, 1300], [12000.5, 4.5]],
        ),
        (
            "id,Ctrl 0,Ctrl 1\nPC 34 1 2,1,2\nPC 36 2 2,3,4\n",
            ["Ctrl 0", "Ctrl 1"],
            [[1, 2], [3, 4]],
        ),
        (
            "Protein IDs\tIntensity a\tIntensity b\tReverse\nP1\t1\t2\t\nP2\t3\t4\t\n",
            ["a", "b"],
            [[1, 2], [3, 4]],
        ),
    ],
)
def test_small_tables(file, text, samples, values):
    layer = read_layer(file(text))
    assert (layer["sample"].values.tolist(), layer.values.tolist()) == (samples, values)


@pytest.mark.parametrize("index", [pd.RangeIndex(3), pd.Index([7157, 672, 4609])])
def test_parquet_with_unnamed_integer_index(file, index):
    table = pd.DataFrame({"a": [5, 0, 9], "b": [7, 2, 9007199254740993]}, index)
    layer = read_annotated_layer(file(table.to_parquet()))
    assert_layer_equal(layer["value"], table.rename(str).astype(float))
    assert write_table(layer) == table.to_csv()
    layer = read_layer(file(table.reset_index(names="gene_id").to_parquet()))
    assert_layer_equal(layer, table.rename(str).astype(float))


def test_workbook_sheets(file):
    table = ProgramLayouts(seed=0).expected
    metadata = pd.DataFrame({"group": "a", "batch": 1, "age": range(6)}, table.columns)

    def write_workbook(**sheets):
        with pd.ExcelWriter(book := io.BytesIO()) as writer:
            for name, sheet in sheets.items():
                sheet.to_excel(writer, sheet_name=name)
        return file(book.getvalue())

    assert_layer_equal(read_layer(write_workbook(metadata=metadata, data=table)), table)
    path = write_workbook(metadata=metadata, raw=table * 2, data=table)
    with pytest.raises(InputError, match=r"'raw', 'data' all hold tables.*`sheet`"):
        read_layer(path)
    assert_layer_equal(read_layer(path, sheet="Data"), table)
    with pytest.raises(InputError, match="sheet 'other' not found among 'metadata'"):
        read_layer(path, sheet="other")


@pytest.mark.parametrize("index_name", ["gene", "Patient ID"])
def test_source_text_round_trips(file, index_name):
    text = f"{index_name},a,b,c\nx,12345678901,9007199254740993,<0.05\ny,ND,12345678901.5,> 40\n"
    assert write_table(read_annotated_layer(file(text))) == text


def test_censored_cells_skip_row_parser(file, monkeypatch):
    monkeypatch.delattr("gapmend.storage.formats.layers.table_body.BodyParser.parse_rows")
    layer = read_layer(file("id,a,b\ng1,1.5,<LOD\ng2,<0.5,3\n"))
    np.testing.assert_array_equal(layer["detection_limit"], [[np.nan, np.inf], [0.5, np.nan]])


@pytest.mark.parametrize(("row_count", "expected"), [(3, ["A", "B"]), (40, ["A", "B", "SD"])])
def test_short_statistic_name_is_a_sample_only_if_values_confirm_it(tmp_path, row_count, expected):
    rng, path = np.random.default_rng(0), tmp_path / "layer.csv"
    values = rng.normal(20, 2, (row_count, 1)) + rng.normal(0, 0.3, (row_count, 3))
    pd.DataFrame(values, [f"g{n}" for n in range(row_count)], ["A", "B", "SD"]).to_csv(path)
    for columns, samples in (({}, expected), ({"columns": "*"}, ["A", "B", "SD"])):
        layer = read_layer(path, orientation="features-in-rows", **columns)
        assert layer["sample"].values.tolist() == samples
