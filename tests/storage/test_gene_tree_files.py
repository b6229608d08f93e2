import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skbio import TreeNode

from gapmend.imputation import InputError
from gapmend.storage.formats.gene_trees import (
    is_gene_tree_data,
    is_gene_tree_directory,
    parse_gene_trees,
    read_gene_trees,
)
from gapmend.storage.formats.newick import format_newick

NEWICK = "((a:1,b:2)90:0.5,c_1,d);\n(a,(d,c_1)75);\n"
NEXUS = """#NEXUS
[a comment; with a semicolon]
Begin taxa; dimensions ntax=4; taxlabels a b c_1 d; End;
Begin trees;
  Translate 1 a, 2 b, 3 'c_1', 90 d;
  tree one = [&U] ((1:1,2[&rate={1,2}]:2)90:0.5,3,90);
  TREE * 'gene; two' [&lnP=-1] = (1,(90,3)75);
End;"""


@pytest.mark.parametrize(
    "data",
    [
        NEWICK.encode(),
        NEWICK.replace("\n", "\r\n").encode("utf-8-sig"),
        NEWICK.encode("utf-16"),
        NEWICK.replace("\n", "").encode(),
        NEWICK.replace(";", "").encode(),
        NEWICK.replace(",", " ,\n  ").replace("(", "(\n").encode(),
        b"[&R] ((a:1[&&NHX:S=x,y],'b':2e0)95.2/90:0.5,'c_1',d);[(]\n[&U](a,(d,c_1)0.75);",
        NEXUS.encode(),
        b"#nexus begin taxa; taxlabels a b c_1 d; end; begin trees;"
        b"tree t = ((1:1,2:2)90:0.5,3,4); tree t = (a,(d,c_1)75); end;",
    ],
)
def test_variants_give_same_trees(data):
    assert is_gene_tree_data(data)
    trees = parse_gene_trees(data)
    assert trees["taxon"].values.tolist() == ["a", "b", "c_1", "d"]
    assert trees["node_parent"].values.tolist() == [-1, 0, 1, 1, 0, 0, -1, 6, 6, 8, 8]
    assert trees["node_taxon"].values.tolist() == [-1, -1, 0, 1, 2, 3, -1, 0, -1, 3, 2]
    assert trees["node_length"].to_series().dropna().to_dict() == {1: 0.5, 2: 1, 3: 2}
    assert trees["node_support"].to_series().dropna().to_dict() == {1: 0.9, 8: 0.75}


@given(st.lists(st.text("ab '\"(),:;[]é", min_size=1), min_size=2, max_size=5, unique=True))
def test_quoted_names_round_trip(names):
    text = format_newick(TreeNode(children=[TreeNode(name) for name in names]))
    assert parse_gene_trees(text.encode())["taxon"].values.tolist() == sorted(names)


@given(st.text("ab1 '(),:;[]\n", max_size=20))
def test_arbitrary_text_gives_trees_or_input_error(text):
    try:
        parent = parse_gene_trees(f"({text}".encode())["node_parent"].values
    except InputError:
        return
    assert (parent < np.arange(len(parent))).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(a,b,c);(a,b,(c,a));", "tree 2: repeated tips: 'a'"),
        ("(a,b,c);(a,(b,c", "tree 2: a bracket is not closed"),
        ("(a,b,c));", r"tree 1: '\)' is outside"),
        ("(a,b(c,d));", "a comma or a semicolon is missing"),
        ("((a,b)(c,d));", "a comma or a semicolon is missing"),
        ("(a:x,b,c);", "branch length; got ':x'"),
        ("(a:0,5,b:0,25,c:1,75);", "decimal commas"),
        ("('a,b,c);", "quote"),
        ("(a,b[x,c);", "comment is not closed"),
        ("(a,,c);", "1 of its 3 tips have no name"),
        ("(a_1,b,c);('a 1',b,c);", "may be one taxon"),
        ("(a1,b1,c1);(a2,b2,c2);", "no taxon is in two trees"),
        ("#NEXUS begin trees; end;", "has no tree"),
    ],
)
def test_invalid_files(text, message):
    with pytest.raises(InputError, match=message):
        parse_gene_trees(text.encode())


@pytest.mark.parametrize(
    "text",
    [">a\nACGT", "2\na 0 1\nb 1 0", "(id),a,b\na,0,1\nb,1,0", "[ 1] #a", NEXUS + "begin data;"],
)
def test_other_formats_are_not_detected(text):
    assert not is_gene_tree_data(text.encode())


def test_directory(tmp_path):
    files = {"g1.fa.treefile": "(a,b,c);", "g1.fa.contree": "(x,y,z);", "g1.fa.log": "IQ-TREE"}
    for name, text in (files | {"g3.tre": ""}).items():
        (tmp_path / name).write_text(text)
    (tmp_path / "g2.nwk.gz").write_bytes(gzip.compress(b"(a,b,d);"))
    assert is_gene_tree_directory(tmp_path)
    trees = read_gene_trees(tmp_path)
    assert trees["gene"].values.tolist() == ["g1.fa", "g2"]
    assert trees["taxon"].values.tolist() == list("abcd")
    skipped, empty = trees.attrs["notes"]
    assert "'g1.fa.contree', 'g1.fa.log'" in skipped and "'g3.tre'" in empty
    (tmp_path / "g3.tre").write_text("(a,b,b);")
    with pytest.raises(InputError, match="g3: repeated tips: 'b'"):
        read_gene_trees(tmp_path)


def test_alignments_with_reference_tree_are_not_gene_trees(tmp_path):
    for name in ("a.fasta", "b.fasta", "species.nwk"):
        (tmp_path / name).touch()
    assert not is_gene_tree_directory(tmp_path)
