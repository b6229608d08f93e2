"""The fitted model of a cohort, which takes and returns layers in their own units."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ...errors import check_choice, prefix_errors
from ...execution import THREADS, Runner, limit_blas_threads
from ...schema import Layer, TableLike, as_cohort, as_labels
from ..config import ImputationConfig
from ..preprocessing.masks import LayerMask
from ..preprocessing.scales import ScaleTransform
from ..preprocessing.zeros import mask_zeros, should_mask_zeros
from ..results import label_result
from . import standardisation
from .missingness.model import MissingnessModel
from .missingness_summary import summarise_missingness, write_cells
from .model import (
    BlockContext,
    ImputedCells,
    MissingnessSetting,
    Relevance,
    ScaledModel,
    estimate_relevance,
)
from .new_samples import (
    DEFAULT_OPTIONS,
    ModelledLayer,
    NewSampleOptions,
    align_layer,
    check_units,
    create_result,
    match_features,
)
from .prediction import FIRST_SOURCE
from .prior_network import LinkMatrices
from .scaling import LayerScaling, ObservedRange
from .stated_limits import StatedLimits


class GlobalParameters(NamedTuple):
    """What all blocks of a large layer share."""

    scale: ScaleTransform
    observed_range: ObservedRange
    missingness: MissingnessModel | None
    relevance: Relevance
    gaps: str | None  # This and ``zeros`` are as in ``LayerScaling``.
    zeros: str | None


@dataclass(frozen=True, repr=False)
class CohortModel:
    """The model that the method ``auto`` fits to a cohort. It holds the cohort's values.

    Get one from ``gapmend.pipelines.load_model``, or as ``CohortImputer.model_``.
    """

    layers: Mapping[str, Layer]
    scalings: Mapping[str, LayerScaling]
    limits: Mapping[str, StatedLimits | None]
    scaled: ScaledModel

    def transform(
        self, layers: Mapping[str, TableLike], *, samples: pd.DataFrame | None = None
    ) -> xr.DataTree:
        """Impute new samples, each independently of the others.

        Parameters
        ----------
        layers
            Any of the model's layers, as features x samples in the units that it was fitted on.
            Features are matched by name, in any order, and may be absent.
        samples
            A sample sheet, as for ``impute_omics``.

        Returns
        -------
        xarray.DataTree
            As from ``impute_omics``, in the input's order. A feature that the model lacks keeps
            its missing values, and is marked in ``sparse_feature``.

        Examples
        --------
        >>> from gapmend.imputation import CohortImputer
        >>> training = pd.DataFrame({"a": np.linspace(-5, 5, 30), "b": np.linspace(-10, 10, 30)})
        >>> model = CohortImputer().fit(training).model_
        >>> new = pd.DataFrame({"sample1": {"b": np.nan, "a": 2}})
        >>> model.transform({"x": new})["x"]["value"].values.round().ravel()
        array([4., 2.])
        """
        cohort = as_cohort(layers, samples)
        for name in cohort:
            check_choice("layer", name, self.layers)
        return xr.DataTree.from_dict(self.impute_new_layers(cohort))

    def impute_new_layers(
        self,
        cohort: Mapping[str, Layer],
        runner: Runner = THREADS,
        options: NewSampleOptions = DEFAULT_OPTIONS,
    ) -> dict[str, xr.Dataset]:
        ids = pd.Index(np.concatenate([x.sample_ids for x in cohort.values()])).unique()
        cohort, indices, scaled, masks, limits = dict(cohort), {}, {}, {}, {}
        for name, scaling in self.scalings.items():
            layer = cohort.get(name) or self.layers[name].select_rows(np.empty(0, int))
            if name in cohort and should_mask_zeros(layer, scaling.zeros, scaling.scale.name):
                values = mask_zeros(layer.values, layer.excluded)
                layer = cohort[name] = layer._replace(values=values)
            with prefix_errors(name):
                rows = match_features(self.layers[name].features, layer)[scaling.mask.features]
                is_absent = ids.isin(options.absent.get(name, ()))
                indices[name] = rows, np.where(is_absent, -1, layer.sample_ids.get_indexer(ids))
                aligned = align_layer(layer, *indices[name])
                limits[name] = scaling.resolve_limits(aligned, self._get_fitted(name))
                scaled[name] = scaling.scale_layer(aligned, limits[name])
                if not options.is_update:
                    table = self.scaled.tables[name]
                    check_units((scaled[name].values - table.centre) / table.scale)
            # Absent features and samples were not measured, so they are no evidence of censoring.
            masks[name] = np.isnan(aligned.values) & np.outer(*(x >= 0 for x in indices[name]))
        with limit_blas_threads():
            imputed, tables = self.scaled.impute_new_samples(scaled, masks, options, runner)
        results = {}
        for name, layer in cohort.items():
            result, is_modelled = (
                create_result(layer.values, options.draws),
                np.zeros(len(layer.values), bool),
            )
            if name in imputed:
                self._insert_cells(name, imputed[name], limits[name], indices[name], result)
                result.attrs |= self._estimate_errors(name, imputed[name])
            if len(absent := options.absent.get(name, ())):
                labels, (draws, seed, *_) = pd.Index(ids.get_indexer(absent)), options
                with limit_blas_threads():
                    cells = self.scaled.impute_absent_samples(
                        name, labels, draws, runner, tables, seed
                    )
                index = indices[name][0], layer.sample_ids.get_indexer(absent)
                stated = self.scalings[name].resolve_limits(
                    align_layer(layer, *index), self._get_fitted(name)
                )
                self._insert_cells(name, cells, stated, index, result)
                result.attrs |= self._estimate_errors(name, cells, "sample_")
            if name in indices:
                is_modelled[indices[name][0][indices[name][0] >= 0]] = True
                result.attrs |= self.scalings[name].scale.get_attributes()
            mask = LayerMask(is_modelled, np.ones(len(layer.samples), bool))
            results[name] = label_result(layer, mask, result)
        return results

    def impute_fitted_layers(
        self, config: ImputationConfig, runner: Runner
    ) -> dict[str, xr.Dataset]:
        """Impute the cohort that the model was fitted on. This completes the fit."""
        sample_ids = {name: x.samples for name, x in self.scaled.context.sketches.items()}
        sample_ids |= {name: x.samples for name, x in self.scaled.layers.items()}
        imputed, results = self.scaled.impute_layers(config.draws, runner), {}
        for name, scaling in self.scalings.items():
            layer, source_names = self.layers[name], list(self.scaled.relevance[name])
            indices = np.flatnonzero(scaling.mask.features), np.flatnonzero(scaling.mask.samples)
            result = results[name] = create_result(layer.values, config.draws)
            result.attrs |= scaling.scale.get_attributes()
            weights = np.zeros((len(layer.values), len(source_names)))
            if cells := imputed.get(name):
                result.attrs |= self._summarise_missingness(name, cells)
                result.attrs |= self._estimate_errors(name, cells)
                inserted = self._insert_cells(name, cells, self.limits[name], indices, result)
                np.add.at(weights, *inserted)
            source_ids = [x for source in source_names[1:] for x in sample_ids[source]]
            is_absent = ~scaling.mask.samples & layer.sample_ids.isin(source_ids)
            if config.fill_samples and is_absent.any():
                ids = layer.sample_ids[is_absent]
                cells = self.scaled.impute_absent_samples(name, ids, config.draws, runner)
                result.attrs |= self._estimate_errors(name, cells, "sample_")
                result.attrs["filled_samples"] = layer.samples[is_absent].tolist()
                # A sample may be unmodelled because nearly all of its cells are beyond a limit.
                absent = scaling.mask._replace(samples=is_absent).select_layer(layer)
                limits = scaling.resolve_limits(absent, self._get_fitted(name))
                indices = indices[0], np.flatnonzero(is_absent)
                np.add.at(weights, *self._insert_cells(name, cells, limits, indices, result))
            if weights.any():
                total = weights.sum(axis=1, keepdims=True)
                weight = ("feature", "source"), weights / np.where(total, total, np.nan)
                variables = {**result.variables, "weight": weight}
                results[name] = xr.Dataset(
                    variables, {"source": as_labels(source_names)}, result.attrs
                )
        return results

    def get_global_parameters(self, name: str) -> GlobalParameters:
        scaling, fit = self.scalings[name], self.scaled.fits.get(name)
        missingness, relevance = fit.missingness if fit else None, self.scaled.relevance[name]
        _, scale, value_range, gaps, zeros = scaling
        return GlobalParameters(scale, value_range, missingness, relevance, gaps, zeros)

    def get_modelled_layers(self) -> dict[str, ModelledLayer]:
        return {
            name: ModelledLayer(x.mask, x.scale, list(self.scaled.relevance[name])[1:])
            for name, x in self.scalings.items()
        }

    def _estimate_errors(
        self, name: str, cells: ImputedCells, prefix: str = ""
    ) -> dict[str, float]:
        errors = self.scalings[name].estimate_errors(cells, self.scaled.layers[name].values)
        return {prefix + key: error for key, error in errors.items()}

    def _get_fitted(self, name: str) -> np.ndarray:
        return self.scalings[name].mask.select_cells(self.layers[name].values)

    def _get_directions(
        self, name: str, cells: ImputedCells, limits: StatedLimits | None
    ) -> np.ndarray:
        """Return 1 for each cell where low values are censored, and -1 where high ones are."""
        fit = self.scaled.fits.get(name)
        side = limits.side[cells.mask] if limits else np.zeros(len(cells.predictions))
        return np.where(side, side, fit.missingness.direction if fit else 1)

    def _insert_cells(
        self,
        name: str,
        cells: ImputedCells,
        limits: StatedLimits | None,
        indices: tuple[np.ndarray, np.ndarray],
        result: xr.Dataset,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Write into the missing cells of ``result``. Return their rows and source fractions.

        ``indices`` maps the rows and columns of ``cells.mask`` to those of ``result``.
        """
        directions, fitted = self._get_directions(name, cells, limits), self._get_fitted(name)
        draw_count = result.sizes.get("draw", 0)
        table = self.scalings[name].restore_units(cells, draw_count, fitted, limits, directions)
        rows, predictions = write_cells(result, indices, cells.mask, table, cells.predictions)
        return rows, predictions[:, FIRST_SOURCE : predictions.shape[1] - draw_count]

    def _summarise_missingness(self, name: str, cells: ImputedCells) -> dict[str, object]:
        layer, scaling = self.layers[name], self.scalings[name]
        attributes = summarise_missingness(
            self.scaled.fits[name].missingness,
            cells.predictions,
            cells.mask.nonzero()[0],
            self._get_directions(name, cells, self.limits[name]),
            layer.samples[scaling.mask.samples],
            layer.design,
            scaling.scale,
            self.scaled.layers[name].values,
        )
        return {**attributes, "gaps": scaling.gaps or attributes["gaps"]}


