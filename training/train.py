"""Train the pair and neighbourhood networks of ``auto`` on simulated matrices.

python training/train.py WEIGHTS.npz MINUTES [SEED]

Worker processes generate examples with the latest weights, so the networks learn to correct their
own errors. If WEIGHTS.npz exists, training resumes from it.
"""

import multiprocessing
import os
import sys
import threading
import time
from collections import deque
from itertools import islice
from multiprocessing.queues import Queue
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from examples import Example, generate_examples

from gapmend.imputation.execution import limit_blas_threads
from gapmend.imputation.phylo.distances.auto import quantile_network as network
from gapmend.imputation.phylo.distances.auto.quantile_network import Weights, load_weights

STATE_WIDTH, MESSAGE_WIDTH, HIDDEN_WIDTH, MLP_WIDTH = 48, 24, 96, 64
EXAMPLES_PER_CHUNK, LEARNING_RATE = 16, 4e-3
MAX_REUSE = 30  # uses per chunk while the replay buffer fills; more would overfit
LEVELS = np.array([0.025, 0.5, 0.975], np.float32)
Shapes = dict[str, tuple[int, int]]


def compute_shapes(neighbourhood: Example, pairs: Example) -> Shapes:
    shapes = {"patch.in": (HIDDEN_WIDTH, len(neighbourhood.features))}
    shapes["patch.embed"] = STATE_WIDTH, HIDDEN_WIDTH
    for block in range(network.BLOCK_COUNT):
        shapes[f"patch{block}.sides"] = 4 * MESSAGE_WIDTH, STATE_WIDTH
        shapes[f"patch{block}.hidden"] = HIDDEN_WIDTH, STATE_WIDTH + MESSAGE_WIDTH
        shapes[f"patch{block}.out"] = STATE_WIDTH, HIDDEN_WIDTH
    shapes |= compute_mlp_shapes("pair", len(pairs.features))
    return shapes | {"patch.out": (3, STATE_WIDTH), "pair.out": (3, MLP_WIDTH)}


def compute_mlp_shapes(prefix: str, feature_count: int) -> Shapes:
    widths = [feature_count] + [MLP_WIDTH] * (network.MLP_DEPTH - 1)
    return {f"{prefix}{layer}": (MLP_WIDTH, width) for layer, width in enumerate(widths)}


def initialise_weights(shapes: Shapes) -> Weights:
    rng, weights = np.random.default_rng(0), {}
    for name, shape in shapes.items():
        scale = (0.05 if name.endswith("out") else 1) / shape[1] ** 0.5
        weights[name] = scale * rng.standard_normal(shape, np.float32)
        weights[f"{name}.bias"] = np.zeros(shape[0], np.float32)
    return weights


def compute_pinball_loss(quantiles: jax.Array, example: Example) -> jax.Array:
    """Return the quantile loss relative to the interval width, so that no noisy matrix dominates.

    The median is fitted, not the mean, because a split depends on a threshold on the distance.
    """
    error = example.target - quantiles
    loss = jnp.einsum("q...,q->...", jnp.abs(error) / 2, np.array([3, 1, 3]))
    loss += jnp.einsum("q...,q->...", error, (LEVELS - 0.5) * 3)
    width = jax.lax.stop_gradient(quantiles[2] - quantiles[0]) / 4 + example.tolerance + 1e-3
    # The log term has no gradient. It makes the reported loss decrease with the widths.
    weight = example.weight.clip(0)
    return (weight * (loss / width + jnp.log(width))).sum() / (weight.sum() + 5)


def compute_losses(weights: Weights, neighbourhood: Example, pairs: Example) -> tuple:
    """Return the total loss, and the neighbourhood and pair losses."""
    features, mask = neighbourhood.features.astype(float), neighbourhood.weight >= 0
    joint = network.predict_neighbourhood_quantiles(weights, features, mask)
    marginal = network.predict_pair_quantiles(weights, pairs.features.astype(float))
    losses = jnp.array(list(map(compute_pinball_loss, (joint, marginal), (neighbourhood, pairs))))
    return losses.sum(), losses


