"""The autoencoder of Bhattacharjee and Bayzid (2020), in TensorFlow."""

import math
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from itertools import pairwise
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from ....execution import report_progress

if TYPE_CHECKING:
    from tensorflow import Tensor, Variable

_KEEP_PROBABILITY = 0.25
_UPDATE_RATE = 0.75  # the weight of the network's output in each update of a missing value
_OUTPUT_RANGE = 1.25  # the sigmoid's maximum, as a multiple of the maximum observed distance
_TOLERANCE, _MAX_STEPS, _STEPS_PER_CALL = 1e-6, 10_000, 100
_ADAM = {"lr": 1e-3, "beta1": 0.9, "beta2": 0.999, "epsilon": 1e-7}


@cache
def import_tensorflow() -> ModuleType:
    """Import TensorFlow and set it to one thread, since training amplifies rounding errors."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # Without a GPU, it logs a CUDA error.
    import tensorflow as tf

    with suppress(RuntimeError):  # raised if the caller has already initialised TensorFlow
        tf.config.threading.set_intra_op_parallelism_threads(1)
    return tf


def compute_layer_sizes(n: int) -> list[int]:
    """Return the widths of the input, hidden and output layers for ``n`` taxa."""
    return [2 * n, min(2000, 8 * n), min(500, 2 * n), math.ceil(n / 2), n]


def predict(distance: np.ndarray, rng: np.random.Generator, steps: int = _MAX_STEPS) -> np.ndarray:
    """Train on the observed distances, and return the imputed matrix."""
    tf, is_missing = import_tensorflow(), np.isnan(distance)
    scale, sizes = _OUTPUT_RANGE * np.nanmax(distance), compute_layer_sizes(len(distance))
    start_values = np.where(is_missing, rng.random(distance.shape), distance / scale)
    values, mask = tf.constant(start_values, tf.float32), tf.constant(is_missing, tf.float32)
    state = [  # each parameter, with its two Adam moments
        [tf.Variable(value, dtype=tf.float32) for value in (initial, 0 * initial, 0 * initial)]
        for initial in initialise_parameters(sizes, rng)
    ]
    # On a CPU, running in the calling thread has a fraction of the overhead per operation.
    executor = "" if tf.config.get_visible_devices("GPU") else "SINGLE_THREADED_EXECUTOR"
    for start in range(0, steps, _STEPS_PER_CALL):
        report_progress(start / steps)
        dropout = sample_dropout_masks(min(_STEPS_PER_CALL, steps - start), sizes, rng)
        with tf.experimental.function_executor_type(executor):
            values, error = _compile_training()(state, values, mask, dropout, tf.constant(start))
        if error <= _TOLERANCE:
            break
    imputed = values.numpy().astype(float)
    return (imputed + imputed.T) / 2 * scale


def initialise_parameters(sizes: list[int], rng: np.random.Generator) -> list[np.ndarray]:
    """Return each layer's Glorot normal weights, followed by its zero biases."""
    parameters = []
    for shape in pairwise(sizes):
        parameters += [rng.normal(0, math.sqrt(2 / sum(shape)), shape), np.zeros(shape[1])]
    return parameters


def sample_dropout_masks(
    steps: int, sizes: list[int], rng: np.random.Generator
) -> list[np.ndarray]:
    """Return a (step, row, unit) mask of the active units for each hidden layer."""
    masks = []
    for units in sizes[1:-1]:
        count = steps * sizes[-1] * units
        # The AND of two random bits is much cheaper than a random float.
        first, second = rng.integers(0, 2**64, (2, count // 64 + 1), np.uint64)
        bits = np.unpackbits((first & second).view(np.uint8), count=count)
        masks.append(bits.reshape(steps, sizes[-1], units))
    return masks


@cache
def _compile_training() -> "Callable[..., tuple[Tensor, Tensor]]":
    return import_tensorflow().function(_run_steps)


def _run_steps(
    state: "list[list[Variable]]",
    values: "Tensor",
    missing_mask: "Tensor",
    dropout: "list[Tensor]",
    start: "Tensor",
) -> "tuple[Tensor, Tensor]":
    """Take one Adam step per dropout mask. Return the new values and the mean observed error."""
    tf, parameters = import_tensorflow(), [parameter for parameter, _, _ in state]
    *hidden_layers, output_layer = zip(parameters[::2], parameters[1::2], strict=True)
    loss_scale = (1 - missing_mask) * (2 / tf.cast(tf.size(missing_mask), tf.float32))

    def apply_network(values: "Tensor", multipliers: "list[Tensor]") -> "Tensor":
        x = tf.concat([values, missing_mask], axis=1)
        for layer, (weights, bias) in enumerate(hidden_layers):
            x = tf.nn.relu(tf.nn.bias_add(x @ weights, bias))
            x = x * multipliers[layer] if multipliers else x
        return tf.sigmoid(tf.nn.bias_add(x @ output_layer[0], output_layer[1]))

    def run_step(index: "Tensor", values: "Tensor", _: "Tensor") -> "tuple[Tensor, ...]":
        multipliers = [tf.cast(mask[index], tf.float32) / _KEEP_PROBABILITY for mask in dropout]
        with tf.GradientTape() as tape:
            output = apply_network(values, multipliers)
        gradients = tape.gradient(output, parameters, (output - values) * loss_scale)
        step = tf.cast(start + index + 1, tf.float32)
        adam = _ADAM | {f"{beta}_power": _ADAM[beta] ** step for beta in ("beta1", "beta2")}
        for variables, gradient in zip(state, gradients, strict=True):  # fused, in-place updates
            parameter, mean, variance = (variable.handle for variable in variables)
            tf.raw_ops.ResourceApplyAdam(var=parameter, m=mean, v=variance, grad=gradient, **adam)
        residual = apply_network(values, []) - values
        return index + 1, values + update_rate * residual, residual

    update_rate, step_count = _UPDATE_RATE * missing_mask, len(dropout[0])
    _, values, residual = tf.while_loop(lambda i, *_: i < step_count, run_step, (0, values, values))
    return values, tf.reduce_mean(tf.abs(residual[missing_mask < 1]))
