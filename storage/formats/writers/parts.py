"""Files whose row ranges can be rendered independently, and so by separate tasks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import xarray as xr

from ....imputation.chunks import prefetch_map, read_rows
from ...stores.layout import plan_ranges


@dataclass(frozen=True)
class PartitionedFile:
    """Iteration yields the whole file: the concatenation of its parts, in order.

    Construction must read no cells, since the client constructs it only to count the parts. A
    worker constructs its own, so ``format_part`` need not be picklable.
    """

    format_part: Callable[[slice], Iterable[bytes]]  # The part at row 0 includes the header.
    row_ranges: Sequence[slice]

    def __iter__(self) -> Iterator[bytes]:
        if len(self.row_ranges) == 1:
            return iter(self.format_part(self.row_ranges[0]))
        parts = prefetch_map(lambda rows: list(self.format_part(rows)), self.row_ranges)
        return chain.from_iterable(parts)


def plan_matrix_parts(matrix: xr.DataArray) -> list[slice]:
    """Return the row ranges of a file with a stored matrix's rows."""
    return plan_ranges(xr.Dataset({"matrix": matrix.variable}), "matrix", matrix.dims[0])


def read_region(array: xr.DataArray, *index: slice) -> np.ndarray:
    """Load only the indexed cells, whether ``array`` is in memory, lazily opened or chunked."""
    return read_rows(array.variable[(*index, ...)].data)
