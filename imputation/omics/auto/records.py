"""Typed records as arrays and JSON. Classes come from type hints, so data cannot name code."""

import dataclasses
import json
import typing
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from ...chunks import StoredArray, read_rows
from ...schema import as_labels

Record = TypeVar("Record")
_WORD = np.dtype("<i8")
_get_field_types = cache(typing.get_type_hints)


def encode_record(record: object) -> tuple[str, dict[str, np.ndarray]]:
    """Return the structure as JSON, and a flat array for each dtype."""
    buffers: defaultdict[str, list[np.ndarray]] = defaultdict(list)
    sizes = Counter[str]()

    def encode_value(value: Any) -> object:
        if isinstance(value, pd.Index):
            return {"labels": value.tolist()}
        if isinstance(value, np.ndarray | np.generic):
            offset = sizes[dtype := value.dtype.name]
            sizes[dtype] += value.size
            buffers[dtype].append(np.ravel(value))
            return {"array": [dtype, offset, value.shape]}
        if isinstance(value, csr_array):
            arrays = encode_value([value.data, value.indices, value.indptr])
            return {"csr": [arrays, list(map(int, value.shape))]}
        if dataclasses.is_dataclass(value) or hasattr(value, "_fields"):
            names = _get_field_types(value.__class__)
            return {"record": {x: encode_value(getattr(value, x)) for x in names}}
        if isinstance(value, Mapping):
            return {"items": [[key, encode_value(x)] for key, x in value.items()]}
        return list(map(encode_value, value)) if isinstance(value, list | tuple) else value

    structure = json.dumps(encode_value(record))
    return structure, {dtype: np.concatenate(arrays) for dtype, arrays in buffers.items()}


def decode_record(structure: str, arrays: Mapping[str, np.ndarray], kind: type[Record]) -> Record:
    """Invert ``encode_record``."""
    return _decode_value(json.loads(structure), kind, arrays)


def pack_records(records: Iterable[object]) -> np.ndarray:
    """Return one column of 64-bit words: the offset of each record and of the end, then them.

    A task that returns this makes one checkpoint array, of which another task can read a part.
    """
    packed = list(map(_pack_record, records))
    offsets = np.cumsum([len(packed) + 1, *map(len, packed)])
    return np.concatenate([offsets, *packed], dtype=_WORD)[:, None]


def read_record(packed: StoredArray, index: int, kind: type[Record]) -> Record:
    """Read one record of ``pack_records``, without loading the others.

    >>> read_record(pack_records([None, {"a": np.arange(3)}]), 1, dict[str, np.ndarray])
    {'a': array([0, 1, 2])}
    """
    start, stop = read_rows(packed, slice(index, index + 2))[:, 0].tolist()
    words = read_rows(packed, slice(start, stop))[:, 0]
    size = int(words[0])
    structure, layout = json.loads(words[1:].view(np.uint8)[:size].tobytes())
    arrays, start = {}, 1 + _count_words(size)
    for dtype, count in layout.items():
        arrays[dtype] = words[start:].view(dtype)[:count]
        start += _count_words(arrays[dtype].nbytes)
    return decode_record(structure, arrays, kind)


def _pack_record(record: object) -> np.ndarray:
    structure, arrays = encode_record(record)
    header = json.dumps([structure, {dtype: len(x) for dtype, x in arrays.items()}]).encode()
    parts = header, *(x.tobytes() for x in arrays.values())
    padded = b"".join(x.ljust(_WORD.itemsize * _count_words(len(x)), b"\0") for x in parts)
    return np.append(len(header), np.frombuffer(padded, _WORD))


def _count_words(byte_count: int) -> int:
    return -(-byte_count // _WORD.itemsize)


def _decode_value(encoded: Any, hint: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    hints = typing.get_args(hint) or (hint,)
    match encoded:
        case {"labels": labels}:
            return as_labels(labels)
        case {"array": [dtype, offset, shape]}:
            return arrays[dtype][offset : offset + int(np.prod(shape))].reshape(shape)[()]
        case {"csr": [parts, shape]}:
            return csr_array(tuple(_decode_value(parts, None, arrays)), tuple(shape))
        case {"record": fields}:  # The hint may be ``Record | None``.
            types = _get_field_types(hints[0])
            return hints[0](**{n: _decode_value(x, types[n], arrays) for n, x in fields.items()})
        case {"items": items}:
            return {key: _decode_value(x, hints[-1], arrays) for key, x in items}
        case list():
            return [_decode_value(x, hints[0], arrays) for x in encoded]
    return encoded
