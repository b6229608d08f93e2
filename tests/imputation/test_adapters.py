"""The objects of scikit-bio and DendroPy as arguments of the public functions."""

import io
import subprocess
import sys

import dendropy
import numpy as np
import pytest
import xarray as xr
from skbio import DNA, RNA, Protein, TabularMSA, TreeNode

from gapmend.imputation import (
    InputError,
    bootstrap,
    branch_stability,
    build_tree,
    impute_alignment,
    impute_distances,
    robinson_foulds,
    sequence_distances,
    simulate_supermatrix,
)
from gapmend.imputation.alignment_schema import as_alignment
from gapmend.imputation.phylo.trees.score import as_tree
from gapmend.imputation.schema import as_distances
from gapmend.storage.formats.newick import format_newick

DNA_SEQUENCES = {"a_1": "ACGTACGTRA", "b 2": "ACGAAC-TNA", "it's": "TCGAACGTAA"}
RNA_SEQUENCES = {name: text.replace("T", "U") for name, text in DNA_SEQUENCES.items()}
PROTEIN_SEQUENCES = {"a": "MKLVX*BZEF", "b": "MKIV-WDEEF", "c": "MRIVAWDEQF"}


def read_dendropy_tree(text, **options):
    return dendropy.Tree.get(data=text, schema="newick", **options)


def read_nexus_matrix(sets=""):
    text = f"""#NEXUS
    begin data; dimensions ntax=2 nchar=6; format datatype=dna missing=? gap=- matchchar=.;
    matrix 'a_1' AC{{AG}}(CT)-? b_2 .Tgt{{A-}}N; end; begin sets; {sets} end;"""
    return dendropy.DnaCharacterMatrix.get(data=text, schema="nexus")


@pytest.fixture(scope="module")
def alignment():
    simulated = simulate_supermatrix(8, genes=2, absent=0.2, seed=1).alignment
    return simulated.assign_coords(taxon=[f"taxon_{index}" for index in range(8)])


@pytest.fixture(scope="module")
def result(alignment):
    return impute_alignment(alignment)


@pytest.mark.parametrize(
    ("sequences", "sequence_class", "matrix_class"),
    [
        (DNA_SEQUENCES, DNA, dendropy.DnaCharacterMatrix),
        (RNA_SEQUENCES, RNA, dendropy.RnaCharacterMatrix),
        (PROTEIN_SEQUENCES, Protein, dendropy.ProteinCharacterMatrix),
    ],
)
def test_library_alignments_match_dict(sequences, sequence_class, matrix_class):
    msa = TabularMSA(map(sequence_class, sequences.values()), index=list(sequences))
    for converted in (msa, matrix_class.from_dict(sequences)):
        xr.testing.assert_identical(as_alignment(converted), as_alignment(sequences))
        xr.testing.assert_identical(
            sequence_distances(converted, "p"), sequence_distances(sequences, "p")
        )


def test_declared_alphabet_overrides_inference():
    for converted in (
        TabularMSA([Protein("ACGT")]),
        dendropy.ProteinCharacterMatrix.from_dict({"a": "ACGT"}),
    ):
        assert as_alignment(converted).attrs["alphabet"] == "protein"


def test_tabular_msa_names():
    def get_names(msa):
        return as_alignment(msa)["taxon"].values.tolist()

    fasta = "".join(f">{name} description\nAC.T\n" for name in "abcd")
    msa = TabularMSA.read(io.StringIO(fasta), constructor=DNA)
    assert get_names(msa) == list("abcd")
    assert get_names(msa.iloc[[3, 0, 1]]) == list("dab")
    assert get_names(TabularMSA(msa, index=list("wxyz"))) == list("wxyz")
    assert get_names(TabularMSA([DNA("AC"), DNA("AG")])) == ["0", "1"]


def test_nexus_multistates_preserve_site_count():
    converted = as_alignment(read_nexus_matrix())
    assert converted["taxon"].values.tolist() == ["a_1", "b 2"]
    first, second = (row.tobytes() for row in converted.values)
    assert first in (b"ACR?-?", b"ACRY-?") and second == b"ATGT?N"


@pytest.mark.parametrize(
    ("sets", "expected"),
    [
        ("charset X = 1-2; charset y = 3-6;", list("XXyyyy")),
        (r"charset x = 1-6\2; charset y = 2-6\2;", list("xyxyxy")),
        ("charset x = 1-3; charset y = 3-6;", None),
        ("charset x = 1-3; charset y = 3-5;", None),
        ("charset x = 1-3;", None),
        ("", None),
    ],
)
def test_partitioning_character_subsets_become_genes(sets, expected):
    genes = as_alignment(read_nexus_matrix(sets)).coords.get("gene")
    assert (None if genes is None else genes.values.tolist()) == expected


def test_impute_alignment_accepts_character_matrix(alignment, result):
    rows = {str(row["taxon"].item()): row.values.tobytes().decode() for row in alignment}
    matrix = dendropy.DnaCharacterMatrix.from_dict(rows)
    for gene in np.unique(genes := alignment["gene"].values):
        matrix.new_character_subset(str(gene), np.flatnonzero(genes == gene).tolist())
    xr.testing.assert_equal(impute_alignment(matrix), result)


