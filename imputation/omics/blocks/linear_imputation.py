"""Imputation of new samples with the saved regressions of ``linear_model``."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ...chunks import StoredArray, read_rows
from ...errors import prefix_errors
from ...execution import report_progress
from ...schema import Layer
from ..auto.cohort import GlobalParameters
from ..auto.holdout import HoldoutScore
from ..auto.missingness.mixture import INTERVAL_LEVEL
from ..auto.model import ImputedCells
from ..auto.new_samples import NewSampleOptions, check_units
from ..auto.prediction import BATCH, DEVIATION, FIRST_SOURCE, LOWER, UPPER, VALUE
from ..auto.scaling import LayerScaling
from ..preprocessing.masks import LayerMask
from .linear_model import PREDICTOR_COUNT, RANK, RECORD, get_spans, list_eligible_layers

_MAX_Z = 12  # of a new value, as a predictor
_ROUND_COUNT, _MIN_CALIBRATION_CELLS = 2, 200
_NO_SCORE = HoldoutScore(np.nan, np.nan)


class LinearModel(NamedTuple):
    """The fields are those of ``BlockModel`` and its parameters."""

    regressions: Sequence[StoredArray]
    masks: Mapping[str, LayerMask]
    shared: Mapping[str, GlobalParameters]
    seed: int

    def list_layers(self) -> list[str]:
        return list_eligible_layers(self._get_sizes(), self.shared) if self.regressions else []

    def impute_layers(
        self, new: Mapping[str, Layer], names: Sequence[str], options: NewSampleOptions
    ) -> dict[str, tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]]:
        """Return each named layer's imputed cells, and the arguments of ``write_cells``."""
        if not names:
            return {}
        shared, spans = self.shared, get_spans(self._get_sizes())
        records, results = read_records(self.regressions), {}
        values = np.vstack([shared[name].scale.transform(new[name].values) for name in spans])
        predicted = {name: spans[name] for name in self.list_layers()}
        means, observed = predict_means(records, predicted, values)
        for name, rows in ((name, spans[name]) for name in names):
            if not options.is_update:
                with prefix_errors(name):
                    check_units(observed[rows])
            mask = np.isnan(values[rows]) & ~new[name].excluded[:, None]
            rng = np.random.default_rng([self.seed, options.seed, rows.start])
            arrays = records[rows], means[rows], observed[rows], mask
            cells = ImputedCells(mask, predict_cells(*arrays, options.draws, rng), _NO_SCORE)
            scale, observed_range, missingness, *_ = shared[name]
            if (design := new[name].design) and missingness and missingness.batch_dropout:
                dropout = missingness.batch_dropout._replace(new_labels=design.batches)
                no_counts = np.zeros(len(cells.predictions))
                cell_rows, cell_columns = mask.nonzero()
                cells.predictions[:, BATCH] = dropout.predict_new(
                    cell_rows, cell_columns, no_counts, no_counts
                )
            scaling = LayerScaling(self.masks[name], scale, observed_range, None, None)
            extremes, directions = records["extremes"][rows], np.ones(len(cells.predictions))
            table = scaling.restore_units(cells, options.draws, extremes, None, directions)
            results[name] = mask, (table, cells.predictions)
        return results

    def _get_sizes(self) -> dict[str, int]:
        return {name: int(x.features.sum()) for name, x in self.masks.items()}


def read_records(parts: Sequence[StoredArray]) -> np.ndarray:
    words = [np.ascontiguousarray(read_rows(x)) for x in parts]
    return (words[0] if len(words) == 1 else np.concatenate(words)).view(RECORD)[:, 0]


