"""Train the network for uncompared groups, and add it to WEIGHTS.npz.

python training/train_groups.py WEIGHTS.npz EXAMPLES.npz...
"""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import train
from examples import Example

from gapmend.imputation.phylo.distances.auto import quantile_network as network

STEP_COUNT, BATCH_SIZE, VALIDATION_FRACTION = 5_000, 512, 0.1
LEARNING_RATE, WEIGHT_DECAY, FEATURE_NOISE = 3e-3, 0.3, 0.25


def compute_loss(weights: network.Weights, *batch: jax.Array) -> jax.Array:
    features, candidates, target = batch
    quantiles, _ = network.predict_group_quantiles(weights, features, candidates)
    example = Example(features, target, jnp.ones_like(target), np.array(0.01))
    return train.compute_pinball_loss(quantiles, example)


def train_network(training: list[np.ndarray], validation: list[np.ndarray]) -> network.Weights:
    """Each list has the features, candidate estimates and log distances, with pairs on axis -1."""
    shapes = train.compute_mlp_shapes("group", len(training[0]))
    shapes["group.out"] = 2 + len(training[1]), train.MLP_WIDTH
    schedule = optax.warmup_cosine_decay_schedule(0, LEARNING_RATE, 200, STEP_COUNT)
    adamw = optax.adamw(schedule, weight_decay=WEIGHT_DECAY)
    optimiser = optax.chain(optax.clip_by_global_norm(1), adamw)

    @jax.jit
    def update_weights(weights: network.Weights, state: optax.OptState, *batch: jax.Array) -> tuple:
        updates, state = optimiser.update(jax.grad(compute_loss)(weights, *batch), state, weights)
        return optax.apply_updates(weights, updates), state

    weights, rng = train.initialise_weights(shapes), np.random.default_rng(0)
    state, by_pair = optimiser.init(weights), [np.ascontiguousarray(x.T) for x in training]
    for step in range(1, STEP_COUNT + 1):
        pairs = rng.integers(len(by_pair[0]), size=BATCH_SIZE)
        features, candidates, target = (array[pairs].T for array in by_pair)
        # Noise prevents the network from memorising a case by its global features.
        features = features + FEATURE_NOISE * rng.standard_normal(features.shape, np.float32)
        weights, state = update_weights(weights, state, features, candidates, target)
        if step % (STEP_COUNT // 4) == 0:
            print(f"step {step}: validation loss {compute_loss(weights, *validation):.4f}")
    return weights


def load_examples(paths: list[str]) -> list[list[np.ndarray]]:
    """Split the cases into a training and a validation set."""
    arrays = [np.concatenate(x) for x in zip(*(np.load(x).values() for x in paths), strict=True)]
    split = -int(VALIDATION_FRACTION * len(arrays[0]))
    subsets = slice(split), slice(split, None)
    return [[np.hstack(x[cases], dtype=np.float32) for x in arrays] for cases in subsets]


if __name__ == "__main__":
    stored = network.load_weights(path := Path(sys.argv[1]))
    train.save_weights({**stored, **train_network(*load_examples(sys.argv[2:]))}, path)
