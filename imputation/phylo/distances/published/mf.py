"""Matrix factorisation (Bhattacharjee and Bayzid 2020)."""

import numpy as np

from ....execution import report_progress
from ....kernels.jit import kernel

_LEARNING_RATE, _L2_PENALTY = 0.002, 0.02
_TOLERANCE, _MAX_EPOCHS, _EPOCHS_PER_CALL = 1e-6, 10_000, 50
_MEAN_DISTANCE = 0.4  # Inputs are scaled like the paper's matrices, which its parameters suit.
# At this learning rate SGD diverges on factor rows of large norm, so these two bound the norm.
_MAX_STABLE_DISTANCE, _MAX_STABLE_TAXA = 4, 250
_CACHE_LINE_FLOATS = 16


def predict(
    distance: np.ndarray, rng: np.random.Generator, epochs: int = _MAX_EPOCHS
) -> np.ndarray:
    """Fit a full-rank ``x @ y.T`` to the observed lower triangle, in O(epochs x taxa^3) time."""
    n, pairs = len(distance), np.nonzero(np.tril(~np.isnan(distance)))
    observed = distance[pairs]
    scale = max(observed.mean() / _MEAN_DISTANCE, observed.max() / _MAX_STABLE_DISTANCE)
    targets = (observed / scale).astype(np.float32)
    x, y = factors = _allocate_factors(n)
    factors[:, :, :n] = rng.random((2, n, n)) * min(1, _MAX_STABLE_TAXA / n) ** 0.5
    for start in range(0, epochs, _EPOCHS_PER_CALL):
        report_progress(start / epochs)
        if _run_sgd(x, y, pairs, targets, min(_EPOCHS_PER_CALL, epochs - start)) <= _TOLERANCE:
            break
        # Unused factors decay toward subnormal numbers, which are slow on many processors.
        factors[np.abs(factors) < 1e-15] = 0
    lower = np.tril(x.astype(float) @ y.T.astype(float), -1)
    return (lower + lower.T) * scale


def _allocate_factors(taxon_count: int) -> np.ndarray:
    """Return two zero matrices whose rows are aligned and padded to cache lines."""
    width = -(-taxon_count // _CACHE_LINE_FLOATS) * _CACHE_LINE_FLOATS
    buffer = np.zeros(2 * taxon_count * width + _CACHE_LINE_FLOATS, np.float32)
    start = -buffer.ctypes.data // 4 % _CACHE_LINE_FLOATS
    return buffer[start : start + 2 * taxon_count * width].reshape(2, taxon_count, width)


@kernel
def _run_sgd(
    x: np.ndarray, y: np.ndarray, pairs: tuple[np.ndarray, ...], targets: np.ndarray, epochs: int
) -> float:
    """Update ``x`` and ``y`` in place, and return the squared error of the last epoch."""
    decay, (rows, columns) = np.float32(_LEARNING_RATE * _L2_PENALTY), pairs
    squared_error = 0.0
    for _ in range(epochs):
        squared_error = 0.0
        for entry in range(len(targets)):
            i, j = np.uint64(rows[entry]), np.uint64(columns[entry])
            fitted = np.float32(0)
            for k in range(x.shape[1]):
                fitted += x[i, k] * y[j, k]
            error = targets[entry] - fitted
            gain = np.float32(2 * _LEARNING_RATE) * error
            for k in range(x.shape[1]):
                old_x, old_y = x[i, k], y[j, k]
                x[i, k] = new_x = old_x + (gain * old_y - decay * old_x)
                y[j, k] = old_y + (gain * new_x - decay * old_y)
            squared_error += error * error
        if squared_error <= _TOLERANCE:
            break
    return squared_error
