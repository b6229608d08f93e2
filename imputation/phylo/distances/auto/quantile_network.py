"""Three small neural networks that predict the 2.5, 50 and 97.5% quantiles of missing distances.

Features are on axis 0. The code uses the array API, so training runs it on JAX arrays.
"""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable

import numpy as np

Weights = Mapping[str, np.ndarray]  # The neighbourhood network's names start with "patch".
BLOCK_COUNT, MLP_DEPTH, PAIR_BATCH_SIZE = 6, 3, 4096


def load_weights(path: Traversable) -> Weights:
    with path.open("rb") as file:
        return {name: array.astype(np.float32) for name, array in np.load(file).items()}


@cache
def get_trained_weights() -> Weights:
    return load_weights(files(__package__) / "weights.npz")


def predict_pair_quantiles(weights: Weights, features: np.ndarray) -> np.ndarray:
    """Predict each pair independently, standardised by its centre and scale."""
    return _decode_quantiles(_apply_mlp(weights, "pair", features))


def predict_neighbourhood_quantiles(
    weights: Weights, features: np.ndarray, mask: np.ndarray | int = 1
) -> np.ndarray:
    """Predict pairs jointly, by message passing over triangles. ``mask`` is 0 for padding."""
    xp = features.__array_namespace__()
    state = _apply_dense(weights, "patch.embed", _apply_relu_layer(weights, "patch.in", features))
    for block in range(BLOCK_COUNT):
        normalised = _normalise_rms(state)
        values, gates = _split_channels(_apply_dense(weights, f"patch{block}.sides", normalised))
        left, right = _split_channels(values * _apply_relu(gates) * mask)
        inputs = xp.concat([normalised, _normalise_rms(left @ right.mT)])
        hidden = _apply_relu_layer(weights, f"patch{block}.hidden", inputs)
        direct, transposed = _split_channels(_apply_dense(weights, f"patch{block}.out", hidden))
        state = state + xp.concat([direct, transposed.mT])
    output = _apply_dense(weights, "patch.out", state)
    return _decode_quantiles((output + output.mT) / 2)


def predict_group_quantiles(
    weights: Weights, features: np.ndarray, candidates: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the log quantiles of pairs in an uncompared group, and the gate, from 0 to 1.

    The first three ``candidates`` are prior log quantiles, which a gate of 1 returns unchanged.
    The rest are log distances, of which the network takes a weighted mean.
    """
    xp, output = features.__array_namespace__(), _apply_mlp(weights, "group", features)
    prior, estimates = candidates[:3], xp.concat([candidates[1:2], candidates[3:]])
    gate, odds = (1 + xp.tanh(output[3])) / 2, xp.exp(output[4:] - output[4:].max(axis=0))
    revised = (odds * estimates).sum(axis=0) / odds.sum(axis=0) + _decode_quantiles(output[:3]) / 3
    return revised + gate * (prior - revised), gate


def _decode_quantiles(output: np.ndarray) -> np.ndarray:
    xp = output.__array_namespace__()
    below, shift, above = xp.clip(output, -10, 10)
    return xp.sinh(shift) + xp.stack([-xp.exp(below), xp.zeros_like(shift), xp.exp(above)])


def _apply_mlp(weights: Weights, prefix: str, x: np.ndarray) -> np.ndarray:
    for layer in range(MLP_DEPTH):
        x = _apply_relu_layer(weights, f"{prefix}{layer}", x)
    return _apply_dense(weights, f"{prefix}.out", x)


def _apply_dense(weights: Weights, name: str, x: np.ndarray) -> np.ndarray:
    product = weights[name] @ x.reshape(len(x), -1)
    product += weights[f"{name}.bias"][:, None]
    return product.reshape(-1, *x.shape[1:])


def _apply_relu_layer(weights: Weights, name: str, x: np.ndarray) -> np.ndarray:
    return _apply_relu(_apply_dense(weights, name, x))


def _apply_relu(x: np.ndarray) -> np.ndarray:
    xp = x.__array_namespace__()
    return xp.maximum(x, xp.zeros_like(x[0]))  # NumPy has no SIMD loop for a scalar 0.


def _normalise_rms(x: np.ndarray) -> np.ndarray:
    return x * ((x * x).mean(axis=0) + 1e-3) ** -0.5


def _split_channels(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return x[: len(x) // 2], x[len(x) // 2 :]
