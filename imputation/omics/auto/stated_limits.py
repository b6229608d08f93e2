"""The limits of cells that the input states to be censored, as ``<0.05`` or ``Undetermined``."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..preprocessing.scales import ScaleTransform
from ..row_statistics import compute_row_means, count_observed

_MAX_COMMON_SPACINGS = 3.0  # median distance from the features' extremes to a common limit
_MIN_COMMON_FEATURES = 3


class StatedLimits(NamedTuple):
    limit: np.ndarray  # NaN where ``side`` is 0
    side: np.ndarray  # 1 if left-censored, -1 if right-censored, otherwise 0

    @classmethod
    def create_empty(cls, shape: int | tuple[int, ...]) -> "StatedLimits":
        return cls(np.full(shape, np.nan), np.zeros(shape, np.int8))

    def select_cells(self, index: np.ndarray | tuple[np.ndarray, ...]) -> "StatedLimits":
        return StatedLimits(self.limit[index], self.side[index])

    def clip_values(self, values: np.ndarray) -> np.ndarray:
        limit, side = self
        return values.clip(np.where(side < 0, limit, -np.inf), np.where(side > 0, limit, np.inf))


def resolve_limits(
    arrays: Mapping[str, np.ndarray],
    fitted: np.ndarray,
    scale: ScaleTransform,
    mechanism: str | None,
) -> StatedLimits | None:
    """Give each censored cell a limit in the input's units, or return None if there is none.

    ``arrays`` is from ``Layer.get_limits``, of the ``fitted`` values or of new samples. If
    ``mechanism`` is "high", a cell that is only flagged as undetected is right-censored.
    """
    if not arrays:
        return None
    limit, side = StatedLimits.create_empty(next(iter(arrays.values())).shape)
    for name, stated in arrays.items():
        sign = 1 if name == "detection_limit" else -1
        is_unstated = np.isinf(stated) | ((stated <= 0) & (scale.name == "log" and sign > 0))
        np.copyto(limit, stated, where=np.isfinite(stated))
        side[np.isfinite(stated)] = sign
        if is_unstated.any():
            sign = -1 if mechanism == "high" else sign
            np.copyto(limit, _estimate_unstated_limits(fitted, scale, sign), where=is_unstated)
            side[is_unstated] = sign
    return StatedLimits(limit, side) if side.any() else None


def _estimate_unstated_limits(values: np.ndarray, scale: ScaleTransform, sign: int) -> np.ndarray:
    """Return each feature's extreme value, or the layer's if the incomplete features share it."""
    extremes = sign * np.fmin.reduce(sign * values, axis=1, keepdims=True)
    common, counts = sign * np.nanmin(sign * extremes), count_observed(values)
    selected = (counts > 1) & (counts < 0.9 * values.shape[1])
    if selected.sum() < _MIN_COMMON_FEATURES:
        return extremes
    scaled, limits = scale.transform(values[selected]), scale.transform(extremes[selected])
    spacings = 2 * np.abs(compute_row_means(scaled) - limits) / (counts[selected, None] - 1)
    distances = np.abs(limits - scale.transform(np.array(common)))
    is_common = np.mean(distances <= _MAX_COMMON_SPACINGS * spacings) > 0.5
    return np.full_like(extremes, common) if is_common else extremes
