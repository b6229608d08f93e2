"""A simulation of the NFS client's cache of failed lookups, at its worst.

After ``switch_host``, the process acts as a host that has a cached failure for every entry under
the root. As in Linux, opening a directory revalidates the entries in it. Nothing expires.
"""

import builtins
import errno
import io
import os
from pathlib import Path

_LOOKUPS = "stat", "lstat", "unlink", "remove", "rmdir"


class NegativeLookupCache:
    def __init__(self, root, monkeypatch):
        self.root, self.stale_lookup_count = Path(root), 0
        self.switch_host()
        for name in _LOOKUPS:
            monkeypatch.setattr(os, name, self._wrap_call(getattr(os, name)))
        for name in ("scandir", "listdir"):
            monkeypatch.setattr(os, name, self._wrap_call(getattr(os, name), is_listing=True))
        for name in ("rename", "replace"):
            monkeypatch.setattr(os, name, self._wrap_rename(getattr(os, name)))
        monkeypatch.setattr(os, "mkdir", self._wrap_call(os.mkdir, is_creating=True))
        read, write = self._wrap_call(io.open), self._wrap_call(io.open, is_creating=True)

        def open_file(file, mode="r", *arguments, **options):
            return (read if "r" in mode else write)(file, mode, *arguments, **options)

        for module in (io, builtins):
            monkeypatch.setattr(module, "open", open_file)

    def switch_host(self):
        self._opened_directories, self._created_paths = set(), set()

    def _wrap_call(self, function, is_listing=False, is_creating=False):
        def call_function(path, *arguments, **options):
            if isinstance(path, int) or options.get("dir_fd") is not None:
                return function(path, *arguments, **options)
            absolute = Path(os.fsdecode(path)).absolute()
            self._check_lookup(absolute.parent if is_creating else absolute)
            if is_listing:
                self._opened_directories.add(absolute)
            result = function(path, *arguments, **options)
            if is_creating:
                self._created_paths.add(absolute)
            return result

        return call_function

    def _wrap_rename(self, function):
        def rename_path(source, target, **options):
            self._check_lookup(Path(source).absolute())
            self._check_lookup(Path(target).absolute().parent)
            function(source, target, **options)
            self._created_paths.add(Path(target).absolute())

        return rename_path

    def _check_lookup(self, path):
        for entry in (path, *path.parents):
            is_known = entry in self._created_paths or entry.parent in self._opened_directories
            if not is_known and self.root in entry.parents:
                self.stale_lookup_count += 1
                raise FileNotFoundError(errno.ENOENT, "cached failed lookup", str(path))
