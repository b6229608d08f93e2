"""Jobs, their stages, and the ways to run them: directly, on Dask and as Prefect flows."""

import lazy_loader

# The names in __init__.pyi load on first use, so that --help is fast.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
