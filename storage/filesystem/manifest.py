"""The record of which files in an output directory gapmend wrote, and with which contents."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from fsspec import AbstractFileSystem

from .operations import FileInfo, list_files, map_paths, to_timestamp

SUMMARY, STORE = "summary.json", "store.zarr"
STORE_ROOT = "zarr.json"  # Without this file, a store does not open.
CHECKSUMS_FIELD = "gapmend_checksums"
DONE = ".done"  # the suffix of a checkpoint's completion marker
ZARR_FILE = re.compile(r"(.+/)?zarr\.json|.+/c(/\d+)*")
_UNCHECKSUMMED_NAMES = (
    r"report\.html|distances\.(phy|csv)|tree\.nwk|cohort\.h5mu"
    r"|(imputed_pairs|branches|network|results|means|tests|roc)\.tsv"
)
_LAYER_SUFFIXES = r"\.(parquet|(imputed\.|draw\d+\.)?tsv)"


class Manifest(NamedTuple):
    """The default value describes a directory with no results."""

    key: str | None = None
    checksums: Mapping[str, str] = {}  # by output name; "" matches nothing
    is_inferred: bool = False  # from modification times, because the summary has no checksums


def hash_file(filesystem: AbstractFileSystem, path: str) -> str:
    with filesystem.open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compute_store_checksum(filesystem: AbstractFileSystem, path: str) -> str:
    names = list_store_files(filesystem, path)
    return combine_checksums(names, hash_files(filesystem, path, names))


def list_store_files(filesystem: AbstractFileSystem, path: str) -> list[str]:
    return list(filter(ZARR_FILE.fullmatch, list_files(filesystem, path)))


def hash_files(filesystem: AbstractFileSystem, path: str, names: list[str]) -> list[str]:
    return map_paths(lambda name: hash_file(filesystem, f"{path}/{name}"), names)


def combine_checksums(names: list[str], checksums: list[str]) -> str:
    return hash_json([names, checksums])


def compute_summary_checksum(summary: Mapping[str, Any]) -> str:
    """Exclude the checksums, since the result is stored among them."""
    return hash_json({key: value for key, value in summary.items() if key != CHECKSUMS_FIELD})


def hash_json(value: object, sort_keys: bool = False) -> str:
    return hashlib.sha256(json.dumps(value, default=str, sort_keys=sort_keys).encode()).hexdigest()


def format_json(value: object) -> bytes:
    return json.dumps(value, indent=2, ensure_ascii=False).encode() + b"\n"


def read_json_object(filesystem: AbstractFileSystem, path: str) -> dict[str, Any]:
    """Return an empty dict if the file is absent or is not a JSON object."""
    try:
        value = json.loads(filesystem.cat_file(path))
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, ValueError):
        return {}
    return value if isinstance(value, dict) else {}


def read_store_attributes(filesystem: AbstractFileSystem, path: str) -> dict[str, Any]:
    """Return the root attributes of a store, or an empty dict if gapmend did not write it."""
    attributes = read_json_object(filesystem, f"{path}/{STORE_ROOT}").get("attributes")
    return attributes if isinstance(attributes, dict) and "gapmend_format" in attributes else {}


def read_manifest(
    filesystem: AbstractFileSystem, directory: str, entries: Mapping[str, FileInfo]
) -> Manifest:
    """Read the manifest from the summary. Another program's summary gives the empty manifest."""
    if entries.get(SUMMARY, {}).get("type") != "file":
        return Manifest()
    summary = read_json_object(filesystem, f"{directory}/{SUMMARY}")
    key, names, checksums = (summary.get(x) for x in ("key", "files", CHECKSUMS_FIELD))
    if not isinstance(key, str) or not isinstance(names, list):
        return Manifest()
    if isinstance(checksums, dict):
        return Manifest(key, checksums)
    attributes = read_store_attributes(filesystem, f"{directory}/{STORE}")
    if attributes.get("key") != key:
        return Manifest()
    # Without checksums, an output has a name that the store's job writes, and predates the store.
    layers = "|".join(map(re.escape, attributes.get("settings", {}).get("layers", [])))
    pattern = re.compile(_UNCHECKSUMMED_NAMES + f"|({layers}){_LAYER_SUFFIXES}" * bool(layers))
    store_time = _get_modification_time(filesystem.info(f"{directory}/{STORE}/{STORE_ROOT}"))
    inferred = {
        name: hash_file(filesystem, x["name"]) if _get_modification_time(x) <= store_time else ""
        for name, x in entries.items()
        if name in names and pattern.fullmatch(name) and x["type"] == "file"
    }
    return Manifest(key, inferred, is_inferred=True)


def _get_modification_time(info: FileInfo) -> float:
    return to_timestamp(info.get("mtime") or info.get("LastModified") or 0)
