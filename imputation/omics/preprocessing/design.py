"""Matching of a sample design table to a cohort, and encoding of its batches and covariates."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...errors import InputError, format_names
from ...sample_matching import assign_sample_ids, get_design_role
from ...schema import Layer, SampleDesign, as_labels, check_unique

_MAX_LEVELS = 50
_HEADER_AFFIX = re.compile(
    r"(?i)^.*[\\/]|^((lfq|reporter)[ .])?(intensity|ibaq)[ .](corrected[ .])?"
    r"|\.(raw|d|mzml|wiff|dia)$| (maxlfq )?intensity$"
)
ID_COLUMN = re.compile(r"(?i)|(.*[\W_]|sample|patient|subject)?id|sample|index|unnamed: \d+")


class EncodedDesign(NamedTuple):
    design: SampleDesign
    batch_sizes: dict[str, int]  # by batch label, in the order of the codes
    covariates: list[str]
    dropped_covariates: dict[str, str]  # the reason, by column


def attach_design(cohort: Mapping[str, Layer], table: pd.DataFrame) -> dict[str, Layer]:
    """Return the cohort with each layer's ``design`` encoded from ``table``."""
    rows = match_design(table, cohort)
    return {name: x._replace(design=encode_design(rows[name]).design) for name, x in cohort.items()}


def match_design(
    table: pd.DataFrame, cohort: Mapping[str, Layer], names: Sequence[str] = ()
) -> dict[str, pd.DataFrame]:
    """Return each layer's rows of ``table``, in the order of its samples.

    A row may name a sample as any layer does. A layer's own name for it takes precedence.
    ``names`` selects the layers, which are all by default.
    """
    if not isinstance(table, pd.DataFrame):
        raise InputError(
            f"design must be a DataFrame; got {type(table).__name__}. "
            "Read a file with gapmend.storage.read_design"
        )
    table = _set_sample_index(table, cohort)
    rows_by_name = {name: _match_names(x.samples, table.index) for name, x in cohort.items()}
    rows_by_id: defaultdict[str, list[int]] = defaultdict(list)
    for name, layer in sorted(cohort.items()):
        for sample_id, row in zip(layer.sample_ids, rows_by_name[name], strict=True):
            if row >= 0 and row not in rows_by_id[sample_id]:
                rows_by_id[sample_id].append(row)
    _check_unambiguous(rows_by_id, table.index)
    matched = {}
    for name in names or cohort:
        layer = cohort[name]
        fallback_rows = [next(iter(rows_by_id[key]), -1) for key in layer.sample_ids]
        rows = np.where(rows_by_name[name] >= 0, rows_by_name[name], fallback_rows)
        if (rows < 0).any():
            raise InputError(
                f"the design has no row for {format_names(layer.samples[rows < 0])} of layer "
                f"{name!r}; its sample ids are {format_names(table.index, 3) or 'absent'}"
            )
        matched[name] = table.iloc[rows].set_axis(layer.samples)
    return matched


def encode_design(table: pd.DataFrame) -> EncodedDesign:
    """Encode one layer's rows from ``match_design``, without the condition.

    Levels are ordered by first appearance.
    """
    batches, batch_sizes = None, {}
    encoded, dropped = {}, {}
    for name, column in table.items():
        if get_design_role(name) == "condition":
            continue
        if get_design_role(name) == "batch":
            batches, labels = pd.factorize(as_text(column))
            if (batches < 0).any():
                raise InputError(
                    f"the design's column {name!r} is blank for "
                    f"{format_names(table.index[batches < 0])}"
                )
            batch_sizes = dict(zip(labels, np.bincount(batches).tolist(), strict=True))
        elif reason := _get_drop_reason(str(name), column):
            dropped[str(name)] = reason
        else:
            encoded[str(name)] = encode_covariate(str(name), column)
    covariates = np.vstack([np.empty((0, len(table))), *encoded.values()])
    return EncodedDesign(SampleDesign(batches, covariates), batch_sizes, list(encoded), dropped)


def find_role_columns(table: pd.DataFrame, role: str) -> list[str]:
    return [column for column in table.columns if get_design_role(column) == role]


