"""Protein interactions, miRNA targets and sample sheets."""

import gzip

import pytest

from gapmend.imputation import InputError
from gapmend.storage import read_prior, read_sample_sheet, read_targets

LINKS = "protein1 protein2 combined_score\n9606.ENSP1 9606.ENSP2 950\n9606.ENSP1 9606.ENSP3 900\n"
INFO = "#string_protein_id\tpreferred_name\tsize\n9606.ENSP1\tTP53\t393\n9606.ENSP2\tMDM2\t491\n"


def test_explicit_or_sibling_protein_info_maps_ids_to_symbols(file):
    links = file(gzip.compress(LINKS.encode()), "9606.protein.links.v12.0.txt.gz")
    by_id, by_symbol = ["ENSP1", "ENSP2", 0.95], ["TP53", "MDM2", 0.95]
    assert read_prior(links).values.tolist() == [by_id]
    assert read_prior(file(INFO), links).values.tolist() == [by_symbol, by_id]
    file(INFO, "9606.protein.info.v12.0.txt")
    assert read_prior(links).values.tolist() == [by_symbol, by_id]


@pytest.mark.parametrize(
    "text",
    [
        "#node1\tnode2\tcoexpression\tcombined_score\nA\tB\t0.1\t0.95\nA\tC\t0.99\t0.4\n",
        "from;to;confidence\nA;B;0,95\nA;C;0,4\n",
        '"","p1","p2","s"\n"1","A","B",950\n"2","A","C",400\n',
        "A,B,950\nA,C,400\n",
    ],
)
def test_edge_table_variants_give_equal_priors(file, text):
    assert read_prior(file(text)).values.tolist() == [["A", "B", 0.95]]


def test_mirtarbase_drops_duplicate_nonfunctional_and_cross_species_pairs(file):
    rows = [
        "ID,miRNA,Species (miRNA),Target Gene,Species (Target Gene),Support Type",
        *["1,hsa-miR-1,hsa,TP53,hsa,Functional MTI"] * 2,
        "2,hsa-miR-1,hsa,MYC,hsa,Non-Functional MTI",
        "3,hsa-miR-1,hsa,Kras,mmu,Functional MTI",
    ]
    assert read_targets(file("\n".join(rows))).values.tolist() == [["hsa-miR-1", "TP53"]]


def test_targetscan_joins_families_by_species(file):
    predictions = file(
        "miR Family\tGene Symbol\tSpecies ID\nmiR-1/206\tA\t9606\nmiR-1/206\tB\t10090"
    )
    with pytest.raises(InputError, match="miR_Family_Info"):
        read_targets(predictions)
    family_rows = "miR-1/206\t9606\thsa-miR-1\nmiR-1/206\t9606\thsa-miR-206"
    file("miR family\tSpecies ID\tMiRBase ID\n" + family_rows, "miR_Family_Info.txt")
    assert read_targets(predictions).values.tolist() == [["hsa-miR-1", "A"], ["hsa-miR-206", "A"]]


def test_headerless_targets_include_first_row(file):
    assert read_targets(file("miR-1,A\nmiR-2,B\n")).values.tolist() == [
        ["miR-1", "A"],
        ["miR-2", "B"],
    ]


def test_sample_sheet_preserves_strings_and_missing_values(file):
    sheet = read_sample_sheet(file("mrna;mirna\n007; b\n;c\n\nd;NA\n"))
    assert sheet.fillna("-").to_dict("list") == {
        "mrna": ["007", "-", "d"],
        "mirna": ["b", "c", "-"],
    }
