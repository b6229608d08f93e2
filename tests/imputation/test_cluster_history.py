"""Cluster names across a series of runs."""

import json

import numpy as np
import pytest
import xarray as xr

from gapmend.imputation import InputError, compute_clusters
from gapmend.imputation.phylo.clusters.consensus import append_previous_draws, minimise_pair_loss
from gapmend.imputation.phylo.clusters.history import build_event_table
from gapmend.imputation.schema import PAIR


def cluster_positions(previous=None, thresholds=(1,), **positions):
    """Cluster taxa that lie on a line."""
    values = np.array([*positions.values()], float)
    distance = abs(values[:, None] - values)
    variables = {"distance": (PAIR, distance), "imputed": (PAIR, distance < 0)}
    result = xr.Dataset(variables, {"taxon": [*positions]})
    return compute_clusters(result, thresholds, previous=previous)


def get_names(clusters, threshold=1):
    return clusters["cluster"].sel(threshold=threshold).to_series().to_dict()


def list_events(clusters):
    table = build_event_table(json.loads(json.dumps(clusters.attrs["history"])))
    return list(table.drop(columns="threshold").itertuples(index=False, name=None))


def test_singleton_keeps_its_name_when_it_becomes_the_largest_cluster():
    first = cluster_positions(a=0, b=1, c=10)
    second = cluster_positions(first, f=20, e=12, d=11, c=10, b=1, a=0)
    assert get_names(second) == {"a": 1, "b": 1, "c": 2, "d": 2, "e": 2, "f": 3}
    assert second["previous_cluster"].values.tolist() == [[0, 0, 0, 2, 1, 1]]
    assert list_events(second) == [] and "history" not in first.attrs
    assert len(second.sel(threshold=1).to_dataframe()) == 6


def test_larger_cluster_survives_a_merge_and_retired_names_resolve():
    first = cluster_positions(a=0, b=2, c=10)
    second = cluster_positions(first, a=0, b=2, c=10, x=1, d=9, e=8, f=7)
    assert list_events(second) == [(2, "merged", 2, 1, 1, 1)]  # In a tie, the lower name survives.
    third = cluster_positions(second, a=3, b=5, c=9, x=4, d=8, e=7, f=6)
    assert set(get_names(third).values()) == {3}
    assert list_events(third) == [(2, "merged", 2, 1, 1, 3), (3, "merged", 1, 3, 3, 3)]


def test_largest_part_keeps_the_name_in_a_split():
    first = cluster_positions(a=0, b=1, c=2, d=3)
    second = cluster_positions(first, a=0, c=2, d=3, x=-1, y=-2)
    assert get_names(second) == {"a": 2, "x": 2, "y": 2, "c": 1, "d": 1}
    assert list_events(second) == [(2, "split", 1, 2, 1, 2)]


def test_minority_does_not_inherit_the_name_of_a_merged_cluster():
    first = cluster_positions(a=0, b=1, c=2, d=3, x=10, y=11, z=12)
    second = cluster_positions(first, a=0, b=1, c=2, d=3, x=4, y=5, z=12)
    assert get_names(second)["z"] == 3 and get_names(second)["x"] == 1


def test_name_of_a_removed_cluster_is_never_reused():
    clusters = cluster_positions(cluster_positions(a=0, b=5, c=9), a=0, b=5)
    clusters = cluster_positions(cluster_positions(clusters, a=0, b=5), a=0, b=5, d=9)
    assert get_names(clusters) == {"a": 1, "b": 2, "d": 4}
    assert list_events(clusters) == [(2, "removed", 3, 0, 1, 0)]


def test_threshold_that_returns_has_its_earlier_names():
    first = cluster_positions(thresholds=[1, 2], a=0, b=2, c=10)
    second = cluster_positions(first, [2, 3], a=0, b=2, c=10, d=11, e=12)
    assert get_names(second, 2)["c"] == 2 and get_names(second, 3)["c"] == 1
    third = cluster_positions(second, [1], a=0, b=2, c=10, d=11, e=12)
    assert get_names(third) == {"a": 1, "b": 2, "c": 3, "d": 3, "e": 3}


def test_names_identify_one_lineage_over_random_runs():
    rng, clusters, seen, earlier = np.random.default_rng(0), None, set(), {}
    positions = {f"t{index}": x for index, x in enumerate(rng.uniform(0, 30, 60))}
    for _ in range(12):
        selected = {name: x for name, x in positions.items() if rng.random() < 0.6}
        clusters = cluster_positions(clusters, **selected)
        names, afresh = get_names(clusters), get_names(cluster_positions(**selected))
        assert len({(names[x], afresh[x]) for x in names}) == len({*names.values()})
        assert len({*names.values()}) == len({*afresh.values()})
        continued = {name for taxon, name in names.items() if earlier.get(taxon) == name}
        assert seen & {*names.values()} == continued
        seen, earlier = seen | {*names.values()}, names
    retired = [row[2] for row in list_events(clusters) if row[1] != "split"]
    assert sorted(retired) == sorted(seen - {*earlier.values()})
    assert {row[1] for row in list_events(clusters)} == {"merged", "split", "removed"}


@pytest.mark.parametrize(
    ("linked_count", "previous_names", "is_joined"),
    [(45, [1, 1, 0], True), (30, [1, 1, 0], False), (55, [1, 2, 0], False), (70, [1, 2, 0], True)],
)
def test_pair_changes_only_on_a_clear_majority(linked_count, previous_names, is_joined):
    draws = np.array([[0, 0, 0]] * linked_count + [[0, 1, 1]] * (100 - linked_count), np.int32)
    labels = minimise_pair_loss(append_previous_draws(draws, np.array(previous_names)))
    assert (labels[0] == labels[1]) == is_joined and labels[1] == labels[2]


@pytest.mark.parametrize("previous", ["out", xr.Dataset(), xr.DataTree()])
def test_invalid_previous(previous):
    with pytest.raises((InputError, TypeError), match="previous"):
        cluster_positions(previous, a=0, b=1)
