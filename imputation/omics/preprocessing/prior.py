"""Matching of tables of name pairs (interactions, miRNA targets) to a cohort's features."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from ...errors import InputError, format_names
from ...schema import CONFIDENT_SCORE

_ARM = re.compile(r"-[35]p(\.\d)?$")
_STEM = re.compile(r"(.*(?:mir|let)-?\d+[a-z]*)(?:-\d+)?(?:-[35]p(?:\.\d)?|\*)?")
# TargetScan lists a miRNA with two seeds as NAME.1 and NAME.2.
_SEED_SUFFIX = re.compile(r"((?:mir|let)-\d+[a-z]*(?:-\d+)?(?:-[35]p)?)\.\d$")


class FeatureMatches(NamedTuple):
    matrix: csr_array  # names x features
    counts: Counter[str]  # of the features that matched by "name" and by "stem"


def match_features(names: pd.Series, features: Iterable[str]) -> FeatureMatches:
    """Match case-insensitively, and match ``SYMBOL|id`` by its symbol.

    A miRNA without a full match falls back to its stem if either name lacks an arm. The two arms
    have different targets, so they never match each other.
    """
    codes, unique_names = pd.factorize(names.astype(str))
    by_name, by_stem = defaultdict(list), defaultdict(list)
    for code, name in enumerate(map(str.casefold, unique_names)):
        by_name[name].append(code)
        if _can_be_mirna(name):
            if (key := _SEED_SUFFIX.sub(r"\1", name)) != name:
                by_name[key].append(code)
            if stem := _STEM.fullmatch(name):
                by_stem[stem[1]].append((code, bool(_ARM.search(name))))
    counts, matches = Counter({"name": 0, "stem": 0}), []
    for feature in map(str.casefold, features):
        rule, hits = "name", by_name.get(feature) or by_name.get(feature.partition("|")[0], [])
        if not hits and _can_be_mirna(feature) and (stem := _STEM.fullmatch(feature)):
            has_arm = bool(_ARM.search(feature))
            rule, hits = "stem", [code for code, arm in by_stem[stem[1]] if not (arm and has_arm)]
        counts[rule] += bool(hits)
        matches.append(hits)
    columns = np.repeat(np.arange(len(matches)), list(map(len, matches)))
    rows = np.array([code for hits in matches for code in hits], int)
    matrix = csr_array((np.ones(len(rows)), (rows, columns)), (len(unique_names), len(matches)))
    return FeatureMatches(matrix[codes], counts)


def _can_be_mirna(name: str) -> bool:
    """A necessary condition of ``_STEM`` and ``_SEED_SUFFIX``, which is many times faster."""
    return "mir" in name or "let" in name


def match_column(pairs: pd.DataFrame, index: int, features: Iterable[str]) -> FeatureMatches:
    if pairs.shape[1] < 2:
        raise InputError(f"a table of pairs needs two columns of names; got {pairs.shape[1]}")
    return match_features(pairs.iloc[:, index], features)


def match_pairs(
    pairs: pd.DataFrame, rows: Iterable[str], columns: Iterable[str]
) -> tuple[csr_array, Counter[str], Counter[str]]:
    """Return the rows x columns mask of the name pairs, and each axis's match counts."""
    first, second = match_column(pairs, 0, rows), match_column(pairs, 1, columns)
    return csr_array(first.matrix.T @ second.matrix) > 0, first.counts, second.counts


def build_prior_links(
    prior: pd.DataFrame, features: Mapping[str, pd.Index]
) -> dict[str, csr_array]:
    """Return each layer's symmetric adjacency matrix of the prior's confident pairs."""
    confident = prior
    if prior.shape[1] > 2:
        scores = pd.to_numeric(prior.iloc[:, 2], errors="coerce")
        if not scores.between(0, 1).all():
            raise InputError("the prior's third column must be a score from 0 to 1")
        confident = prior[scores > CONFIDENT_SCORE]
    links = {layer: match_pairs(confident, names, names)[0] for layer, names in features.items()}
    if not any(matrix.nnz for matrix in links.values()):
        raise InputError(
            "no confident pair of the prior links two features of a layer; "
            f"its first pair is {format_names(prior.values[:1, :2].flat)}"
        )
    return {layer: csr_array(matrix + matrix.T) for layer, matrix in links.items()}
