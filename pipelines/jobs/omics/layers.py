"""The passes over a cohort's cells in the read stage. Workers make them for a large file."""

import hashlib
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from operator import call
from typing import NamedTuple

import numpy as np
import xarray as xr

from ....imputation.chunks import Array, iter_chunks, read_rows
from ....imputation.errors import TaskError
from ....imputation.execution import THREADS, Result, Runner, declare_rounds
from ....imputation.omics.preprocessing.zeros import mask_cohort_zeros
from ....imputation.schema import Layer, as_labels
from ....storage.filesystem.shared_files import get_file_size
from ....storage.filesystem.streams import redact_url
from ....storage.formats.layers import open_layer, parallel
from ....storage.formats.layers.settings import LayerSettings
from ....storage.stores.arrays import is_shared
from ....storage.stores.input_store import is_small
from ....storage.stores.shared_input_store import SharedInputStore
from ...config import OmicsInputConfig
from ...execution.progress import track_client_round
from ...execution.workspace import get_cluster_workspace
from ..run_key import to_canonical_bytes

_TASK_CHUNK_COUNT = 2
_LIMIT_COUNTS = {"detection_limit": "below_detection", "upper_limit": "above_limit"}


class LayerScan(NamedTuple):
    cell_counts: Counter[str]  # gaps, zeros, below_detection and above_limit
    digests: dict[str, str]  # of the large variables, by name


def open_layers(config: OmicsInputConfig) -> tuple[dict[str, xr.Dataset], SharedInputStore | None]:
    """Also return the input store, if a file was large enough to start the job's workers."""
    workspace, sizes = (
        get_cluster_workspace(),
        {k: get_file_size(x) for k, x in config.layers.items()},
    )
    large = [
        k for k, x in config.layers.items() if workspace and parallel.is_large_file(x, sizes[k])
    ]
    rounds: list[tuple[str, float]] = []
    for name, location in config.layers.items():
        size = sizes[name]
        rounds += parallel.list_rounds(location, size) if name in large else [(name, size)]
    declare_rounds([*rounds, *(("scan", sizes[name] / 4) for name in large)])
    layers, store = {}, None
    for name, location in config.layers.items():
        settings = {"modality": name} | config.get_reader_settings(name)
        if workspace and name in large:
            store = workspace.input_store
            try:
                layers[name] = parallel.read_on_workers(location, LayerSettings(**settings), store)
                continue
            except (
                TaskError
            ) as error:  # A long table is pivoted in memory, which a worker may lack.
                print(f"Reading {redact_url(location)} in this process, after an error: {error}")
        with track_client_round(name):
            layers[name] = open_layer(location, **settings)
    return layers, store


def scan_layer(
    layer: xr.Dataset, excluded: np.ndarray, store: SharedInputStore | None
) -> LayerScan:
    """Count and hash in one pass. The digests do not depend on how the layer was read."""
    arrays = {
        str(name): x.data
        for name, x in layer.variables.items()
        if name in ("value", *_LIMIT_COUNTS) or (x.dtype.kind == "f" and not is_small(x.shape))
    }
    keys = []
    for name, array in arrays.items():
        chunks = list(iter_chunks(array.shape))
        starts = range(0, len(chunks), _TASK_CHUNK_COUNT)
        keys += [(name, chunks[start : start + _TASK_CHUNK_COUNT]) for start in starts]
    runner = _choose_runner(arrays["value"], store)
    scans = runner.map_transient("scan", partial(_scan_chunks, arrays, excluded), keys)
    digests: dict[str, str] = {}
    for name, digest in (item for scan in scans for item in scan.digests.items()):
        digests[name] = digests.get(name, "") + digest
    return LayerScan(sum((scan.cell_counts for scan in scans), Counter()), digests)


def mask_layer_zeros(
    name: str, layer: Layer, config: OmicsInputConfig, store: SharedInputStore | None
) -> Array | None:
    """Return the values with NaN for zeros, or None if the zeros are measurements."""
    zeros, scales = map(config.get_layer_setting, ("zeros", "scale"))
    return apply_to_layer("zeros", partial(_mask_zeros, name, zeros, scales), layer, store)


def apply_to_layer(
    name: str, function: Callable[[Layer], Result], layer: Layer, store: SharedInputStore | None
) -> Result:
    """Run ``function`` as one task where the values are. It gets no feature names."""
    task = partial(function, layer._replace(features=as_labels([])))
    return _choose_runner(layer.values, store).map_transient(name, call, [task])[0]


def _choose_runner(array: Array, store: SharedInputStore | None) -> Runner:
    return store.runner if store and is_shared(array) else THREADS


def _mask_zeros(
    name: str, zeros: Mapping[str, str], scales: Mapping[str, str], layer: Layer
) -> Array | None:
    masked, zero_counts = mask_cohort_zeros({name: layer}, zeros, scales)
    return masked[name].values if zero_counts[name] else None


def _scan_chunks(
    arrays: Mapping[str, Array], excluded: np.ndarray, key: tuple[str, list[slice]]
) -> LayerScan:
    (name, chunks), counts, digest = key, Counter[str](), hashlib.sha256()
    is_large = not is_small(arrays[name].shape)
    for rows in chunks:
        chunk = read_rows(arrays[name], rows)
        missing_count = int(np.count_nonzero(np.isnan(chunk)))
        if name == "value":
            counts["gaps"] += missing_count
            counts["zeros"] += int(np.count_nonzero((chunk == 0)[~excluded[rows]]))
        elif name in _LIMIT_COUNTS:
            counts[_LIMIT_COUNTS[name]] += chunk.size - missing_count
        if is_large:
            digest.update(to_canonical_bytes(chunk))
    return LayerScan(counts, {name: digest.hexdigest()} if is_large else {})