def get_sample_labels(table: pd.DataFrame) -> dict[str, np.ndarray]:
    """Return the ``condition`` and ``batch`` that a layer's rows have, with "" for a blank."""
    return {
        role: as_text(table[column]).fillna("").to_numpy()
        for role in ("condition", "batch")
        for column in find_role_columns(table, role)[:1]
    }


def _set_sample_index(table: pd.DataFrame, cohort: Mapping[str, Layer]) -> pd.DataFrame:
    """Index by whichever of the index and the first column matches more samples."""
    candidates = [(as_text(table.index.to_series()), table)]
    if len(table.columns) and not get_design_role(table.columns[0]):
        # Unnamed integers are row numbers, which lose a tie.
        has_row_numbers = table.index.name is None and table.index.dtype.kind in "iu"
        candidates.insert(int(not has_row_numbers), (as_text(table.iloc[:, 0]), table.iloc[:, 1:]))

    candidates += [(_strip_header_affixes(ids), rows) for ids, rows in candidates]

    def count_matches(candidate: tuple[pd.Series, pd.DataFrame]) -> int:
        ids = candidate[0].dropna().unique().tolist()
        return sum(int((_match_names(x.samples, ids) >= 0).sum()) for x in cohort.values())

    ids, table = max(candidates, key=count_matches)
    table = table.loc[ids.notna().to_numpy()].set_axis(as_labels(ids.dropna()))
    check_unique("the design's sample ids", table.index)
    check_unique("the design's columns", as_labels(table.columns))
    if len(batch_columns := find_role_columns(table, "batch")) > 1:
        raise InputError(
            f"the design has the batch columns {format_names(batch_columns)}; "
            "keep one, and rename any other to use it as a covariate"
        )
    return table.infer_objects()


def _strip_header_affixes(ids: pd.Series) -> pd.Series:
    """Reduce column headers to sample names, as the readers do: a run's path, or its measure."""
    return ids.str.replace(_HEADER_AFFIX, "", regex=True)


def _match_names(samples: pd.Index, design_ids: Sequence[str] | pd.Index) -> np.ndarray:
    """Return each sample's index in ``design_ids``, or -1."""
    keys = assign_sample_ids({"layer": list(samples), "design": list(design_ids)})
    return as_labels(keys["design"]).get_indexer(as_labels(keys["layer"]))


def _check_unambiguous(rows_by_id: Mapping[str, list[int]], design_ids: pd.Index) -> None:
    """A sample sheet can give one name to different samples in different layers."""
    sample_counts = np.bincount([row for rows in rows_by_id.values() for row in rows])
    for rows in rows_by_id.values():
        if len(rows) > 1 and sample_counts[rows].max() > 1:
            raise InputError(
                f"the design's ids {format_names(design_ids[rows])} name different samples in "
                "different layers; give each sample a name that no other sample has"
            )


def as_text(column: pd.Series) -> pd.Series:
    """Return stripped text, with None for blank cells. The float 1.0 becomes "1"."""
    if column.dtype.kind == "f" and (column.dropna() % 1 == 0).all():
        column = column.astype("Int64")
    return pd.Series([None if pd.isna(x) else str(x).strip() or None for x in column], dtype=object)


def _get_drop_reason(name: str, column: pd.Series) -> str | None:
    level_count = as_text(column).nunique()
    if level_count < 2:
        return "constant"
    if column.dtype.kind in "iuf":
        return "identifier" if ID_COLUMN.fullmatch(name) else None
    max_levels = np.clip(len(column) // 2, 2, _MAX_LEVELS)
    return "too many levels" if level_count > max_levels else None


def encode_covariate(name: str, column: pd.Series) -> np.ndarray:
    """Return one standardised row, or an indicator row for each level. Blanks get the mean."""
    if column.dtype.kind in "iuf":
        values = column.to_numpy(float, na_value=np.nan)
        if np.isinf(values).any():
            raise InputError(
                f"the design's column {name!r} is infinite for "
                f"{format_names(column.index[np.isinf(values)])}"
            )
        return np.nan_to_num((values - np.nanmean(values)) / np.nanstd(values))[None]
    codes, levels = pd.factorize(as_text(column))
    indicators = codes == np.arange(len(levels))[:, None]
    return np.where(codes < 0, indicators[:, codes >= 0].mean(axis=1, keepdims=True), indicators)
