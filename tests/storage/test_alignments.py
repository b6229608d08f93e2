"""Alignment formats, partitions and gene directories."""

import gzip

import numpy as np
import pytest
from samples import format_fasta, get_sequences

from gapmend.imputation import InputError
from gapmend.storage import read_alignment
from gapmend.storage.formats.phylo_input import read_phylo_input

SEQUENCES = {"a_1": "ACGTACGTAC-T", "007": "ACGAACGTACGT", "Müller": "ACGANNGTTCGT"}
A, B, C = SEQUENCES.values()
NEXUS = "#NEXUS\nbegin data; dimensions ntax=3 nchar=12; format datatype=dna {}; matrix\n{};end;\n"
FASTA = format_fasta(SEQUENCES)


@pytest.mark.parametrize(
    "contents",
    [
        FASTA,
        FASTA.replace("\n", "\r\n").encode("utf-16"),
        FASTA.replace("\n", "\r").encode("cp1252"),
        f"\ufeff\n; comment\n>a_1 a 'gene\n{A[:5].lower()}\n{A[5:]}\n\n> 007\n{B} \n>Müller\n{C}",
        f">a_1\n{A}\n>007\n...A......G.\n>Müller\n...ANN..T.G.\n",
        f" 3 12\na_1 {A}\n007\t{B}\nMüller  {C}\n",
        f"3 12\na_1       {A[:6]}\n{A[6:]}\n007       {B[:6]} {B[6:]}\nMüller\n{C}\n",
        f"3 12 I\na_1 {A[:6]}\n007 {B[:6]}\nMüller {C[:6]}\n\n{A[6:]} 12\n{B[6:]}\n{C[6:]}\n",
        f"3 12\na_1 {A[:6]}\n007 {B[:6]}\nMüller {C[:6]}\n\n"
        f"a_1 {A[6:]}\n007 {B[6:]}\nMüller {C[6:]}",
        NEXUS.format("", f"[a [nested] comment] a_1 {A[:3]} {A[3:]}\n'007'\n{B}\nMüller {C}\n"),
        NEXUS.format(
            "interleave gap=! matchchar=.",
            f"a_1 ACGTAC\n007 ...A..\nMüller {C[:6]}\n\na_1 GTAC!T\n007 ....G.\nMüller {C[6:]}\n",
        ),
    ],
)
def test_layouts_give_equal_sequences(file, contents):
    alignment = read_phylo_input(file(contents))
    assert get_sequences(alignment) == SEQUENCES
    assert alignment.attrs["alphabet"] == "dna"


def test_strict_names_allow_spaces_and_no_separator(file):
    sequences = get_sequences(read_alignment(file(f"2 12\nHomo sap 1{A}\nPan       {B}\n")))
    assert sequences == {"Homo sap 1": A, "Pan": B}


def test_dot_is_gap_if_matches_are_explicit(file):
    assert get_sequences(read_alignment(file(">a\nACGT\n>b\nAC.T\n")))["b"] == "AC.T"


def test_square_alignment_is_distinguished_from_matrix(file):
    rows = "".join(f"t{n} ACGT\n" for n in range(4))
    assert "site" in read_phylo_input(file("4 4\n" + rows)).dims
    assert "taxon_b" in read_phylo_input(file("2 2\na 0 1\nb 1 0\n")).dims


def test_protein_alphabet_and_multistate_sites(file):
    assert read_alignment(file(">a\nMKLN*\n>b\nMKXQE\n")).attrs["alphabet"] == "protein"
    multistate = NEXUS.format("", f"a {{A G}}{A[1:]} b (CT){B[1:]} c {C}")
    assert [row[0] for row in get_sequences(read_alignment(file(multistate))).values()] == [
        "?",
        "?",
        "A",
    ]


@pytest.mark.parametrize(
    ("partitions", "expected_genes", "expected_note"),
    [
        ("DNA, x = 1-6\nGTR+G{1,2}, y = 7 - 12 # last\n", "xxxxxxyyyyyy", None),
        ("DNA, x = 1-12\\3, 2-12\\3\nDNA, y = 3-12\\3\n", "xxyxxyxxyxxy", None),
        ("x = 2-4, 9;\n", "oxxxooooxooo", "form a separate one: 8"),
        (
            "#nexus\nbegin sets;\ncharset x = 1-.\\2;\nCHARSET 'y'=2-12\\2;\nend;",
            "xyxyxyxyxyxy",
            None,
        ),
        (
            "charset x = 1-3; charset y = DNA, 4-12; charset all = x y;",
            "xxxyyyyyyyyy",
            "shared sites from 'all'",
        ),
    ],
)
def test_partitions_assign_genes(file, partitions, expected_genes, expected_note):
    alignment = read_alignment(file(FASTA), file(partitions, "genes"))
    assert "".join(name[0] for name in alignment["gene"].values) == expected_genes
    matches = [expected_note in note for note in alignment.attrs["notes"]]
    assert matches == [True] * bool(expected_note)


