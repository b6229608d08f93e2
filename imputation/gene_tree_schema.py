"""Gene trees as one Dataset of node arrays, and the Newick parser that fills them."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr

from .errors import InputError, format_names, prefix_errors
from .sample_matching import normalise_name
from .schema import as_labels, check_taxon_count

NODE_VARIABLES = ["node_parent", "node_taxon", "node_length", "node_support"]
_QUOTED = r"""'(?:[^']|'')*+'|"[^"]*+\""""
_COMMENT = re.compile(rf"(?<![\w.])({_QUOTED})|\[(?:[^][]|\[[^][]*+])*+]|\[")
# A delimiter, and the label and the ":length" that follow it.
_TOKEN = re.compile(rf"([(),;])\s*+({_QUOTED}|[^(),;:]*+)([^(),;]*+)")


class RawTree(NamedTuple):
    """Nodes in preorder. The root's parent is -1, and an absent length is NaN."""

    parents: list[int]
    labels: list[str]
    lengths: list[float]


def remove_comments(text: str) -> str:
    """Remove Newick comments, such as ``[&R]`` and NHX, outside quoted names."""
    return _COMMENT.sub(_replace_comment, text) if "[" in text else text


def _replace_comment(match: re.Match[str]) -> str:
    if match[0] == "[":
        raise InputError(f"a comment is not closed: {match.string[match.start() :][:20]!r}")
    return match[1] or ""


def parse_newick_trees(text: str) -> list[RawTree]:
    """Parse every tree of ``text``. Underscores are preserved, and semicolons are optional."""
    text, trees = remove_comments(text).strip(), list[RawTree]()
    if text and not text.startswith("("):
        raise InputError(f"a Newick tree must start with a bracket; got {text[:20]!r}")
    if "." not in text and (match := re.search(r":\d+,\d+([eE]-?\d+)?[,)]", text)):
        raise InputError(f"branch lengths have decimal commas, as in {match[0]!r}; use points")
    try:
        for tree in iter_newick_trees(text):
            trees.append(tree)  # The count locates an error.
    except InputError as error:
        raise InputError(f"tree {len(trees) + 1}: {error}") from None
    return trees


def iter_newick_trees(text: str) -> Iterator[RawTree]:
    """Parse ``text``, which has no comments."""
    parents, labels, lengths = tree = RawTree([], [], [])
    node = -1
    for delimiter, label, suffix in _TOKEN.findall(text + ";"):
        if delimiter == ";" or (delimiter == "(" and node <= 0 and len(parents) > 1):
            if node > 0:
                raise InputError("a bracket is not closed; is the tree truncated?")
            if parents:
                yield tree
            parents, labels, lengths = tree = RawTree([], [], [])
            node = -1
        if delimiter == ";":
            if label or suffix:
                raise InputError(f"expected '('; got {(label + suffix).strip()[:20]!r}")
            continue
        if delimiter == "(":
            if node < 0:
                parents, labels, lengths = tree = RawTree([-1], [""], [math.nan])
                node = 0
            elif labels[node] or node < len(parents) - 1:
                raise InputError("a comma or a semicolon is missing before '('")
        elif node <= 0:
            raise InputError(f"{delimiter!r} is outside the brackets")
        else:
            node = parents[node]
        if label:
            label = _unquote_label(label) if label[0] in "'\"" else label.rstrip()
        length = _parse_length(suffix) if suffix else math.nan
        if delimiter == ")":
            labels[node], lengths[node] = label, length
        else:
            parents.append(node)
            labels.append(label)
            lengths.append(length)
            node = len(parents) - 1


def _unquote_label(label: str) -> str:
    if len(label) < 2 or label[-1] != label[0]:
        raise InputError(f"the quote of {label[:20]!r} is not closed")
    return label[1:-1].replace("''", "'")


def _parse_length(suffix: str) -> float:
    """Parse the text after a label, which is blank or ``:length``."""
    before, _, number = suffix.partition(":")
    try:
        if not before.strip():
            return float(number.strip() or "nan")
    except ValueError:
        pass
    raise InputError(f"expected a colon and a branch length; got {suffix.strip()[:20]!r}")


