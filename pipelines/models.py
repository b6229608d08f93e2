"""Saving and loading fitted models."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from ..imputation.errors import InputError, prefix_errors
from ..imputation.execution import THREADS, Key, LocalRunner, Result, Runner
from ..imputation.omics.auto.cohort import CohortModel
from ..imputation.omics.auto.saved_model import MODEL_GROUP, SavedResult, decode_model
from ..imputation.omics.blocks.model import BlockModel
from ..imputation.omics.preprocessing.masks import LayerMask
from ..imputation.omics.results import label_result
from ..imputation.omics.updates.saved_fit import to_model_group
from ..imputation.schema import CELL
from ..storage.filesystem.streams import Location, redact_url, resolve_filesystem, wrap_io_errors
from ..storage.stores.arrays import as_dask_array
from ..storage.stores.checkpoints import CheckpointStore
from ..storage.stores.result_store import find_store, open_store, write_store


def save_model(model: CohortModel | BlockModel, location: Location) -> None:
    """Write a model, with the values that it was fitted on, as a Zarr store.

    Parameters
    ----------
    model
        ``CohortImputer.model_``, or the result of ``load_model``.
    location
        A path or an fsspec URL that does not exist yet.

    Examples
    --------
    >>> from gapmend.imputation import CohortImputer
    >>> imputer = CohortImputer().fit([[n, 2 * n] for n in range(30)])
    >>> save_model(imputer.model_, "memory://model.zarr")
    >>> list(load_model("memory://model.zarr").layers)
    ['x']
    """
    if not isinstance(model, CohortModel | BlockModel):
        raise InputError(
            f"model must be a CohortModel, such as an imputer's model_; got {type(model).__name__}"
        )
    filesystem, path = resolve_filesystem(location)
    with wrap_io_errors(location):
        if filesystem.exists(path):
            raise InputError(f"{redact_url(location)} already exists; choose another location")
    groups: dict[str, xr.Dataset] = {MODEL_GROUP: to_model_group(model, as_dask_array)}
    for name, layer in model.layers.items():
        result = None
        if isinstance(model, BlockModel) and name in model.parameters.masks:
            values = model.completed[name]
            imputed = np.isnan(layer.values) & ~np.isnan(values)
            result = xr.Dataset({"value": (CELL, values), "imputed": (CELL, imputed)})
        groups[name] = label_result(layer, LayerMask.from_layer(layer, 1), result)
    write_store(str(location), groups, {})


def load_model(location: Location) -> CohortModel | BlockModel:
    """Load the model in a store.

    Parameters
    ----------
    location
        The output directory or store of a run with the method ``auto``, or a ``save_model`` store.

    Returns
    -------
    CohortModel or BlockModel
        Its ``transform`` imputes new samples. A ``BlockModel``, of a cohort that was imputed in
        blocks, reads the store at each call, and keeps intermediate arrays in ``TMPDIR``.

    Examples
    --------
    >>> from gapmend.imputation import CohortImputer
    >>> save_model(CohortImputer().fit([[n, 2 * n] for n in range(-15, 15)]).model_, "memory://m")
    >>> result = load_model("memory://m").transform({"x": [[2], [float("nan")]]})
    >>> result["x"]["value"].values.round().ravel()
    array([2., 4.])
    """
    with prefix_errors(redact_url(location)):
        path = find_store(location)
    store = open_store(path)
    with prefix_errors(redact_url(location)):
        if MODEL_GROUP not in store.children:
            raise InputError("the store has no model; only the method auto saves one")
        if store[MODEL_GROUP].attrs.get("in_blocks"):
            return BlockModel.from_result(SavedResult.from_tree(store), _open_scratch_runner)
        return decode_model(SavedResult.from_tree(store))


@dataclass(frozen=True)
class _ScratchRunner(LocalRunner):
    """Keeps large results on disk. On an error it waits for the threads that still write."""

    checkpoints: CheckpointStore

    def map_large(
        self, name: str, function: Callable[[Key], Result], keys: Sequence[Key]
    ) -> list[Result]:
        def run_task(key: Key) -> Any:
            arrays: Any = function(key)
            return self.checkpoints.write_arrays(name, arrays)  # Each call has a unique path.

        return super().map_large(name, run_task, keys)


@contextmanager
def _open_scratch_runner() -> Iterator[Runner]:
    with tempfile.TemporaryDirectory(prefix="gapmend-") as directory:
        yield _ScratchRunner(THREADS.thread_count, CheckpointStore(directory))
