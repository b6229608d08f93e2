"""A layer in its file's orientation, as every reader returns it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np
import xarray as xr

from ....imputation.chunks import Array, is_chunked
from ....imputation.errors import InputError
from ....imputation.schema import check_layer_size
from ...stores.input_store import ArrayWriter
from ...tables.delimited import is_missing
from ...tables.number_parsing import is_numeric
from ...tables.orientation import Orientation
from .source_text import SourceText

Annotations = list[tuple[str, list[str]]]  # each annotation's name and cells


@dataclass
class RawLayer:
    format: str
    index_name: str
    rows: Sequence[str]
    columns: Sequence[str]
    values: Array
    orientation: Orientation
    row_annotations: Annotations = field(default_factory=list)
    column_annotations: Annotations = field(default_factory=list)
    column_names: Sequence[str] = ()  # as in the header, where a name may include the measure
    annotation_positions: Sequence[int] = ()  # value columns to the left of each row annotation
    limits: Mapping[str, Array] = field(default_factory=dict)  # like ``values``, by limit name
    excluded: np.ndarray | None = None  # rows excluded from every model
    label_row_count: int = 0  # The first column annotations are rows of the output table too.
    source_text: SourceText = field(default_factory=SourceText)
    extras: dict[str, xr.Variable] = field(default_factory=dict)  # for exports; see h5ad.py

    @classmethod
    def from_chunks(
        cls, chunks: Iterable["RawLayer"], writer_type: type[ArrayWriter] = ArrayWriter
    ) -> "RawLayer":
        """Concatenate the row chunks of one file."""
        values, metadata = writer_type(), []
        limits: defaultdict[str, ArrayWriter] = defaultdict(writer_type)

        def pad_limits(writer: ArrayWriter) -> ArrayWriter:
            writer.append_missing((values.row_count - writer.row_count, values.column_count))
            return writer

        for chunk in chunks:
            for name, limit in chunk.limits.items():
                if is_chunked(limit) or not np.isnan(limit).all():
                    pad_limits(limits[name]).append(limit)
            source_text = chunk.source_text.shift_rows(values.row_count)
            metadata.append((chunk.rows, chunk.row_annotations, chunk.excluded, source_text))
            values.append(chunk.values)
            check_layer_size(*sorted((values.row_count, values.column_count), reverse=True))
        labels, annotation_chunks, excluded, source_texts = zip(*metadata, strict=True)
        annotations = [
            (column[0][0], [cell for _, cells in column for cell in cells])
            for column in zip(*annotation_chunks, strict=True)
        ]
        return replace(
            chunk,
            rows=list(chain(*labels)),
            values=values.finish(),
            row_annotations=annotations,
            limits={name: pad_limits(writer).finish() for name, writer in limits.items()},
            source_text=SourceText.from_chunks(source_texts),
            excluded=None if chunk.excluded is None else np.concatenate(excluded),
        )

    def drop_blank_annotations(self) -> None:
        """Drop the row annotations that have neither a name nor a cell."""
        selected = [n for n, (name, cells) in enumerate(self.row_annotations) if name or any(cells)]
        self.row_annotations = [self.row_annotations[n] for n in selected]
        self.annotation_positions = [self.annotation_positions[n] for n in selected]

    def drop_blank_rows(self) -> None:
        """Drop the rows that have only delimiters, missing-value sentinels or a comment."""
        blank_rows = [
            row
            for row in np.flatnonzero(np.isnan(self.values[:, 0])).tolist()
            if self.rows[row][:1] in "#!"
            and np.isnan(self.values[row]).all()
            and all(is_missing(cells[row]) for _, cells in self.row_annotations)
        ]
        if blank_rows:
            rows = np.delete(np.arange(len(self.rows)), blank_rows).tolist()
            self.rows, self.values = [self.rows[row] for row in rows], self.values[rows]
            self.row_annotations = [(x, [y[row] for row in rows]) for x, y in self.row_annotations]
            self.excluded = None if self.excluded is None else self.excluded[rows]
            self.limits = {name: limit[rows] for name, limit in self.limits.items()}
            removed_counts = np.searchsorted(blank_rows, self.source_text.rows)
            self.source_text = self.source_text.shift_rows(-removed_counts)


def mask_sentinels(
    values: np.ndarray, sentinels: Iterable[str], excluded: np.ndarray | None = None
) -> np.ndarray:
    """Replace numeric ``sentinels`` with NaN in place, except in the ``excluded`` rows."""
    for sentinel in filter(is_numeric, sentinels):
        mask = values == float(sentinel.replace(",", "."))
        if excluded is not None:
            mask[excluded] = False
        values[mask] = np.nan
    return values


def stack_values(row_chunks: Iterable[np.ndarray], sentinels: Sequence[str] = ()) -> Array:
    writer = ArrayWriter(mask_sentinels(np.asarray(x, float), sentinels) for x in row_chunks)
    if not writer.row_count * writer.column_count:
        raise InputError("the table has no rows")
    return writer.finish()
