"""Distance matrix layouts, sentinels and errors, and Newick trees."""

import gzip
import io

import fsspec
import numpy as np
import pandas as pd
import pytest
from distance_files import CSV, LOWER, MATRIX, MEGA, NEXUS, VARIANTS

from gapmend.imputation import InputError
from gapmend.imputation.schema import MissingReason
from gapmend.storage import read_distances, read_tree

nan = np.nan


def assert_matrix(distance, names="ABCD", values=MATRIX):
    assert distance["taxon"].values.tolist() == list(names)
    np.testing.assert_array_equal(distance, values)


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_give_equal_matrices(file, variant):
    assert_matrix(read_distances(file(VARIANTS[variant])))


def test_reader_accepts_workbooks_compression_and_urls(file):
    workbook = io.BytesIO()
    pd.DataFrame(MATRIX, [*"ABCD"], [*"ABCD"]).to_excel(workbook, startrow=2, startcol=1)
    assert_matrix(read_distances(file(workbook.getvalue(), "matrix.xlsx")))
    assert_matrix(read_distances(file(gzip.compress(LOWER.encode()), "matrix[1].dis.gz")))
    for name in ("matrix.dis.xz", "matrix.dis.bz2", "matrix.zip"):
        with fsspec.open(f"memory://{name}", "wt", compression="infer") as stream:
            stream.write(LOWER)
        assert_matrix(read_distances(f"memory://{name}"))


@pytest.mark.parametrize(
    ("names", "template"),
    [
        (["1", "2", "30", "007"], "{} "),
        (["Homo sap", "Pan trog", "Strain 1", "Strain 2"], "{:10}"),
        (["Strain 1", "Strain 2", "Strain 3", "Strain 4"], "{:10}"),
        (["Abcdefghij", "Abcdefghi1", "Abcde ghi2", "Abcdefghi3"], "{:10}"),
        (["Homo sapiens sapiens", "O'Brien (2)", "Müller", "NA"], "{} "),
    ],
)
def test_phylip_names_are_split(file, names, template):
    rows = ["", "0.1", "-1.0 0.4", "0.3 0.5 0.6"]
    lines = (f"{template.format(name)}{row}\n" for name, row in zip(names, rows, strict=True))
    text = "4\n" + "".join(lines)
    for encoding in ("utf-8", "cp1252"):
        assert_matrix(read_distances(file(text.encode(encoding))), names)


def test_r_column_names_match_row_names(file):
    distance = read_distances(file('"","a.b","X1"\n"a-b",0,2\n"1",2,0\n'))
    assert_matrix(distance, ["a-b", "1"], [[0, 2], [2, 0]])


@pytest.mark.parametrize(
    ("text", "name", "format", "expected", "reason"),
    [
        ("A\nB 0.5\nC 9.0 0.2", "x.mldist", None, nan, MissingReason.TOO_FAR_OR_NO_OVERLAP),
        ("A\nB 5\nC 9 2", "snps.phy", None, 9, MissingReason.OBSERVED),
        ("A\nB 0.5\nC 9.0 0.2", "x.phy", "iqtree", nan, MissingReason.TOO_FAR_OR_NO_OVERLAP),
        ("A\nB 0.5\nC -1 0.2", "x.phy", None, nan, MissingReason.TOO_FAR_OR_NO_OVERLAP),
        ("A\nB 0.5\nC Inf 0.2", "x.phy", None, nan, MissingReason.TOO_FAR),
        ("A\nB 0.5\nC 1 0.2", "x.phy", None, 1, MissingReason.OBSERVED),
        ("A\nB 0.5\nC 1 0.2", "x.phy", "mash", nan, MissingReason.TOO_FAR),
        ("A\nB 80\nC 95 90", "snps.phy", None, 95, MissingReason.OBSERVED),
        ("a a.fa\nb b.fa\t99.5\nc 1.fa\t97.5\tNA", "x.txt", None, 0.025, MissingReason.OBSERVED),
        ("a.fa\nb.fa\t99.50\nc.fa\t0.00\t98.00", "x.txt", None, nan, MissingReason.TOO_FAR),
        ("a.fa\nb.fa\t100.00\nc.fa\t1.50\t2.00", "x.txt", None, 0.015, MissingReason.OBSERVED),
    ],
)
def test_sentinel_depends_on_program(file, text, name, format, expected, reason):
    pair = read_distances(file(f"3\n{text}\n", name), format)[2, 0]
    np.testing.assert_equal(pair.item(), expected)
    assert pair["reason"] == reason


