"""Write trees as NEXUS, with node attributes in the ``[&key=value]`` comments of MrBayes."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice
from math import isnan

import numpy as np

from ....imputation.flat_tree import FlatTree
from ..newick import format_nodes

_KEYWORDS = {"begin", "end", "endblock", "translate", "tree"}


def format_nexus_trees(
    trees: Sequence[FlatTree], attributes: Mapping[str, np.ndarray], integer_keys: Collection[str]
) -> Iterator[bytes]:
    """Yield a TAXA block and a TREES block. A tree with a bifurcating root is marked as rooted.

    Each attribute has a value or NaN for each node of all the trees. Tips are numbers in a
    translation table, so that no name can be read as a part of the tree.
    """
    labels = [_quote_label(name) for tree in trees for name in tree.name[tree.tips]]
    lines = ["#NEXUS", "begin taxa;", f"\tdimensions ntax={len(labels)};", "\ttaxlabels"]
    lines += [*(f"\t\t{label}" for label in labels), "\t\t;", "end;", "begin trees;", "\ttranslate"]
    lines += [",\n".join(f"\t\t{number} {x}" for number, x in enumerate(labels, 1)), "\t\t;"]
    is_tip = np.concatenate([tree.is_tip for tree in trees])
    columns = [_format_attribute(key, x, key in integer_keys) for key, x in attributes.items()]
    nodes = map(_format_node, (is_tip.cumsum() * is_tip).tolist(), *columns)
    for number, tree in enumerate(trees, 1):
        text = format_nodes(tree, islice(nodes, len(tree.parent)))
        lines.append(f"\ttree tree{number} = [&{'UR'[len(tree.root_children) == 2]}] {text};")
    yield "\n".join([*lines, "end;", ""]).encode()


def _format_node(tip_number: int, *attributes: str) -> str:
    text = ",".join(filter(None, attributes))
    return f"{tip_number or ''}{text and f'[&{text}]'}"


def _format_attribute(key: str, values: np.ndarray, is_integer: bool) -> list[str]:
    """FigTree types each value by its text, so a fraction always has a decimal point."""
    return [
        "" if isnan(x) else f"{key}={int(x) if is_integer else round(x, 4)!r}"
        for x in values.tolist()
    ]


def _quote_label(name: str) -> str:
    """NEXUS has more punctuation than Newick, and reads an unquoted underscore as a space."""
    is_plain = re.fullmatch(r"[A-Za-z][A-Za-z0-9.]*", name) and name.lower() not in _KEYWORDS
    return name if is_plain else "'" + name.replace("'", "''") + "'"
