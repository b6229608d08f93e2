"""Screening of a block's candidate predictors by signature, before any exact correlation."""

from typing import NamedTuple

import numpy as np

from ...kernels.jit import kernel
from ...kernels.linalg import compute_dot
from ...kernels.signatures import compute_signatures, count_differences
from .quantised_products import QuantisedRows

SHORTLIST_SIZE = 96
# With fewer samples, a matrix product gives every exact correlation about as fast.
MIN_SCREENED_SAMPLES = 256
_WORD_COUNT, _LONG_WORD_COUNT, _MIN_LONG_SAMPLES = 8, 32, 1_024


class PredictorScreen(NamedTuple):
    words: np.ndarray  # signature words x predictors

    @classmethod
    def from_rows(cls, rows: np.ndarray) -> "PredictorScreen":
        return cls(np.ascontiguousarray(_compute_row_signatures(rows).T))

    def estimate_correlations(self, responses: np.ndarray) -> np.ndarray:
        """Return responses x predictors: the absolute correlation, to first order."""
        scores = np.empty((len(responses), self.words.shape[1]), np.float32)
        _fill_estimates(_compute_row_signatures(responses), self.words, scores)
        return scores


def create_screen(rows: np.ndarray, is_block: bool) -> PredictorScreen | QuantisedRows:
    if is_block and rows.shape[1] >= MIN_SCREENED_SAMPLES:
        return PredictorScreen.from_rows(rows)
    return QuantisedRows.from_rows(rows)


@kernel
def correlate_shortlist(
    responses: np.ndarray, rows: np.ndarray, shortlist: np.ndarray
) -> np.ndarray:
    """Return each response's products with the ``rows`` that its row of ``shortlist`` indexes."""
    products = np.empty(shortlist.shape, np.float32)
    for i in range(len(responses)):
        for k in range(shortlist.shape[1]):
            products[i, k] = compute_dot(responses[i], rows[shortlist[i, k]])
    return products


def _compute_row_signatures(rows: np.ndarray) -> np.ndarray:
    sample_count = rows.shape[1]
    word_count = _WORD_COUNT if sample_count < _MIN_LONG_SAMPLES else _LONG_WORD_COUNT
    return compute_signatures(rows, np.arange(sample_count), sample_count, word_count)


@kernel
def _fill_estimates(signatures: np.ndarray, words: np.ndarray, scores: np.ndarray) -> None:
    counts, half = np.empty(words.shape[1], np.int64), 32 * len(words)
    factor = np.float32(np.pi / 2 / half)
    for i in range(len(signatures)):
        count_differences(signatures[i], words, np.int64(0), counts)
        for k in range(len(counts)):
            scores[i, k] = abs(np.float32(np.int32(counts[k] - half))) * factor
