"""The entry point of cohort imputation: validate, preprocess, fit and transform."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ..chunks import Array, StoredArray, is_chunked, iter_row_chunks, pad_columns, read_rows
from ..errors import InputError, format_names
from ..execution import SERIAL, THREADS, Runner, declare_rounds, limit_blas_threads
from ..registry import (
    BASELINES,
    BASES,
    DEFAULT_OMICS_METHOD,
    check_auto_settings,
    check_zeros_setting,
    get_default_min_observed,
    resolve_base,
)
from ..schema import Layer, TableLike, as_cohort, as_labels
from ..update import FIT_SETTINGS
from .auto.cohort import CohortModel, fit_cohort
from .auto.prior_network import find_links
from .auto.saved_model import MODEL_GROUP, SavedResult
from .baselines import impute_baseline
from .blocks.impute import get_round_costs, impute_blocks
from .blocks.model import BlockModel
from .blocks.plan import is_large
from .config import ImputationConfig
from .preprocessing.design import attach_design, match_design
from .preprocessing.masks import LayerMask
from .preprocessing.zeros import mask_cohort_zeros
from .published.impute import impute_published
from .results import label_result
from .updates.impute import CurrentCohort, update_cohort
from .updates.saved_fit import collect_settings, create_fit_record, to_model_group

MAX_DRAWN_CELLS = 500_000_000


class CohortResult(NamedTuple):
    layers: xr.DataTree
    model: CohortModel | BlockModel | None  # from a fit with ``auto``
    fit_record: xr.Dataset  # the model group's attributes, or all of it if a model was reused

    def get_model_group(self, as_array: Callable[[StoredArray], Array]) -> xr.Dataset | None:
        """``as_array`` is as for ``to_model_group``."""
        if self.model:
            return to_model_group(self.model, as_array).assign_attrs(self.fit_record.attrs)
        variables = {
            name: (x.dims, as_array(x.data) if is_chunked(x.data) else x.data)
            for name, x in self.fit_record.items()
        }
        return xr.Dataset(variables, attrs=self.fit_record.attrs) if variables else None


def impute_omics(
    layers: Mapping[str, TableLike],
    method: str = DEFAULT_OMICS_METHOD,
    *,
    base: str | None = None,
    prior: pd.DataFrame | None = None,
    targets: pd.DataFrame | None = None,
    samples: pd.DataFrame | None = None,
    design: pd.DataFrame | None = None,
    min_observed: int | None = None,
    scale: Mapping[str, str] | None = None,
    gaps: Mapping[str, str] | None = None,
    zeros: Mapping[str, str] | None = None,
    draws: int = 0,
    fill_samples: bool = False,
    previous: xr.DataTree | None = None,
    seed: int = 0,
    runner: Runner = THREADS,
) -> xr.DataTree:
    """Impute the missing values of a cohort's layers, from themselves and from each other.

    Parameters
    ----------
    layers
        Tables of features x samples by name, with NaN for missing values; or a MuData.
    method, base
        "auto", a base method, "ensemble" on the method ``base``, or a baseline: "downshift" or
        "half-minimum".
    prior
        Two columns of linked feature names, and optionally a score from 0 to 1.
    targets
        A column of miRNAs and a column of their target genes. Only "auto" uses it.
    samples
        A column of sample names for each layer. By default samples are matched by name.
    design
        Sample ids in the index or first column, then ``batch`` and covariates. Only "auto"
        imputes with it, and its ``condition`` never affects the result.
    min_observed
        A feature with fewer values is not imputed. The default is 2, or 1 for a baseline.
    scale, gaps, zeros
        By layer, overrides of the inferred scale, of the missingness mechanism, and of whether
        zeros are "missing" or "values".
    draws
        The number of multiple imputations to add.
    fill_samples
        Also predict the samples that only other layers have, and append them.
    previous
        An earlier result, or its store from ``open_store``. ``layers`` is still the whole cohort.
        Earlier imputed values stay, and the saved model imputes the new samples. If the settings
        or the data of its fit have changed, all is refitted, and ``attrs["update"]`` says why.
    seed, runner
        One seed gives one result on any runner.

    Returns
    -------
    xarray.DataTree
        Each layer with its labels, order and observed values, as ``value`` and ``imputed``.
        ``sparse_feature`` and ``sparse_sample`` mark what had too few values. "auto" adds the
        95% interval ``lower`` and ``upper``. docs/store.md lists all variables.

    Examples
    --------
    >>> layer = pd.DataFrame([[1, 2, 3, 4, 5], [2, 4, np.nan, 8, 10]])
    >>> impute_omics({"mrna": layer}, "lls")["mrna"]["value"].values[1].round(3)
    array([ 2.,  4.,  6.,  8., 10.])
    """
    config = ImputationConfig(
        method=method,
        base=base,
        min_observed=get_default_min_observed(method) if min_observed is None else min_observed,
        scale=scale or {},
        gaps=gaps or {},
        zeros=zeros or {},
        draws=draws,
        fill_samples=fill_samples,
        seed=seed,
    )
    cohort = as_cohort(layers, samples, has_design=design is not None)
    tables = {"prior": prior, "targets": targets, "design": design}
    result = impute_cohort(cohort, config, runner, previous, **tables)
    result.layers.encoding[MODEL_GROUP] = result.get_model_group(read_rows)
    return result.layers


def impute_cohort(
    layers: Mapping[str, Layer],
    config: ImputationConfig,
    runner: Runner,
    previous: xr.DataTree | None = None,
    *,
    prior: pd.DataFrame | None = None,
    targets: pd.DataFrame | None = None,
    design: pd.DataFrame | None = None,
    zero_counts: Mapping[str, int] | None = None,
) -> CohortResult:
    """Large results are Dask arrays if ``runner`` shares arrays as such.

    With ``zero_counts``, the caller has applied ``mask_cohort_zeros`` already.
    """
    base = resolve_base(config.method, config.base, has_prior=prior is not None)
    _check_config(config, list(layers))
    saved = None if previous is None else SavedResult.from_tree(previous)
    if zero_counts is None:
        layers, zero_counts = mask_cohort_zeros(layers, config.zeros, config.scale)
    zeros = {**config.zeros, **{name: "missing" for name, count in zero_counts.items() if count}}
    user_config, config = config, replace(config, base=base, zeros=zeros)
    check_overlap(layers)
    if config.fill_samples:
        layers = _add_absent_samples(*_find_masks(layers, config, runner))
    design_rows = {}
    if design is not None:  # after _add_absent_samples, so that the added samples have their rows
        with_design = attach_design(layers, design)  # validates it for every method
        design_rows = match_design(design, layers)
        layers = with_design if config.method == "auto" else layers
    _check_size(layers, config)
    in_blocks = _is_in_blocks(layers, config)
    declare_rounds(get_round_costs(config.method) if in_blocks else [])
    layers, masks = _find_masks(layers, config, runner)
    settings = collect_settings(user_config, prior, targets)
    attrs = {"method": config.method, "seed": config.seed, "in_blocks": in_blocks}
    attrs |= {FIT_SETTINGS: settings, **({"base": base, "rounds": 0} if base else {})}
    results: dict[str, xr.Dataset] = {}
    model = None
    if saved:
        current = CurrentCohort(layers, masks, design_rows, settings)
        update, results, record = update_cohort(current, saved, config, runner)
        attrs["update"] = update.to_attribute()
        declare_rounds(get_round_costs(config.method) if in_blocks and not results else [])
    if not results:
        results, model = _fit_layers(layers, masks, prior, targets, config, runner)
        record = create_fit_record(settings, design_rows)
    for name, result in results.items():
        if "rounds" in result.attrs:
            attrs["rounds"] = result.attrs.pop("rounds")
        if zero_counts[name]:
            result.attrs["zeros_as_missing"] = zero_counts[name]
    cohort = xr.DataTree()
    # This setter, unlike the constructor and item assignment, does not copy each child.
    cohort.children = {name: xr.DataTree(result) for name, result in results.items()}
    cohort.attrs = attrs
    return CohortResult(cohort, model, record)


def _fit_layers(
    layers: Mapping[str, Layer],
    all_masks: Mapping[str, LayerMask],
    prior: pd.DataFrame | None,
    targets: pd.DataFrame | None,
    config: ImputationConfig,
    runner: Runner,
) -> tuple[dict[str, xr.Dataset], CohortModel | BlockModel | None]:
    in_blocks = _is_in_blocks(layers, config)
    masks = {name: mask for name, mask in all_masks.items() if mask.features.any()}
    features = {name: layers[name].features[mask.features] for name, mask in masks.items()}
    is_cross_layer = config.method == "auto" or (in_blocks and config.method == "ensemble")
    if prior is None and (len(features) == 1 or not is_cross_layer):  # No name will be matched.
        features = {name: x[:0] for name, x in features.items()}
    link_layers = partial(find_links, features, prior, targets, is_cross_layer)

    model: CohortModel | BlockModel | None = None
    link_counts: Mapping[str, int] = {}
    with limit_blas_threads():
        if config.method in BASELINES:
            results = impute_baseline(layers, masks, config, runner if in_blocks else SERIAL)
        elif in_blocks and masks:
            results, link_counts, model = impute_blocks(layers, masks, link_layers, config, runner)
        elif in_blocks:
            results = {}
        else:
            link_counts = (links := link_layers()).count_prior_links()
            if config.base:
                results = impute_published(layers, masks, links.prior, config, runner)
            else:
                model = fit_cohort(layers, masks, links.by_layer, config, runner)
                results = model.impute_fitted_layers(config, runner)

    results = {n: label_result(x, all_masks[n], results.get(n)) for n, x in layers.items()}
    for name, count in link_counts.items():
        results[name].attrs["prior_links"] = count
    return results, model


def check_overlap(cohort: Mapping[str, Layer]) -> None:
    for name, layer in cohort.items():
        others = {key: other for key, other in cohort.items() if key != name}
        if others and not any(layer.sample_ids.isin(x.sample_ids).any() for x in others.values()):
            key, other = others.popitem()
            raise InputError(
                f"{name}: no sample is in another layer: it has {format_names(layer.samples, 2)}, "
                f"and {key} has {format_names(other.samples, 2)}; "
                "match them with a sheet (--samples)"
            )


def _check_config(config: ImputationConfig, names: list[str]) -> None:
    if config.min_observed < 1:
        raise InputError(f"min_observed must be at least 1; got {config.min_observed}")
    options = config.scale, config.gaps, config.draws, config.fill_samples
    check_auto_settings(config.method, names, *options)
    check_zeros_setting(config.zeros, names)


def _check_size(layers: Mapping[str, Layer], config: ImputationConfig) -> None:
    max_samples = BASES[config.base].max_samples if config.base else None
    for name, layer in layers.items():
        is_too_wide = max_samples and len(layer.samples) > max_samples
        if is_too_wide and any(np.isnan(x).any() for _, x in iter_row_chunks(layer.values)):
            raise InputError(
                f"{name}: {config.base} takes at most {max_samples:,} samples, and there are "
                f"{len(layer.samples):,}; use lls, or check that the features are the rows"
            )
    if config.draws * (cell_count := sum(x.values.size for x in layers.values())) > MAX_DRAWN_CELLS:
        raise InputError(
            f"{config.draws} draws of {cell_count:,} cells are past the limit of "
            f"{MAX_DRAWN_CELLS:,} in all; ask for at most {MAX_DRAWN_CELLS // cell_count}"
        )


def _is_in_blocks(layers: Mapping[str, Layer], config: ImputationConfig) -> bool:
    return is_large(layers.values()) and not config.for_new_samples


def _find_masks(
    layers: Mapping[str, Layer], config: ImputationConfig, runner: Runner
) -> tuple[dict[str, Layer], dict[str, LayerMask]]:
    """Also return the layers: in memory if they are small, and otherwise readable by any task."""
    if _is_in_blocks(layers, config):
        shared = {n: x.map_arrays(partial(runner.broadcast_array, n)) for n, x in layers.items()}
    else:
        shared, runner = {name: x.map_arrays(read_rows) for name, x in layers.items()}, SERIAL
    masks = {n: LayerMask.from_layer(x, config.min_observed, runner) for n, x in shared.items()}
    return shared, masks


def _add_absent_samples(
    layers: Mapping[str, Layer], masks: Mapping[str, LayerMask]
) -> dict[str, Layer]:
    """Append an empty column for each sample that only other layers have, named as in the first."""
    extended = {}
    for name, layer in layers.items():
        labels = dict(zip(layer.sample_ids, layer.samples, strict=True))
        for source_name, source in layers.items():
            used, mask = set(labels.values()), masks[source_name].samples
            for key, label in zip(source.sample_ids[mask], source.samples[mask], strict=True):
                labels.setdefault(key, f"{label} ({source_name})" if label in used else label)
        extended[name] = layer.map_arrays(partial(pad_columns, width=len(labels)))._replace(
            samples=as_labels(labels.values()), sample_ids=as_labels(labels)
        )
    return extended
