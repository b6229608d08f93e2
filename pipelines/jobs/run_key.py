"""The run key: a hash of everything that affects a result."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

import numpy as np

from ...imputation.chunks import is_chunked, iter_row_chunks
from ...storage.filesystem.manifest import hash_json
from ..config import PATH_SETTINGS, JobConfig

EXECUTION_FIELDS = {"output", "overwrite", "workers", "scheduler"}
# Inputs are hashed by content and not by path. ``export`` only adds files to a result.
_UNHASHED_FIELDS = {*EXECUTION_FIELDS, *PATH_SETTINGS, "layers", "export"}


def compute_run_key(config: JobConfig, key_inputs: Iterable[Any]) -> str:
    """``key_inputs`` are arrays and JSON values."""
    settings = config.model_dump(exclude=_UNHASHED_FIELDS)
    digest = hashlib.sha256(hash_json(settings, sort_keys=True).encode())
    for value in key_inputs:
        if is_chunked(value) or (isinstance(value, np.ndarray) and value.dtype.kind == "f"):
            for _, chunk in iter_row_chunks(value):
                digest.update(to_canonical_bytes(chunk))
        elif isinstance(value, np.ndarray) and value.dtype.kind in "biuS":
            digest.update(np.ascontiguousarray(value).data)
        else:
            digest.update(json.dumps(value, default=np.ndarray.tolist, sort_keys=True).encode())
    return digest.hexdigest()[:16]


def combine_keys(previous_key: str, input_key: str) -> str:
    """A result that reuses another depends on it too."""
    return hash_json([previous_key, input_key])[:16]


def to_canonical_bytes(values: np.ndarray) -> memoryview:
    """Return the values in row-major order, with one of the many bit patterns of NaN."""
    return np.ascontiguousarray(np.where(np.isnan(values), np.nan, values)).data
