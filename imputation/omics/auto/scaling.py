"""Conversion between a layer in its own units and the model's scale."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ...schema import Layer
from ..preprocessing.masks import LayerMask
from ..preprocessing.scales import ScaleTransform
from ..row_statistics import compute_row_means, count_observed, find_constant_values
from .model import ImputedCells
from .prediction import DETECTION, DEVIATION, LOWER, UPPER, VALUE, ScaledLayer
from .stated_limits import StatedLimits, resolve_limits

_MIN_RANGE_COUNT = 200  # observed values that suffice to show a layer's range
# The probability of censoring at which a value, and its interval or draws, may leave the range.
_MIN_DETECTION_PROBABILITY, _MIN_TAIL_PROBABILITY = 0.25, 0.05


class ObservedRange(NamedTuple):
    minimum: float
    maximum: float
    value_count: int

    @classmethod
    def from_values(cls, values: np.ndarray) -> "ObservedRange":
        return cls(np.nanmin(values), np.nanmax(values), count_observed(values).sum())


class LayerScaling(NamedTuple):
    mask: LayerMask
    scale: ScaleTransform
    observed_range: ObservedRange
    gaps: str | None  # the user's setting
    zeros: str | None  # the setting for new samples; None if the fitted ones gave no evidence

    def resolve_limits(self, layer: Layer, fitted: np.ndarray) -> StatedLimits | None:
        """``layer`` has the modelled features, of the ``fitted`` samples or of new ones."""
        is_missing = np.isnan(layer.values)
        limits = {key: np.where(is_missing, x, np.nan) for key, x in layer.get_limits().items()}
        return resolve_limits(limits, fitted, self.scale, self.gaps)

    def scale_layer(self, layer: Layer, limits: StatedLimits | None) -> ScaledLayer:
        limits = limits and limits._replace(limit=self.scale.transform(limits.limit))
        return ScaledLayer(
            self.scale.transform(layer.values), layer.sample_ids, limits, layer.design
        )

    def restore_units(
        self,
        cells: ImputedCells,
        draws: int,
        fitted: np.ndarray,
        limits: StatedLimits | None,
        directions: np.ndarray,
    ) -> np.ndarray:
        """Return rows of the values, the lower and upper bounds, and each draw.

        Only a censored value may leave the observed range. So may the bounds and draws, in a
        layer with too few values to show its range.
        """
        rows, predictions = cells.mask.nonzero()[0], cells.predictions.T
        selected = predictions[[VALUE, LOWER, UPPER, *range(-draws, 0)]]
        table = self.scale.inverse_transform(selected, np.nanmin(fitted, axis=1)[rows] < 0)
        minimum, maximum, value_count = self.observed_range
        thresholds = np.full((len(table), 1), _MIN_TAIL_PROBABILITY)
        thresholds[0] = _MIN_DETECTION_PROBABILITY
        is_censored = predictions[DETECTION] > thresholds
        lower = np.where(is_censored * directions > 0, -np.inf, minimum)
        upper = np.where(is_censored * directions < 0, np.inf, maximum)
        bounded = slice(None if value_count >= _MIN_RANGE_COUNT else 1)
        table[bounded] = table.clip(lower, upper)[bounded]
        constant = find_constant_values(fitted)[rows, 0]
        table[0] = np.where(np.isnan(constant) | is_censored[0], table[0], constant)
        if limits:
            table = limits.select_cells(cells.mask).clip_values(table)
        table[1], table[2] = np.minimum(*table[:2]), np.maximum(table[0], table[2])
        return table

    def estimate_errors(self, cells: ImputedCells, scaled: np.ndarray) -> Mapping[str, float]:
        """Extrapolate the holdout error to the missing cells, which may be harder to predict."""
        if np.isnan(cells.score.error):
            return {}
        value, deviation, detection = cells.predictions.T[[VALUE, DEVIATION, DETECTION]]
        report = self.scale.to_report_scale
        mean = compute_row_means(scaled)[np.nonzero(cells.mask)[0], 0]
        half_width = (report(value + deviation) - report(value - deviation)) / 2
        error = cells.score.error * np.mean(half_width**2)
        # The holdout measures the gain over the row mean. A shift for censoring counts in full.
        gains = detection + (1 - detection) * cells.score.gain
        gain = np.mean(gains * (report(value) - report(mean)) ** 2)
        errors = {"rmse": error, "row_mean_rmse": max(error + gain, error / 4)}
        return {key: float(np.sqrt(squared)) for key, squared in errors.items()}
