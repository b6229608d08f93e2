"""The fitted model of a cohort in blocks, which imputes new samples one block at a time."""

from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ...chunks import Array, StoredArray, read_rows
from ...errors import check_choice, prefix_errors
from ...execution import THREADS, Runner, limit_blas_threads
from ...schema import Layer, SampleDesign, TableLike, as_cohort
from ..auto.cohort import GlobalParameters, create_model
from ..auto.layer_fitting import LayerFit
from ..auto.missingness_summary import write_cells
from ..auto.model import initialise_missing
from ..auto.new_samples import (
    DEFAULT_OPTIONS,
    IS_CALIBRATED,
    ModelledLayer,
    NewSampleOptions,
    align_layer,
    check_units,
    create_result,
    match_features,
)
from ..auto.records import pack_records, read_record
from ..auto.saved_model import SavedResult, read_layer
from ..auto.standardisation import StandardisedLayer
from ..config import ImputationConfig
from ..preprocessing.masks import LayerMask
from ..preprocessing.zeros import mask_zeros, should_mask_zeros
from ..results import label_result
from .candidates import CandidateSet
from .context import (
    BlockTask,
    CancellableRunner,
    LayerContext,
    merge_folds,
    merge_layers,
    read_context,
)
from .exchange import exchange_rows, plan_exchange
from .large_layer import LargeLayer
from .linear_imputation import LinearModel
from .plan import Block
from .sketches import BlockSketch, sketch_block
from .sparse_results import BlockFit

RunnerFactory = Callable[[], AbstractContextManager[Runner]]


def _open_threads() -> AbstractContextManager[Runner]:
    return nullcontext(THREADS)


class BlockParameters(NamedTuple):
    """The fields are part of the store format."""

    masks: Mapping[str, LayerMask]  # of the modelled layers
    shared: Mapping[str, GlobalParameters]
    designs: Mapping[str, SampleDesign | None]
    blocks: Sequence[tuple[str, int, int, int]]  # the layer, its rows' start and stop, its offset
    fits: Sequence[BlockFit | None]  # None for a block without missing values
    seed: int


