"""Adding, removing and correcting isolates with ``impute_profiles(..., previous=)``."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from profile_simulation import count_differences, mask_calls, simulate_profiles

from gapmend.imputation import impute_profiles
from gapmend.imputation.execution import SERIAL
from gapmend.imputation.phylo.profiles import counts, draws, quantiles
from gapmend.imputation.phylo.profiles.calls import Calls, match_calls
from gapmend.imputation.phylo.profiles.evolution import list_drawn_nodes
from gapmend.imputation.phylo.profiles.saved_genealogy import restore_genealogy
from gapmend.imputation.profile_schema import as_profiles
from gapmend.imputation.update import NO_SAVED_MODEL, Update

MATRICES = ["distance", "lower", "upper", "imputed"]
ALLELES = simulate_profiles(90, 150, 3)


def to_table(alleles):
    return pd.DataFrame(alleles).add_prefix("locus").rename("t{}".format)


TABLE = to_table(mask_calls(ALLELES, 3))


@pytest.fixture(scope="module", autouse=True)
def short_chains():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(draws, "_MAX_SWEEPS", 10)
        yield


@pytest.fixture(scope="module")
def previous(short_chains):
    return impute_profiles(TABLE[:86])


def select_pairs(result, taxa):
    return result[MATRICES].sel(taxon=taxa, taxon_b=taxa).drop_attrs()


def check_draws(result, table):
    """Assert that the draws keep the observed calls, and give the reported quantiles."""
    completed, starts, stops, loci, alleles = draws.AlleleDraws.from_dataset(result)
    expanded = np.repeat(completed[None], starts.shape[1], axis=0)
    for taxon, draw in np.ndindex(starts.shape):
        changes = slice(starts[taxon, draw], stops[taxon, draw])
        expanded[draw, taxon, loci[changes]] = alleles[changes]
        assert (np.diff(loci[changes].astype(int)) > 0).all()
    for observed, drawn in zip(table.values.T, expanded.T, strict=True):
        assert len({*zip(observed[observed > 0], drawn[observed > 0, -1], strict=True)}) == len(
            {*observed} - {0}
        )
    distances = [(x[:, None] != x).sum(axis=2) for x in expanded]
    expected = np.quantile(distances, [0.025, 0.5, 0.975], axis=0, method="inverted_cdf")
    actual = np.array([result[name] for name in ("lower", "distance", "upper")])
    # Two alleles that no isolate has can get one code by chance.
    assert (actual == expected)[:, result["imputed"].values].mean() > 0.999


def test_unchanged_table_keeps_every_value_in_any_order_and_numbering(previous):
    table = TABLE[:86].iloc[::-1, ::-1]
    result = impute_profiles(table := table.where(table == 0, 1000 - table), previous=previous)
    assert Update.from_attributes(result.attrs) == Update([], [], [])
    assert select_pairs(result, TABLE.index[:86]).equals(select_pairs(previous, TABLE.index[:86]))
    assert not result["redrawn"].any()
    check_draws(result, table)


def test_only_affected_isolates_are_redrawn(previous):
    table, copy = TABLE.drop(["t3", "t40"]).iloc[::-1].copy(), previous.copy(deep=True)
    table.loc["t7", (table.loc["t7"] == 1).idxmax()] = 999
    table.loc["t8", (table.loc["t8"] > 0).idxmax()] = 0
    result = impute_profiles(table, previous=previous)
    added = ["t89", "t88", "t87", "t86"]
    assert Update.from_attributes(result.attrs) == Update(added, ["t3", "t40"], ["t7", "t8"])
    assert result["redrawn"].sel(taxon=[*added, "t7", "t8"]).all()
    reused = result["taxon"].values[~result["redrawn"].values]
    assert len(reused) > 30 and select_pairs(result, reused).equals(select_pairs(previous, reused))
    assert (result["distance"] >= count_differences(table.values)[0]).all()
    check_draws(result, table)
    xr.testing.assert_identical(previous, copy)


def test_restored_genealogy_is_consistent(previous):
    calls = Calls.from_profiles(as_profiles(TABLE[:85:2].iloc[::-1]), np.ones(150, bool))
    mapping = match_calls(Calls.from_dataset(previous), calls)
    tree, siblings = restore_genealogy(previous, mapping, calls.alleles)
    is_called, count = tree.alleles > 0, len(calls.taxa)
    np.testing.assert_array_equal(tree.alleles[:count], calls.alleles)
    np.testing.assert_array_equal(tree.called, counts.pack_loci(is_called))
    np.testing.assert_array_equal(is_called[count:-1], is_called[tree.children[count:-1]].any(1))
    is_mutated = (is_called & (tree.alleles != tree.alleles[tree.parent]))[:-1]
    np.testing.assert_array_equal(tree.mutated[:-1], counts.pack_loci(is_mutated))
    assert (np.arange(count, 2 * count) == tree.parent[tree.children[count:]].T).all()
    assert is_mutated.sum() <= previous.sizes["mutation"] and (siblings >= 0).all()

    is_drawn, paths = np.arange(count) % 5 == 0, {}  # the mutations from each node to each tip
    for tip in range(count):
        node, length = tip, 0
        while node != 2 * count - 1:
            paths.setdefault(node, {})[tip] = length
            node, length = tree.parent[node], length + is_mutated[node].sum()
    order = dict(list_drawn_nodes(tree, is_drawn).tolist())
    assert {*order} == {node for node, tips in paths.items() if is_drawn[[*tips]].any()}
    for node, anchor in order.items():
        lengths = {tip: x for tip, x in paths[node].items() if not is_drawn[tip]}
        assert lengths.get(anchor) == min(lengths.values(), default=None)


def test_approximate_rows_match_the_whole_matrix(previous, monkeypatch):
    monkeypatch.setattr(quantiles, "_EXACT_BUDGET", 1)
    allele_draws, rows = draws.AlleleDraws.from_dataset(previous), np.array([2, 30, 85])
    expected = quantiles.compute_quantiles(allele_draws, np.arange(86), SERIAL)
    actual = quantiles.compute_quantiles(allele_draws, rows, SERIAL)
    np.testing.assert_array_equal(actual[:, :, rows], expected[:, :, rows])
    np.testing.assert_array_equal(actual[:, rows], expected[:, rows])


def test_successive_additions_are_as_accurate_as_a_refit():
    result, expected = None, count_differences(ALLELES)[0]
    for count in range(50, 91, 10):
        result = impute_profiles(TABLE[:count], previous=result)
    assert result.attrs["update"]["refit_reason"] == ""
    errors = [abs(x["distance"] - expected).mean() for x in (result, impute_profiles(TABLE))]
    assert errors[0] < 1.1 * errors[1]


def test_new_isolate_shares_the_draws_of_loci_that_its_lineage_lacks():
    alleles = np.ones((40, 200), int)
    alleles[20:, :60], alleles[20:, 120:] = 2, 0  # About half of the absent loci have mutated.
    alleles[:10, 60:90] = 3
    result = impute_profiles(to_table(alleles), previous=impute_profiles(to_table(alleles[:-1])))
    assert not result["redrawn"][20:].all() and result["distance"][20, 15] > 75
    assert result["upper"][-1, 20:].max() <= 2


def test_new_isolate_connects_groups_and_follows_a_complete_table():
    table = to_table([[1, 1, 0, 0], [1, 2, 0, 0], [0, 0, 1, 1], [0, 0, 1, 2], [1, 1, 1, 1]])
    result = impute_profiles(table, previous=impute_profiles(table[:4]))
    assert result["distance"].notnull().all() and result["redrawn"][2:].all()
    complete = impute_profiles(to_table(ALLELES[:8]))
    result = impute_profiles(pd.concat([to_table(ALLELES[:8]), TABLE[8:9]]), previous=complete)
    assert Update.from_attributes(result.attrs) == Update(["t8"], [], [])
    assert select_pairs(result, TABLE.index[:8]).equals(select_pairs(complete, TABLE.index[:8]))


@pytest.mark.parametrize(
    ("table", "options", "reason"),
    [
        (TABLE[:9], {"seed": 1}, "seed changed from 0 to 1"),
        (TABLE[:9].drop(columns="locus5"), {}, "loci were removed ('locus5')"),
        (TABLE[:9].assign(locus999=1), {}, "loci were added ('locus999')"),
        (TABLE[83:], {}, "most isolates are new or have a changed call"),
    ],
)
def test_refit_has_a_reason_and_equals_a_first_fit(previous, table, options, reason):
    result = impute_profiles(table, previous=previous, **options)
    assert result.attrs["update"]["refit_reason"] == reason
    assert result.equals(impute_profiles(table, **options))


def test_result_without_a_saved_model_is_refitted(previous):
    released = previous[[*MATRICES, "unplaced"]].drop_attrs()
    update = impute_profiles(TABLE[80:88], previous=released).attrs["update"]
    assert (update["refit_reason"], update["added"]) == (NO_SAVED_MODEL, ["t86", "t87"])


def test_draws_are_thinned_when_a_full_fit_would_take_under_half(previous, monkeypatch):
    monkeypatch.setattr(draws, "_MAX_SWEEPS", 4)
    result = impute_profiles(TABLE, previous=previous)
    assert (previous.sizes["draw"], result.sizes["draw"]) == (60, 24)
    assert not result["redrawn"].all()


def test_series_of_tiny_random_tables_stays_within_the_observed_bounds():
    rng, result, reused_count = np.random.default_rng(0), None, 0
    alleles = rng.integers(0, 4, (9, 5))
    for _ in range(25):
        alleles[rng.integers(2, 9)] = rng.integers(0, 4, 5) * (rng.random() < 0.8)
        alleles[:2] = [1, 1, 1, 1, 1], [2, 0, 1, 1, 1]
        table = to_table(alleles)[np.r_[True, True, rng.random(7) < 0.8]].sample(
            frac=1, random_state=rng
        )
        result = impute_profiles(table, previous=result)
        (low, shared), distance = count_differences(table.values), result["distance"].values
        assert (np.isnan(distance) | ((low <= distance) & (distance <= low + 5 - shared))).all()
        np.testing.assert_array_equal(distance, distance.T)
        reused_count += "redrawn" in result
    assert reused_count > 15
