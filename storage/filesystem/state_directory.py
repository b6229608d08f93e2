"""The hidden directory of an output directory, with a run's lease and its input store."""

import re
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ...imputation.errors import OutputConflictError, SetupError, prefix_errors
from . import operations
from .lease import Lease
from .streams import Location, convert_errors, redact_url, resolve_filesystem

STATE = ".gapmend"
_INPUT_NAME = re.compile(r"input-[0-9a-f]{32}")


class StateDirectory:
    """A run locks it before reading if workers are to parse, since the run key is not yet known.

    The input store is never reused: a resumed run must read its inputs to find its checkpoints.
    """

    def __init__(self, output: Location) -> None:
        self.name = redact_url(output)
        with prefix_errors(self.name):
            self.filesystem, self.output_path = resolve_filesystem(output)
        self.path = f"{self.output_path}/{STATE}"
        self.lease = Lease(self.filesystem, f"{self.path}/leases")
        self._input_path = f"{self.path}/input-{uuid.uuid4().hex}"
        self.input_url = operations.format_url(self.filesystem, self._input_path)
        self._is_locked = False

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Hold the lease, unless this object has it already. Release deletes the input store."""
        with ExitStack() as stack:
            if not self._is_locked:
                stack.callback(self._release_lock, self._list_absent_directories())
                with self.wrap_errors():
                    self._acquire_lease()
            yield

    @contextmanager
    def wrap_errors(self) -> Iterator[None]:
        with prefix_errors(self.name), convert_errors(_to_setup_error):
            yield

    def _acquire_lease(self) -> None:
        if self.filesystem.isfile(self.output_path):
            raise OutputConflictError("the output path is a file; it must be a directory")
        self.lease.acquire()
        self._is_locked = True
        for name in operations.list_directory(self.filesystem, self.path):
            if _INPUT_NAME.fullmatch(name):
                with suppress(OSError):  # A worker of a killed run may still be writing there.
                    operations.delete_tree(self.filesystem, f"{self.path}/{name}")

    def _release_lock(self, created_directories: list[str]) -> None:
        if self._is_locked:
            with suppress(Exception):  # The next run deletes what remains.
                operations.delete_tree(self.filesystem, self._input_path)
        self._is_locked = False
        self.lease.release()
        for directory in (self.lease.directory, self.path, *created_directories):
            with suppress(Exception):  # It may not be empty, or be only a prefix.
                self.filesystem.rmdir(directory)

    def _list_absent_directories(self) -> list[str]:
        """List the local directories that locking will create, innermost first."""
        if not operations.is_local(self.filesystem):
            return []
        paths = map(str, (path := Path(self.output_path), *path.parents))
        return [x for x in paths if not self.filesystem.lexists(x)]


def _to_setup_error(error: Exception) -> SetupError:
    cause = getattr(error, "strerror", None) or str(error) or "read-only filesystem"
    return SetupError(f"cannot write to the output directory: {cause}")
