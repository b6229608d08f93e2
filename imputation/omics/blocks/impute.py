"""The stages for a large cohort: global parameters, sketches, candidate search, and blocks.

The caller only coordinates: it passes each round's stored arrays to the next.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr

from ...chunks import StoredArray
from ...errors import prefix_errors
from ...execution import Runner
from ...schema import Layer, as_labels
from ..auto.cohort import GlobalParameters, fit_cohort
from ..auto.model import initialise_missing
from ..auto.predictors import PredictorSet
from ..auto.prior_network import CohortLinks, LinkMatrices
from ..auto.records import pack_records, read_record
from ..auto.standardisation import StandardisedLayer
from ..config import ImputationConfig
from ..neighbours import NO_NEIGHBOUR
from ..preprocessing.masks import LayerMask
from ..preprocessing.scales import ScaleTransform
from ..published.impute import impute_published
from . import linear_model, simhash
from .candidates import CandidateSet, plan_candidates
from .context import (
    BlockTask,
    CancellableRunner,
    LayerContext,
    call_task,
    merge_folds,
    merge_layers,
    read_context,
)
from .exchange import exchange_rows
from .large_layer import LargeLayer, select_subsample
from .model import BlockModel, BlockParameters
from .plan import Block, get_candidate_count, plan_blocks
from .sketches import BlockSketch, Records, read_layer_sketch, read_signatures, sketch_block
from .sparse_results import (
    BlockFit,
    SparseBlock,
    assemble_result,
    summarise_layer,
    to_sparse_block,
)

_WHITENING = 0.5  # Strong, since candidates should supply what the eigengenes cannot.


class BlockResult(NamedTuple):
    layers: dict[str, xr.Dataset]
    prior_link_counts: dict[str, int]
    model: BlockModel | None  # from ``auto``


def get_round_costs(method: str) -> list[tuple[str, float]]:
    """Return the argument of ``declare_rounds``."""
    return [("sketches", 14), ("search", 12), ("plan", 1), ("exchange", 2), (method, 70)]


def impute_blocks(
    cohort: Mapping[str, Layer],
    masks: Mapping[str, LayerMask],
    link_layers: Callable[[], CohortLinks],
    config: ImputationConfig,
    runner: Runner,
) -> BlockResult:
    """The arrays of ``cohort`` must come from ``runner.broadcast_array``."""
    masks = dict(sorted(masks.items()))
    layers = {name: LargeLayer.from_layer(cohort[name], mask) for name, mask in masks.items()}
    blocks = plan_blocks(masks)
    if config.base:
        config = replace(config, scale=dict.fromkeys(layers, "linear"))
    fitted, linked, sketches = _compute_sketches(layers, blocks, link_layers, config, runner)
    merged, planned = _search_candidates(layers, blocks, sketches, fitted, linked, runner)
    estimates, candidates = [x["estimates"] for x in sketches], planned["candidates"]
    segments = exchange_rows(blocks, estimates, planned["exchange"], runner)
    contexts = {
        n: LayerContext(merged[n], x.sample_ids, len(x.sample_ids)) for n, x in layers.items()
    }
    imputer = _BlockImputer(layers, contexts, fitted, candidates, config)
    tasks = list(map(BlockTask, blocks, segments))
    imputed = runner.map_large(config.method, imputer.impute_block, tasks)
    by_layer = {name: [imputed[x.number] for x in blocks if x.layer == name] for name in masks}
    results, fits = _assemble_layers(cohort, masks, by_layer, runner)

    model = None
    if not config.base:
        shared = read_record(fitted, 0, dict[str, GlobalParameters])
        designs = {name: cohort[name].design for name in masks}
        bounds = [(x.layer, x.rows.start, x.rows.stop, x.offset) for x in blocks]
        parameters = BlockParameters(masks, shared, designs, bounds, fits, config.seed)
        completed = {name: x["value"].data for name, x in results.items()}
        regressions = [x["regressions"] for x in imputed if "regressions" in x]
        model = BlockModel(cohort, completed, parameters, candidates, regressions)
    return BlockResult(results, read_record(linked, 1, dict[str, int]), model)


def _compute_sketches(
    layers: Mapping[str, LargeLayer],
    blocks: Sequence[Block],
    link_layers: Callable[[], CohortLinks],
    config: ImputationConfig,
    runner: Runner,
) -> tuple[StoredArray, StoredArray, list[BlockSketch]]:
    """Also return the records of the global parameters and of the links, from the same round."""
    subsamples = {name: select_subsample(layer, runner) for name, layer in layers.items()}
    fit_scale = partial(_fit_scale, subsamples, layers, config)
    scales = dict(zip(layers, runner.map_transient("scales", fit_scale, list(layers)), strict=True))
    sketcher = _Sketcher(layers, subsamples, scales, link_layers, config)
    keys = [operator.methodcaller(x) for x in ("fit_parameters", "find_links")]
    keys += [operator.methodcaller("compute_sketch", x) for x in blocks]
    fitted, linked, *sketches = runner.map_large("sketches", sketcher.run_task, keys)
    return fitted["records"], linked["records"], sketches


def _search_candidates(
    layers: Mapping[str, LargeLayer],
    blocks: Sequence[Block],
    sketches: Sequence[BlockSketch],
    parameters: StoredArray,
    links: StoredArray,
    runner: Runner,
) -> tuple[dict[str, StoredArray], Mapping[str, StoredArray]]:
    """Return each layer's merged sketches, and the result of ``plan_candidates``."""
    records = [x["records"] for x in sketches]
    searches = [partial(_search_matches, records, seed) for seed in range(simhash.SEARCH_COUNT)]
    merges, results = merge_folds(blocks, sketches, searches, runner)
    widths = [int(layers[x.layer].sample_mask.sum()) for x in blocks]
    counts, matches = list(map(get_candidate_count, widths)), [x["matches"] for x in results]
    plan = partial(plan_candidates, blocks, counts, widths, records, matches, parameters, links)
    return merge_layers(merges, plan, runner)


