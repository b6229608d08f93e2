"""Users' file formats in and out, and the Zarr store."""

import lazy_loader

# The names in __init__.pyi load on first use, so that the command starts without xarray or numba.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
