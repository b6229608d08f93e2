"""The entry point of the differential test: read a layer in chunks, and tabulate its contrasts."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ....chunks import Array, StoredArray, iter_chunks, read_rows
from ....errors import InputError, check_choice, prefix_errors
from ....execution import THREADS, Runner, limit_blas_threads
from ....schema import Layer, TableLike, as_cohort, as_labels, as_layer
from ...preprocessing.design import match_design
from ...preprocessing.masks import LayerMask
from ...preprocessing.scales import ScaleTransform
from ...preprocessing.zeros import mask_cohort_zeros
from ...row_statistics import count_observed
from .design_matrix import DesignMatrix, build_design_matrix
from .detection import DetectionCounts, count_detections
from .inference import ContrastData, ContrastResult, evaluate_contrast
from .least_squares import LinearModel
from .moderation import moderate_variances

_BETA_MARGIN = 1e-3
_FEATURE_STATISTIC_COUNT = 3  # abundance, residual sum of squares, residual degrees of freedom


class _LayerEncoding(NamedTuple):
    scale: ScaleTransform
    is_right_censored: bool


def compute_differential_abundance(
    cohort: xr.DataTree | Mapping[str, TableLike],
    layer: str,
    design: pd.DataFrame,
    contrast: str | Sequence[str],
    *,
    runner: Runner = THREADS,
) -> pd.DataFrame:
    """Test each feature for a difference between conditions.

    The test uses the observed values and the pattern of the missing ones, and no imputed value.
    On complete data it is limma's moderated t test with an abundance trend. It does not normalise
    the samples. Time is linear in the features and in the samples.

    Parameters
    ----------
    cohort
        The result of ``impute_omics`` or ``open_store``, or the tables that ``impute_omics`` takes.
    layer
        The name of the layer to test.
    design
        Sample ids in the index or first column, then ``condition``. The test adjusts for
        ``batch``, ``subject`` and any other column, and omits samples with a blank condition.
    contrast
        "B:A" tests the condition B against A. A list gives several contrasts.
    runner
        It runs the chunks of a large layer.

    Returns
    -------
    pandas.DataFrame
        For each contrast, a row for each feature in the layer's order: ``log2_fold_change``, its
        95% interval ``lower`` and ``upper``, ``p``, the false discovery rate ``q``, and each
        condition's ``observed_`` count. A feature that is absent from one condition has a
        one-sided interval, and one that is absent from both has NaN.

    Examples
    --------
    >>> values = [[20.1, 19.9, 20.0, 22.0, 22.1, 21.9], [25.2, 25.0, np.nan, 25.1, 24.9, 25.0]]
    >>> layers = {"protein": pd.DataFrame(values, ["P1", "P2"], list("abcdef"))}
    >>> design = pd.DataFrame({"condition": list("AAABBB")}, list("abcdef"))
    >>> table = compute_differential_abundance(layers, "protein", design, "B:A")
    >>> table.loc[table["q"] < 0.05, ["feature", "log2_fold_change"]].round(1).values.tolist()
    [['P1', 2.0]]
    """
    attrs: Mapping[str, str] = {}
    if isinstance(cohort, xr.DataTree):
        results = {name: x.dataset for name, x in cohort.children.items() if "sample_id" in x}
        check_choice("layer", layer, results)
        layers = {name: _as_observed_layer(x) for name, x in results.items()}
        attrs = {key: x for key in ("scale", "gaps") if (x := results[layer].attrs.get(key))}
    else:
        layers = as_cohort(cohort, None, has_design=True)
        check_choice("layer", layer, layers)
        layers |= mask_cohort_zeros({layer: layers[layer]}, {}, {})[0]
    contrasts = list(contrast) if isinstance(contrast, list | tuple) else [str(contrast)]
    rows = match_design(design, layers, [layer])[layer]
    with prefix_errors(layer):
        matrix = prepare_design(layers[layer], rows, contrasts)
        return evaluate_layer(layers[layer], matrix, attrs.get("scale"), attrs.get("gaps"), runner)


def prepare_design(layer: Layer, rows: pd.DataFrame, contrasts: Sequence[str]) -> DesignMatrix:
    """``rows`` are from ``match_design``. A sample that the layer lacks is no evidence."""
    return build_design_matrix(rows, LayerMask.from_layer(layer, 1).samples, contrasts)


def evaluate_layer(
    layer: Layer, design: DesignMatrix, scale: str | None, gaps: str | None, runner: Runner
) -> pd.DataFrame:
    """``scale`` and ``gaps`` are the layer's settings, which are inferred if None.

    The result's ``attrs`` has the ``scale``.
    """
    chunks = list(iter_chunks(layer.values.shape))
    unlabelled = layer._replace(features=as_labels([]))
    shared = unlabelled.map_arrays(partial(runner.broadcast_array, "tested values"))
    with limit_blas_threads():
        encoding = _infer_encoding(shared, chunks, scale, gaps, runner)
        parts = runner.map_large(
            "test", partial(_summarise_chunk, shared, design, encoding), chunks
        )
        evaluate = partial(_evaluate_contrast, parts, design, encoding.is_right_censored)
        results = runner.map("contrasts", evaluate, range(len(design.contrasts)))
    tables = _build_contrast_table(results, design)
    table = pd.concat(tables, ignore_index=True)
    table.insert(0, "feature", np.tile(layer.features, len(tables)))
    table.attrs = {"scale": encoding.scale.name}
    return table


def _as_observed_layer(result: xr.Dataset) -> Layer:
    layer = as_layer(result["value"].where(~result["imputed"]), allow_chunked=True)
    return layer._replace(sample_ids=as_labels(result["sample_id"].values))


def _infer_encoding(
    layer: Layer, chunks: list[slice], scale: str | None, gaps: str | None, runner: Runner
) -> _LayerEncoding:
    """Use evenly spaced features among those that have a value: about one chunk of them."""
    has_value = runner.map("tested features", partial(_find_observed_rows, layer.values), chunks)
    if not len(indices := np.flatnonzero(np.concatenate(has_value) & ~layer.excluded)):
        raise InputError("no feature has an observed value")
    indices = indices[:: len(chunks)]
    groups = np.split(indices, np.searchsorted(indices, [rows.start for rows in chunks[1:]]))
    parts = runner.map_large("test subsample", partial(_read_subsample, layer), groups)
    return runner.map_transient("test scale", partial(_fit_encoding, parts, scale), [gaps])[0]


def _find_observed_rows(values: Array, rows: slice) -> np.ndarray:
    return ~np.isnan(read_rows(values, rows)).all(axis=1)


def _read_subsample(layer: Layer, indices: np.ndarray) -> dict[str, StoredArray]:
    subset = layer.select_rows(indices)
    above_count = 0 if subset.upper_limit is None else np.sum(~np.isnan(subset.upper_limit))
    return {"values": subset.values, "above_count": np.array([above_count])}


def _fit_encoding(
    parts: Sequence[Mapping[str, StoredArray]], scale: str | None, gaps: str | None
) -> _LayerEncoding:
    values, above_counts = (
        np.concatenate([read_rows(part[key]) for part in parts])
        for key in ("values", "above_count")
    )
    is_right_censored = gaps == "high" or 2 * above_counts.sum() > np.isnan(values).sum()
    transform = ScaleTransform.from_values(values, scale).as_abundance_scale(values)
    return _LayerEncoding(transform, bool(is_right_censored))


def _read_values(layer: Layer, encoding: _LayerEncoding, rows: slice) -> np.ndarray:
    """Return log2 values, or M-values for betas, with NaN in excluded features."""
    values = np.where(layer.excluded[rows, None], np.nan, read_rows(layer.values, rows))
    # A cell that is stated to lie beyond the opposite limit must not count as undetected.
    limits = layer.detection_limit if encoding.is_right_censored else layer.upper_limit
    if limits is not None:
        limit = np.where(layer.excluded[rows, None], np.nan, read_rows(limits, rows))
        extreme = (np.fmin if encoding.is_right_censored else np.fmax).reduce(values, axis=1)
        limit = np.where(np.isinf(limit), extreme[:, None], limit)
        values = np.where(np.isnan(values), limit, values)
    if encoding.scale.name == "beta":
        values = values.clip(_BETA_MARGIN, 1 - _BETA_MARGIN)
        return np.log2(values / (1 - values))
    return encoding.scale.transform(values)


def _summarise_chunk(
    layer: Layer, design: DesignMatrix, encoding: _LayerEncoding, rows: slice
) -> dict[str, StoredArray]:
    """Return features x ``statistics``: those of the feature, and then those of each contrast."""
    values = _read_values(layer, encoding, rows)[:, design.samples]
    fit, is_observed = design.create_model().fit(values), ~np.isnan(values)
    statistics = [
        _compute_means(values),
        np.einsum("ij,ij->i", fit.residuals, fit.residuals),
        fit.residual_df,
    ]
    for index, contrast in enumerate(design.contrasts):
        mask = np.isin(design.conditions, contrast)
        covariates = design.covariates[:, mask]
        nuisance = LinearModel(design.strata[mask], covariates, np.empty((0, len(covariates))))
        is_numerator = design.conditions[mask] == contrast.numerator
        statistics += [
            _compute_means(values[:, mask]),
            fit.estimate[:, index],
            fit.unscaled_variance[:, index],
        ]
        statistics += count_detections(is_observed[:, mask], is_numerator, nuisance)
    return {"statistics": np.array(statistics).T}


def _compute_means(values: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis=1) / count_observed(values)


def _evaluate_contrast(
    parts: Sequence[Mapping[str, StoredArray]],
    design: DesignMatrix,
    is_right_censored: bool,
    index: int,
) -> np.ndarray:
    """Return a row for each field of ``ContrastResult``, and for each condition's count."""
    statistics = np.vstack([_read_statistics(x["statistics"], design, index) for x in parts])
    abundance, residual_squares, residual_df, *by_contrast = np.ascontiguousarray(statistics.T)
    variances = moderate_variances(residual_squares, residual_df, abundance)
    means, estimate, unscaled_variance, *rest = by_contrast
    counts, sizes = DetectionCounts(*rest), design.get_sizes(design.contrasts[index])
    data = ContrastData(sizes, means, estimate, unscaled_variance, counts, variances)
    result = evaluate_contrast(data, is_right_censored)
    return np.array([*result, counts.numerator_count, counts.denominator_count])


def _read_statistics(statistics: StoredArray, design: DesignMatrix, index: int) -> np.ndarray:
    """Return the columns of the feature, and then those of the contrast ``index``."""
    shared, by_contrast = np.hsplit(read_rows(statistics), [_FEATURE_STATISTIC_COUNT])
    width = by_contrast.shape[1] // len(design.contrasts)
    return np.hstack([shared, by_contrast[:, index * width : (index + 1) * width]])


def _build_contrast_table(
    results: Sequence[np.ndarray], design: DesignMatrix
) -> list[pd.DataFrame]:
    tables, observed_counts = [], {}
    for contrast, (*result, numerator_count, denominator_count) in zip(
        design.contrasts, results, strict=True
    ):
        tables.append(
            pd.DataFrame({"contrast": str(contrast), **ContrastResult(*result)._asdict()})
        )
        observed_counts[f"observed_{contrast.numerator}"] = numerator_count.astype(int)
        observed_counts[f"observed_{contrast.denominator}"] = denominator_count.astype(int)
    counts = pd.DataFrame(observed_counts)
    return [pd.concat([table, counts], axis=1) for table in tables]
