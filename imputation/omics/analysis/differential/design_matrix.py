"""The design matrix of a differential test, and the validation of its contrasts."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ....errors import InputError, format_names
from ....sample_matching import get_design_role
from ...preprocessing.design import ID_COLUMN, as_text, encode_covariate, find_role_columns
from .least_squares import LinearModel

_MAX_COLUMNS = 200  # besides the strata. A feature's fit costs samples x columns squared.
_REPLICATE_COLUMN = re.compile(r"(?i)(bio(logical)?|tech(nical)?)?[\W_]*rep(licate)?s?([\W_].*)?")
_LABEL_COLUMN = re.compile(
    r"(?i)(subject|patient|participant|individual|donor|animal|mouse|litter|pair|block|case|"
    r"family|cage|plate|site|cent(er|re)|(tmt[\W_]*)?set)s?"
    r"([\W_]*(no|nr|number))?"
)
_MIN_NUMERIC_LEVELS, _MIN_NUMERIC_FRACTION = 6, 0.8


class Contrast(NamedTuple):
    numerator: str
    denominator: str

    def __str__(self) -> str:
        return ":".join(self)


class DesignMatrix(NamedTuple):
    samples: np.ndarray  # the indices of the layer's samples that are tested
    conditions: np.ndarray  # of those samples
    contrasts: list[Contrast]
    strata: np.ndarray  # each sample's level of the factor with the most levels, from 0
    covariates: np.ndarray  # the other terms, encoded, x samples
    terms: dict[str, int | None]  # the level count of each adjusting column; None if numeric
    dropped_terms: dict[str, str]  # the reason, by column

    def create_model(self) -> LinearModel:
        levels = pd.unique(self.conditions)
        columns = np.vstack([self.conditions == levels[:, None], self.covariates])
        weights = np.zeros((len(self.contrasts), len(columns)))
        for row, (numerator, denominator) in zip(weights, self.contrasts, strict=True):
            row[: len(levels)] = 1.0 * (levels == numerator) - (levels == denominator)
        return LinearModel(self.strata, columns, weights)

    def get_sizes(self, contrast: Contrast) -> tuple[int, int]:
        numerator, denominator = (int(np.sum(self.conditions == x)) for x in contrast)
        return numerator, denominator

    def compute_variance_inflation(self) -> dict[Contrast, float]:
        """Return each contrast's variance over that without the terms: infinite if confounded."""
        variances = self.create_model().fit(np.zeros((1, len(self.samples)))).unscaled_variance[0]
        pairs = zip(self.contrasts, variances, strict=True)
        return {x: variance / sum(1 / size for size in self.get_sizes(x)) for x, variance in pairs}


def build_design_matrix(
    table: pd.DataFrame, has_values: np.ndarray, contrasts: Sequence[str]
) -> DesignMatrix:
    """Encode a layer's rows from ``match_design``, and check that each contrast is estimable.

    Samples with a blank condition, and those outside the mask ``has_values``, are left out.
    """
    if len(names := find_role_columns(table, "condition")) != 1:
        raise InputError(
            "a contrast needs exactly one design column named condition or group; "
            f"the columns are {format_names(table.columns, 10) or 'absent'}"
        )
    conditions = as_text(table[names[0]])
    parsed = _parse_contrasts(contrasts, conditions.dropna().unique().tolist())
    samples = np.flatnonzero(conditions.notna() & has_values)
    labels = conditions.to_numpy()[samples]
    if empty := [x for contrast in parsed for x in contrast if x not in labels]:
        raise InputError(f"no sample of the condition {empty[0]!r} has enough values to be tested")
    table = table.iloc[samples].drop(columns=names)
    for name, column in table.items():
        _check_mixed_types(str(name), column)
    dropped = {str(name): x for name in table if (x := _get_drop_reason(str(name), table[name]))}
    terms = {str(name): _as_term(str(name), table[name]) for name in table if name not in dropped}

    def encode_terms(names: Sequence[str]) -> DesignMatrix:
        strata, covariates = _encode_terms({x: terms[x] for x in names}, len(samples))
        levels = {x: terms[x].nunique() if _is_factor(x, terms[x]) else None for x in names}
        return DesignMatrix(samples, labels, parsed, strata, covariates, levels, dropped)

    design = encode_terms(list(terms))
    if confounded := _find_confounded(design):
        causes = [x for x in terms if confounded[0] in _find_confounded(encode_terms([x]))]
        raise InputError(
            f"the contrast {confounded[0]} is confounded with {format_names(causes or terms)}: "
            "no test can separate their effects. Remove that column only if it has no effect of "
            "its own; if it names subjects, average each subject's samples"
        )
    if not design.create_model().fit(np.zeros((1, len(samples)))).residual_df[0]:
        raise InputError(
            f"the design leaves no residual degrees of freedom: {len(samples)} samples for the "
            f"terms {format_names([*names, *terms], 10)}. A test needs replicates"
        )
    return design


