"""A run's output directory: conflict checks, staging and publication of results."""

import os
import re
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from ...imputation.errors import InputError, OutputConflictError, format_names, prefix_errors
from ..build import BUILD_ID
from . import manifest, operations, staging
from .manifest import CHECKSUMS_FIELD, DONE, STORE, STORE_ROOT, SUMMARY, ZARR_FILE, Manifest
from .operations import FileInfo, delete_file, delete_tree, list_directory, list_files, move_file
from .state_directory import STATE, StateDirectory
from .streams import Location, is_within, wrap_io_errors

_STAGING, _JOURNAL = "results", "publishing.json"
_SCRATCH_NAME = re.compile(r"[0-9a-f]{16}-\d[\w.+!-]*")  # run key and build id
_FILE_MANAGER_METADATA = re.compile(r"(.*/)?(\.DS_Store|\._[^/]*|Thumbs\.db|desktop\.ini)")


class OutputDirectory:
    """Outputs are staged in a scratch directory and then published, the summary last.

    ``overwrite`` allows replacing a file that has an output's name. Any other file is deleted
    only if it matches its checksum in the previous manifest. ``inputs`` are never changed.
    """

    def __init__(
        self,
        location: Location | StateDirectory,
        key: str,
        names: Collection[str] = (),
        inputs: Collection[Location] = (),
        overwrite: bool = False,
    ) -> None:
        state = location if isinstance(location, StateDirectory) else StateDirectory(location)
        self.name, self.key = state.name, key
        self._filesystem, self._path = state.filesystem, state.output_path
        self._names, self._inputs, self._overwrite = names, inputs, overwrite
        self._is_local = operations.is_local(self._filesystem)
        self._state_directory, self._state, self._lease = state, state.path, state.lease
        self._scratch = f"{self._state}/{key}-{BUILD_ID}"
        # Unique to the run, so that a killed or stalled run's files cannot mix with these.
        self._staging = f"{self._scratch}/{_STAGING}/{uuid.uuid4().hex[:8]}"
        self._checksums: dict[str, str] = {}  # of the staged files
        self._keep_scratch = False
        self.scratch_url = operations.format_url(self._filesystem, self._scratch)
        self.staging_url = operations.format_url(self._filesystem, self._staging)
        self.staged_store_url = f"{self.staging_url}/{STORE}"

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Hold the lease. An ``InputError`` deletes the scratch directory if it is new."""
        with self._state_directory.acquire_lock():
            with self._state_directory.wrap_errors():
                self._check_conflicts(*self._read_state())
                self._keep_scratch = bool(list_directory(self._filesystem, self._scratch))
                delete_tree(self._filesystem, f"{self._scratch}/{_STAGING}")
                operations.create_directory(self._filesystem, self._staging)
            try:
                yield
            except InputError:
                if not self._keep_scratch:
                    with suppress(Exception):
                        self._delete_scratch(self._scratch)
                raise

    def stage_file(self, name: str, chunks: Iterable[bytes]) -> None:
        with wrap_io_errors(self.name):
            self._lease.verify_ownership()
            self._checksums[name] = staging.write_file(f"{self.staging_url}/{name}", chunks)

    def add_checksums(self, checksums: Mapping[str, str]) -> None:
        """Record the outputs that tasks have written under ``staging_url``."""
        self._checksums |= checksums

    def publish_results(self, summary: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
        """Replace the previous results with the staged ones.

        Return the published summary, and the names of the previous job's outputs that were
        retained because they are inputs or were modified.
        """
        self._keep_scratch = True
        with wrap_io_errors(self.name), prefix_errors(self.name):
            self._lease.verify_ownership()
            entries, previous = self._read_state()
            self._check_conflicts(entries, previous)  # Files may have changed during the run.
            unlisted = [x for x in previous.checksums if x in entries and x not in self._names]
            # The same job's other exports are still valid.
            exports = unlisted if previous.key == self.key else []
            obsolete = [name for name in unlisted if name not in exports]
            retained = [
                name
                for name in obsolete
                if self._has_input(name) or not self._is_unmodified(name, entries[name], previous)
            ]
            summary = self._stage_summary(summary, {x: previous.checksums[x] for x in exports})
            # Always list the store, so that a partly deleted one is not classified as foreign.
            self._write_journal(previous.key, {STORE: "", **previous.checksums})
            for name in dict.fromkeys([SUMMARY, *self._names, *obsolete]):
                if name not in retained:
                    self._delete_output(name)
            self._write_journal(self.key, summary[CHECKSUMS_FIELD])
            for name in sorted(self._names, key=lambda name: (name == SUMMARY, name == STORE)):
                self._move_output(name)
            delete_file(self._filesystem, f"{self._state}/{_JOURNAL}")
            for name in list_directory(self._filesystem, self._state):
                if _SCRATCH_NAME.fullmatch(name):
                    self._delete_scratch(f"{self._state}/{name}")
        return summary, retained

    def _read_state(self) -> tuple[dict[str, FileInfo], Manifest]:
        """Return the directory's entries, and the manifest of the results among them."""
        entries = list_directory(self._filesystem, self._path)
        if self._is_local:
            # A case-insensitive filesystem lists a file under one spelling, and replaces it by any.
            paths = {name: f"{self._path}/{name}" for name in self._names if name not in entries}
            entries |= {x: self._filesystem.info(y) for x, y in paths.items() if os.path.lexists(y)}
        journal = manifest.read_json_object(self._filesystem, f"{self._state}/{_JOURNAL}")
        if isinstance(journal.get(CHECKSUMS_FIELD), dict):
            return entries, Manifest(journal.get("key"), journal[CHECKSUMS_FIELD])
        return entries, manifest.read_manifest(self._filesystem, self._path, entries)

    def _check_conflicts(self, entries: Mapping[str, FileInfo], previous: Manifest) -> None:
        """Raise if publishing would destroy an input, or data that gapmend did not write."""
        folded_names = {name.casefold() for name in [*self._names, STATE]}
        if inputs := [x for x in entries if x.casefold() in folded_names and self._has_input(x)]:
            raise OutputConflictError(
                f"the output would replace the input {format_names(inputs)}; "
                "choose another directory"
            )
        existing = [name for name in self._names if name in entries]
        for name in existing:
            if foreign := self._list_foreign_files(name, entries[name], previous):
                raise OutputConflictError(
                    f"the output {name!r} would replace a directory with files that gapmend did "
                    f"not write: {format_names(foreign)}; move them, or choose another directory"
                )
        if self._overwrite:
            return
        if previous.key not in (None, self.key):
            cause = "the directory contains another job's results"
        elif previous.is_inferred:
            cause = f"the results in the directory may have been edited: {SUMMARY} has no checksums"
        elif foreign := [name for name in existing if name not in previous.checksums]:
            cause = f"the directory already has {format_names(foreign)}"
        elif modified := [x for x in existing if not self._is_unmodified(x, entries[x], previous)]:
            cause = f"{format_names(modified)} changed after gapmend wrote the results"
        else:
            return
        raise OutputConflictError(f"{cause}; replace with --overwrite, or choose another directory")

    def _list_foreign_files(self, name: str, info: FileInfo, previous: Manifest) -> list[str]:
        """If the entry is a directory, list its files that are not part of a gapmend store."""
        if info["type"] != "directory" or info.get("islink"):
            return []
        path = f"{self._path}/{name}"
        is_store = name == STORE and (
            STORE in previous.checksums or manifest.read_store_attributes(self._filesystem, path)
        )
        return [
            f"{name}/{file}"
            for file in list_files(self._filesystem, path)
            if not (is_store and ZARR_FILE.fullmatch(file))
            and not _FILE_MANAGER_METADATA.fullmatch(file)
        ]

    def _is_unmodified(self, name: str, info: FileInfo, previous: Manifest) -> bool:
        path, expected = f"{self._path}/{name}", previous.checksums[name]
        is_store = name == STORE and info["type"] == "directory"
        if is_store and STORE_ROOT not in list_directory(self._filesystem, path):
            return True  # An interrupted publication leaves a store without its root.
        if info.get("islink") or not (is_store or info["type"] == "file"):
            return False
        if name == SUMMARY:
            summary = manifest.read_json_object(self._filesystem, path)
            return manifest.compute_summary_checksum(summary) == expected
        compute_checksum = manifest.compute_store_checksum if is_store else manifest.hash_file
        return compute_checksum(self._filesystem, path) == expected

    def _has_input(self, name: str) -> bool:
        url = operations.format_url(self._filesystem, f"{self._path}/{name}")
        return any(is_within(location, url) for location in self._inputs)

    def _stage_summary(
        self, summary: Mapping[str, Any], export_checksums: Mapping[str, str]
    ) -> dict[str, Any]:
        summary = {**summary, "files": [*self._names, *export_checksums]}
        summary[CHECKSUMS_FIELD] = {
            **self._checksums,
            **export_checksums,
            STORE: self._checksums.get(STORE)
            or manifest.compute_store_checksum(self._filesystem, f"{self._staging}/{STORE}"),
            SUMMARY: manifest.compute_summary_checksum(summary),
        }
        self.stage_file(SUMMARY, [manifest.format_json(summary)])
        return summary

    def _write_journal(self, key: str | None, checksums: Mapping[str, str]) -> None:
        """The journal is the manifest while there is no summary, so a killed run can resume."""
        self.stage_file(_JOURNAL, [manifest.format_json({"key": key, CHECKSUMS_FIELD: checksums})])
        move_file(self._filesystem, f"{self._staging}/{_JOURNAL}", f"{self._state}/{_JOURNAL}")

    def _delete_output(self, name: str) -> None:
        """A store's root is deleted first, so that a partly deleted store does not open."""
        path = f"{self._path}/{name}"
        is_link = self._is_local and os.path.islink(path)  # noqa: PTH114
        if not is_link and self._filesystem.isdir(path):
            delete_file(self._filesystem, f"{path}/{STORE_ROOT}")
            delete_tree(self._filesystem, path)
        else:
            delete_file(self._filesystem, path)

    def _move_output(self, name: str) -> None:
        """A remote store is moved file by file, its root last."""
        if name != STORE or self._is_local:
            move_file(self._filesystem, f"{self._staging}/{name}", f"{self._path}/{name}")
            return
        files = set(list_files(self._filesystem, f"{self._staging}/{STORE}")) - {STORE_ROOT}
        operations.map_paths(self._move_output, [f"{STORE}/{file}" for file in files])
        self._move_output(f"{STORE}/{STORE_ROOT}")

    def _delete_scratch(self, path: str) -> None:
        """Completion markers are deleted first, so that no partly deleted checkpoint is reused."""
        markers = [f"{path}/{x}" for x in list_files(self._filesystem, path) if x.endswith(DONE)]
        operations.map_paths(lambda marker: delete_file(self._filesystem, marker), markers)
        with suppress(OSError):  # A worker of a killed run may still be writing there.
            delete_tree(self._filesystem, path)
