"""Program conventions that cannot be inferred: measure, missing-value sentinel and decoy rows."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...imputation.errors import InputError


class Convention(NamedTuple):
    """Column names are in the form that ``normalise_column_name`` returns."""

    format: str  # the value of the `format` setting
    title: str
    signature: tuple[str, ...]  # columns that identify the table; if none, `label` comes first
    label: str | None = None  # the column of feature names
    measures: tuple[str, ...] = ()  # patterns in order of preference; the group is the sample
    forbidden: tuple[str, ...] = ()  # columns that exclude this convention
    sample_key: str | None = None  # the column of sample names, in a long table
    missing: str | None = None  # the sentinel for a missing value
    flags: tuple[str, ...] = ()  # A "+" in one of these columns excludes the row.
    decoys: tuple[str, ...] = ()  # So does a label with one of these prefixes.

    def find_excluded_rows(
        self, labels: Sequence[str], annotations: Sequence[tuple[str, Sequence[str]]]
    ) -> np.ndarray | None:
        """Return the mask of decoy and flagged rows, or None if the program has none."""
        if not (self.flags or self.decoys):
            return None
        flags = [cells for name, cells in annotations if normalise_column_name(name) in self.flags]
        masks = [[cell == "+" for cell in cells] for cells in flags]
        return np.any([[label.startswith(self.decoys) for label in labels], *masks], axis=0)


_DIANN = Convention("diann", "DIA-NN", ("protein.group",), "protein.group", missing="0")
_MAXQUANT = Convention(
    "maxquant",
    "MaxQuant",
    ("protein.ids",),
    "protein.ids",
    (
        r"LFQ.intensity[ .](?![LMH]$)(.+)",
        r"Reporter.intensity.corrected[ .](?!.*___\d$)(\d+[ .].+)",
        r"Reporter.intensity.corrected[ .](?!.*___\d$)(.+)",
        r"Intensity[ .](?![LMH]$|.*___\d$)(.+)",
        r"iBAQ[ .](?!peptides$|[LMH]$)(.+)",
    ),
    forbidden=("intensity.h",),
    missing="0",
    flags=("reverse", "potential.contaminant", "contaminant", "only.identified.by.site"),
    decoys=("REV__", "CON__"),
)
CONVENTIONS = (  # The first that matches applies.
    _DIANN._replace(
        signature=("run", "protein.group", "pg.maxlfq"), measures=("PG.MaxLFQ()",), sample_key="run"
    ),
    _DIANN._replace(signature=("protein.group", "precursor.id"), label="precursor.id"),
    _DIANN._replace(forbidden=("accession",)),
    _MAXQUANT._replace(measures=(r"Ratio.H.L.normalized[ .](?!.*___\d$)(.+)",), forbidden=()),
    _MAXQUANT._replace(signature=("protein.ids", "intensity.h"), measures=(), forbidden=()),
    _MAXQUANT,
    _MAXQUANT._replace(signature=("majority.protein.ids",), label="majority.protein.ids"),
    _MAXQUANT._replace(signature=("reverse", "potential.contaminant"), label=None),
    _MAXQUANT._replace(signature=("reverse", "intensity.h"), label=None, measures=(), forbidden=()),
    Convention(
        "fragpipe",
        "FragPipe",
        ("protein.id", "entry.name"),
        measures=("(.+).Max.?LFQ.Intensity", "(.+)(?<!Unique)(?<!Total).Intensity"),
        missing="0",
    ),
    Convention("mzmine", "MZmine", ("row.id", "row.m.z"), "row.id", missing="0"),
    Convention("cbioportal", "cBioPortal", ("hugo.symbol",), "hugo.symbol"),
    Convention("cbioportal", "cBioPortal", (), "entrez.gene.id"),
)
FORMAT_NAMES = tuple(dict.fromkeys(convention.format for convention in CONVENTIONS))
NO_CONVENTION = Convention("table", "", ())
_PUNCTUATION = re.compile(r"[\W_]")


def normalise_column_name(name: str) -> str:
    """Return lower case with "." for punctuation, so that names match after R has changed them."""
    return _PUNCTUATION.sub(".", name).lower()


def find_convention(names: Sequence[str], format_name: str | None) -> Convention:
    """Return the convention that ``names`` match, among those of ``format_name`` if given."""
    if format_name and format_name not in FORMAT_NAMES:
        return NO_CONVENTION
    present, first_name = set(map(normalise_column_name, names)), normalise_column_name(names[0])
    for convention in (x for x in CONVENTIONS if format_name in (None, x.format)):
        is_match = present >= {*convention.signature} and present.isdisjoint(convention.forbidden)
        is_match = is_match and bool(convention.signature or convention.label == first_name)
        if is_match and (not convention.measures or match_measure(convention, names)):
            return convention
    if format_name:
        raise InputError(f"the header does not match format {format_name!r}")
    return NO_CONVENTION


def match_measure(convention: Convention, names: Sequence[str]) -> dict[int, str]:
    """Return the sample name of each column of the first measure that ``names`` have."""
    for measure in convention.measures:
        matches = map(re.compile(measure, re.IGNORECASE).fullmatch, names)
        if samples := {column: match[1] for column, match in enumerate(matches) if match}:
            return samples
    return {}
