"""Clustal, aligner annotations, NEXUS site commands, and non-gene files in a directory."""

import gzip

import numpy as np
import pytest
from samples import format_fasta, get_sequences

from gapmend.imputation import InputError
from gapmend.imputation.alignment_schema import as_alignment
from gapmend.storage import read_alignment
from gapmend.storage.formats.phylo_input import read_phylo_input

SEQUENCE = "ACGTTGCAAGCT"
NEXUS = (
    "#NEXUS\nbegin data; dimensions ntax=2 nchar=12; format datatype=dna; {}\n"
    f"matrix a {SEQUENCE} b {SEQUENCE}; end;\n{{}}"
)


def simulate_genes(lengths=(120, 200, 90)):
    rng = np.random.default_rng(0)
    return [{x: "".join(rng.choice([*"ACGT"], length)) for x in "abcd"} for length in lengths]


@pytest.mark.parametrize(
    "title", ["CLUSTAL W (1.83) multiple sequence alignment", "MUSCLE (3.8) multiple alignment"]
)
def test_clustal_blocks_are_joined(file, title):
    text = f"{title}\n\n\na   ACGT 4\n007 AC-T 3\n    ** *\n\na   GG 6\n007 GA 5\n    *.\n"
    assert get_sequences(read_alignment(file(text))) == {"a": "ACGTGG", "007": "AC-TGA"}
    with pytest.raises(InputError, match="duplicate taxa"):
        read_alignment(file(f"{title}\n\na ACGT\na ACGA\nb ACGG\n"))


def test_aligner_annotations_are_removed_and_counted(file):
    alignment = read_alignment(file(">_R_a\nAC!!\n>b\nACGT\n>_R_b\nACG!\n"))
    assert get_sequences(alignment) == {"a": "AC--", "b": "ACGT", "_R_b": "ACG-"}
    assert alignment.attrs["notes"] == [
        "MAFFT prefixes (_R_) removed from names: 1.",
        "MACSE frameshifts (!) read as gaps: 3.",
    ]


@pytest.mark.parametrize(
    ("data_commands", "extra_blocks", "expected"),
    [
        ("eliminate 1-3 12;", "", SEQUENCE[3:11]),
        ("", "begin mrbayes; exclude 1 - 3; exclude 12; end;", SEQUENCE[3:11]),
        ("", "begin mrbayes; charset x=3-.\\3; exclude all; include x; end;", SEQUENCE[2::3]),
        ("eliminate 1;", "begin paup; exclude 2; include 1-4 / only; end;", SEQUENCE[1:4]),
        ("", "begin paup; exclude uninf; end;", SEQUENCE),
        ("", "begin assumptions; exset * none = ; end;", SEQUENCE),
    ],
)
def test_excluded_sites_are_dropped(file, data_commands, extra_blocks, expected):
    path = file(NEXUS.format(data_commands, extra_blocks))
    for alignment in (read_phylo_input(path), as_alignment(read_alignment(path))):
        assert get_sequences(alignment)["a"] == expected


def test_partition_ranges_include_excluded_sites(file):
    path, partitions = file(NEXUS.format("eliminate 1-4;", "")), file("x=1-6\ny=7-12", "genes")
    alignment = read_phylo_input(path, None, partitions)
    assert "".join(alignment["gene"].values) == "xxyyyyyy"


@pytest.mark.parametrize(
    ("commands", "expected"),
    [
        ("sets; charpartition genes = x: 1-4, 'y z':5-.;", "xxxxyyyyyyyy"),
        ("sets; charpartition p = u:1-12; charpartition * q = x:1-12\\2, y:2-12\\2;", "xy" * 6),
        ("sets; charset x=1-4; charset y=5-12; charpartition m = GTR{1,2}:x, GTR:y{2};", "xxxxy"),
        ("sets; charset u=1-2; charset v=3-4; charpartition p = x: u v, y: 5-12;", "xxxxy"),
        ("sets; charset x=1-4; charpartition p = u:1-12; charpartition q = v:1-12;", "xxxxo"),
        (
            "mrbayes; charset x=1-4; charset y=5-12; charset z=1; partition p=2:x,y;"
            "partition q=1:all; set partition=p;",
            "xxxxy",
        ),
    ],
)
def test_charpartition_defines_genes(file, commands, expected):
    alignment = read_alignment(file(NEXUS.format("", f"begin {commands} end;")))
    assert "".join(name[0] for name in alignment["gene"].values) == expected.ljust(12, expected[-1])


def test_multiple_charpartitions_require_selection(file):
    sets = "begin sets; charpartition p = u:1-12; charpartition q = v:1-12; end;"
    path = file(NEXUS.format("", sets))
    with pytest.raises(InputError, match="--partitions"):
        read_alignment(path)
    assert set(read_alignment(path, file("charpartition r = w: all;", "w"))["gene"].values) == {"w"}


@pytest.mark.parametrize("contents", [b"", b" \n", b">a\n>b\n", b"2 0\na\nb\n"])
def test_empty_gene_files_are_skipped_and_listed(file, tmp_path, contents):
    file(">a\nACGT\n>b\nACGA\n", "one.fa")
    file(contents, "two.fa")
    file(gzip.compress(contents), "zip.fa.gz")
    alignment = read_alignment(tmp_path)
    assert set(alignment["gene"].values) == {"one"}
    assert alignment.attrs["notes"] == ["Skipped empty files: 'two.fa', 'zip.fa.gz'."]


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1), (0, 1)])
@pytest.mark.parametrize("trimmed_sites", [0, 15])
def test_concatenation_file_is_skipped(file, tmp_path, order, trimmed_sites):
    genes = simulate_genes()
    for index, gene in enumerate(genes):
        file(format_fasta(gene), f"gene{index}.fa")
    expected = get_sequences(read_alignment(tmp_path))
    concatenated = {x: "".join(genes[index][x][trimmed_sites:] for index in order) for x in "dcba"}
    for name in ("all.fa", "all.fasta"):
        file(format_fasta(concatenated), name)
    alignment = read_alignment(tmp_path)
    assert get_sequences(alignment) == expected
    assert "concatenations of the other files: 'all.fasta', 'all.fa'" in alignment.attrs["notes"][0]


def test_concatenation_with_extra_genes_is_rejected(file, tmp_path):
    genes = simulate_genes()
    file(format_fasta(genes[0]), "gene0.fa")
    file(format_fasta(genes[1]), "gene1.fa")
    file(format_fasta({x: "".join(gene[x] for gene in genes) for x in "abcd"}), "all.fa")
    with pytest.raises(InputError, match=r"'all\.fa' duplicates the sequences"):
        read_alignment(tmp_path)


def test_long_gene_is_not_classified_as_concatenation(file, tmp_path):
    for index, gene in enumerate(simulate_genes((100, 200, 300))):
        file(format_fasta(gene), f"gene{index}.fa")
    assert read_alignment(tmp_path).sizes["site"] == 600
