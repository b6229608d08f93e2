"""Matching of samples across layers whose names were altered by R, case changes or truncation."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence

import pandas as pd

from .errors import InputError, format_names

_BARCODE = re.compile(r"(?i)(TCGA[-._]\w\w[-._][a-z0-9]{4})(?:[-._](\d\d)[a-z]?(?:[-._].*)?)?")
_PATIENT_ID_LENGTH = len("TCGA-02-0001")
_DESIGN_ROLES = {"condition": "condition", "group": "condition", "batch": "batch", "plex": "batch"}


def get_design_role(column: object) -> str | None:
    """Return "condition" or "batch" for a design column with that role, and otherwise None."""
    return _DESIGN_ROLES.get(str(column).strip().casefold())


def normalise_name(name: str) -> str:
    """Return a form that is invariant to R's ``make.names``, case and Unicode normalisation.

    >>> normalise_name("1-A b")
    'x1.a.b'
    """
    name = unicodedata.normalize("NFC", name)
    prefix = "" if re.match(r"[^\W\d_]|\.(?!\d)", name) else "x"
    return prefix + re.sub(r"[^\w.]", ".", name).casefold()


def assign_sample_ids(
    samples: Mapping[str, Sequence[str]], sheet: pd.DataFrame | None = None
) -> dict[str, list[str]]:
    """Return each layer's sample ids, which are equal across layers for the same sample.

    ``sheet`` has a column of names for each layer, and a row for each sample. Without it,
    normalised names are matched, and TCGA barcodes are matched by patient and sample type.
    If two samples of one layer would get the same id, only one of them gets it.

    >>> assign_sample_ids({"a": ["TCGA.02.0001.01A", "TCGA.02.0001.11A"], "b": ["TCGA-02-0001"]})
    {'a': ['TCGA-02-0001-01', 'TCGA-02-0001-11'], 'b': ['TCGA-02-0001-01']}
    """
    if sheet is not None:
        _check_not_design_table(sheet, list(samples))
        return {layer: _get_sheet_ids(layer, names, sheet) for layer, names in samples.items()}
    keys = {layer: list(map(_compute_key, names)) for layer, names in samples.items()}
    tumour_keys = _map_patients_to_tumours({key for layer in keys.values() for key in layer})
    name_counts = Counter(name for names in samples.values() for name in names)
    result = {}
    for layer, names in samples.items():
        ids, assigned = [tumour_keys.get(key, key) for key in keys[layer]], set()
        # In a collision, a name that other layers spell identically takes precedence.
        for index in sorted(range(len(names)), key=lambda i: (-name_counts[names[i]], names[i])):
            if ids[index] in assigned:
                ids[index] = f"={names[index]}"
            while ids[index] in assigned:  # The name occurs more than twice.
                ids[index] += "="
            assigned.add(ids[index])
        result[layer] = ids
    return result


def find_colliding_names(names: Sequence[str]) -> list[str]:
    """Return the names that have the same matching key as a different name."""
    counts = Counter(map(_compute_key, set(names)))
    return [name for name in names if counts[_compute_key(name)] > 1]


def _compute_key(name: str) -> str:
    if barcode := _BARCODE.fullmatch(name):
        return re.sub(r"[._]", "-", "-".join(filter(None, barcode.groups()))).upper()
    return normalise_name(name)


def _map_patients_to_tumours(keys: set[str]) -> dict[str, str]:
    """A bare patient id denotes the tumour with the lowest sample type: the primary, if any."""
    tumours = (x for x in keys if x.startswith("TCGA-") and x.startswith("-0", _PATIENT_ID_LENGTH))
    return {key[:_PATIENT_ID_LENGTH]: key for key in sorted(tumours, reverse=True)}


def _check_not_design_table(sheet: pd.DataFrame, layers: Sequence[str]) -> None:
    """A table with a condition or batch is a sheet only if it also links two layers."""
    layer_names = {layer.casefold() for layer in layers}
    extra_columns = [x for x in sheet.columns if str(x).casefold() not in layer_names]
    design_columns = list(filter(get_design_role, extra_columns))
    if design_columns and len(sheet.columns) - len(extra_columns) < 2:
        raise InputError(
            f"the sample sheet has {format_names(design_columns)}, so it is a design table: pass "
            "it as --design (design= in Python); --samples only matches sample names across layers"
        )


def _get_sheet_ids(layer: str, names: Sequence[str], sheet: pd.DataFrame) -> list[str]:
    indices = {str(column).casefold(): index for index, column in enumerate(sheet.columns)}
    if layer.casefold() not in indices:
        raise InputError(
            f"the sample sheet has no column {layer!r}, only {format_names(sheet.columns)}; "
            "pass a table of batches or covariates as --design"
        )
    column = sheet.iloc[:, indices[layer.casefold()]].reset_index(drop=True).dropna().astype(str)
    column = column[column != ""]
    if len(duplicates := column[column.duplicated()]):
        raise InputError(
            f"the sample sheet repeats {format_names(duplicates)} in its column {layer!r}"
        )
    ids = assign_sample_ids({"layer": names, "sheet": column.tolist()})
    rows = dict(zip(ids["sheet"], column.index, strict=True))
    if not rows.keys() & set(ids["layer"]):
        raise InputError(
            f"the sample sheet's column {layer!r} has {format_names(column, 2)}, "
            f"but that layer has {format_names(names, 2)}"
        )
    return [f"row {rows[key] + 1}" if key in rows else f"{layer}: {key}" for key in ids["layer"]]