def test_patristic_matrix_recovers_tree():
    namespace = dendropy.TaxonNamespace(["unused", "e", "d"])
    tree = read_dendropy_tree("((a:1,b:2):1,c:3,(d:1,e:1):2);", taxon_namespace=namespace)
    matrix = tree.phylogenetic_distance_matrix()
    distances = as_distances(matrix)
    assert distances["taxon"].values.tolist() == list("edabc")
    assert distances.sel(taxon="b", taxon_b="e") == 6
    assert robinson_foulds(build_tree(matrix), tree)[:3] == (0, 0, 5)


def test_absent_and_nan_pairs_are_imputed():
    a, b, c = namespace = dendropy.TaxonNamespace(list("abc"))
    sparse = dendropy.PhylogeneticDistanceMatrix()
    sparse.compile_from_dict({a: {b: 2}, b: {c: 6}, c: {}}, namespace)
    text = io.StringIO(",a,b,c\na,0,2,nan\nb,2,0,6\nc,nan,6,0\n")
    for matrix in (sparse, dendropy.PhylogeneticDistanceMatrix.from_csv(text)):
        imputed = impute_distances(matrix, "lasso")["imputed"].values
        assert np.argwhere(imputed).tolist() == [[0, 2], [2, 0]]


def test_as_tree_preserves_names_lengths_and_root():
    text = "(('a_1':1,'it''s (x)':2)95:0.5,('b 2':3,c):0.25);\n"
    assert format_newick(as_tree(read_dendropy_tree("[&R] " + text))) == text.replace(
        "'a_1'", "a_1"
    )
    without_taxa = read_dendropy_tree("(a,b,c);", suppress_leaf_node_taxa=True)
    assert as_tree(without_taxa).to_nodes().subset() == set("abc")


def test_as_tree_depth_above_recursion_limit():
    tree, depth = dendropy.Tree(), sys.getrecursionlimit() + 100
    node = tree.seed_node
    for index in range(depth):
        node.new_child(taxon=dendropy.Taxon(f"t{index}"))
        node = node.new_child()
    node.taxon = dendropy.Taxon("last")
    assert robinson_foulds(tree, tree)[:3] == (0, 0, depth + 1)


@pytest.mark.parametrize("outgroup", [(), "taxon_0"])
def test_dendropy_tree_support_matches_tree_node(result, outgroup):
    tree = build_tree(result, outgroup=outgroup)
    converted = read_dendropy_tree(format_newick(tree))
    converted.seed_node.label = "stale"
    assert "taxon 0" in converted.taxon_namespace.labels()
    assert format_newick(bootstrap(result, converted, 3)) == format_newick(
        bootstrap(result, tree, 3)
    )
    xr.testing.assert_identical(branch_stability(result, converted), branch_stability(result, tree))
    assert robinson_foulds(converted, tree)[:3] == (0, 0, 8)
    assert "taxon 0" in converted.taxon_namespace.labels()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(taxon_0,taxon_1,taxon_2,taxon_3);", "must be binary"),
        ("(taxon_0,taxon_1,other);", "not taxa of result: 'other'"),
        ("(taxon_0,taxon_1,(,taxon_2));", "no name for 1 of its 4 tips"),
        ("(taxon_0,taxon_1,taxon_1);", "tips are repeated: 'taxon 1'"),
    ],
)
def test_bootstrap_rejects_invalid_trees(result, text, message):
    with pytest.raises(InputError, match=message):
        bootstrap(result, read_dendropy_tree(text, suppress_leaf_node_taxa=True), 1)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (build_tree, [TreeNode.read(["((a,b),c);"])], "expected a table; got skbio.TreeNode"),
        (build_tree, [[[0, 1], [1]]], "rows differ in length"),
        (build_tree, [xr.Dataset()], "got xarray.Dataset"),
        (impute_distances, [dendropy.Tree()], "got dendropy.Tree"),
        (impute_distances, [dendropy.PhylogeneticDistanceMatrix()], r"shape \(0, 0\)"),
        (impute_distances, [TabularMSA([DNA("AC")])], "got skbio.TabularMSA"),
        (impute_alignment, [dendropy.StandardCharacterMatrix()], "DNA, RNA or protein; got"),
        (impute_alignment, [dendropy.DnaCharacterMatrix()], "alignment is empty"),
        (impute_alignment, [TabularMSA([])], "alignment is empty"),
        (impute_alignment, [TabularMSA([DNA("A"), DNA("C")], index=["a", "a"])], "repeated: 'a'"),
        (impute_alignment, [TabularMSA([DNA("A", {"id": "a"}), DNA("C")])], "sequence 2 of"),
        (
            sequence_distances,
            [dendropy.DnaCharacterMatrix.from_dict({"a": "ACG", "b": "AC"})],
            "align the sequences first",
        ),
        (robinson_foulds, ["a.nwk", TreeNode()], "as tree; got str; read 'a.nwk'"),
        (robinson_foulds, [TreeNode(), dendropy.TreeList()], "as reference; got dendropy.TreeList"),
        (branch_stability, [None, TreeNode()], "expected the Dataset of"),
    ],
)
def test_unsupported_arguments_raise_input_error(function, arguments, message):
    with pytest.raises(InputError, match=message):
        function(*arguments)


def test_dendropy_is_not_imported():
    code = (
        "import sys; from gapmend.imputation import bootstrap, build_tree, robinson_foulds\n"
        "tree = build_tree([[0, 1], [1, 0]]); robinson_foulds(tree, tree)\n"
        "assert 'dendropy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
