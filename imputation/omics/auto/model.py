"""The model of a cohort on its modelling scales: holdout fitting, and prediction."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from ...execution import Runner
from . import screening
from .base_predictions import BaseLearnerSet
from .holdout import HoldoutScore, sample_holdout_mask, sample_holdout_rows
from .layer_fitting import (
    MIN_REFINED_BLOCK_FRACTION,
    LayerFit,
    LayerFitter,
    map_rows,
    should_refine,
)
from .missingness.batch_dropout import BatchDropout
from .missingness.model import MissingnessModel
from .new_samples import NewSampleOptions
from .prediction import VALUE, BlockPredictor, ScaledLayer
from .predictors import CovarianceSketch, PredictorSet, score_relevance
from .prior_network import LinkMatrices, compute_prior_log_odds
from .standardisation import StandardisedLayer
from .stated_limits import StatedLimits

# A block with many samples and few missing values converges in one round.
_INITIALISATION_ROUNDS, _MIN_CONVERGED_SAMPLES = 3, 256
_DRAW_SEED_UNIT = 2**128  # above any layer's seed

# A mechanism's name or a fitted model, or None to infer one from the data.
MissingnessSetting = str | MissingnessModel | None
# The weight, from 0 to 1, of each layer as a source of predictors. The target layer is first.
Relevance = Mapping[str, float]


class BlockContext(NamedTuple):
    """What a block of features knows of the rest of a large cohort, by layer."""

    sketches: Mapping[str, CovarianceSketch] = {}
    candidates: Mapping[str, StandardisedLayer] = {}
    selected: np.ndarray | None = None  # an output of the serial fit: see ``BaseLearnerSet``


class ImputedCells(NamedTuple):
    mask: np.ndarray
    predictions: np.ndarray  # a row for each cell, from ``BlockPredictor``
    score: HoldoutScore


@dataclass
class ScaledModel:
    """Call ``fit_layers``, then ``impute_layers``, and then any other method.

    The fields are part of the store format: see ``saved_model``.
    """

    layers: dict[str, ScaledLayer]
    tables: dict[str, StandardisedLayer]  # with the current estimates of the missing values
    relevance: Mapping[str, Relevance]
    links: Mapping[str, LinkMatrices]
    seed: int
    context: BlockContext
    fits: dict[str, LayerFit] = field(default_factory=dict)
    prior_log_odds: dict[str, csr_array] = field(default_factory=dict)
    batches: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def is_block(self) -> bool:
        """Whether the rest of a large cohort is known only through ``context``."""
        return bool(self.context.sketches)

    def fit_layers(self, settings: Mapping[str, MissingnessSetting], runner: Runner) -> None:
        """Fit stacking weights and a missingness model on holdout cells, for each named layer."""
        names, subsamples, masks = self._sort_layers(settings), {}, {}
        for name in names:
            values, samples, *_ = self.layers[name]
            rng = np.random.default_rng(self._get_seed(name))
            subsamples[name] = sample_holdout_rows(values, rng)
            masks[name] = sample_holdout_mask(values, subsamples[name], rng)
            self.tables[name] = StandardisedLayer.from_values(
                np.where(masks[name], np.nan, values), samples
            )
        missing = {name: ~self.tables[name].observed for name in names}
        initialise_missing(
            self.tables, missing, self.relevance, self.context.sketches, self.is_block
        )
        for name in names:
            self._fit_layer(name, subsamples[name], masks[name], settings[name], runner)
        for name in names:
            values, samples, *_ = self.layers[name]
            self.tables[name] = StandardisedLayer.from_values(
                values, samples, self.tables[name].to_values()
            )

    def restore_fit(self, name: str, fit: LayerFit, estimates: np.ndarray) -> None:
        """Take the place of ``fit_layers`` and ``impute_layers``, given their earlier results."""
        values, samples, *_ = self.layers[name]
        self.tables[name] = StandardisedLayer.from_values(values, samples, estimates)
        self.fits[name] = fit
        if dropout := fit.missingness.batch_dropout:
            self.batches[name] = dropout.labels

    def impute_layers(self, draws: int, runner: Runner) -> dict[str, ImputedCells]:
        missing = {name: ~self.tables[name].observed for name in self.fits}
        return self._impute_cells(self.layers, self.tables, missing, draws, runner)

    def select_all_predictors(self, name: str) -> np.ndarray:
        """Complete ``context.selected``, and return the standardised rows that it indexes."""
        targets = ~self.tables[name].observed
        learners = self._create_learners(name, self.tables, targets, self.relevance[name])
        learners.select_remaining()
        return learners.predictors.z

    def impute_absent_samples(
        self,
        name: str,
        samples: pd.Index,
        draws: int,
        runner: Runner,
        sources: Mapping[str, StandardisedLayer] | None = None,
        draw_seed: int = 0,
    ) -> ImputedCells:
        """Predict ``samples``, which layer ``name`` lacks, from the other layers alone.

        For new samples, ``sources`` has the tables from ``impute_new_samples``.
        """
        (values, fitted_samples, *_), seed = self.layers[name], self._get_seed(name)
        relevance, rng = {**self.relevance[name], name: 0.0}, np.random.default_rng(seed)
        complete = ScaledLayer(np.nan_to_num(values), fitted_samples)
        subsample = sample_holdout_rows(values, rng)
        mask = sample_holdout_mask(complete.values, subsample, rng) & ~np.isnan(values)
        mask[(~np.isnan(values) & ~mask).sum(axis=1) < 2] = False
        table = StandardisedLayer.from_values(np.where(mask, np.nan, values), fitted_samples)
        fitter = self._create_fitter(name, subsample, relevance, runner)
        _, holdout = fitter.predict_holdout(fitter.create_learners(table, mask), table, mask)
        score = fitter.score_holdout(holdout, stack := holdout.fit_stacking())
        table = self.tables[name].add_samples(np.full((len(values), len(samples)), np.nan), samples)
        targets = np.zeros(table.z.shape, bool)
        targets[:, values.shape[1] :] = True
        tables = {**(sources or self.tables), name: table}
        learners = self._create_learners(name, tables, targets, relevance)
        seed += 1 + _DRAW_SEED_UNIT * draw_seed
        at_random = MissingnessModel.create_at_random(len(table.samples))
        predictor = BlockPredictor(learners, table, stack, complete, at_random, draws, seed)
        predictions = map_rows(runner, f"{name}: new samples", predictor.predict_rows, targets)
        return ImputedCells(targets[:, values.shape[1] :], predictions, score)

    def impute_new_samples(
        self,
        new: Mapping[str, ScaledLayer],
        masks: Mapping[str, np.ndarray],
        options: NewSampleOptions,
        runner: Runner,
    ) -> tuple[dict[str, ImputedCells], dict[str, StandardisedLayer]]:
        """Impute the cells in ``masks``. A new sample affects neither the model nor another one.

        New samples have integer labels, so that none matches a fitted sample. Also return the
        tables with them appended.
        """
        tables, layers, batches = {}, {}, {}
        for name, (values, samples, limits, design) in new.items():
            if options.is_update:
                batches[name] = design.batches if design else None
            layer = layers[name] = self.layers[name]
            if limits or layer.limits:
                fitted = layer.limits or StatedLimits.create_empty(layer.values.shape)
                pairs = zip(fitted, limits or StatedLimits.create_empty(values.shape), strict=True)
                layers[name] = layer._replace(limits=StatedLimits(*map(np.hstack, pairs)))
            tables[name] = self.tables[name].add_samples(values, samples)
        missing, targets = {}, {}
        for name in self._sort_layers(self.fits):
            padding = (0, 0), (len(self.layers[name].samples), 0)
            # Absent features are predictors too, so they need estimates although not in ``masks``.
            missing[name] = np.pad(np.isnan(new[name].values), padding)
            targets[name] = np.pad(masks[name], padding)
        initialise_missing(tables, missing, self.relevance, self.context.sketches, self.is_block)
        if not self.is_block or any(
            should_refine(self.fits[x].missingness, masks[x], is_block=True) for x in targets
        ):
            self._impute_cells(layers, tables, targets, 0, runner, batches)  # refines the estimates
        results = self._impute_cells(
            layers, tables, targets, options.draws, runner, batches, options.seed
        )
        return {name: x._replace(mask=masks[name]) for name, x in results.items()}, tables

    def _fit_layer(
        self,
        name: str,
        subsample: np.ndarray,
        mask: np.ndarray,
        setting: MissingnessSetting,
        runner: Runner,
    ) -> None:
        layer, dropout = self.layers[name], None
        if isinstance(setting, MissingnessModel):
            dropout = setting.batch_dropout
        elif (batches := layer.design and layer.design.batches) is not None or not setting:
            dropout = BatchDropout.from_values(layer.values[subsample], batches)
        if dropout:
            self.batches[name] = dropout.labels
        fitter = self._create_fitter(name, subsample, self.relevance[name], runner)
        self.fits[name], self.tables[name] = fitter.fit(self.tables[name], mask, dropout, setting)

    def _create_fitter(
        self, name: str, subsample: np.ndarray, relevance: Relevance, runner: Runner
    ) -> LayerFitter:
        def create_learners(table: StandardisedLayer, targets: np.ndarray) -> BaseLearnerSet:
            return self._create_learners(name, self.tables | {name: table}, targets, relevance)

        layer, seed = self.layers[name], self._get_seed(name)
        return LayerFitter(name, layer, subsample, create_learners, runner, seed, self.is_block)

    def _impute_cells(
        self,
        layers: Mapping[str, ScaledLayer],
        tables: dict[str, StandardisedLayer],
        masks: Mapping[str, np.ndarray],
        draws: int,
        runner: Runner,
        new_batches: Mapping[str, np.ndarray | None] = {},
        draw_seed: int = 0,
    ) -> dict[str, ImputedCells]:
        """Impute the layers in order. Each one's estimates in ``tables`` serve the next."""
        results = {}
        for name, mask in ((name, mask) for name, mask in masks.items() if mask.any()):
            layer, (stack, missingness, score) = layers[name], self.fits[name]
            # A new sample's posterior depends on its feature's missing cells in the fitted samples.
            targets, missing = mask.copy(), np.isnan(layer.values)
            targets[:, : missing.shape[1]] = missing
            if mask.shape != missing.shape:
                missingness = missingness.add_samples(
                    missing, mask[:, missing.shape[1] :], new_batches.get(name), name in new_batches
                )
            learners = self._create_learners(name, tables, targets, self.relevance[name])
            if name not in new_batches:  # It lists the layers of an update.
                learners = replace(learners, new_observed=None)
            seed = self._get_seed(name) + _DRAW_SEED_UNIT * draw_seed
            predictor = BlockPredictor(
                learners, tables[name], stack, layer, missingness, draws, seed
            )
            predictions = map_rows(runner, f"{name}: auto", predictor.predict_rows, mask)
            predictions = predictions[mask[targets & mask.any(axis=1, keepdims=True)]]
            results[name] = ImputedCells(mask, predictions, score)
            tables[name] = tables[name].replace_estimates(mask, predictions[:, VALUE])
        return results

    def _create_learners(
        self,
        name: str,
        tables: Mapping[str, StandardisedLayer],
        targets: np.ndarray,
        relevance: Relevance,
    ) -> BaseLearnerSet:
        (sketches, candidates, selected), table = self.context, tables[name]
        if name not in self.prior_log_odds:
            sources = {s: [x[s] for x in (self.tables, candidates) if s in x] for s in relevance}
            links = self.links.get(name, {})
            self.prior_log_odds[name] = compute_prior_log_odds(self.tables[name], sources, links)
        predictors = PredictorSet.from_layers(name, tables, relevance, sketches)
        if sketches:
            predictors = predictors.replace_sketches(table, [candidates.get(x) for x in relevance])
        if design := self.layers[name].design:
            predictors = predictors.add_covariates(design.covariates)
        observed, start = np.ones((len(predictors.z), table.observed.shape[1]), bool), 0
        new_observed = np.ones((len(observed), len(table.samples) - observed.shape[1]), bool)
        for source in (tables[x] for x in relevance if x in tables):
            rows = slice(start, start := start + len(source.observed))
            observed[rows] = source.align_observed(table)
            # Without relevance, the layer has only its absent samples appended.
            if source.new_observed is not None and relevance[name]:
                new_observed[rows] = source.new_observed
        abundance = (table.centre[:, 0] - table.centre.mean()) / (table.centre.std() or 1)
        context = table.observed, targets, observed, abundance.clip(-3, 3), self.batches.get(name)
        whitened = predictors.compute_whitened_rows()
        screen = screening.create_screen(whitened[:-1], self.is_block)
        return BaseLearnerSet(
            predictors,
            whitened,
            self.prior_log_odds[name],
            *context,
            screen,
            selected,
            new_observed,
        )

    def _sort_layers(self, names: Mapping[str, object]) -> list[str]:
        return sorted(names, key=lambda name: (len(self.layers[name].values), name))

    def _get_seed(self, name: str) -> int:
        """The seed depends on the layer's name, so the order of the layers changes nothing."""
        return self.seed * 2**33 + 2 * zlib.crc32(name.encode())


def estimate_relevance(name: str, tables: Mapping[str, StandardisedLayer]) -> Relevance:
    sources = {source: tables[source] for source in sorted(tables) if source != name}
    return {name: 1.0} | score_relevance(sources, tables[name])


def initialise_missing(
    tables: dict[str, StandardisedLayer],
    masks: Mapping[str, np.ndarray],
    relevance: Mapping[str, Relevance],
    sketches: Mapping[str, CovarianceSketch],
    is_block: bool,
) -> None:
    """Estimate the cells in ``masks`` from the eigengenes, one layer at a time, in place."""
    is_converged = is_block and all(
        x.shape[1] >= _MIN_CONVERGED_SAMPLES and x.mean() <= MIN_REFINED_BLOCK_FRACTION
        for x in masks.values()
    )
    for name in list(masks) * (1 if is_converged else _INITIALISATION_ROUNDS):
        predictors = PredictorSet.from_layers(name, tables, relevance[name], sketches)
        tables[name] = replace(tables[name], z=predictors.impute_low_rank(masks[name]))
