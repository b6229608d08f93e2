"""The default omics method as a scikit-learn transformer."""

from collections.abc import Mapping
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from ..errors import InputError
from ..execution import THREADS
from ..schema import CELL, LIMIT_NAMES, Layer, TableLike, as_cohort
from .auto.cohort import CohortModel
from .config import ImputationConfig
from .impute import impute_cohort


class CohortImputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Impute new samples with a model of the fitted ones. ``X`` is samples x features.

    Several layers are given as two column levels, layer and feature. Otherwise there is one
    layer, named ``"x"``. A feature with no value in the fit gets its layer's median.

    Parameters
    ----------
    prior, targets, scale, gaps, zeros, seed
        As for ``impute_omics``. If the fitted samples have zeros, they decide ``zeros``.

    Attributes
    ----------
    model_ : CohortModel
        Gives intervals too, and can be saved with ``gapmend.pipelines.save_model``.

    Examples
    --------
    >>> imputer = CohortImputer().fit([[n, 2 * n] for n in np.linspace(-5, 5, 30)])
    >>> imputer.transform([[2, np.nan]]).round()
    array([[2., 4.]])
    """

    def __init__(
        self,
        *,
        prior: pd.DataFrame | None = None,
        targets: pd.DataFrame | None = None,
        scale: Mapping[str, str] | None = None,
        gaps: Mapping[str, str] | None = None,
        zeros: Mapping[str, str] | None = None,
        seed: int = 0,
    ) -> None:
        self.prior, self.targets, self.seed = prior, targets, seed
        self.scale, self.gaps, self.zeros = scale, gaps, zeros

    def fit(self, X: TableLike, y: object = None) -> Self:
        """Fit the model on the samples in ``X``, and return the imputer. ``y`` is ignored."""
        values = self._validate_values(X, reset=True)
        labels = _get_columns(X)
        self.columns_ = pd.RangeIndex(len(values)) if labels is None else labels
        config = ImputationConfig(
            min_observed=1,
            scale=self.scale or {},
            gaps=self.gaps or {},
            zeros=self.zeros or {},
            seed=self.seed,
            for_new_samples=True,
        )
        cohort = self._split_layers(X, values)
        model = impute_cohort(cohort, config, THREADS, prior=self.prior, targets=self.targets).model
        assert isinstance(model, CohortModel)
        self.model_ = model
        self.medians_ = {name: np.nanmedian(model.layers[name].values) for name in model.scalings}
        return self

    def transform(self, X: TableLike) -> np.ndarray | pd.DataFrame:
        """Return the imputed samples x features, with the features in the fitted order.

        Named features may come in any order. If it is not the fitted one, the result is a
        DataFrame, so that its columns cannot be mistaken.
        """
        check_is_fitted(self)
        labels, fitted = _get_columns(X), self.columns_
        if labels is None or labels.equals(fitted):
            return self._impute_values(X)
        if len(labels) != len(fitted) or fitted.has_duplicates or set(labels) != set(fitted):
            values = self._impute_values(X)  # scikit-learn refuses a DataFrame's unknown names.
            if isinstance(X, xr.DataArray) and fitted.inferred_type == "string":
                raise InputError("X must have the fitted features; for others use model_.transform")
            return values
        if isinstance(X, xr.DataArray):
            reordered = X.isel({X.dims[1]: labels.get_indexer(fitted)})
            return pd.DataFrame(self._impute_values(reordered), X.indexes.get(X.dims[0]), fitted)
        frame = pd.DataFrame(X)
        return pd.DataFrame(self._impute_values(frame[fitted]), frame.index, fitted)

    def _impute_values(self, X: TableLike) -> np.ndarray:
        values = self._validate_values(X, reset=False)
        results = self.model_.impute_new_layers(self._split_layers(X, values))
        completed = np.empty_like(values)
        for name, rows in self._get_layer_rows().items():
            fallback = np.full(results[name]["value"].shape, self.medians_.get(name, 0.0))
            for key, clip in zip(LIMIT_NAMES, (np.fmin, np.fmax), strict=True):
                if key in results[name].coords:
                    limits = results[name][key].values
                    fallback = clip(fallback, np.where(np.isinf(limits), np.nan, limits))
            imputed = results[name]["value"].values
            completed[rows] = np.where(np.isnan(imputed), fallback, imputed)
        return completed.T

    def _get_layer_rows(self) -> dict[str, np.ndarray]:
        if self.columns_.nlevels == 1:
            return {"x": np.arange(len(self.columns_))}
        names = self.columns_.get_level_values(0)
        return {str(name): np.flatnonzero(names == name) for name in names.unique()}

    def _split_layers(self, X: TableLike, values: np.ndarray) -> dict[str, Layer]:
        table = xr.DataArray(values, {"feature": self.columns_.get_level_values(-1).values}, CELL)
        if isinstance(X, xr.DataArray):
            for key in (x for x in LIMIT_NAMES if x in X.coords):
                table.coords[key] = CELL, X[key].transpose(*X.dims).values.T
        return as_cohort({name: table[rows] for name, rows in self._get_layer_rows().items()}, None)

    def _validate_values(self, X: TableLike, reset: bool) -> np.ndarray:
        """Return features x samples. scikit-learn checks only feature names that are strings."""
        if isinstance(X, pd.DataFrame) and X.columns.nlevels > 1:
            X = X.set_axis([":".join(map(str, labels)) for labels in X.columns], axis=1)
        return validate_data(self, X, dtype=float, ensure_all_finite="allow-nan", reset=reset).T

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _get_columns(X: TableLike) -> pd.Index | None:
    if isinstance(X, xr.DataArray):
        return X.indexes.get(X.dims[-1])
    return pd.DataFrame(X).columns if hasattr(X, "columns") else None
