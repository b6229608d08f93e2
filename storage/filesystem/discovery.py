"""Discovery of batch items, their fingerprints, and their status records."""

import glob
import re
import uuid
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from fsspec import AbstractFileSystem
from fsspec.utils import glob_translate

from ...imputation.errors import OutputConflictError, SetupError, prefix_errors
from . import operations
from .manifest import format_json, hash_json, read_json_object
from .operations import FileInfo, format_url
from .streams import is_same_path, redact_url, resolve_filesystem, wrap_io_errors

LATEST, STATUS = "latest.json", "status.json"
_HIDDEN_PATH = re.compile(r"(^|/)(\.|~\$)|~$")
_PARTIAL_PATH = re.compile(r"(?i)\.(part|partial|tmp|crdownload|filepart)(/|$)")
_TIME_KEYS = "mtime", "created", "LastModified"  # For a local file, "created" is its ctime.


class Item(NamedTuple):
    name: str  # the matched path, relative to the pattern's base directory
    location: str
    is_directory: bool


class Fingerprint(NamedTuple):
    """A digest of file metadata, which detects changes without reading the files."""

    digest: str
    modification_time: float  # the latest modification time, by the filesystem's clock
    incomplete_locations: list[str]  # absent, empty, or with a partially copied file


def find_items(pattern: str, output: str) -> list[Item]:
    """Exclude hidden files, partially copied files, and the ``output`` directory."""
    filesystem, path = resolve_filesystem(pattern.rstrip("/"))
    with wrap_io_errors(pattern), prefix_errors(redact_url(pattern)):
        filesystem.invalidate_cache()
        base = _find_base_directory(filesystem, path)
        if operations.is_object_store(filesystem):  # An empty prefix is valid there.
            operations.check_bucket(filesystem, base)
        elif not filesystem.isdir(f"{base}/"):
            raise SetupError("no such directory")
        entries = _expand_pattern(filesystem, base, path.removeprefix(f"{base}/"))
    items = []
    for match, info in sorted(entries.items()):
        name, parts = match.removeprefix(base).strip("/"), match.split("/")
        ancestors = ("/".join(parts[:n]) for n in range(base.count("/") + 2, len(parts) + 1))
        is_ignored = not name or _HIDDEN_PATH.search(name) or _PARTIAL_PATH.search(name)
        if not is_ignored and not any(
            is_same_path(format_url(filesystem, x), output) for x in ancestors
        ):
            items.append(Item(name, format_url(filesystem, match), info["type"] == "directory"))
    return items


def _find_base_directory(filesystem: AbstractFileSystem, path: str) -> str:
    """Return the part before the first wildcard. An existing directory's name has no wildcards."""
    parts = path.split("/")[:-1]
    for index, part in enumerate(parts):
        if glob.has_magic(part) and not filesystem.isdir("/".join(parts[: index + 1])):
            return "/".join(parts[:index])
    return "/".join(parts)


def _expand_pattern(filesystem: AbstractFileSystem, base: str, pattern: str) -> dict[str, FileInfo]:
    """Like fsspec's ``glob``, but ``base`` is literal."""
    if not glob.has_magic(pattern):
        path = f"{base}/{pattern}"
        return {path: filesystem.info(path)} if filesystem.exists(path) else {}
    depth = None if "**" in pattern else pattern.count("/") + 1
    entries = filesystem.find(f"{base}/", maxdepth=depth, withdirs=True, detail=True)
    regex = re.compile(glob_translate(pattern))
    return {x: info for x, info in entries.items() if regex.match(x.removeprefix(f"{base}/"))}


def compute_fingerprint(locations: Iterable[str], settings: object) -> Fingerprint:
    metadata, times, incomplete = [], [0.0], []
    for location in locations:
        filesystem, path = resolve_filesystem(location)
        with wrap_io_errors(location):
            filesystem.invalidate_cache()
            files = {}
            with suppress(FileNotFoundError):
                files = {path: (info := filesystem.info(path))}
                if info["type"] == "directory":
                    files = filesystem.find(path, detail=True)
        names = sorted(x for x in files if not _HIDDEN_PATH.search(x.removeprefix(path)))
        if not names or any(_PARTIAL_PATH.search(x.removeprefix(path)) for x in names):
            incomplete.append(location)
        for name in names:
            file_times = [files[name][key] for key in _TIME_KEYS if key in files[name]]
            metadata.append([name, files[name]["size"], files[name].get("ETag") or file_times])
            times += map(operations.to_timestamp, file_times)
    return Fingerprint(hash_json([metadata, settings], sort_keys=True)[:16], max(times), incomplete)


def read_record(location: str) -> dict[str, Any]:
    """Return an empty dict if the JSON record is absent or truncated."""
    filesystem, path = resolve_filesystem(location)
    with wrap_io_errors(location):
        filesystem.invalidate_cache()
        return read_json_object(filesystem, path)


def write_record(location: str, **fields: object) -> None:
    """Write a JSON record atomically. It replaces only a record with the same fields."""
    filesystem, path = resolve_filesystem(location)
    with wrap_io_errors(location), prefix_errors(redact_url(location)):
        operations.create_directory(filesystem, path.rpartition("/")[0])
        is_record = read_record(location).keys() == fields.keys()
        if not is_record and filesystem.exists(path) and filesystem.size(path):
            raise OutputConflictError(
                "gapmend did not write this file; move it, or choose another output"
            )
        staged = f"{path}.{uuid.uuid4().hex}.tmp" if operations.is_local(filesystem) else path
        filesystem.pipe_file(staged, format_json(fields))
        if staged != path:
            operations.move_file(filesystem, staged, path)
