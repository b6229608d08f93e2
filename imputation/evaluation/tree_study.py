"""A tree study: the change in each method's tree when distances or genes are masked."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.random import Generator

from ..errors import InputError
from ..execution import Runner, limit_blas_threads
from ..flat_tree import FlatTree
from ..phylo.alignments.distances import sequence_distances
from ..phylo.alignments.impute import impute_alignment
from ..phylo.distances.impute import impute_distances
from ..phylo.trees.build import build_flat_tree
from ..phylo.trees.score import robinson_foulds
from ..phylo.trees.splits import compute_node_splits, unpack_splits
from ..registry import resolve_model
from .experiment import Row, Run, decode_json, encode_json, execute_runs, format_failure, plan_runs
from .tree_masks import ALIGNMENT_MASKS, MATRIX_MASKS, get_gene_indices, get_presence_mask

_MIN_TAXA = 5  # Four taxa have one internal edge, and almost no redundant distance.
_GENE_GAPS, _CLADE_GAPS = ("genes", "clade-genes"), ("clade", "clade-genes")


def check_tree_study(data: xr.DataArray, gaps: Sequence[str], models: Sequence[str]) -> None:
    if data.sizes["taxon"] < _MIN_TAXA:
        raise InputError(f"a study needs {_MIN_TAXA} taxa or more; got {data.sizes['taxon']}")
    gene_gaps = ",".join(x for x in gaps if x in _GENE_GAPS)
    if "site" not in data.dims:
        if models or gene_gaps:
            raise InputError(
                f"models and gaps={gene_gaps or 'genes'} need an alignment; got a distance matrix"
            )
        return
    for model in models:
        resolve_model(model, data.attrs["alphabet"])
    if gene_gaps and not get_gene_indices(data).any():
        raise InputError(
            f"gaps={gene_gaps} needs 2 genes or more; got 1. Define them with --partitions"
        )


def run_tree_study(
    data: xr.DataArray,
    reference: FlatTree | None,
    *,
    methods: Sequence[str],
    gaps: Sequence[str],
    missing: Sequence[float],
    models: Sequence[str],
    replicates: int,
    seed: int,
    runner: Runner,
) -> pd.DataFrame:
    """Return a row for each run on a validated matrix or alignment. Components are joined."""
    factors: dict[str, Sequence[object]] = {"gaps": gaps, "missing": missing}
    if "site" in data.dims:
        factors["model"] = [resolve_model(x, data.attrs["alphabet"]) for x in models or [""]]
        data = data.copy(data=data.values.view(np.uint8))  # Runners share only numeric arrays.
    runs = plan_runs(factors, replicates, methods)
    # The mask of far pairs is not random, so its replicates would overstate the tests' evidence.
    runs = [run for run in runs if run["gaps"] != "far" or run["replicate"] == 1]
    study = _TreeStudy(data, reference, {}, seed)
    pipelines = list(dict.fromkeys(map(_Pipeline.from_run, runs)))
    with limit_blas_threads():
        baselines = runner.map("complete data", study.compute_baseline, pipelines)
        if set(gaps) & set(_CLADE_GAPS):
            study = replace(study, clades=runner.map("clades", study.find_clades, [seed])[0])
    study = replace(study, baselines=dict(zip(pipelines, baselines, strict=True)))
    return execute_runs(study.evaluate_run, runs, seed, runner)


class _Pipeline(NamedTuple):
    method: str
    model: str | None
    takes_alignment: bool

    @classmethod
    def from_run(cls, run: Run) -> "_Pipeline":
        takes_alignment = "model" in run and run["gaps"] in ALIGNMENT_MASKS
        return cls(run["method"], run.get("model"), takes_alignment)

    def prepare_input(self, data: xr.DataArray) -> xr.DataArray:
        if self.model is None:
            return data
        alignment = data.copy(data=data.values.view("S1"))
        return alignment if self.takes_alignment else sequence_distances(alignment, self.model)

    def impute_input(self, data: xr.DataArray, seed: int) -> xr.Dataset:
        if not self.takes_alignment:
            return impute_distances(data, self.method, seed=seed, join_groups=True)
        return impute_alignment(data, self.method, model=self.model, seed=seed, join_groups=True)


@dataclass(frozen=True)
class _TreeStudy:
    data: xr.DataArray
    reference: FlatTree | None
    baselines: dict[_Pipeline, np.ndarray]  # the unmasked data's matrix, or an encoded failure
    seed: int
    clades: np.ndarray | None = None

    def find_clades(self, seed: int) -> np.ndarray:
        """Return both sides of each split of one tree, so that all methods get the same masks."""
        model = resolve_model(None, self.data.alphabet) if "site" in self.data.dims else None
        pipeline = _Pipeline("auto", model, takes_alignment=False)
        distance = pipeline.impute_input(pipeline.prepare_input(self.data), seed)["distance"]
        splits = compute_node_splits(build_flat_tree(distance), distance["taxon"].values.tolist())
        sides = unpack_splits(sorted(set(splits.values())), len(distance))
        return np.vstack([sides, ~sides])

    def compute_baseline(self, pipeline: _Pipeline) -> np.ndarray:
        try:
            result = pipeline.impute_input(pipeline.prepare_input(self.data), self.seed)
        except Exception as error:
            return encode_json(format_failure(error))
        return result["distance"].values

    def evaluate_run(self, run: Run, rng: Generator) -> list[Row]:
        pipeline = _Pipeline.from_run(run)
        unmasked = pipeline.prepare_input(self.data)
        if (expected := self.baselines[pipeline]).ndim == 1:
            raise InputError(f"on the unmasked data: {decode_json(expected)}")
        apply_mask = (ALIGNMENT_MASKS if pipeline.takes_alignment else MATRIX_MASKS)[run["gaps"]]
        options = {"clades": self.clades} if run["gaps"] in _CLADE_GAPS else {}
        masked = unmasked.copy(data=apply_mask(unmasked, run["missing"], rng, **options))
        if run["gaps"] == "far":  # The input's cutoff is not a lower bound of the masked pairs.
            masked.attrs.pop("cutoff", None)
        start = time.perf_counter()
        result = pipeline.impute_input(masked, int(rng.integers(2**32)))
        seconds = time.perf_counter() - start
        if self.reference:
            reference = self.reference
        else:
            reference = build_flat_tree(result["distance"].drop_vars("reason").copy(data=expected))
        if pipeline.takes_alignment:
            pairwise = sequence_distances(unmasked, pipeline.model)
            has_fewer_sites = result["sites"].values < pairwise["sites"].values
            changed = has_fewer_sites & pairwise.notnull().values
            np.fill_diagonal(changed, False)
        else:
            pairwise, changed = unmasked, ~np.isfinite(masked.values) & unmasked.notnull().values
        if run["gaps"] in _GENE_GAPS:
            genes = get_gene_indices(unmasked)
            before, after = (get_presence_mask(x, genes).sum() for x in (unmasked, masked))
            masked_fraction = 1 - after / before
        else:
            is_masked = ~np.isfinite(result.get("pairwise", masked).values)
            is_masked &= pairwise.notnull().values
            masked_fraction = is_masked.sum() / (int(pairwise.count()) - len(pairwise))
        error = np.abs(result["distance"].values - expected)[changed].sum()
        row = {
            "hidden": masked_fraction,
            "pairs_missing": result["imputed"].values.sum() / (expected.size - len(expected)),
            "groups": result["group"].values.max() + 1,
            "tree_error": robinson_foulds(
                build_flat_tree(result["distance"]), reference
            ).normalised,
            "distance_error": error / (expected[changed].sum() or np.nan),
        }
        if "lower" in result and not pipeline.takes_alignment and changed.any():
            is_covered = (result["lower"].values <= expected) & (expected <= result["upper"].values)
            row["coverage"] = is_covered[changed].mean()
        return [row | {"seconds": seconds}]