def test_absent_pair_is_censored_only_if_compared(file):
    rows = ["q 1.fa\tr1.fa\t99\t9\t10", "./q 1.fa\tr2.fa\t98\t9\t10", "q2.fa\tr1.fa\t90\t9\t10"]
    distance = read_distances(file("\n".join(rows)))
    assert distance.loc["r2.fa", "q 1.fa"] == 0.02
    assert distance["reason"].loc["q2.fa", "r2.fa"] == MissingReason.TOO_FAR
    assert distance["reason"].loc["q2.fa", "q 1.fa"] == MissingReason.NOT_COMPARED


def test_reciprocal_identities_are_averaged(file):
    assert read_distances(file("a\tb\t99\t9\t10\nb\ta\t98\t9\t10\n"))[0, 1] == 0.015


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        (" \n\n", "empty"),
        (b"\x1f\x8b\x08\0\0\0\xff\x00\x81", "not a text file"),
        (LOWER + LOWER, "line 6: .* a second matrix"),
        (LOWER.replace("0.4", "oops"), "line 4, 'C' to 'B': 'oops' is not a number"),
        (LOWER.replace("0.4", "0.4 0.7"), "line 4: 'C' has 3 distances; expected 2"),
        (LOWER.replace(" 0.6", ""), "line 5: 'D' has 2 distances"),
        (LOWER.replace("D", "A"), "repeated: 'A'"),
        ("5" + LOWER[1:], "declares 5 taxa"),
        ("999999999" + LOWER[1:], "past the limit"),
        ("2 4\nA ACGT\nB ACGA\n", "an alignment"),
        ("3\nA\nB 99.5\nC 97.5 98.1\n", "percent identities"),
        (CSV.replace("0.3\n", "0.9\n"), "'A' to 'D' is 0.9, but 0.3"),
        (CSV.replace("\nD,", "\nE,"), "only the columns: 'D', 'E'"),
        (CSV.replace("0,0.6\n", "0,0.6,7\n"), "line 4 has more"),
        ("0,5,9\n5,0,7\n9,7,0\n", "has no names"),
        (CSV.replace("0.1", "-0.002"), "'A' to 'B' is -0.002: write 0"),
        ("a,b,similarity\nA,B,0.98\n", "convert them to distances"),
        ("a,b,dist\nHomo,Pan,1\nhomo,Pongo,2\n", "'Homo', 'homo' may be one taxon"),
        (CSV + CSV, "line 6"),
        ("a,b,d\nA,B,1\nA,B,2\n", "line 2: .* a different value"),
        (NEXUS + "matrix A 0 B .1 0;", "has 5 entries"),
        (NEXUS + "end; begin distances; end;", "2 DISTANCES blocks"),
        (NEXUS.replace("= 4", "= 40000000"), "past the limit"),
        (MEGA.format("") + "0.1 0.2", "need 6 distances"),
    ],
)
def test_invalid_file_error_names_file_and_cause(file, text, message):
    with pytest.raises(InputError, match=f"input.txt: .*{message}") as raised:
        read_distances(file(text))
    assert "\n" not in str(raised.value)


def test_unreadable_location_is_rejected(tmp_path, file):
    for location, message in [
        (tmp_path / "absent", "no such file"),
        (tmp_path, "is a directory"),
        (file("plain", "x.gz"), "cannot be read"),
        ("unheard-of://user:secret@host/x?token=secret", "^unheard-of://host/x: cannot open"),
    ]:
        with pytest.raises(InputError, match=message):
            read_distances(location)


def test_size_limit_applies_after_decompression(file, monkeypatch):
    monkeypatch.setattr("gapmend.storage.filesystem.streams.MAX_IN_MEMORY_BYTES", 1000)
    for path in (file(b" " * 2000), file(gzip.compress(b" " * 2000), "small.gz")):
        with pytest.raises(InputError, match="exceeds the limit"):
            read_distances(path)


def test_read_tree_preserves_names_and_rejects_invalid_files(file):
    tree = read_tree(file("[&U] (a_1:1e-3,'O''Brien (2)':-0.5,\n(007,NA)90)\n"))
    assert [tip.name for tip in tree.tips()] == ["a_1", "O'Brien (2)", "007", "NA"]
    assert tree.children[1].length == -0.5
    for text, message in [("(a,b);(a,c);", "2 trees"), ("((a,b);", "Newick"), ("a", "bracket")]:
        with pytest.raises(InputError, match=message):
            read_tree(file(text))


def test_read_distances_rejects_alignment(file):
    with pytest.raises(InputError, match="use read_alignment"):
        read_distances(file(">a\nACGT\n>b\nACGA\n>c\nACGG\n"))
