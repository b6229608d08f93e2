"""numba's disk cache, extended to a read-only installation without a home directory."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba.core import caching
from numba.core.runtime import rtsys

from .private_directory import get_private_directory


class _HomeLocator(caching.UserWideCacheLocator):
    def ensure_cache_path(self) -> None:
        # Without a home, numba would create a directory named "~" in the working directory.
        if not os.path.isabs(self.get_cache_path()):
            raise FileNotFoundError("no home directory")
        super().ensure_cache_path()


class _PrivateLocator(caching.InTreeCacheLocator):
    """Creates no directory before a kernel's first call."""

    def __init__(self, py_func: Callable[..., Any], py_file: str) -> None:
        super().__init__(py_func, py_file)
        self._subpath = self.get_suitable_cache_subpath(py_file)

    @classmethod
    def from_function(cls, py_func: Callable[..., Any], py_file: str) -> "_PrivateLocator":
        return cls(py_func, py_file)

    def locate_directory(self) -> str:
        self._cache_path = os.path.join(get_private_directory(), "numba", self._subpath)
        return self._cache_path


class _CacheImpl(caching.CompileResultCacheImpl):
    _locator_classes = [  # noqa: RUF012
        caching.UserProvidedCacheLocator,
        caching.InTreeCacheLocator,
        _HomeLocator,
        _PrivateLocator,
    ]


class KernelCache(caching.FunctionCache):
    """An I/O error, such as a full disk, causes a cache miss instead of failing the job."""

    _impl_class = _CacheImpl

    def __init__(self, py_func: Callable[..., Any]) -> None:
        super().__init__(py_func)
        self._source_stamp = self._impl.locator.get_source_stamp()  # of the imported code

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # The base method imports numba's whole compiler, which takes 0.2 s. Only a miss needs it.
        rtsys.initialize(target_context)
        with suppress(OSError):
            self._update_directory()
            return self._load_overload(sig, target_context)
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            self._update_directory()
            super().save_overload(sig, data)

    def _update_directory(self) -> None:
        """Check the private directory on each use, since the system may have deleted it."""
        if isinstance(locator := self._impl.locator, _PrivateLocator):
            self._cache_file = caching.IndexDataCacheFile(
                locator.locate_directory(), self._impl.filename_base, self._source_stamp
            )