@dataclass(frozen=True, repr=False)
class BlockModel:
    """The model that the method ``auto`` fits to a large cohort. It reads the cohort's store.

    Get one from ``gapmend.pipelines.load_model``.
    """

    layers: Mapping[str, Layer]
    completed: Mapping[str, Array]  # each modelled layer, with its imputed values
    parameters: BlockParameters
    candidates: StoredArray  # a record for each block
    regressions: Sequence[StoredArray]  # the rows of ``linear_model``, in parts; may be empty
    open_runner: RunnerFactory = _open_threads

    @classmethod
    def from_result(
        cls, saved: SavedResult, open_runner: RunnerFactory = _open_threads
    ) -> "BlockModel":
        """Load only the labels and the parameters. ``open_runner`` is for each ``transform``."""
        layers, completed = {}, {}
        parameters = read_record(read_rows(saved.get_records("parameters")), 0, BlockParameters)
        for name in saved.layers:
            group = saved.select_fitted(name)
            if chunks := saved.layers[name]["imputed"].encoding.get("chunks"):
                group = group.chunk({"feature": chunks[0], "sample": -1})
            layers[name] = read_layer(group)._replace(design=parameters.designs.get(name))
            completed[name] = group["value"].data
        regressions = [saved.get_records(x) for x in saved.model or () if x == "regressions"]
        return cls(
            layers, completed, parameters, saved.get_records("candidates"), regressions, open_runner
        )

    def get_modelled_layers(self) -> dict[str, ModelledLayer]:
        return {
            name: ModelledLayer(self.parameters.masks[name], x.scale, list(x.relevance)[1:])
            for name, x in self.parameters.shared.items()
        }

    def to_dataset(self, as_array: Callable[[StoredArray], Array]) -> xr.Dataset:
        """Return ``MODEL_GROUP``. ``as_array`` loads the records, or makes them Dask arrays."""
        records = {
            "parameters": pack_records([self.parameters]),
            "candidates": as_array(self.candidates),
        }
        variables = {name: ((f"{name}_word", "column"), x) for name, x in records.items()}
        if self.regressions:
            words = np.concatenate(list(map(as_array, self.regressions)))
            variables["regressions"] = ("modelled_feature", "regression_word"), words
        return xr.Dataset(variables, attrs={"in_blocks": True})

    def transform(
        self, layers: Mapping[str, TableLike], *, samples: pd.DataFrame | None = None
    ) -> xr.DataTree:
        """Impute new samples, exactly as ``CohortModel.transform`` documents.

        Memory holds the new samples, and one block of the fitted ones for each thread.
        """
        cohort = as_cohort(layers, samples)
        for name in cohort:
            check_choice("layer", name, self.layers)
        with self.open_runner() as runner:
            return xr.DataTree.from_dict(self.impute_new_layers(cohort, runner))

    def impute_new_layers(
        self,
        cohort: Mapping[str, Layer],
        runner: Runner,
        options: NewSampleOptions = DEFAULT_OPTIONS,
    ) -> dict[str, xr.Dataset]:
        ids = pd.Index(np.concatenate([x.sample_ids for x in cohort.values()])).unique()
        cohort, rows, aligned = dict(cohort), {}, {}
        for name, mask in self.parameters.masks.items():
            layer = cohort.get(name) or self.layers[name].select_rows(np.empty(0, int))
            shared = self.parameters.shared[name]
            if name in cohort and should_mask_zeros(layer, shared.zeros, shared.scale.name):
                layer = cohort[name] = layer._replace(
                    values=mask_zeros(layer.values, layer.excluded)
                )
            with prefix_errors(name):
                rows[name] = match_features(self.layers[name].features, layer)[mask.features]
            layer = align_layer(layer, rows[name], layer.sample_ids.get_indexer(ids))
            labels = {"features": pd.RangeIndex(len(layer.values)), "samples": layer.sample_ids}
            aligned[name] = layer._replace(excluded=rows[name] < 0, **labels)
        results = {
            name: create_result(layer.values, options.draws) for name, layer in cohort.items()
        }
        absent = {name: pd.Index(ids.get_indexer(x)) for name, x in options.absent.items()}
        options = options._replace(absent=absent)
        model = LinearModel(
            self.regressions, self.parameters.masks, self.parameters.shared, self.parameters.seed
        )
        linear = [x for x in model.list_layers() if x in cohort]
        linear = [x for x in linear if not (len(absent.get(x, ())) or _has_limits(aligned[x]))]
        with limit_blas_threads():
            for name, (cells, table) in model.impute_layers(aligned, linear, options).items():
                indices = rows[name], cohort[name].sample_ids.get_indexer(ids)
                write_cells(results[name], indices, cells, *table)
                results[name].encoding[IS_CALIBRATED] = True
            imputed = self._impute_blocks(
                aligned, [x for x in cohort if x not in linear], options, runner
            )
        for block, arrays in imputed:
            block_rows = rows[block.layer][block.rows]
            is_present = block_rows >= 0
            columns = ids.get_indexer(cohort[block.layer].sample_ids)
            for key, variable in results[block.layer].items():
                values = read_rows(arrays[str(key)]).reshape(*variable.shape[:-2], -1, len(ids))
                values = values[..., is_present, :].take(columns, axis=-1)
                variable.values[..., block_rows[is_present], :] = values
        for name, layer in cohort.items():
            is_modelled = np.isin(np.arange(len(layer.values)), rows.get(name, ()))
            if name in rows:
                results[name].attrs |= self.parameters.shared[name].scale.get_attributes()
            mask = LayerMask(is_modelled, np.ones(len(layer.samples), bool))
            encoding, results[name] = (
                results[name].encoding,
                label_result(layer, mask, results[name]),
            )
            results[name].encoding = encoding
        return results

    def _impute_blocks(
        self,
        new: Mapping[str, Layer],
        names: Sequence[str],
        options: NewSampleOptions,
        runner: Runner,
    ) -> list[tuple[Block, Mapping[str, StoredArray]]]:
        """Return the result's variables for each block of ``names`` that has a missing cell."""
        saved = self.parameters
        blocks = [
            Block(n, x, slice(a, b), offset) for n, (x, a, b, offset) in enumerate(saved.blocks)
        ]
        is_incomplete = {n: np.isnan(x.values).any(axis=1) & ~x.excluded for n, x in new.items()}
        selected = [x for x in blocks if x.layer in names and is_incomplete[x.layer][x.rows].any()]
        if not selected:
            return []
        layers = {n: LargeLayer.from_layer(self.layers[n], x) for n, x in saved.masks.items()}
        new = {n: x.map_arrays(partial(runner.broadcast_array, n)) for n, x in new.items()}
        imputer = _NewSampleImputer(
            layers, self.completed, new, saved, self.candidates, options, {}
        )
        sketches = runner.map_large("sketches", imputer.compute_sketch, blocks)
        estimates = [x["estimates"] for x in sketches]
        widths, recipients = [x.shape[1] for x in estimates], {x.number for x in selected}
        plan = partial(_plan_exchange, blocks, widths, recipients, self.candidates)
        merged, planned = merge_layers(merge_folds(blocks, sketches, [], runner)[0], plan, runner)
        segments = exchange_rows(blocks, estimates, planned["exchange"], runner)
        contexts = {
            n: LayerContext(merged[n], x.sample_ids.append(new[n].sample_ids), len(x.sample_ids))
            for n, x in layers.items()
        }
        tasks = [BlockTask(x, segments[x.number]) for x in selected]
        imputed = runner.map_large("auto", replace(imputer, contexts=contexts).impute_block, tasks)
        return list(zip(selected, imputed, strict=True))


