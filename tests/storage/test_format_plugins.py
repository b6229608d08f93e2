"""Distance and alignment formats that another installed package provides."""

import gzip
import json

import numpy as np
import pytest
from distance_files import CSV, MATRIX
from samples import get_sequences

from gapmend.imputation import InputError
from gapmend.imputation.schema import MissingReason
from gapmend.storage import read_alignment, read_distances
from gapmend.storage.formats.phylo_input import read_phylo_input

MODULE = """
import json

import numpy as np
import pandas as pd

from gapmend.storage.extension import FileFormat


def read_json_matrix(file):
    content = json.load(file)
    taxa = content["taxa"]
    return pd.DataFrame(content["distances"], taxa, content.get("columns", taxa))


def read_stockholm(file):
    sequences = {}
    for line in file.read().decode().splitlines():
        if line.strip() and not line.startswith(("#", "//")):
            name, residues = line.split()
            sequences[name] = sequences.get(name, "") + residues
    return sequences


def read_npy(file):
    return pd.DataFrame(np.load(file))


def sniff_faulty(head):
    if head.startswith(b"crash"):
        raise RuntimeError("first line\\nsecond line")
    return head.startswith(b"list")


JSON_MATRIX = FileFormat(lambda head: head.startswith(b'{"taxa"'), read_json_matrix)
NPY = FileFormat(lambda head: head.startswith(b"\\x93NUMPY"), read_npy)
FAULTY = FileFormat(sniff_faulty, lambda file: [])
STOCKHOLM = FileFormat(lambda head: head.startswith(b"# STOCKHOLM"), read_stockholm)
"""
ENTRY_POINTS = """
[gapmend.distance_formats]
json = example_formats:JSON_MATRIX
npy = example_formats:NPY
faulty = example_formats:FAULTY

[gapmend.alignment_formats]
stockholm = example_formats:STOCKHOLM
"""
STOCKHOLM = "# STOCKHOLM 1.0\n\na ACGT\nb AC-T\n\na GG\nb GA\n//\n"
SEQUENCES = {"a": "ACGTGG", "b": "AC-TGA"}


@pytest.fixture(autouse=True)
def installed_plugins(install_plugins):
    install_plugins("example_formats", MODULE, ENTRY_POINTS)


def format_json(distances=MATRIX, taxa="ABCD", **extra):
    return json.dumps({"taxa": list(taxa), "distances": distances, **extra})


@pytest.mark.parametrize("read", [read_distances, read_phylo_input])
def test_distance_plugin_is_detected(file, read):
    distances = read(file(gzip.compress(format_json().encode()), "matrix.json.gz"))
    np.testing.assert_array_equal(distances, MATRIX)
    assert distances["taxon"].values.tolist() == list("ABCD")
    assert distances.attrs["format"] == "json"
    assert distances["reason"][0, 2] == MissingReason.MISSING


def test_binary_distance_plugin_is_detected(tmp_path):
    np.save(tmp_path / "matrix.npy", MATRIX)
    np.testing.assert_array_equal(read_phylo_input(tmp_path / "matrix.npy"), MATRIX)


@pytest.mark.parametrize("read", [read_alignment, read_phylo_input])
def test_alignment_plugin_is_detected(file, read):
    alignment = read(file(STOCKHOLM), partitions=file("x = 1-4\ny = 5-6", "genes"))
    assert get_sequences(alignment) == SEQUENCES
    assert "".join(alignment["gene"].values) == "xxxxyy"
    assert alignment.attrs["format"] == "stockholm"
    with pytest.raises(InputError, match=r"alignment \(stockholm\); use read_alignment"):
        read_distances(file(STOCKHOLM))


def test_format_selects_plugin_without_sniffing(file, tmp_path):
    gene = file(STOCKHOLM.partition("\n")[2], "gene.aln")
    for read in (read_alignment, read_phylo_input):
        for location in (gene, tmp_path):
            assert get_sequences(read(location, format="stockholm")) == SEQUENCES
    for read in (read_distances, read_phylo_input):
        np.testing.assert_array_equal(read(file(" " + format_json()), "json"), MATRIX)
    with pytest.raises(InputError, match=r"unknown format 'xml'.* json, npy.* stockholm"):
        read_phylo_input(gene, "xml")


def test_builtin_format_bypasses_plugins(file):
    np.testing.assert_array_equal(read_distances(file(CSV)), MATRIX)
    np.testing.assert_array_equal(read_phylo_input(file("crash" + CSV), "table"), MATRIX)


def test_measure_and_cutoff_apply_to_plugin_result(file):
    path = file(format_json([[100, 98], [98, 100]], "ab"))
    assert read_distances(path, "similarity")[0, 1] == 0.02
    assert read_distances(file(format_json()), cutoff=0.7)["reason"][0, 2] == MissingReason.TOO_FAR


def test_plugin_columns_are_matched_by_name(file):
    text = format_json([row[::-1] for row in MATRIX], columns=list("DCBA"))
    np.testing.assert_array_equal(read_distances(file(text)), MATRIX)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (format_json([[0, 1], [2, 0]], "ab"), "not symmetric"),
        (format_json(taxa="ABCA"), "taxa.*'A'"),
        (format_json(columns=list("ABCE")), "only the columns: 'D', 'E'"),
        (format_json([], ""), "the matrix is empty"),
        (format_json([[0, "x"], ["x", 0]], "ab"), "plugin format 'json': could not convert"),
        (format_json()[:-5], "plugin format 'json': Expecting"),
        ("list", "plugin format 'faulty': read must return a DataFrame; got <class 'list'>"),
        ("crash", "plugin format 'faulty': first line second line"),
        (STOCKHOLM.replace("GA", "J1"), "'b', site"),
        (STOCKHOLM.replace("b GA", "b G A"), "plugin format 'stockholm': too many values"),
        ("# STOCKHOLM 1.0\n//\n", "alignment is empty"),
    ],
)
def test_plugin_failure_is_one_line_input_error(file, text, message):
    with pytest.raises(InputError, match=f"input.txt: .*{message}") as raised:
        read_phylo_input(file(text))
    assert "\n" not in str(raised.value)