def save_weights(weights: Weights, path: Path) -> None:
    np.savez(temporary := path.with_suffix(".tmp.npz"), **jax.tree.map(np.float16, weights))
    temporary.replace(path)


def run_worker(path: Path, seed: list[int], queue: Queue) -> None:
    limit_blas_threads()
    rng = np.random.default_rng(seed)
    stream = generate_examples(rng, lambda: load_weights(path))
    while True:
        buffer = list(islice(stream, 32 * EXAMPLES_PER_CHUNK))
        for chunk in rng.permutation(len(buffer)).reshape(-1, EXAMPLES_PER_CHUNK):
            queue.put(jax.tree.map(lambda *arrays: np.stack(arrays), *(buffer[n] for n in chunk)))


def train_networks(path: Path, minutes: float, seed: int) -> None:
    rng = np.random.default_rng(seed)
    if not path.exists():
        save_weights(initialise_weights(compute_shapes(*next(generate_examples(rng, dict)))), path)
    stored = load_weights(path)
    list(islice(generate_examples(rng, lambda: stored), 50))  # compiles the workers' kernels once
    context, is_cpu = multiprocessing.get_context("spawn"), jax.default_backend() == "cpu"
    chunks_per_step, max_chunks = (1, 4_000) if is_cpu else (8, 20_000)
    queue, chunks = context.Queue(256), deque(maxlen=max_chunks)
    for worker in range(max(len(os.sched_getaffinity(0)) - 1, 1)):
        context.Process(target=run_worker, args=(path, [seed, worker], queue), daemon=True).start()

    def collect_chunks() -> None:
        while chunk := queue.get():
            if all(np.isfinite(array).all() for example in chunk for array in example[1:]):
                chunks.append(jax.device_put(chunk))

    threading.Thread(target=collect_chunks, daemon=True).start()
    optimiser = optax.chain(
        optax.zero_nans(), optax.clip_by_global_norm(1), optax.contrib.muon(1, weight_decay=0.02)
    )

    @jax.jit
    def update_weights(weights: Weights, state: optax.OptState, rate: float, batch: list) -> tuple:
        # A single example fits in the CPU cache, which makes it five times as fast there.
        results = jax.lax.map(
            lambda example: jax.grad(compute_losses, has_aux=True)(weights, *example),
            jax.tree.map(lambda *arrays: jnp.concat(arrays), *batch),
            batch_size=None if is_cpu else chunks_per_step * EXAMPLES_PER_CHUNK,
        )
        gradient, losses = jax.tree.map(lambda x: x.mean(axis=0), results)
        updates, state = optimiser.update(gradient, state, weights)
        return jax.tree.map(lambda x, update: x + rate * update, weights, updates), state, losses

    # The group network is trained separately, so it is excluded from weight decay.
    weights = {name: array for name, array in stored.items() if not name.startswith("group")}
    state, step, history = optimiser.init(weights), 0, []
    start_time = save_time = time.monotonic()
    while (progress := (time.monotonic() - start_time) / 60 / minutes) < 1:
        if len(chunks) < max_chunks and step * chunks_per_step >= MAX_REUSE * len(chunks):
            time.sleep(0.005)
            continue
        batch = [chunks[n] for n in rng.integers(len(chunks), size=chunks_per_step)]
        rate = LEARNING_RATE * min(step / 200, 1, (1 - progress) / 0.7)
        weights, state, losses = update_weights(weights, state, rate, batch)
        step += 1
        jax.block_until_ready(history[-1:])  # Otherwise dispatch would run ahead of the timer.
        history.append(losses)
        if time.monotonic() - save_time > 15:
            save_weights({**stored, **weights}, path)
            mean = np.mean(jax.device_get(history), axis=0).round(3)
            print(f"{progress:.0%}: {step} steps, {len(chunks)} chunks, losses {mean}", flush=True)
            save_time, history = time.monotonic(), []
    save_weights({**stored, **weights}, path)


if __name__ == "__main__":
    train_networks(Path(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3]) if sys.argv[3:] else 0)