def _assemble_layers(
    cohort: Mapping[str, Layer],
    masks: Mapping[str, LayerMask],
    imputed: Mapping[str, Sequence[SparseBlock]],
    runner: Runner,
) -> tuple[dict[str, xr.Dataset], list[BlockFit | None]]:
    tasks = [
        partial(summarise_layer, masks[name].features, [x["summary"] for x in blocks])
        for name, blocks in imputed.items()
    ]
    summaries = runner.map_transient("summary", call_task, tasks)
    results = {
        name: assemble_result(cohort[name].values, summary, [x["cells"] for x in imputed[name]])
        for name, summary in zip(imputed, summaries, strict=True)
    }
    return results, [fit for summary in summaries for fit in summary.fits]


def _fit_scale(
    subsamples: Mapping[str, Layer],
    layers: Mapping[str, LargeLayer],
    config: ImputationConfig,
    name: str,
) -> ScaleTransform:
    with prefix_errors(name):
        values = subsamples[name].values.compress(layers[name].sample_mask, axis=1)
        return ScaleTransform.from_values(values, config.scale.get(name))


def _search_matches(sketches: Sequence[StoredArray], seed: int) -> dict[str, StoredArray]:
    return {"matches": simhash.search_matches(read_signatures(sketches), seed)}


@dataclass(frozen=True)
class _Sketcher:
    """The tasks that need only the layers and their scales."""

    layers: Mapping[str, LargeLayer]
    subsamples: Mapping[str, Layer]
    scales: Mapping[str, ScaleTransform]
    link_layers: Callable[[], CohortLinks]
    config: ImputationConfig

    def run_task(self, method: Callable[["_Sketcher"], BlockSketch]) -> BlockSketch:
        return method(self)

    def fit_parameters(self) -> Records:
        masks = {
            name: LayerMask.from_samples(x, self.layers[name].sample_mask)
            for name, x in self.subsamples.items()
        }
        config = replace(self.config, for_new_samples=True)
        model = fit_cohort(self.subsamples, masks, {}, config, CancellableRunner(1))
        return Records(records=pack_records([{x: model.get_global_parameters(x) for x in masks}]))

    def find_links(self) -> Records:
        links = self.link_layers()
        return Records(records=pack_records([links.by_layer, links.count_prior_links()]))

    def compute_sketch(self, block: Block) -> BlockSketch:
        name, layer = block.layer, self.layers[block.layer]
        values = self.scales[name].transform(layer.read_values(block.rows))
        tables = {name: StandardisedLayer.from_values(values, layer.sample_ids)}
        initialise_missing(tables, {name: np.isnan(values)}, {name: {name: 1.0}}, {}, is_block=True)
        predictors = PredictorSet.from_layers(name, tables, {name: 1.0}, {})
        whitened = predictors.compute_whitened_rows(_WHITENING)[:-1]
        samples = as_labels(sorted({key for x in self.layers.values() for key in x.sample_ids}))
        columns = samples.get_indexer(layer.sample_ids)
        return sketch_block(tables[name], simhash.hash_features(whitened, columns, len(samples)))


