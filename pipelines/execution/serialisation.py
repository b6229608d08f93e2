"""Serialisation of a task function for Dask workers.

The pickle travels only through Dask. Its large arrays go through the checkpoint store as raw
bytes or JSON, so that write access to the output directory cannot run code on a worker.
"""

import hashlib
import io
import json
import pickle
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ...storage.stores.checkpoints import CheckpointStore

_MIN_STORED_BYTES = 2**16


class _ArrayReference(NamedTuple):
    key: str
    shape: tuple[int, ...]
    dtype: str


def serialise_function(function: Callable[[Any], Any], checkpoints: CheckpointStore) -> bytes:
    """Pickle ``function``, with each large array stored once under a hash of its contents."""

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: object) -> _ArrayReference | None:
            if type(value) is not np.ndarray or value.nbytes < _MIN_STORED_BYTES:
                return None
            return _store_array(value, checkpoints)

    buffer = io.BytesIO()
    Pickler(buffer).dump(function)
    return buffer.getvalue()


@lru_cache(maxsize=1)  # A worker runs many tasks of one function in a row.
def deserialise_function(serialised: bytes, checkpoints: CheckpointStore) -> Callable[[Any], Any]:
    arrays: dict[_ArrayReference, np.ndarray] = {}

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, reference: _ArrayReference) -> np.ndarray:
            if reference not in arrays:
                arrays[reference] = _load_array(reference, checkpoints)
            return arrays[reference]

    return Unpickler(io.BytesIO(serialised)).load()


def _store_array(array: np.ndarray, checkpoints: CheckpointStore) -> _ArrayReference | None:
    """Return None for an array that has to stay in the pickle."""
    if array.dtype.kind in "biufSU":
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    elif array.dtype.kind == "O" and all(isinstance(label, str) for label in array.flat):
        data = np.frombuffer(json.dumps(array.ravel().tolist()).encode(), np.uint8)
    else:
        return None
    if not checkpoints.has_key(key := f"inputs/{hashlib.sha256(data.data).hexdigest()[:32]}"):
        checkpoints.write_arrays(key, data)
    return _ArrayReference(key, array.shape, array.dtype.str)


def _load_array(reference: _ArrayReference, checkpoints: CheckpointStore) -> np.ndarray:
    data = checkpoints.read_array(reference.key)
    if np.dtype(reference.dtype).kind == "O":
        return np.array(json.loads(data.tobytes()), object).reshape(reference.shape)
    return data.view(reference.dtype).reshape(reference.shape)