def _has_limits(layer: Layer) -> bool:
    return any(not np.isnan(x).all() for x in layer.get_limits().values())


def _plan_exchange(
    blocks: Sequence[Block], widths: Sequence[int], recipients: Set[int], candidates: StoredArray
) -> dict[str, StoredArray]:
    records = read_rows(candidates)
    features = [read_record(records, x.number, CandidateSet).features for x in blocks]
    features = [x if n in recipients else x[:0] for n, x in enumerate(features)]
    return {"exchange": plan_exchange(blocks, widths, features)}


@dataclass(frozen=True)
class _NewSampleImputer:
    layers: Mapping[str, LargeLayer]
    completed: Mapping[str, Array]
    new: Mapping[str, Layer]  # the modelled features, with those that the input lacks excluded
    parameters: BlockParameters
    candidates: StoredArray
    options: NewSampleOptions
    contexts: Mapping[str, LayerContext]

    def compute_sketch(self, block: Block) -> BlockSketch:
        """The new samples extend the block's sketch and estimates, without changing them."""
        name, layer = block.layer, self.layers[block.layer]
        scale = self.parameters.shared[name].scale
        values = scale.transform(layer.read_values(block.rows))
        table = StandardisedLayer.from_values(values, layer.sample_ids, self._read_estimates(block))
        new_values = scale.transform(read_rows(self.new[name].values, block.rows))
        if not self.options.is_update:
            with prefix_errors(name):
                check_units((new_values - table.centre) / table.scale)
        tables = {name: table.add_samples(new_values, self.new[name].sample_ids)}
        missing = np.pad(np.isnan(new_values), ((0, 0), (values.shape[1], 0)))
        initialise_missing(tables, {name: missing}, {name: {name: 1.0}}, {}, is_block=True)
        return sketch_block(tables[name])

    def impute_block(self, task: BlockTask) -> dict[str, StoredArray]:
        block, saved, runner = task.block, self.parameters, CancellableRunner(1)
        name, shared, rows = block.layer, saved.shared[block.layer], block.rows
        layer = self.layers[name].read_layer(rows)
        links = read_record(self.candidates, block.number, CandidateSet).links
        config = ImputationConfig(
            gaps={name: shared.gaps} if shared.gaps else {},
            zeros={name: "values"},  # Missing ones are NaN by now.
            seed=block.get_seed(saved.seed),
            for_new_samples=True,
        )
        masks = {name: LayerMask.from_samples(layer, saved.masks[name].samples)}
        context = shared, read_context(task, list(links), self.contexts)
        model, settings = create_model({name: layer}, masks, {name: links}, config, context)
        if (fit := saved.fits[block.number]) and shared.missingness:
            restored = LayerFit(fit.stacking, shared.missingness, fit.score)
            model.scaled.restore_fit(name, restored, self._read_estimates(block))
        else:
            model.scaled.fit_layers(settings, runner)
        new = self.new[name].map_arrays(lambda array: read_rows(array, rows))
        new = new._replace(features=layer.features, excluded=new.excluded[rows])
        result = model.impute_new_layers({name: new}, runner, self.options)[name]
        keys = create_result(np.empty((0, 0)), self.options.draws)
        return {str(key): result[key].values.reshape(-1, len(new.samples)) for key in keys}

    def _read_estimates(self, block: Block) -> np.ndarray:
        values = self.layers[block.layer].read_values(block.rows, self.completed[block.layer])
        return self.parameters.shared[block.layer].scale.transform(values)