@dataclass(frozen=True)
class _BlockImputer:
    layers: Mapping[str, LargeLayer]
    contexts: Mapping[str, LayerContext]
    parameters: StoredArray
    candidates: StoredArray
    config: ImputationConfig

    def impute_block(self, task: BlockTask) -> SparseBlock:
        block, runner = task.block, CancellableRunner(1)
        name, large = block.layer, self.layers[block.layer]
        layer = large.read_layer(block.rows)
        config = replace(self.config, seed=block.get_seed(self.config.seed))
        parameters = read_record(self.parameters, 0, dict[str, GlobalParameters])
        features, links = read_record(self.candidates, block.number, CandidateSet)
        if config.base:
            cohort = self._stack_candidates(task, layer, list(links), parameters)
            result = self._impute_published(name, cohort, links, config)
            return to_sparse_block(
                layer.values, result.isel(feature=slice(len(layer.values))), None
            )
        masks = {name: LayerMask.from_samples(layer, large.sample_mask)}
        selected = np.full((len(layer.values), linear_model.PREDICTOR_COUNT), NO_NEIGHBOUR)
        context = (
            parameters[name],
            read_context(task, list(links), self.contexts)._replace(selected=selected),
        )
        model = fit_cohort({name: layer}, masks, {name: links}, config, runner, context)
        result, fit = model.impute_fitted_layers(config, runner)[name], model.scaled.fits.get(name)
        sparse = to_sparse_block(
            layer.values, result, BlockFit(fit.stacking, fit.score) if fit else None
        )
        sizes = {n: len(x.feature_indices) for n, x in self.layers.items()}
        if eligible := linear_model.list_eligible_layers(sizes, parameters):
            regression = None
            if name in eligible:
                sketch = read_layer_sketch(self.contexts[name].sketches, None)
                assert sketch
                regression = sketch, linear_model.collect_predictors(model, block, features, sizes)
            values = masks[name].select_cells(layer.values)
            sparse["regressions"] = linear_model.fit_records(
                values, model.scaled.tables[name], regression
            )
        return sparse

    def _stack_candidates(
        self,
        task: BlockTask,
        layer: Layer,
        sources: list[str],
        parameters: Mapping[str, GlobalParameters],
    ) -> dict[str, Layer]:
        """The candidates have no missing values, so they only serve as predictors."""
        cohort, candidates = {}, task.read_candidates()
        for source in sources:
            large = self.layers[source]
            values = np.full((len(candidates.get(source, ())), len(large.sample_mask)), np.nan)
            if source in candidates:
                minimum, maximum, _ = parameters[source].observed_range
                values[:, large.sample_mask] = (
                    candidates[source].astype(float).clip(minimum, maximum)
                )
            values = np.vstack([layer.values, values]) if source == task.block.layer else values
            cohort[source] = large.layer._replace(values=values)
        return cohort

    def _impute_published(
        self, name: str, cohort: Mapping[str, Layer], links: LinkMatrices, config: ImputationConfig
    ) -> xr.Dataset:
        masks = {
            n: LayerMask.from_samples(x, self.layers[n].sample_mask) for n, x in cohort.items()
        }
        prior_links = {}
        for prior in links[name]:  # The candidates' rows need no links.
            prior_links[name] = prior.copy()
            prior_links[name].resize(prior.shape[1], prior.shape[1])
        return impute_published(cohort, masks, prior_links, config, CancellableRunner(1))[name]
