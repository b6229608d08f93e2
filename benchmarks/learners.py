"""The speed of mf and ae, each on one thread.

python benchmarks/learners.py
"""

import time
from functools import partial
from itertools import pairwise

import numpy as np
from measuring import time_call

from gapmend.imputation import impute_distances, simulate_supermatrix
from gapmend.imputation.phylo.distances.published import ae

tf = ae.import_tensorflow()  # with ae's thread count
keras = tf.keras


def simulate_matrix(taxon_count: int) -> np.ndarray:
    distance = simulate_supermatrix(taxon_count).distance.values
    distance[:3, -3:] = distance[-3:, :3] = np.nan
    return distance


def time_ae_step(taxon_count: int, step_count: int) -> float:
    train_model = partial(
        ae.predict, simulate_matrix(taxon_count), np.random.default_rng(0), step_count
    )
    return time_call(train_model, repeats=3)[1] / step_count


def time_keras_step(taxon_count: int, step_count: int) -> float:
    distance = simulate_matrix(taxon_count)
    is_missing = np.isnan(distance)
    inputs = np.hstack([np.nan_to_num(distance), is_missing]).astype(np.float32)
    model = keras.Sequential([keras.Input((2 * taxon_count,))])
    for units in ae.compute_layer_sizes(taxon_count)[1:-1]:
        model.add(keras.layers.Dense(units, "relu", kernel_initializer="glorot_normal"))
        model.add(keras.layers.Dropout(0.75))
    model.add(keras.layers.Dense(taxon_count, "sigmoid"))

    def compute_loss(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean((1 - x[:, taxon_count:]) * (x[:, :taxon_count] - y) ** 2)

    model.compile("adam", compute_loss)

    def train_model() -> None:
        for _ in range(step_count):
            model.train_on_batch(inputs, inputs)
            inputs[:, :taxon_count][is_missing] += (
                0.75 * (model.predict_on_batch(inputs) - inputs[:, :taxon_count])[is_missing]
            )

    return time_call(train_model, repeats=3)[1] / step_count


def time_matrix_products(taxon_count: int) -> float:
    """Time one step's products: two forward passes, and the weight and input gradients."""
    total = 0.0
    for layer, (width, units) in enumerate(pairwise(ae.compute_layer_sizes(taxon_count))):
        shapes = (taxon_count, width), (width, units), (taxon_count, units)
        x, w, g = map(tf.random.normal, shapes)
        products = [partial(tf.matmul, x, w)] * 2 + [partial(tf.matmul, x, g, transpose_a=True)]
        products += [partial(tf.matmul, g, w, transpose_b=True)] * (layer > 0)
        total += sum(time_call(product, repeats=200)[1] for product in products)
    return total


if __name__ == "__main__":
    impute_distances(simulate_matrix(10), "mf")
    large, start = simulate_matrix(201), time.process_time()
    impute_distances(large, "mf")
    print(f"mf, 201 taxa, 10,000 epochs: {time.process_time() - start:.1f} CPU seconds")
    seconds, keras_seconds = time_ae_step(37, 2000), time_keras_step(37, 500)
    print(f"ae, 37 taxa: {seconds * 1e3:.3f} ms a step;", end=" ")
    print(f"Keras {keras_seconds * 1e3:.3f} ({keras_seconds / seconds:.1f}x)")
    seconds, matmul_seconds = time_ae_step(201, 300), time_matrix_products(201)
    print(f"ae, 201 taxa: {seconds * 1e3:.1f} ms a step;", end=" ")
    print(f"products {matmul_seconds * 1e3:.1f} ({seconds / matmul_seconds:.2f}x)")
