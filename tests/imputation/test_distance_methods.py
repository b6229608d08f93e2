import itertools

import numpy as np
import pandas as pd
import pytest
from numpy import nan
from samples import mask_random_pairs, simulate_noisy_distances, simulate_tree_distances

from gapmend.imputation import InputError, build_tree, impute_distances, robinson_foulds
from gapmend.imputation.phylo.distances.published import ae, bounds, lsq, mf
from gapmend.imputation.phylo.trees import search, topology
from gapmend.storage import read_distances, read_tree

METHODS = ["auto", "mf", "ae", "lsq", "lasso"]


def test_mf_matches_published_update_rule():
    distance = mask_random_pairs(simulate_noisy_distances(7), 0.3).values
    entries = [(i, j) for i in range(7) for j in range(i + 1) if not np.isnan(distance[i, j])]
    scale = np.mean([distance[entry] for entry in entries]) / 0.4
    x, y = np.random.default_rng(3).random((2, 7, 7))
    for _, (i, j) in itertools.product(range(120), entries):
        error = distance[i, j] / scale - x[i] @ y[j]
        x[i] += 0.002 * (2 * error * y[j] - 0.02 * x[i])
        y[j] += 0.002 * (2 * error * x[i] - 0.02 * y[j])
    actual = mf.predict(distance, np.random.default_rng(3), epochs=120)
    np.testing.assert_allclose(np.tril(actual, -1), np.tril(x @ y.T * scale, -1), atol=1e-5)


@pytest.mark.parametrize(("taxon_count", "outlier"), [(250, 1), (1000, 1), (250, 1e6)])
def test_mf_is_stable_with_many_taxa_or_an_outlier(taxon_count, outlier):
    distance = 1 - np.eye(taxon_count)
    distance[0] = distance[:, 0] = distance[0] * outlier
    fitted = mf.predict(distance, np.random.default_rng(0), epochs=20)
    assert np.abs(fitted - distance).mean() < 0.5 * distance.max()


def test_ae_matches_keras_reference():
    tf = ae.import_tensorflow()  # sets the thread count before Keras initialises TensorFlow
    import keras

    distance, steps = mask_random_pairs(simulate_noisy_distances(8), 0.3).values, 25
    rng, is_missing = np.random.default_rng(1), np.isnan(distance)
    scale = 1.25 * np.nanmax(distance)
    values = np.where(is_missing, rng.random(is_missing.shape), distance / scale)
    sizes = [16, 64, 16, 4, 8]
    model = keras.Sequential([keras.Input((16,))])
    for units, activation in zip(sizes[1:], ["relu"] * 3 + ["sigmoid"], strict=True):
        model.add(keras.layers.Dense(units, activation))
    model.set_weights(ae.initialise_parameters(sizes, rng))
    masks, adam = ae.sample_dropout_masks(steps, sizes, rng), keras.optimizers.Adam()
    assert masks[0].mean() == pytest.approx(0.25, abs=0.02)
    for step in range(steps):
        x = inputs = np.hstack([values, is_missing])
        with tf.GradientTape() as tape:
            for layer, mask in zip(model.layers, masks, strict=False):
                x = layer(x) * (mask[step] / 0.25)
            loss = tf.reduce_mean(((model.layers[-1](x) - values) * (1.0 - is_missing)) ** 2)
        adam.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
        values = np.where(is_missing, 0.25 * values + 0.75 * model(inputs).numpy(), values)
    actual = ae.predict(distance, np.random.default_rng(1), steps)
    np.testing.assert_allclose(actual, (values + values.T) / 2 * scale, atol=2e-5)


def test_lsq_matches_dense_least_squares():
    complete = simulate_noisy_distances(12)
    distance = mask_random_pairs(complete, 0.1).values
    tree = search.search_bme_tree(complete.values)
    splits = topology.build_split_matrix(tree.edges).astype(float)
    design = (splits[:, :, None] != splits[:, None, :]).astype(float)
    is_observed = np.triu(~np.isnan(distance), 1)
    lengths = np.linalg.lstsq(design[:, is_observed].T, distance[is_observed])[0]
    fitted = lsq.fit_path_lengths(distance, splits, tree.lengths)
    np.testing.assert_allclose(fitted[is_observed], lengths @ design[:, is_observed], atol=1e-4)


def test_triangle_bounds_match_reference():
    _, matrix = simulate_tree_distances(10)
    d = mask_random_pairs(matrix, 0.3).values
    lower, upper = bounds.compute_triangle_bounds(d)
    mask = np.isnan(d)
    np.testing.assert_allclose(lower[mask], np.fmax.reduce(abs(d[:, None] - d), axis=2)[mask])
    np.testing.assert_allclose(upper[mask], np.fmin.reduce(d[:, None] + d, axis=2)[mask])


def test_lasso_recovers_ultrametric():
    heights = np.array([[(i ^ j).bit_length() for j in range(8)] for i in range(8)], float)
    observed = np.where(np.isin(np.arange(8)[:, None] ^ np.arange(8), [3, 5, 6]), nan, heights)
    np.testing.assert_array_equal(impute_distances(observed, "lasso")["distance"], heights)


@pytest.mark.parametrize("method", METHODS)
def test_methods_preserve_observed_values_and_outperform_mean(method):
    _, complete = simulate_tree_distances(16)
    observed = mask_random_pairs(complete, 0.15)
    original, mask = observed.copy(), observed.isna().values
    result = impute_distances(observed, method)
    distance = result["distance"].values
    pd.testing.assert_frame_equal(observed, original)
    np.testing.assert_array_equal(result["imputed"], mask)
    np.testing.assert_array_equal(distance[~mask], observed.values[~mask])
    np.testing.assert_array_equal(distance, distance.T)
    errors = [np.abs(x - complete.values)[mask].mean() for x in (distance, np.nanmean(observed))]
    assert errors[0] < 0.7 * errors[1]


