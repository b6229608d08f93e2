"""The public interface for imputation methods. The built-in methods use it too.

A package declares a ``DistanceMethod`` as an entry point in the group ``gapmend.distance_methods``,
or a ``BaseMethod`` in ``gapmend.omics_methods``. The entry point's name is the method's name.
The package must be installed on Dask workers too, and its functions must not modify their inputs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from math import nan
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # `gapmend --help` imports this module, and must not import NumPy.
    import numpy as np
    from scipy.sparse import csr_array

__all__ = ["BaseInput", "BaseMethod", "DistanceMethod"]


@dataclass(frozen=True)
class DistanceMethod:
    """A method that imputes a distance matrix.

    Parameters
    ----------
    description
        A phrase for the report's methods paragraph.
    predict
        ``predict(distances, rng)`` maps a connected matrix with NaN to a complete one. Only the
        missing pairs are used, after they are symmetrised and clipped to the triangle bounds.
    max_taxa
        A larger connected component is rejected.
    seconds_at_200_taxa, time_exponent
        The time on one core, and its growth with the taxon count, to explain that rejection.
    supports_replicates
        Whether the mean over several seeds is a meaningful result.
    """

    description: str
    predict: Callable[[np.ndarray, np.random.Generator], np.ndarray]
    _: KW_ONLY
    max_taxa: int = 20_000
    seconds_at_200_taxa: float = 1
    time_exponent: int = 2
    supports_replicates: bool = False


@dataclass(frozen=True)
class BaseInput:
    """A request to impute ``rows`` of a layer, once from each subset of its features."""

    values: np.ndarray  # features x samples, with NaN for missing values
    initial_values: np.ndarray  # ``values`` with initial estimates in place of NaN
    rows: np.ndarray  # feature indices
    subsets: np.ndarray  # subsets x features, boolean: the permitted predictors
    prior_links: csr_array | None  # features x features
    parameter: float  # one of the values from ``list_parameters``
    state: np.ndarray  # the result of ``fit``; empty without one, and while ``parameter`` is tuned


@dataclass(frozen=True)
class BaseMethod:
    """A method that imputes an omics layer, alone or as the base of the ensemble.

    Parameters
    ----------
    description
        A phrase for the report's methods paragraph.
    predict
        Returns subsets x rows x samples, with missing values imputed and observed values unchanged.
        The result is then clipped to the layer's observed range.
    parameter_name, list_parameters
        The hyperparameter's name in the result's attributes, and its candidate values for a sample
        count, simplest model first. The value is chosen by holdout validation.
    initialise_values
        Maps ``values`` to a new array of ``initial_values``. The default imputes row means.
    fit
        Computes the statistics of the whole layer that calls of ``predict`` get as ``state``.
    predict_cross_layer
        Required by the ensemble. ``predict_cross_layer(targets, predictors, parameter)`` imputes
        targets x samples from another layer's targets x predictors x samples. All rows are
        standardised. Predictors are complete, correlate positively with their target, are ordered
        strongest first, and are padded with rows of zeros.
    uses_prior
        Whether the method reads ``prior_links``. If not, a prior is rejected.
    max_samples
        An incomplete layer with more samples is rejected.
    """

    description: str
    predict: Callable[[BaseInput], np.ndarray]
    _: KW_ONLY
    parameter_name: str = "parameter"
    list_parameters: Callable[[int], Sequence[float]] = lambda sample_count: [nan]
    initialise_values: Callable[[np.ndarray], np.ndarray] | None = None
    fit: Callable[[BaseInput], np.ndarray] | None = None
    predict_cross_layer: Callable[[np.ndarray, np.ndarray, float], np.ndarray] | None = None
    uses_prior: bool = False
    max_samples: int | None = None
