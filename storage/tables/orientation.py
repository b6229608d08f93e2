"""Inference of the axis that holds the samples."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .exchangeability import MIN_ROW_COUNT, find_feature_axis
from .vocabulary import FEATURE_KEY_NAME, SAMPLE_WORD

FEATURES_IN_ROWS, SAMPLES_IN_ROWS = ORIENTATIONS = ("features-in-rows", "samples-in-rows")
UNDECIDED = "undecided"  # as evidence: a setting or another layer must decide the orientation

_SAMPLE = re.compile(
    r"(?i)TCGA[-._]\w\w[-._].*|GTEX[-.].*|(GSM|[SED]R[RS]|SAMN)\d+"
    r"|(s|sample|patient|subject|donor|mouse|animal)[ ._-]?\d+"
)
_FEATURE = re.compile(
    r"(?i)ENS[A-Z]*[GTP]\d+.*|([a-z]{3}[-.])?(mir|let)[-.]\d.*|MIMAT\d+|cg\d{8}|HMDB\d+|.*_at"
    r"|(gene|feature|protein|probe|cmpd|compound|metabolite|peptide|otu|asv|ilmn)[ ._-]?\d+"
)
_SAMPLE_INDEX_NAME = re.compile(
    r"(?i)(sample|patient|subject|participant|donor|animal|mouse)s?[ ._-]?(id|name)?"
)
_MAX_SAMPLE_COUNT = 1000  # More rows than this are probably features.
_MAX_NAME_LENGTH = 30  # Longer labels are descriptions, in which "control" is no evidence.


class Orientation(NamedTuple):
    name: str
    evidence: str


FIXED_BY_FORMAT = Orientation(FEATURES_IN_ROWS, "format")


def infer_orientation(
    index_name: str,
    rows: Sequence[str],
    columns: Sequence[str],
    values: np.ndarray,
    *,
    row_count: int,
    has_class_row: bool = False,
    has_class_column: bool = False,
) -> Orientation:
    """Decide from the labels, else from the values and ``index_name``, the label column's name."""
    score = _score_labels(rows) - _score_labels(columns) - has_class_row
    if score:
        return Orientation(SAMPLES_IN_ROWS if score > 0 else FEATURES_IN_ROWS, "labels")
    axis = find_feature_axis(values)
    if _SAMPLE_INDEX_NAME.fullmatch(index_name):
        # Xena and MetaboAnalyst write "sample" above the feature column, to name the header row.
        has_sample_ids = _is_numbered(rows) and not _is_numbered(columns) and index_name != "sample"
        if has_class_column or axis == 1 or (has_sample_ids and row_count <= _MAX_SAMPLE_COUNT):
            return Orientation(SAMPLES_IN_ROWS, "labels")
        if index_name.lower() != "sample":
            is_contradicted = axis == 0 and row_count > len(columns) and _is_numbered(columns)
            return Orientation(SAMPLES_IN_ROWS, UNDECIDED if is_contradicted else "labels")
        if axis is None and (index_name != "sample" or row_count < len(columns)):
            return Orientation(SAMPLES_IN_ROWS, "corner")
        is_plausible = MIN_ROW_COUNT <= row_count <= _MAX_SAMPLE_COUNT  # as a sample count
        if is_plausible and (axis is None or index_name != "sample"):
            return Orientation(FEATURES_IN_ROWS, UNDECIDED)
    elif FEATURE_KEY_NAME.fullmatch(index_name):
        is_contradicted = axis == 1 and len(columns) > row_count
        return Orientation(FEATURES_IN_ROWS, UNDECIDED if is_contradicted else "corner")
    if axis == 1:
        return Orientation(SAMPLES_IN_ROWS, "labels" if has_class_column else "values")
    if axis == 0:
        return Orientation(FEATURES_IN_ROWS, "values")
    if has_class_column:  # Features have classes too, such as those of lipids.
        return Orientation(SAMPLES_IN_ROWS, "values" if row_count < len(columns) else UNDECIDED)
    return Orientation(FEATURES_IN_ROWS, "default")


def get_file_dims(orientation: str) -> tuple[str, str]:
    """Return the dimensions of a file's rows and of its columns."""
    return ("feature", "sample") if orientation == FEATURES_IN_ROWS else ("sample", "feature")


def is_undecided(orientation: Orientation, feature_count: int, sample_count: int) -> bool:
    """Test whether the evidence is too weak for a layer with more samples than features."""
    if orientation.evidence == UNDECIDED:
        return True
    if sample_count <= feature_count or sample_count < MIN_ROW_COUNT or feature_count < 3:
        return False
    if orientation == (SAMPLES_IN_ROWS, "corner"):
        return sample_count > _MAX_SAMPLE_COUNT
    return orientation in ((FEATURES_IN_ROWS, "default"), (SAMPLES_IN_ROWS, "values"))


def _is_numbered(labels: Sequence[str]) -> bool:
    return all(re.search(r"\d", label) for label in labels[:: len(labels) // 50 + 1])


def _score_labels(labels: Sequence[str]) -> int:
    """Return 1 if most labels look like samples, -1 if like features, and otherwise 0."""
    subsample = labels[:: len(labels) // 50 + 1]
    sample_count = sum(
        bool(_SAMPLE.fullmatch(x) or (len(x) < _MAX_NAME_LENGTH and SAMPLE_WORD.search(x)))
        for x in subsample
    )
    feature_count = sum(bool(_FEATURE.fullmatch(x)) for x in subsample)
    return (2 * sample_count > len(subsample)) - (2 * feature_count > len(subsample))