def build_gene_trees(trees: Mapping[str, RawTree]) -> xr.Dataset:
    """Validate the trees, by gene name, and concatenate their nodes.

    ``node_parent`` is a node index, or -1 at each gene's root. ``node_taxon`` is a taxon index, or
    -1 at an internal node. ``node_support`` is from 0 to 1. It and ``node_length`` may be NaN.
    """
    if not trees:
        raise InputError("expected at least 1 gene tree; got 0")
    sizes = np.array([len(tree.parents) for tree in trees.values()])
    parent = np.concatenate([tree.parents for tree in trees.values()])
    parent += np.repeat(sizes.cumsum() - sizes, sizes) * (parent >= 0)
    is_tip = np.bincount(parent[parent >= 0], minlength=len(parent)) == 0
    labels = np.array([label for tree in trees.values() for label in tree.labels], object)
    gene = np.repeat(np.arange(len(sizes)), sizes)
    tip_names = np.split(labels[is_tip], np.bincount(gene[is_tip]).cumsum()[:-1])
    for name, tips in zip(trees, tip_names, strict=True):
        with prefix_errors(name):
            _check_tips(tips.tolist())
    taxa = as_labels(sorted(set(labels[is_tip])))
    check_taxon_count(len(taxa))
    _check_shared_names(taxa, tip_names)
    taxon, support = np.full(len(parent), -1), np.full(len(parent), np.nan)
    taxon[is_tip] = taxa.get_indexer(labels[is_tip])
    support[~is_tip] = _parse_supports(labels[~is_tip].tolist(), gene[~is_tip])
    length = np.concatenate([tree.lengths for tree in trees.values()])
    length[np.isinf(length)] = np.nan
    arrays = zip(NODE_VARIABLES, (parent, taxon, length, support), strict=True)
    coords = {"taxon": taxa, "gene": as_labels(trees)}
    return xr.Dataset({name: ("node", values) for name, values in arrays}, coords)


def name_trees(trees: Iterable[RawTree]) -> dict[str, RawTree]:
    """Name each tree by its position, from 1."""
    return {f"tree {number}": tree for number, tree in enumerate(trees, 1)}


def _check_tips(names: list[str]) -> None:
    if unnamed_count := names.count(""):
        raise InputError(f"{unnamed_count:,} of its {len(names):,} tips have no name")
    if len(set(names)) < len(names):
        repeated = format_names(name for name, count in Counter(names).items() if count > 1)
        raise InputError(
            f"repeated tips: {repeated}; a gene tree must have one tip per taxon, so remove "
            "paralogues and extra individuals"
        )


def _check_shared_names(taxa: Iterable[str], tip_names: list[np.ndarray]) -> None:
    spellings: dict[str, str] = {}
    for name in taxa:
        if re.search(r"[\t\r\n]", name):
            raise InputError(
                f"the tip {name[:40]!r} has a tab or a line break; is a comma missing?"
            )
        first = spellings.setdefault(normalise_name(name.replace("_", " ")), name)
        if first != name and not any(first in tips and name in tips for tips in tip_names):
            raise InputError(f"{first!r} and {name!r} may be one taxon; use one spelling")
    if len(tip_names) > 1 and len(spellings) == sum(map(len, tip_names)):
        raise InputError(
            f"no taxon is in two trees; tips must be named by taxon, got {format_names(taxa, 2)}"
        )


def _parse_supports(labels: list[str], gene: np.ndarray) -> np.ndarray:
    """Read the last number of each label, as in IQ-TREE's ``95.2/100``.

    A tree with a value above 1 is in percent, and one with a value above 100 has node numbers.
    """
    numbers = {x: re.fullmatch(r"(?:[\d.]*/)*(\d*\.?\d+(?:[eE]-?\d+)?)", x) for x in set(labels)}
    values = {label: float(match[1]) if match else np.nan for label, match in numbers.items()}
    support, maximum = np.array([values[x] for x in labels]), np.zeros(gene.max(initial=0) + 1)
    np.fmax.at(maximum, gene, support)
    return support / np.select([maximum > 100, maximum > 1], [np.nan, 100], 1)[gene]
