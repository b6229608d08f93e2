"""Matching and encoding the sample design."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from gapmend.imputation import InputError, impute_omics, simulate_cohort
from gapmend.imputation.omics.preprocessing.design import attach_design, encode_design
from gapmend.imputation.omics.preprocessing.masks import LayerMask
from gapmend.imputation.schema import as_cohort

SAMPLES = [f"s-{n}" for n in range(6)]
DESIGN = pd.DataFrame(
    {
        "sample": SAMPLES,
        "Group": list("ababab"),
        "PLEX": list("zzyyxx"),
        "age": [20, 40, np.nan, 20, 40, 30],
        "sex": ["f", "m", "f", "f", None, "f"],
        "site": "Oslo",
        "file": list("uvwxyz"),
        "tube_id": range(6),
    }
)


def attach_to_cohort(design, sheet=None, **samples):
    layers = {
        name: pd.DataFrame(1.0, range(3), x) for name, x in (samples or {"x": SAMPLES}).items()
    }
    return attach_design(as_cohort(layers, sheet), design)


def test_batches_and_covariates_are_encoded():
    encoded = encode_design(DESIGN.drop(columns="Group").set_index("sample"))
    assert encoded.design.batches.tolist() == [0, 0, 1, 1, 2, 2]
    age, female, male = encoded.design.covariates
    np.testing.assert_allclose(age, np.array([-10, 10, 0, -10, 10, 0]) / 80**0.5)
    np.testing.assert_allclose([female, 1 - male], [[1, 0, 1, 1, 0.8, 1]] * 2)
    assert encoded.covariates == ["age", "sex"]
    assert list(encoded.dropped_covariates) == ["site", "file", "tube_id"]


@pytest.mark.parametrize(
    "variant",
    [
        DESIGN.set_index("sample"),
        DESIGN.iloc[::-1],
        DESIGN.drop(columns="Group"),
        DESIGN.assign(Group=list("aaabbb")),
        DESIGN.assign(sample=[name.upper().replace("-", ".") for name in SAMPLES]),
        pd.concat([DESIGN, pd.DataFrame({"sample": ["extra"], "age": [99], "site": ["Rome"]})]),
    ],
)
def test_equivalent_tables_give_equal_designs(variant):
    np.testing.assert_equal(
        attach_to_cohort(variant)["x"].design, attach_to_cohort(DESIGN)["x"].design
    )


def test_numeric_ids_take_precedence_over_row_numbers():
    design = pd.DataFrame({"id": [2.0, 0.0, 1.0], "batch": ["b", "a", "a"]})
    assert attach_to_cohort(design, x=[0, 1, 2])["x"].design.batches.tolist() == [0, 0, 1]


def test_sheet_links_layers_to_design():
    sheet = pd.DataFrame({"x": SAMPLES, "y": list("abcdef"), "batch": 1})
    assert attach_to_cohort(DESIGN, sheet, x=SAMPLES, y=list("fae"))[
        "y"
    ].design.batches.tolist() == [0, 1, 0]


def test_ambiguous_sheet_names_are_rejected():
    sheet = pd.DataFrame({"x": SAMPLES, "y": SAMPLES[::-1]})
    with pytest.raises(InputError, match="name different samples"):
        attach_to_cohort(DESIGN, sheet, x=SAMPLES, y=SAMPLES)


def test_sample_selection_subsets_design():
    layer = attach_to_cohort(DESIGN)["x"]
    selected = LayerMask.from_samples(layer, np.arange(6) >= 3).select_layer(layer).design
    assert selected.batches.tolist() == [0, 1, 1]
    np.testing.assert_array_equal(selected.covariates, layer.design.covariates[:, 3:])


@pytest.mark.parametrize(
    ("design", "message"),
    [
        (pd.concat([DESIGN, DESIGN[:1]]), "ids are repeated: 's-0'"),
        (DESIGN[1:], "no row for 's-0' of layer 'x'"),
        (DESIGN[:0], "no row for 's-0'"),
        (DESIGN.assign(PLEX=list("zz yxx")), "'PLEX' is blank for 's-2'"),
        (DESIGN.assign(batch=1), "batch columns 'PLEX', 'batch'"),
        (DESIGN.assign(age=[np.inf, 1, 2, 3, 4, 5]), "'age' is infinite for 's-0'"),
        ("design.tsv", "read_design"),
    ],
)
def test_invalid_design_is_rejected(design, message):
    with pytest.raises(InputError, match=message):
        attach_to_cohort(design)


@pytest.mark.parametrize("names", [["sample"], ["protein"], ["sample", "protein"]])
def test_design_is_rejected_as_sample_sheet(names):
    with pytest.raises(InputError, match="design table: pass it as --design"):
        attach_to_cohort(DESIGN, DESIGN, **dict.fromkeys(names, SAMPLES))


def test_other_methods_validate_design_and_impute_without_it():
    layers = simulate_cohort(18, mrna=30, mirna=5, methylation=0).layers
    design = pd.DataFrame({"batch": np.arange(18) // 6}, layers["mrna"].columns)
    expected = impute_omics(layers, "knn")
    xr.testing.assert_identical(impute_omics(layers, "knn", design=design), expected)
    with pytest.raises(InputError, match="the design has no row for"):
        impute_omics(layers, "knn", design=design[1:])


def test_result_is_independent_of_condition_and_row_order():
    layers = simulate_cohort(18, mrna=60, mirna=20).layers
    samples = layers["mrna"].columns
    layers["mirna"] = layers["mirna"].iloc[:, 2:]
    design = pd.DataFrame({"condition": list("ab") * 9, "batch": np.arange(18) // 6}, samples)
    expected, actual = (
        impute_omics(layers, design=table, fill_samples=True)
        for table in (design, design[["batch"]].iloc[::-1])
    )
    xr.testing.assert_identical(actual, expected)