def _parse_contrasts(texts: Sequence[str], levels: list[str]) -> list[Contrast]:
    if not texts:
        raise InputError("contrast is empty; name two conditions, as in treated:control")
    contrasts = list(dict.fromkeys(_parse_contrast(str(text), levels) for text in texts))
    tested = [level for contrast in contrasts for level in contrast]
    for level in tested:
        if variants := [x for x in levels if x.casefold() == level.casefold() and x not in tested]:
            raise InputError(
                f"the conditions {level!r} and {format_names(variants)} differ only in case; "
                "spell them alike, or give them distinct names"
            )
    return contrasts


def _parse_contrast(text: str, levels: list[str]) -> Contrast:
    """Every colon is tried as the separator, since a condition may contain one."""
    splits = [
        Contrast(text[: colon.start()].strip(), text[colon.end() :].strip())
        for colon in re.finditer(":", text)
    ]
    known = [split for split in splits if set(split) <= set(levels)]
    if len(known) == 1 and known[0].numerator != known[0].denominator:
        return known[0]
    cause = "must name two different conditions, as B:A"
    if len(splits) == 1 and not known:
        cause = f"has the unknown condition {next(x for x in splits[0] if x not in levels)!r}"
    raise InputError(
        f"the contrast {text!r} {cause}; the conditions are {format_names(levels, 20) or 'blank'}"
    )


def _get_drop_reason(name: str, column: pd.Series) -> str | None:
    labels = as_text(column).dropna()
    if labels.nunique() < 2:
        return "constant"
    if _REPLICATE_COLUMN.fullmatch(name):  # Replicate 1 of two conditions is seldom one subject.
        return "replicate number; name it subject if it pairs the samples"
    is_unique = _is_factor(name, column) and labels.is_unique and not get_design_role(name)
    return "identifier" if is_unique else None


def _is_factor(name: str, column: pd.Series) -> bool:
    return column.dtype.kind not in "iuf" or _is_label_column(name)


def _is_label_column(name: str) -> bool:
    return bool(get_design_role(name) or ID_COLUMN.fullmatch(name) or _LABEL_COLUMN.fullmatch(name))


def _as_term(name: str, column: pd.Series) -> pd.Series:
    """Return a numeric covariate unchanged, and a factor as text, with blanks as one level."""
    return as_text(column).fillna("(blank)") if _is_factor(name, column) else column


def _check_mixed_types(name: str, column: pd.Series) -> None:
    """One text cell would turn a numeric covariate into a factor."""
    labels = as_text(column).dropna()
    numbers = pd.to_numeric(labels, errors="coerce")
    is_numeric = numbers.nunique() >= _MIN_NUMERIC_LEVELS and not _is_label_column(name)
    if is_numeric and _MIN_NUMERIC_FRACTION <= numbers.count() / len(labels) < 1:
        raise InputError(
            f"the design's column {name!r} is numeric except for "
            f"{format_names(labels[numbers.isna()].unique())}; use a number or a blank"
        )


def _encode_terms(terms: dict[str, pd.Series], sample_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the strata and the covariates. Strata add no columns, so pairs can be many."""
    level_counts = {name: x.nunique() for name, x in terms.items() if x.dtype.kind not in "iuf"}
    absorbed = max(level_counts, key=level_counts.__getitem__, default=None)
    if (count := sum(level_counts.get(x, 1) for x in terms if x != absorbed)) > _MAX_COLUMNS:
        raise InputError(
            f"besides its largest factor the design has {count:,} levels and covariates, past the "
            f"limit of {_MAX_COLUMNS}; remove the columns that the test need not adjust for"
        )
    strata = np.zeros(sample_count, int) if absorbed is None else pd.factorize(terms[absorbed])[0]
    rows = [encode_covariate(name, x) for name, x in terms.items() if name != absorbed]
    return strata, np.vstack([np.empty((0, sample_count)), *rows])


def _find_confounded(design: DesignMatrix) -> list[Contrast]:
    return [
        x for x, inflation in design.compute_variance_inflation().items() if np.isinf(inflation)
    ]
