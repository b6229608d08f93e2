import numpy as np
import pytest
import xarray as xr

from gapmend.imputation import (
    bootstrap,
    build_tree,
    impute_alignment,
    robinson_foulds,
    sequence_distances,
    simulate_supermatrix,
)
from gapmend.imputation.alignment_schema import (
    RESIDUES,
    UNKNOWN,
    as_alignment,
    encode_states,
    get_site_alphabets,
)
from gapmend.imputation.errors import InputError
from gapmend.imputation.phylo.alignments.impute import restore_genes
from gapmend.imputation.phylo.alignments.outliers import OutlierReason
from gapmend.imputation.phylo.alignments.substitution_models import compute_pairwise_distances
from gapmend.storage import read_alignment

DNA, PROTEIN = {"a": "ACGTNU", "b": "ACGANT"}, {"a": "NCGT", "b": "NCGA"}  # All are DNA symbols.
FASTA = "".join(f">{taxon}\n{DNA[taxon]}{PROTEIN[taxon]}\n" for taxon in DNA)
NEXUS = """#nexus
begin data; dimensions ntax=2 nchar={}; format datatype={} gap=-; matrix
a {}
b {}
; end; {}"""


def simulate_mixed_alignment(absent=0.0):
    """Genes 2 and 3 are protein, with the residues of each site drawn from all 20."""
    tree, alignment, _ = simulate_supermatrix(14, genes=4, sites=400, absent=absent, seed=2)
    is_protein, rng = alignment["gene"].values >= 2, np.random.default_rng(0)
    for site in np.flatnonzero(is_protein):
        residues = bytes(rng.choice(list(RESIDUES["protein"].encode()), 4, replace=False).tolist())
        column = alignment.values[:, site].tobytes().translate(bytes.maketrans(b"ACGT", residues))
        alignment.values[:, site] = np.frombuffer(column, "S1")
    return tree, alignment.drop_attrs(), is_protein


def write_nexus(path, datatype, sets=""):
    path.write_text(NEXUS.format(10, datatype, *(DNA[x] + PROTEIN[x] for x in DNA), sets))
    return path


def assert_declared_states(alignment):
    alignment = as_alignment(alignment)
    assert get_site_alphabets(alignment).tolist() == ["dna"] * 6 + ["protein"] * 4
    assert encode_states(alignment)[0].tolist() == [0, 1, 2, 3, UNKNOWN, 3, 11, 1, 5, 16]


@pytest.mark.parametrize(
    "partitions", ["DNA, x = 1-6\nLG, y = 7-10", "GTR+G, x = 1-3\nWAGF, y = 7-10"]
)
def test_partition_models_declare_alphabets(tmp_path, partitions):
    (tmp_path / "a.fa").write_text(FASTA)
    (tmp_path / "genes").write_text(partitions)
    assert_declared_states(read_alignment(tmp_path / "a.fa", tmp_path / "genes"))


def test_placeholder_model_is_ignored_and_wrong_declaration_is_rejected(tmp_path):
    (tmp_path / "a.fa").write_text(FASTA.replace("NCG", "EFL"))
    (tmp_path / "genes").write_text("DNA, x = 1-6\nDNA, y = 7-10")
    assert read_alignment(tmp_path / "a.fa", tmp_path / "genes").alphabet == "protein"
    (tmp_path / "genes").write_text("LG, x = 1-6\nDNA, y = 7-10")
    with pytest.raises(InputError, match=r"a\.fa: 'a', site 7: 'E' is not a DNA symbol"):
        read_alignment(tmp_path / "a.fa", tmp_path / "genes")


@pytest.mark.parametrize(
    ("sets", "expected_genes"),
    [
        ("", ["DNA sites", "protein sites"]),
        (
            "begin sets; charset x = 1-2; charset y = 3-10; end;",
            ["x", "y (DNA)", "y (protein)"],
        ),
    ],
)
def test_nexus_mixed_datatype(tmp_path, sets, expected_genes):
    path = write_nexus(tmp_path / "a.nex", "Mixed (DNA:1-3, RNA: 4 - 6,Protein:7-.)", sets)
    assert_declared_states(alignment := read_alignment(path))
    assert list(dict.fromkeys(alignment["gene"].values)) == expected_genes


