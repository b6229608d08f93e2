"""Signatures, small matrix products and predictor screening, against plain NumPy."""

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import hadamard

from gapmend.imputation import impute_omics
from gapmend.imputation.kernels import products, signatures
from gapmend.imputation.omics.auto import screening


def unpack_signs(words):
    return np.unpackbits(words.view(np.uint8), axis=1, bitorder="little") * 2.0 - 1


@pytest.mark.parametrize(("column_count", "word_count"), [(7, 16), (600, 8)])
def test_signatures_match_explicit_rotations(column_count, word_count):
    rng, size = np.random.default_rng(1), 512 if column_count <= 512 else 1024
    rows, columns = rng.normal(size=(19, 5)), rng.permutation(column_count)[:5]
    padded = np.zeros((19, size))
    padded[:, columns] = rows
    signs = np.random.default_rng(0).choice([-1, 1], (max(1, 64 * word_count // size), 2, size))
    projected = np.hstack([(padded * a) @ hadamard(size) * b @ hadamard(size) for a, b in signs])
    projected = projected[:, : 64 * word_count]
    actual = unpack_signs(signatures.compute_signatures(rows, columns, column_count, word_count))
    assert (actual * projected > -1e-3).all()


def test_screen_matches_reference_and_estimates_correlations():
    rows = np.random.default_rng(0).normal(size=(60, 1024)).astype(np.float32)
    rows[30:] += 0.4 * rows[:30]
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    screen = screening.PredictorScreen.from_rows(rows[30:])
    estimates = screen.estimate_correlations(-rows[:30])
    signs = unpack_signs(signatures.compute_signatures(rows, np.arange(1024), 1024, 32))
    np.testing.assert_allclose(estimates, abs(signs[:30] @ signs[30:].T) / 2048 * np.pi / 2, 1e-5)
    np.testing.assert_allclose(estimates, abs(rows[:30] @ rows[30:].T), atol=0.1)
    shortlist = np.arange(60).reshape(30, 2)
    expected = np.take_along_axis(rows[:30] @ rows.T, shortlist, axis=1)
    actual = screening.correlate_shortlist(rows[:30], rows, shortlist)
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize("is_symmetric", [False, True])
def test_products_match_numpy(is_symmetric):
    rng = np.random.default_rng(0)
    left, right = rng.normal(size=(2, 304, 48)).astype(np.float32)
    indices, actual = rng.permutation(304)[:150].astype(np.uint64), np.ones((48, 48), np.float32)
    products.add_products(left, right, indices, actual, is_symmetric)
    error = actual - (1 + left[indices].T @ right[indices])
    np.testing.assert_allclose(np.triu(error) if is_symmetric else error, 0, atol=1e-4)


def test_screened_blocks_are_as_accurate_as_exact_selection(tiny_limits, monkeypatch):
    rng = np.random.default_rng(0)
    expected = np.tile(rng.normal(size=(150, 60)), (2, 1)) + 0.3 * rng.normal(size=(300, 60))
    layers = {"x": np.where(rng.random(expected.shape) < 0.1, np.nan, expected)}
    prior = pd.DataFrame({"a": np.arange(75), "b": np.arange(150, 225)})
    tiny_limits()
    monkeypatch.setattr(screening, "SHORTLIST_SIZE", 32)
    errors = []
    for min_samples in (61, 60):
        monkeypatch.setattr(screening, "MIN_SCREENED_SAMPLES", min_samples)
        errors.append((impute_omics(layers, prior=prior)["x"]["value"].values - expected).std())
    assert errors[1] != errors[0] and errors[1] < 1.02 * errors[0]
