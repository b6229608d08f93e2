"""Predictor selection, and every base learner's prediction for a layer's target cells."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array, csr_array

from ..neighbours import NO_NEIGHBOUR, select_top_k
from . import base_learners, screening
from .missingness.sample_groups import sum_by_group
from .predictors import PredictorSet
from .quantised_products import QuantisedRows

# Columns of a prediction matrix, after those in ``base_learners``. From ``FIRST_LAYER`` on, they
# hold each source layer's fraction of the feature's predictors.
ADJACENT, OBSERVED_COUNT, ABUNDANCE, BATCH_ABSENT, SUPPORT, SAMPLE_LEVERAGE, FIRST_LAYER = range(
    base_learners.PREDICTOR_NORM + 1, base_learners.PREDICTOR_NORM + 8
)
LEARNERS = [*range(base_learners.KERNEL_RIDGE + 1), ADJACENT]

_PREDICTOR_COUNT = 31
_ROW_BATCH_SIZE = 256  # bounds the memory of the scores
# The fractions by which a correlation is discounted in an unrelated layer, and if it is negative.
_UNRELATED_DISCOUNT, _NEGATIVE_DISCOUNT = 0.2, 0.15
_ADJACENT_LAGS = np.array([-1, 1, -2, 2, -3, 3])[:, None]
_ADJACENT_WEIGHTS = 0.25 ** (np.abs(_ADJACENT_LAGS) - 1)
_ESTIMATE_WEIGHT = 0.3  # of an adjacent feature's initial estimate, relative to an observed value


@dataclass(frozen=True)
class BaseLearnerSet:
    """The inputs of the base learners for one layer."""

    predictors: PredictorSet
    whitened_rows: np.ndarray
    prior_log_odds: csr_array  # features x predictors
    observed: np.ndarray  # features x fitted samples
    target_mask: np.ndarray  # features x all samples
    predictors_observed: np.ndarray  # predictors x fitted samples
    abundance: np.ndarray  # each feature's mean, standardised over the layer
    batch_labels: np.ndarray | None  # by fitted sample
    screen: screening.PredictorScreen | QuantisedRows  # of ``whitened_rows``
    selected: np.ndarray | None = None  # receives each predicted row's best predictors
    new_observed: np.ndarray | None = None  # predictors x new samples

    def predict(self, rows: np.ndarray) -> np.ndarray:
        """Return the prediction matrix, which has a row for each target cell of ``rows``."""
        batches = np.split(rows, range(_ROW_BATCH_SIZE, len(rows), _ROW_BATCH_SIZE))
        return np.vstack([self._predict_batch(batch) for batch in batches])

    def select_remaining(self) -> None:
        """Fill the rows of ``selected`` that have not been predicted."""
        assert self.selected is not None
        rows = np.flatnonzero(self.selected[:, 0] == NO_NEIGHBOUR)
        for batch in (rows[x : x + _ROW_BATCH_SIZE] for x in range(0, len(rows), _ROW_BATCH_SIZE)):
            observed = self.observed[batch]
            self._select_predictors(batch, observed, observed.sum(axis=1, keepdims=True))

    def _predict_batch(self, rows: np.ndarray) -> np.ndarray:
        pool, observed, target_mask = self.predictors, self.observed[rows], self.target_mask[rows]
        counts = observed.sum(axis=1, keepdims=True)
        indices, log_odds = self._select_predictors(rows, observed, counts)
        r, slope = base_learners.correlate_predictors(pool.z, rows, observed, indices)
        sources = pool.sources[indices]
        factor = (1 - _UNRELATED_DISCOUNT * (1 - pool.relevance[sources])) * (
            indices != NO_NEIGHBOUR
        )
        factor = factor * (1 - _NEGATIVE_DISCOUNT * (r < 0))
        strength = 1 - (1 - (r * factor).clip(-1, 1) ** 2) * np.exp(-2 * log_odds / counts)
        slope = _normalise_rows((strength / (1.01 - strength)) ** 3) * slope
        weights = _normalise_rows(strength**2)
        log_odds -= np.log(pool.layer_sizes.sum() + 1)

        cell_rows, columns = np.nonzero(target_mask)
        output = np.empty((len(cell_rows), FIRST_LAYER + len(pool.relevance)), np.float32)
        model = pool.z, pool.eigengenes, pool.loadings, pool.sample_weights, pool.noise
        selection = rows, observed, target_mask, indices
        parameters = np.array([log_odds, slope, np.sqrt(weights)], np.float32)
        base_learners.predict_base_learners(*model, *selection, parameters, output)
        output[:, ADJACENT] = self._average_adjacent_rows(rows, cell_rows, columns)
        output[:, OBSERVED_COUNT] = counts[cell_rows, 0]
        output[:, ABUNDANCE] = self.abundance[rows[cell_rows]]
        is_absent = np.zeros(target_mask.shape, bool)
        if (labels := self.batch_labels) is not None:
            is_absent[:, : len(labels)] = (sum_by_group(observed, labels) == 0)[:, labels]
        output[:, BATCH_ABSENT] = is_absent[target_mask]
        output[:, SUPPORT] = base_learners.compute_predictor_support(
            self.predictors_observed, rows, target_mask, indices, weights
        )
        if self.new_observed is not None and (is_new := columns >= observed.shape[1]).any():
            support = self._compute_new_support(rows, indices, weights)
            output[is_new, SUPPORT] = support[target_mask[:, observed.shape[1] :]]
        leverage = np.einsum("sk,sk->s", pool.eigengenes, pool.eigengenes)
        output[:, SAMPLE_LEVERAGE] = leverage[columns]
        in_layer = sources[:, :, None] == np.arange(len(pool.relevance))
        output[:, FIRST_LAYER:] = np.einsum("fk,fkl->fl", weights, in_layer)[cell_rows]
        return output

    def _compute_new_support(
        self, rows: np.ndarray, indices: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """Return rows x new samples: ``compute_predictor_support``, weighted as in the fit."""
        assert self.new_observed is not None
        observed = self.predictors_observed
        weights = weights * np.count_nonzero(observed[indices] & observed[rows, None], axis=2)
        return np.einsum("fk,fks->fs", _normalise_rows(weights), self.new_observed[indices])

    def _select_predictors(
        self, rows: np.ndarray, observed: np.ndarray, counts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Rank by correlation and prior log odds. Return the best indices and their log odds."""
        responses = self.whitened_rows[rows] * observed
        responses -= observed * (responses.sum(axis=1, keepdims=True) / counts).astype(np.float32)
        responses /= np.linalg.norm(responses, axis=1, keepdims=True) + 1e-9
        scores = self.screen.estimate_correlations(responses)
        links = None
        if self.prior_log_odds.nnz:
            coords = (links := self.prior_log_odds[rows].tocoo()).coords
            scores[coords] = np.sqrt(scores[coords] ** 2 + 2 * links.data / counts[coords[0], 0])
        scores[np.arange(len(rows)), rows] = -np.inf
        if not self.predictors.relevance[0]:
            scores[:, np.flatnonzero(self.predictors.sources[:-1] == 0)] = -np.inf
        if isinstance(self.screen, screening.PredictorScreen):
            shortlist = select_top_k(scores, screening.SHORTLIST_SIZE).rows
            r = screening.correlate_shortlist(responses, self.whitened_rows, shortlist)
            scores = r**2 + 2 * _get_log_odds(links, shortlist) / counts
            scores[shortlist == NO_NEIGHBOUR] = -1
            positions = select_top_k(scores, _PREDICTOR_COUNT).rows
            indices = np.take_along_axis(shortlist, positions, axis=1)
        else:
            indices = select_top_k(scores, min(_PREDICTOR_COUNT, self.screen.row_count)).rows
        if self.selected is not None and self.predictors.relevance[0]:
            self.selected[rows, : indices.shape[1]] = indices[:, : self.selected.shape[1]]
        return indices, _get_log_odds(links, indices)

    def _average_adjacent_rows(
        self, rows: np.ndarray, cell_rows: np.ndarray, columns: np.ndarray
    ) -> np.ndarray:
        """Adjacent features are correlated if the layer is in genomic order."""
        adjacent = (rows + _ADJACENT_LAGS).clip(0, len(self.observed) - 1)
        is_valid = (adjacent == rows + _ADJACENT_LAGS) & bool(self.predictors.relevance[0])
        cells = adjacent.take(cell_rows, axis=1) * self.target_mask.shape[1] + columns
        weights = (is_valid * _ADJACENT_WEIGHTS).take(cell_rows, axis=1)
        weights *= np.where(self.target_mask.take(cells), _ESTIMATE_WEIGHT, 1)
        return (weights * self.predictors.z.take(cells)).sum(axis=0) / (weights.sum(axis=0) + 1e-9)


def _get_log_odds(links: coo_array | None, indices: np.ndarray) -> np.ndarray:
    """Return the value of ``links`` at each row's ``indices``."""
    log_odds = np.zeros(indices.shape)
    if links is not None:
        rows, columns = links.coords
        link, position = np.nonzero(indices[rows] == columns[:, None])
        log_odds[rows[link], position] = links.data[link]
    return log_odds


def _normalise_rows(weights: np.ndarray) -> np.ndarray:
    return weights / (weights.sum(axis=1, keepdims=True) + 1e-30)
