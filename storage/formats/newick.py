"""Read and write Newick trees without altering taxon names."""

import io
import re
from collections.abc import Iterable
from math import isnan
from typing import TYPE_CHECKING

import numpy as np

from ...imputation.errors import InputError
from ...imputation.flat_tree import FlatTree
from ...imputation.gene_tree_schema import iter_newick_trees
from ..filesystem.streams import Location, decode_text, open_input, wrap_parse_errors

if TYPE_CHECKING:
    from skbio import TreeNode

_SPECIAL = re.compile(r"""[\s()[\]'":;,]""")


def read_tree(location: Location) -> "TreeNode":
    """Read one Newick tree. Underscores are preserved, so that names match a matrix's taxa.

    Parameters
    ----------
    location
        A path or an fsspec URL.

    Returns
    -------
    skbio.TreeNode

    Examples
    --------
    >>> import fsspec
    >>> fsspec.filesystem("memory").pipe("example.nwk", b"(a_1:0.1,b:0.2,c:0.3);")
    >>> [tip.name for tip in read_tree("memory://example.nwk").tips()]
    ['a_1', 'b', 'c']
    """
    from skbio import TreeNode

    with open_input(location) as data, wrap_parse_errors("a Newick tree"):
        text = decode_text(data).strip()
        if not text.startswith(("(", "[")):
            raise InputError(f"a Newick tree must start with a bracket; got {text[:20]!r}")
        if (tree_count := re.sub(r"'[^']*'|\[[^][]*]", "", text).count(";")) > 1:
            raise InputError(f"the file has {tree_count} trees; expected 1")
        stream = io.StringIO(text.removesuffix(";") + ";")
        return TreeNode.read(stream, "newick", convert_underscores=False, verify=False)


def parse_newick(text: str) -> FlatTree:
    """Parse what ``format_newick`` returns."""
    parents, labels, lengths = next(iter_newick_trees(text))
    return FlatTree(np.array(parents), np.array(lengths), np.array(labels, object))


def format_newick(tree: "TreeNode | FlatTree") -> str:
    """Format ``tree`` on one line. scikit-bio's writer would convert spaces to underscores."""
    tree = tree if isinstance(tree, FlatTree) else FlatTree.from_nodes(tree)
    return format_nodes(tree, [name and _quote_name(name) for name in tree.name]) + ";\n"


def format_nodes(tree: FlatTree, labels: Iterable[str]) -> str:
    """Return the brackets, labels and branch lengths of Newick, without the semicolon."""
    lengths = ("" if isnan(x) else f":{x:.10g}" for x in tree.length.tolist())
    nodes = zip(tree.parent.tolist(), tree.is_tip.tolist(), labels, lengths, strict=True)
    tokens, open_nodes = list[str](), list[tuple[int, str]]()
    for node, (parent, is_tip, label, length) in enumerate(nodes):
        if parent < node - 1:
            while open_nodes[-1][0] > parent:
                tokens.append(open_nodes.pop()[1])
            tokens.append(",")
        tokens.append(label + length if is_tip else "(")
        if not is_tip:
            open_nodes.append((node, f"){label}{length}"))
    return "".join([*tokens, *(text for _, text in reversed(open_nodes))])


def _quote_name(name: str) -> str:
    return "'" + name.replace("'", "''") + "'" if _SPECIAL.search(name) else name