def fit_cohort(
    layers: Mapping[str, Layer],
    masks: Mapping[str, LayerMask],
    links: Mapping[str, LinkMatrices],
    config: ImputationConfig,
    runner: Runner,
    block: tuple[GlobalParameters, BlockContext] | None = None,
) -> CohortModel:
    """Model the layers in ``masks``. With ``block``, they are one block of a large cohort.

    Under a published method, only the scales and the relevance of the layers are estimated.
    """
    model, settings = create_model(layers, masks, links, config, block)
    model.scaled.fit_layers(settings, runner)
    return model


def create_model(
    layers: Mapping[str, Layer],
    masks: Mapping[str, LayerMask],
    links: Mapping[str, LinkMatrices],
    config: ImputationConfig,
    block: tuple[GlobalParameters, BlockContext] | None,
) -> tuple[CohortModel, dict[str, MissingnessSetting]]:
    """Return the model before its fit, and the argument of ``ScaledModel.fit_layers``."""
    shared, context = block or (None, BlockContext())
    scalings, limits, scaled = {}, {}, {}
    settings: dict[str, MissingnessSetting] = {}
    for name, mask in masks.items():
        layer, gaps = mask.select_layer(layers[name]), config.gaps.get(name)
        with prefix_errors(name):
            scale = (
                shared.scale
                if shared
                else ScaleTransform.from_values(layer.values, config.scale.get(name))
            )
        value_range = shared.observed_range if shared else ObservedRange.from_values(layer.values)
        zeros = config.zeros.get(name, "values" if (layer.values == 0).any() else None)
        scaling = LayerScaling(mask, scale, value_range, gaps, zeros)
        scalings[name], limits[name] = scaling, scaling.resolve_limits(layer, layer.values)
        scaled[name] = scaling.scale_layer(layer, limits[name])
        if config.base is None and (config.for_new_samples or np.isnan(layer.values).any()):
            settings[name] = shared.missingness if shared else gaps
    tables = {
        name: standardisation.StandardisedLayer.from_values(x.values, x.samples)
        for name, x in scaled.items()
    }
    relevance = {x: shared.relevance if shared else estimate_relevance(x, tables) for x in scaled}
    model = ScaledModel(scaled, tables, relevance, links, config.seed, context)
    return CohortModel(layers, scalings, limits, model), settings
