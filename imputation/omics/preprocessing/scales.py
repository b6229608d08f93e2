"""Detection of a layer's scale, and the transforms to and from the scale that is modelled."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ...errors import InputError
from ..row_statistics import count_observed

_MAX_LOG_ABUNDANCE = 50
_MIN_BETA_UPPER_QUANTILE = 0.3  # Values in [0, 1] that stay below it are concentrations.
_MAX_NEGATIVE_FRACTION = 0.02  # Background subtraction leaves a few negative values.
_MAX_LEVELS = 12
_MIN_POSITIVE = 1e-30
_SUBSAMPLE_CELLS = 200_000


class ScaleTransform(NamedTuple):
    name: str
    offset: float  # keeps the logarithm of 0 finite
    lower_bound: float  # of imputed values, in the layer's units
    upper_bound: float

    @classmethod
    def from_values(cls, values: np.ndarray, name: str | None = None) -> "ScaleTransform":
        """Fit the scale ``name``, which is inferred from ``values`` by default."""
        observed = values[~np.isnan(values)]
        name = name or _infer_scale(values, observed)
        minimum, maximum = observed.min(), observed.max()
        is_unsigned = np.mean(observed < 0) <= _MAX_NEGATIVE_FRACTION * (name == "log")
        if name in ("log", "counts", "beta") and not is_unsigned:
            raise InputError(f"the scale {name} takes no negative value; got {minimum:g}")
        if name == "beta" and maximum > 1:
            raise InputError(f"the scale beta takes values up to 1; got {maximum:g}")
        if name == "discrete":
            if (fractional := observed[observed % 1 != 0]).size:
                raise InputError(f"the scale discrete takes only integers; got {fractional[0]:g}")
            return cls(name, 0, minimum, maximum)
        offset = float(name == "counts")
        if name == "log" and minimum <= 0:
            offset = float(np.quantile(observed[observed > 0], 0.05)) if maximum > 0 else 1.0
        return cls(name, offset, 0 if is_unsigned else -np.inf, 1 if name == "beta" else np.inf)

    @classmethod
    def from_attributes(cls, attrs: Mapping[Hashable, Any]) -> "ScaleTransform":
        """Restore the scale of a result layer, without its bounds."""
        return cls(attrs.get("scale", "linear"), attrs.get("scale_offset", 0), -np.inf, np.inf)

    def as_abundance_scale(self, values: np.ndarray) -> "ScaleTransform":
        """Replace ``linear`` by ``log`` if ``values`` are too large to be log2 already."""
        is_unsigned_linear = self.name == "linear" and not self.lower_bound
        if is_unsigned_linear and np.nanquantile(values, 0.99) > _MAX_LOG_ABUNDANCE:
            return self.from_values(values, "log")
        return self

    def get_attributes(self) -> dict[str, str | float]:
        return {"scale": self.name} | ({"scale_offset": self.offset} if self.offset else {})

    def transform(self, values: np.ndarray) -> np.ndarray:
        """With an offset, the logarithm is extended to negative values as an odd function."""
        if self.offset:
            return np.copysign(np.log2(1 + np.abs(values) / self.offset), values)
        if self.name == "log":
            return np.log2(values.clip(_MIN_POSITIVE))
        return np.arcsin(np.sqrt(values.clip(0, 1))) if self.name == "beta" else values

    def to_report_scale(self, values: np.ndarray) -> np.ndarray:
        """Convert transformed values to the scale of reported errors: log2, or the layer's."""
        if self.name == "beta":
            return np.sin(values.clip(0, np.pi / 2)) ** 2
        return values + np.log2(self.offset or 1)

    def inverse_transform(self, values: np.ndarray, is_signed: np.ndarray) -> np.ndarray:
        """``is_signed`` masks the values whose feature has an observed negative value."""
        if self.offset:
            values = np.copysign(np.exp2(np.abs(values)) - 1, values) * self.offset
        else:
            values = np.exp2(values) if self.name == "log" else self.to_report_scale(values)
        values = values.round() + 0.0 if self.name in ("counts", "discrete") else values
        lower_bound = np.where(is_signed & (not self.lower_bound), -np.inf, self.lower_bound)
        return values.clip(lower_bound, self.upper_bound)


def _infer_scale(values: np.ndarray, observed: np.ndarray) -> str:
    minimum, maximum = observed.min(), observed.max()
    is_integer = (observed == observed.round()).all() and len(observed) > 5 * _MAX_LEVELS
    if is_integer and maximum - minimum < _MAX_LEVELS:
        return "discrete"
    subsample = observed[:: len(observed) // _SUBSAMPLE_CELLS + 1]
    positive = subsample[subsample > 0]
    if np.mean(observed < 0) > _MAX_NEGATIVE_FRACTION or not positive.size:
        return "linear"
    upper_quantile = np.quantile(positive, 0.99)
    if minimum >= 0 and maximum <= 1 and upper_quantile > _MIN_BETA_UPPER_QUANTILE:
        return "beta"
    if is_integer and 0 <= minimum <= 1 and _compute_skewness(subsample) > 1:
        return "counts"
    if upper_quantile <= _MAX_LOG_ABUNDANCE and not _has_multiplicative_noise(values):
        return "linear"
    is_log_normal = abs(_compute_skewness(np.log(positive))) < _compute_skewness(positive)
    return "log" if is_log_normal else "linear"


def _has_multiplicative_noise(values: np.ndarray) -> bool:
    """Test if the upper half's standard deviations grow with the mean, as in raw abundances."""
    values = values[:: values.size // _SUBSAMPLE_CELLS + 1]
    values = values[count_observed(values) > 1]
    moments = np.array([np.nanmean(values, axis=1), np.nanstd(values, axis=1)])
    points = np.log(moments[:, (moments > 0).all(axis=0)])
    x, y = points[:, np.argsort(points[0])[points.shape[1] // 2 :]]
    return bool(len(x) > 3 and np.ptp(x) > np.log(5) and np.polyfit(x, y, 1)[0] > 0.7)


def _compute_skewness(values: np.ndarray) -> float:
    return float(np.mean(((values - values.mean()) / (values.std() or 1)) ** 3))
