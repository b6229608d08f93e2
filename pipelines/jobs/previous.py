"""Finding and checking the result that a job's ``previous`` names."""

import xarray as xr

from ...imputation.errors import InputError, OutputConflictError, SetupError, prefix_errors
from ...storage.filesystem.discovery import LATEST, read_record
from ...storage.filesystem.manifest import (
    CHECKSUMS_FIELD,
    STORE,
    SUMMARY,
    compute_store_checksum,
)
from ...storage.filesystem.streams import (
    is_same_path,
    is_within,
    redact_url,
    resolve_filesystem,
    wrap_io_errors,
)
from ...storage.stores.result_store import find_store, open_store
from ..config import JobConfig

_CONFLICT = "the output would replace the previous result; choose another output"


def is_following_output(config: JobConfig) -> bool:
    """Test whether each run builds on the last good one, and gets a directory in ``output``."""
    previous = getattr(config, "previous", None)
    return previous is not None and is_same_path(previous, config.output)


def open_previous(config: JobConfig) -> xr.DataTree | None:
    """Return None without ``previous``, or at the first run of a job that follows its output."""
    if (previous := getattr(config, "previous", None)) is None:
        return None
    with prefix_errors(f"previous: {redact_url(previous)}"):
        if is_following_output(config):
            if read_record(_join_path(previous, SUMMARY)):
                raise OutputConflictError(_CONFLICT)
            if not read_record(_join_path(previous, LATEST)):
                return None
        location = find_store(previous)
        if is_within(location, _join_path(config.output, STORE)) or is_within(
            config.output, location
        ):
            raise OutputConflictError(_CONFLICT)
        _verify_checksum(location, store := open_store(location))
        if (job := store.attrs.get("settings", {}).get("job")) != config.job:
            raise InputError(f"it is a result of gapmend {job}; expected gapmend {config.job}")
    return store


def _verify_checksum(location: str, store: xr.DataTree) -> None:
    """Zarr would read an absent chunk as missing values."""
    if "input_key" not in store.attrs:  # Such a store is too old to be reused.
        return
    directory, _, name = location.rstrip("/").rpartition("/")
    summary = read_record(_join_path(directory or ".", SUMMARY))
    if not (expected := summary.get(CHECKSUMS_FIELD, {}).get(name)):
        raise SetupError(f"{SUMMARY} is absent or damaged, so {STORE} cannot be verified")
    with wrap_io_errors(location):
        checksum = compute_store_checksum(*resolve_filesystem(location))
    if checksum != expected:
        raise SetupError(f"{STORE} is incomplete or was modified; restore it, or omit previous")


def _join_path(directory: str, name: str) -> str:
    return f"{directory.rstrip('/')}/{name}"