def test_partition_file_overrides_charsets(file):
    sets = "begin sets; charset x = 1-4; charset y = 5-12; end;"
    path = file(NEXUS.format("", f"a {A} b {B} c {C}") + sets)
    assert set(read_alignment(path)["gene"].values) == {"x", "y"}
    assert set(read_alignment(path, file("z = 1-12", "genes"))["gene"].values) == {"z"}


def test_default_exset_masks_sites(file):
    sets = "begin assumptions; charset x = 1-2; exset other = 5; exset * bad = x 12; end;"
    alignment = read_alignment(file(NEXUS.format("", f"a {A} b {B} c {C}") + sets))
    assert get_sequences(alignment)["b"] == f"--{B[2:11]}-"
    assert alignment.attrs["format"] == "NEXUS with 3 sites excluded"


def test_gene_directory_is_concatenated(file, tmp_path):
    file(">a\nAAAA\n>b\nCCCC\n", "one.fasta")
    file(gzip.compress(b"2 3\nc GGG\nb TTT\n"), "two.v2.phy.gz")
    file("notes", "README.txt")
    file(b"\0", "._one.fasta")
    alignment = read_alignment(tmp_path)
    assert get_sequences(alignment) == {"a": "AAAA---", "b": "CCCCTTT", "c": "----GGG"}
    assert alignment["gene"].values.tolist() == ["one"] * 4 + ["two.v2"] * 3
    assert "'README.txt'" in alignment.attrs["notes"][0]


@pytest.mark.parametrize(
    ("second_gene", "message"),
    [
        (">A\nACGT\n>b\nACGT\n", "'a' and 'A' may be one taxon"),
        (">a|2\nACGT\n>b|2\nACGT\n", "no taxon is in two files"),
        (">a\nACGT\n>b\nACG\n", r"two\.fa: 'b' ends at site 3"),
    ],
)
def test_invalid_gene_directory_is_rejected(file, tmp_path, second_gene, message):
    file(f">a\n{'ACGT' * 20}\n>b\n{'ACGT' * 20}\n", "one.fa")
    file(second_gene, "two.fa")
    with pytest.raises(InputError, match=message):
        read_alignment(tmp_path)


@pytest.mark.parametrize(
    ("contents", "partitions", "message"),
    [
        (FASTA.replace("TTC", "TJC"), None, "'Müller', site 9: 'J' is not a DNA symbol"),
        (FASTA.replace("TTC", "T\u2013C"), None, "'Müller', site 9"),
        (FASTA.replace("TTC", "TC"), None, "'Müller' ends at site 11, and 'a_1' at site 12"),
        (FASTA + f">007 again\n{A}\n", None, "duplicate taxa: '007'"),
        ("# STOCKHOLM 1.0\n\na ACGT\n//\n", None, "convert it to FASTA"),
        (">a\n>b\n", None, "alignment is empty: 2 taxa, 0 sites"),
        (f"2 12\na {A}\nb {B[1:]}\n", None, "'b' has 11 sites"),
        ("20000 90000000\na A\n", None, "exceeds the limit"),
        (NEXUS.format("", f"a {A} b {B}"), None, "2 taxa, but NTAX is 3"),
        (NEXUS.format("datatype=standard", "a 01"), None, "DATATYPE is standard"),
        ("2\na 0 1\nb 1 0\n", None, "unknown alignment format"),
        (FASTA, "DNA, x = 1-13", "genes: 'x' has 1-13; expected sites from 1 to 12"),
        (FASTA, "DNA, x 1-12", "line 1"),
        (FASTA, "x = 1-2\nx = 3-4", "duplicate partition 'x'"),
        (FASTA, "x = 1:4", "expected a range"),
    ],
)
def test_invalid_alignment_is_rejected(file, contents, partitions, message):
    with pytest.raises(InputError, match=message):
        read_alignment(file(contents), partitions and file(partitions, "genes"))


def test_corrupt_alignment_is_read_or_rejected(file):
    rng, outcomes = np.random.default_rng(0), set()
    nexus = NEXUS.format("matchchar=.", f"a {A}\nb {B}\nc {C}") + "begin sets;charset x=1-9\\2;end;"
    for text in [FASTA, f"2 12\na {A}\nb {B}\n", nexus] * 150:
        characters = list(text)
        for index in rng.integers(len(text), size=2):
            characters[index] = rng.choice([*"\n ;=>'[(0.-\\A", ""])
        try:
            outcomes.add(read_phylo_input(file("".join(characters))).dims[1])
        except InputError:
            outcomes.add("rejected")
    assert {"site", "rejected"} <= outcomes
