"""Arrays for parsed values."""

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike


def allocate_array(size: int, dtype: DTypeLike = float) -> np.ndarray:
    """Like ``np.empty``, from pyarrow's pool. It reuses freed pages, and new ones are slow."""
    return np.ndarray(size, dtype, pa.allocate_buffer(size * np.dtype(dtype).itemsize))