def predict_means(
    records: np.ndarray, spans: Mapping[str, slice], values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Predict every cell without its own value. Return them and the values, both standardised.

    ``values`` is the modelled features of all layers x new samples, on the modelling scales.
    ``spans`` has the rows of the layers to predict.
    """
    scale, is_missing = records["scale"][:, None], np.isnan(values)
    observed = ((values - records["centre"][:, None]) / scale).astype(np.float32)
    z, means = np.nan_to_num(observed).clip(-_MAX_Z, _MAX_Z), np.zeros_like(observed)
    regressions = {name: _LayerRegression.from_records(records, x) for name, x in spans.items()}
    for name, rows in spans.items():
        regressions[name].initialise_missing(z[rows], is_missing[rows])
    for round_index in range(_ROUND_COUNT):
        report_progress(round_index / _ROUND_COUNT)
        for name, rows in spans.items():
            means[rows] = regressions[name].predict(z[rows], z * scale)
            np.copyto(z[rows], means[rows], where=is_missing[rows])
    return means, observed


class _LayerRegression(NamedTuple):
    loadings: np.ndarray
    inverse_gram: np.ndarray  # of the loadings
    eigengene_slopes: np.ndarray
    leverage: np.ndarray  # the weight of a feature's own value in the eigengenes' prediction
    slopes: csr_array

    @classmethod
    def from_records(cls, records: np.ndarray, rows: slice) -> "_LayerRegression":
        layer = records[rows]
        loadings, slopes = (layer[x].astype(np.float32) for x in ("loadings", "eigengene_slopes"))
        gram = (loadings.T @ loadings).astype(float)
        inverse = np.linalg.inv(gram + (1e-5 * gram.trace() / RANK + 1e-6) * np.eye(RANK))
        inverse = inverse.astype(np.float32)
        leverage = np.einsum("fr,fr->f", slopes, loadings @ inverse)[:, None]
        offsets = np.arange(len(layer) + 1) * PREDICTOR_COUNT
        entries = layer["slopes"].ravel(), layer["predictors"].ravel(), offsets
        return cls(
            loadings, inverse, slopes, leverage, csr_array(entries, (len(layer), len(records)))
        )

    def compute_eigengenes(self, z: np.ndarray) -> np.ndarray:
        return self.inverse_gram @ (self.loadings.T @ z)

    def initialise_missing(self, z: np.ndarray, is_missing: np.ndarray) -> None:
        """Replace the zeros in the missing cells of ``z`` by a low-rank estimate."""
        fraction = (1 - is_missing.mean(axis=0, dtype=np.float32)).clip(0.01)
        np.copyto(z, self.loadings @ (self.compute_eigengenes(z) / fraction), where=is_missing)

    def predict(self, z: np.ndarray, centred: np.ndarray) -> np.ndarray:
        eigengenes = self.compute_eigengenes(z)
        own_term = self.leverage * (z - self.loadings @ eigengenes)
        return self.eigengene_slopes @ eigengenes - own_term + self.slopes @ centred


def predict_cells(
    records: np.ndarray,
    means: np.ndarray,
    observed: np.ndarray,
    mask: np.ndarray,
    draws: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return a row for each cell of one layer's ``mask``, as ``BlockPredictor`` does.

    A sample's errors on its observed cells calibrate its intervals, so they follow any drift.
    """
    errors, tail = (observed - means) / records["deviation"][:, None], (1 - INTERVAL_LEVEL) / 2
    factors = np.tile([[-3], [3], [1.5]], means.shape[1])  # for a sample with few values
    for column, x in enumerate(errors.T):
        if len(x := x[~np.isnan(x)]) >= _MIN_CALIBRATION_CELLS:
            factors[:, column] = *np.quantile(x, [tail, 1 - tail]), np.sqrt(np.mean(x**2))
    rows, columns = np.nonzero(mask)
    scale = records["scale"][rows].astype(float)
    mean = means[mask] * scale + records["centre"][rows]
    lower, upper, deviation = factors[:, columns] * (records["deviation"][rows] * scale)
    predictions = np.zeros((len(rows), FIRST_SOURCE + draws))
    fields = mean, mean + lower, mean + upper, deviation
    predictions[:, [VALUE, LOWER, UPPER, DEVIATION]] = np.column_stack(fields)
    errors = rng.standard_normal((len(rows), draws))
    predictions[:, FIRST_SOURCE:] = mean[:, None] + deviation[:, None] * errors
    return predictions
