"""A cohort study: each method's error on masked values, and its recovery of the network."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..chunks import Array, read_rows
from ..errors import InputError, prefix_errors
from ..execution import SERIAL, Runner
from ..omics.analysis.network import (
    compute_network_correlations,
    find_observed_edges,
    match_target_pairs,
)
from ..omics.blocks.large_layer import LargeLayer, select_subsample
from ..omics.blocks.plan import is_large
from ..omics.config import ImputationConfig
from ..omics.impute import check_overlap, impute_cohort
from ..omics.preprocessing.design import attach_design, match_design
from ..omics.preprocessing.masks import LayerMask
from ..omics.preprocessing.row_tasks import map_row_ranges
from ..omics.preprocessing.scales import ScaleTransform
from ..registry import BASELINES, BASES, parse_study_method
from ..schema import CELL, Layer, TableLike, as_cohort
from .experiment import NestedExecutor, Row, Run, execute_nested_runs, execute_runs, plan_runs
from .layer_masking import LayerMasking, select_modelled
from .masks import resolve_batches
from .scores import ErrorSums, merge_scores

FALSE_POSITIVE_RATES = np.geomspace(1e-5, 1, 41)


@dataclass(frozen=True)
class CohortStudy:
    """A cohort, and the inputs that all runs on it share."""

    layers: dict[str, Layer]
    scales: dict[str, ScaleTransform]
    masked_layers: Sequence[str]
    network: Sequence[str]  # the miRNA and mRNA layers, or empty
    tables: dict[str, pd.DataFrame | None]  # prior, targets and design
    auto_options: dict[str, Mapping[str, str]]  # scale and gaps
    subsamples: dict[str, np.ndarray]  # of each layer's features; empty unless the cohort is large

    @classmethod
    def from_layers(
        cls,
        layers: Mapping[str, TableLike],
        sheet: pd.DataFrame | None,
        *,
        masked_layers: Sequence[str],
        network: Sequence[str],
        tables: dict[str, pd.DataFrame | None],
        auto_options: dict[str, Mapping[str, str]],
        runner: Runner,
    ) -> "CohortStudy":
        """Zeros in ``layers`` are values: the caller has masked any that are missing."""
        cohort, scales = as_cohort(layers, sheet, allow_chunked=True), {}
        check_overlap(cohort)
        if tables["design"] is not None:
            rows = match_design(tables["design"], cohort)
            design = pd.concat(rows[n].set_axis(_encode_ids(cohort[n])) for n in sorted(cohort))
            cohort = attach_design(cohort, tables["design"])
            tables = tables | {"design": design[~design.index.duplicated()]}
        in_blocks, subsamples = is_large(cohort.values()), {}
        for name, layer in cohort.items():
            if not in_blocks:
                layer, runner = layer.map_arrays(read_rows), SERIAL
            with prefix_errors(name):
                if not (mask := LayerMask.from_layer(layer, 2, runner)).features.any():
                    raise InputError("no feature has at least 2 observed values")
                cohort[name] = select_modelled(layer, mask)
                values = cohort[name].values
                if in_blocks:
                    subsample = select_subsample(LargeLayer.from_layer(layer, mask), runner)
                    values = subsamples[name] = subsample.values[:, mask.samples]
                scales[name] = ScaleTransform.from_values(values, auto_options["scale"].get(name))
        masked_layers = list(dict.fromkeys(masked_layers or cohort))
        return cls(cohort, scales, masked_layers, network, tables, auto_options, subsamples)

    def get_shared_samples(self) -> pd.Index:
        """Return the ids of the samples that every scored layer has."""
        names = sorted({*self.masked_layers, *self.network})
        return reduce(pd.Index.intersection, (self.layers[name].sample_ids for name in names))

    def check_gaps(self, gaps: Sequence[str], sample_counts: Sequence[int]) -> None:
        """Raise now the error of a pattern that would fail in every run of a case."""
        if "samples" in gaps and len(self.layers) < 2:
            raise InputError("gaps=samples predicts from other layers, but there is only one layer")
        for name in self.masked_layers if "batches" in gaps else ():
            layer = self.layers[name]
            with prefix_errors(name):
                resolve_batches(_get_batches(layer), min([len(layer.samples), *sample_counts]))

    def run_experiment(
        self,
        *,
        methods: Sequence[str],
        gaps: Sequence[str],
        missing: Sequence[float],
        sample_counts: Sequence[int],
        noise: Sequence[float],
        replicates: int,
        seed: int,
        runner: Runner,
        run_nested: NestedExecutor,
    ) -> pd.DataFrame:
        """Return a row for each run and masked layer. A large cohort's runs use ``run_nested``."""
        optional = {"samples": sample_counts, "noise": noise}
        factors = {"gaps": gaps, "missing": missing} | {k: x for k, x in optional.items() if x}
        runs = plan_runs(factors, replicates, methods)
        if not self.subsamples:
            return execute_runs(partial(self._evaluate_run, SERIAL), runs, seed, runner)
        layers = {
            n: x.map_arrays(partial(runner.broadcast_array, n)) for n, x in self.layers.items()
        }
        evaluate = replace(self, layers=layers)._evaluate_run
        return execute_nested_runs(evaluate, runs, seed, run_nested)

    def _evaluate_run(self, runner: Runner, run: Run, rng: np.random.Generator) -> list[Row]:
        options, tables = self._get_options(run["method"])
        if run["gaps"] == "samples":
            if run["method"] != "auto":
                raise InputError("only auto imputes whole samples")
            options["fill_samples"] = True
        layers = self._subsample_layers(run["samples"], rng) if "samples" in run else self.layers
        values = {name: layer.values for name, layer in layers.items()}
        for name in sorted(self.masked_layers):
            values[name] = self._mask_layer(name, layers[name], run, rng, runner)
        masks = (np.isnan(values[x]) & ~np.isnan(layers[x].values) for x in self.masked_layers)
        if not self.subsamples and all(mask.sum() < 2 for mask in masks):
            raise InputError(f"missing={run['missing']:g} masks fewer than 2 values; increase it")
        inputs = {name: _to_data_array(layer, values[name]) for name, layer in layers.items()}
        zeros, seed = dict.fromkeys(inputs, "values"), int(rng.integers(2**32))
        config = ImputationConfig(zeros=zeros, seed=seed, **options)
        start = time.perf_counter()
        cohort = as_cohort(inputs, None, allow_chunked=True)
        result = impute_cohort(cohort, config, runner, **tables).layers
        common: Row = {"seconds": time.perf_counter() - start}
        if self.network:
            score = partial(self._score_network, layers, result)
            common = runner.map_transient("network", score, [self.network])[0] | common
        return [
            self._score_layer(x, layers[x], result, runner) | common for x in self.masked_layers
        ]

    def _mask_layer(
        self, name: str, layer: Layer, run: Run, rng: np.random.Generator, runner: Runner
    ) -> Array:
        settings = run["gaps"], run["missing"], run.get("noise", 0), self.scales[name]
        masking = LayerMasking(*settings, _get_batches(layer))
        if not self.subsamples:
            return masking.mask_values(layer.values, rng)
        columns = self.layers[name].sample_ids.get_indexer(layer.sample_ids)
        fit, seed = (
            partial(masking.fit_masker, self.subsamples[name][:, columns]),
            int(rng.integers(2**32)),
        )
        return masking.mask_chunks(
            layer.values, runner.map_transient("masks", fit, [seed])[0], seed
        )

    def _subsample_layers(self, count: int, rng: np.random.Generator) -> dict[str, Layer]:
        ids, layers = rng.permutation(self.get_shared_samples())[:count], {}
        for name, layer in self.layers.items():
            if (is_selected := layer.sample_ids.isin(ids)).any():
                layers[name] = select_modelled(layer, LayerMask.from_samples(layer, is_selected))
        return layers

    def _get_options(self, name: str) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the fields of ``ImputationConfig`` and the tables that this method accepts.

        With the default ``min_observed`` for baselines too, all methods impute the same cells.
        """
        method, base = parse_study_method(name)
        if method in BASELINES:
            return {"method": method, "scale": self.auto_options["scale"]}, {}
        if base is None:
            return {"method": method, **self.auto_options}, self.tables
        prior = self.tables["prior"] if BASES[base].uses_prior else None
        return {"method": method, "base": base}, {"prior": prior}

    def _score_layer(self, name: str, layer: Layer, tree: xr.DataTree, runner: Runner) -> Row:
        result = tree.children[name].to_dataset()
        arrays = layer.values, result["value"].data, result["imputed"].data
        score = partial(_score_rows, self.scales[name], *arrays)
        row: Row = {
            "layer": name,
            **merge_scores(map_row_ranges(runner, "scores", score, layer.values.shape)),
        }
        if "weight" in result and "nrmse" in row:
            row |= result["weight"].mean("feature").to_series().add_prefix("weight_").to_dict()
        return row

    def _score_network(
        self, layers: Mapping[str, Layer], result: xr.DataTree, names: Sequence[str]
    ) -> Row:
        """Compute the ROC of ranking pairs by r, against the edges of the unmasked data."""
        from sklearn.metrics import auc, roc_curve

        ids = pd.Index.intersection(*(layers[name].sample_ids for name in names))
        scaled, features = [], []
        for name in names:
            layer, is_modelled = layers[name], ~np.asarray(result[name]["sparse_feature"])
            values = read_rows(layer.values)[is_modelled][:, layer.sample_ids.get_indexer(ids)]
            scaled.append(self.scales[name].transform(values))
            features.append(layer.features[is_modelled])
        edges, r = find_observed_edges(*scaled), compute_network_correlations(result, *names)
        if self.tables["targets"] is not None:
            is_tested = match_target_pairs(self.tables["targets"], *features)[0].toarray()
            edges, r = edges[is_tested], r[is_tested]
        if edges.all() or not edges.any():
            return {"edges": edges.sum(), "auc": np.nan}
        rates = roc_curve(edges.ravel(), -r.ravel())[:2]  # false positive, true positive
        curve = np.interp(FALSE_POSITIVE_RATES, *rates)
        return {"edges": edges.sum(), "auc": auc(*rates), "roc": curve}


def _score_rows(
    scale: ScaleTransform, expected: Array, completed: Array, is_imputed: Array, rows: slice
) -> ErrorSums:
    columns = slice(expected.shape[1])  # ``fill_samples`` appends others.
    *values, mask = (read_rows(x, rows)[:, columns] for x in (expected, completed, is_imputed))
    reported = [scale.to_report_scale(scale.transform(x)) for x in values]
    return ErrorSums.from_rows(reported[0], reported[1], mask)


def _get_batches(layer: Layer) -> np.ndarray | None:
    return layer.design.batches if layer.design else None


def _encode_ids(layer: Layer) -> list[str]:
    """Return the sample ids in a form that name matching leaves unchanged."""
    return ["s" + key.encode().hex() for key in layer.sample_ids]


def _to_data_array(layer: Layer, values: Array) -> xr.DataArray:
    table = xr.DataArray(values, {"feature": layer.features, "sample": _encode_ids(layer)}, CELL)
    return table.assign_coords({name: (CELL, x) for name, x in layer.get_limits().items()})
