"""Keeping xarray from importing ``dask.array`` in a command that has no Dask array."""

import sys

from xarray.namedarray import pycompat


class _DeferredDask:
    """xarray imports the module to test each array's type. Before that import, none has it."""

    def __getattr__(self, name: str) -> object:
        if name == "type" and "dask.array" not in sys.modules:
            return ()
        module = pycompat._cached_duck_array_modules["dask"] = pycompat.DuckArrayModule("dask")
        return getattr(module, name)


def defer_dask_import() -> None:
    """Save a tenth of a small job's time, if this version of xarray has the private cache."""
    getattr(pycompat, "_cached_duck_array_modules", {}).setdefault("dask", _DeferredDask())