@pytest.mark.parametrize("method", METHODS)
def test_methods_are_scale_equivariant(method):
    observed = mask_random_pairs(simulate_noisy_distances(8), 0.2)
    small, large = (impute_distances(observed * scale, method)["distance"] for scale in (1, 1000))
    assert large.values[observed.isna().values].max() > 1
    np.testing.assert_allclose(large, small * 1000, rtol=1e-6)


def test_replicates_give_mean_and_standard_deviation():
    class RecordingRunner:
        def map(self, name, function, keys):
            self.results = [function(key) for key in keys]
            return self.results

    observed, runner = mask_random_pairs(simulate_noisy_distances(10), 0.2), RecordingRunner()
    result = impute_distances(observed, "mf", replicates=3, runner=runner)
    mask = np.tril(observed.isna())
    np.testing.assert_allclose(result["distance"].values[mask], np.mean(runner.results, axis=0))
    np.testing.assert_allclose(result["spread"].values[mask], np.std(runner.results, 0, ddof=1))
    assert result["spread"].max() > 0
    assert not result["distance"].equals(
        impute_distances(observed, "mf", replicates=3, seed=1)["distance"]
    )


@pytest.fixture
def disconnected():
    """A matrix with connected components of 5, 4 and 1 taxa, and their labels."""
    matrix, group = simulate_noisy_distances(10), np.array([0, 1, 0, 1, 0, 2, 1, 0, 1, 0])
    matrix.iloc[0, 2] = matrix.iloc[2, 0] = nan
    return matrix.where(group[:, None] == group), group


def test_distances_between_components_stay_missing(disconnected):
    matrix, group = disconnected
    result = impute_distances(matrix)
    np.testing.assert_array_equal(result["group"], group)
    np.testing.assert_array_equal(result["unplaced"], group == 2)
    np.testing.assert_array_equal(result["distance"].isnull(), group[:, None] != group)
    assert result["imputed"].sum() == 2


def test_joined_components_are_clades(disconnected):
    matrix, group = disconnected
    result = impute_distances(matrix, join_groups=True)
    np.testing.assert_array_equal(result["imputed"], matrix.isna())
    tree = build_tree(result["distance"], outgroup=matrix.index[group == 2])
    assert {frozenset(matrix.index[group == n]) for n in (0, 1)} <= tree.subsets()


@pytest.mark.parametrize("method", METHODS)
def test_degenerate_matrices(method):
    assert impute_distances(np.zeros((1, 1)), method)["distance"].item() == 0
    identical = np.array([[0, 0, nan], [0, 0, 0], [nan, 0, 0]])
    assert not impute_distances(identical, method)["distance"].any()
    chain = np.array([[0, 1, nan, nan], [1, 0, 2, nan], [nan, 2, 0, 1], [nan, nan, 1, 0]])
    minimum = 0 if method == "auto" else 1  # Others are clipped to the minimum observed value.
    assert minimum <= impute_distances(chain, method)["distance"][0, 3] <= 4


def test_matrix_is_symmetrised():
    matrix = np.array([[nan, nan, 2, 0.3001], [nan, 0, 1, 1], [nan, 1, 0, 1], [0.3, 1, 1, 0]])
    result = impute_distances(matrix, "lasso")
    assert result["imputed"].values[0].tolist() == [False, True, False, False]
    assert result["distance"].values[2:, 0].tolist() == pytest.approx([2, 0.30005])


def test_columns_are_matched_to_rows_by_name():
    observed = mask_random_pairs(simulate_noisy_distances(6), 0.2)
    assert impute_distances(observed.iloc[:, ::-1], "lsq").equals(impute_distances(observed, "lsq"))


@pytest.mark.parametrize(
    ("matrix", "options", "message"),
    [
        ([[0, 1, 1], [1.1, 0, 5], [1, 2, 0]], {}, "'1' to '2' is 5, but 2"),
        ([[0, -1], [-1, 0]], {}, "negative"),
        ([[1, 0.9], [0.9, 1]], {}, "similarities"),
        ([[0, nan], [nan, 0]], {}, "2 taxa but no observed distance"),
        ([[0, 1, 2], [1, 0, 2]], {}, "same taxa"),
        ([[0, "x"], ["x", 0]], {}, "numbers"),
        ([[0]], {"method": "magic"}, "choose from auto, mf, ae"),
        ([[0]], {"method": "lsq", "replicates": 2}, "no replicates"),
    ],
)
def test_invalid_input_is_rejected(matrix, options, message):
    with pytest.raises(InputError, match=message):
        impute_distances(pd.DataFrame(matrix), **options)


@pytest.mark.parametrize("method", ["mf", "ae"])
def test_taxon_limit_error_reports_time_and_alternative(method):
    matrix = 1 - np.eye(2000)
    matrix[0, 1] = matrix[1, 0] = nan
    with pytest.raises(InputError, match=r"about [\d,]+ minutes.*the method auto"):
        impute_distances(matrix, method)


def test_mf_matches_published_accuracy_on_mammals(data):
    directory = data / "phylo" / "paper"
    cases = pd.read_table(directory / "cases.tsv").query("set == 'mammals37' and nrf_mf >= 0")
    excess = []
    for case in cases.iloc[::9].itertuples():
        result = impute_distances(read_distances(directory / case.matrix), "mf", join_groups=True)
        reference = read_tree(directory / case.reference_tree)
        excess.append(robinson_foulds(build_tree(result["distance"]), reference)[0] - case.nrf_mf)
    assert np.mean(excess) <= 0.03