@pytest.mark.parametrize(
    ("datatype", "message"),
    [
        ("mixed", "MIXED without types"),
        ("mixed(dna:1-6,standard:7-10)", "includes standard"),
        ("mixed(dna:1-5,protein:7-10)", "site 6 exactly one type"),
        ("mixed(dna:1-7,protein:7-10)", "site 7 exactly one type"),
        ("mixed(dna:1-6,protein:7-11)", "expected sites from 1 to 10"),
    ],
)
def test_invalid_mixed_datatype_is_rejected(tmp_path, datatype, message):
    with pytest.raises(InputError, match=message):
        read_alignment(write_nexus(tmp_path / "a.nex", datatype))


def test_directory_with_declared_alphabets(tmp_path):
    (tmp_path / "x.nex").write_text(NEXUS.format(6, "dna", *DNA.values(), ""))
    (tmp_path / "y.nex").write_text(NEXUS.format(4, "protein", *PROTEIN.values(), ""))
    assert_declared_states(read_alignment(tmp_path))


@pytest.mark.parametrize("protein_length", [20, 800])
def test_gene_alphabets_are_inferred(tmp_path, protein_length):
    _, alignment, is_protein = simulate_mixed_alignment()
    alignment = alignment[:, : 800 + protein_length]
    for name, gene in alignment.groupby("gene"):
        rows = (f">t{index}\n{row.tobytes().decode()}\n" for index, row in enumerate(gene.values))
        (tmp_path / f"{name}.fa").write_text("".join(rows))
    for converted in (as_alignment(alignment), read_alignment(tmp_path)):
        np.testing.assert_array_equal(converted["is_protein"], is_protein[: alignment.shape[1]])
    assert as_alignment(converted[:, :800]).alphabet == "dna"


def test_pairwise_distance_combines_both_models():
    _, alignment, is_protein = simulate_mixed_alignment()
    dna = sequence_distances(alignment[:, ~is_protein], "k80")
    protein = sequence_distances(alignment[:, is_protein], "lg+g0.5")
    complete = sequence_distances(alignment, "k80/lg+g0.5")
    np.testing.assert_allclose(complete, (dna.values + protein.values) / 2)

    alignment.values[0, is_protein] = b"X"
    ratios = sequence_distances(alignment, "k80/lg+g0.5").values[0, 1:] / dna.values[0, 1:]
    expected_ratio = complete.values[1:, 1:].sum() / dna.values[1:, 1:].sum()
    assert expected_ratio > 1.1
    np.testing.assert_allclose(ratios, expected_ratio)


@pytest.mark.parametrize("method", ["auto", "lsq"])
def test_imputation_and_bootstrap(tmp_path, method):
    true_tree, alignment, is_protein = simulate_mixed_alignment(absent=0.25)
    impute_alignment(alignment, method, model="wag").to_zarr(tmp_path, consolidated=False)
    result = xr.load_dataset(tmp_path, engine="zarr", consolidated=False)
    assert (result.attrs["alphabet"], result.attrs["model"]) == ("mixed", "tn93-pooled/wag")
    genes = restore_genes(result, np.arange(14), np.arange(1600)[::-1])
    assert [genes.get_model(index).name for index in (0, 3)] == ["tn93-pooled", "wag"]
    np.testing.assert_allclose(
        compute_pairwise_distances(genes.states, genes.model)[0], result["pairwise"]
    )
    tree = bootstrap(result, build_tree(result), 2)
    if method == "auto":
        dna_tree = build_tree(impute_alignment(alignment[:, ~is_protein], join_groups=True))
        assert robinson_foulds(tree, true_tree).splits < robinson_foulds(dna_tree, true_tree).splits
    else:
        np.testing.assert_array_equal(
            result["distance"].where(~result["imputed"]), result["pairwise"]
        )
    assert np.mean([int(node.name) for node in tree.non_tips()]) > 60


def test_outliers_are_found_in_both_alphabets():
    _, alignment, _ = simulate_mixed_alignment()
    complement = alignment.values[3, :400].tobytes().translate(bytes.maketrans(b"ACGT", b"TGCA"))
    alignment.values[3, :400] = np.frombuffer(complement[::-1], "S1")
    alignment.values[5, 1200:] = np.roll(alignment.values[5, 1200:], 7)
    expected = np.zeros((14, 4))
    expected[3, 0], expected[5, 3] = OutlierReason.REVERSED, OutlierReason.MISALIGNED
    np.testing.assert_array_equal(impute_alignment(alignment)["outlier_reason"], expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "lg/k80"}, "model lg is for protein"),
        ({"model": "k80/"}, "unknown model"),
        ({"constant_sites": 100}, "constant_sites requires one alphabet"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        impute_alignment(simulate_mixed_alignment()[1], **options)
