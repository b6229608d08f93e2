"""Read gene trees: one Newick or NEXUS file, or a directory of such files."""

import re
from collections import Counter
from contextlib import suppress

import xarray as xr

from ...imputation.errors import InputError, format_names, prefix_errors
from ...imputation.gene_tree_schema import (
    RawTree,
    build_gene_trees,
    name_trees,
    parse_newick_trees,
    remove_comments,
)
from ..filesystem import streams
from ..filesystem.streams import EmptyFileError, Location, decode_text, redact_url
from .alignments import GENE_FILE, is_directory
from .nexus import unquote_token
from .plugins import SNIFF_BYTES

_COMPRESSION = r"(\.(gz|bz2|xz|zip))?"
# In order of preference, where a gene has several files. IQ-TREE and RAxML write more than one.
_TREE_FILES = [
    re.compile(rf"(?i)(?!\.|~\$){pattern}{_COMPRESSION}")
    for pattern in (
        r"(.+)\.(treefile|raxml\.support)",
        r"RAxML_bipartitions\.(.+)",
        r"(.+)\.(contree|raxml\.bestTree)",
        r"RAxML_bestTree\.(.+)",
        r"(.+?)(\.(nwk|newick|nw|nh|nhx|tre|tree|trees)|_phyml_tree(\.txt)?|_tree\.txt)",
    )
]
_NEWICK_START = re.compile(rb"(\[[^]]*]\s*)*+\([^)]*[(,]")
_TREES_BLOCK = re.compile(rb"(?i)begin\s+trees\s*;")
_MATRIX_BLOCK = re.compile(rb"(?i)begin\s+(data|characters|distances)\s*;")
_WORD = r"'(?:[^']|'')*+'|[^\s,;=]+"
_COMMAND = re.compile(r"\s*(\w*)((?:(?<![\w.])'(?:[^']|'')*+'|[^;])*+);?")


def read_gene_trees(location: Location) -> xr.Dataset:
    """Read gene trees in Newick, or in a NEXUS trees block. Underscores are preserved.

    Trees may be rooted, and may have polytomies, branch lengths, support labels and comments.

    Parameters
    ----------
    location
        A path or an fsspec URL: a file with many trees, or a directory of tree files.

    Returns
    -------
    xarray.Dataset
        The input of ``impute_gene_trees``: the coordinates ``taxon`` and ``gene``, and the nodes
        of all trees in preorder. The attribute ``notes`` lists the files that were skipped.

    Examples
    --------
    >>> import fsspec
    >>> fsspec.filesystem("memory").pipe("genes.nwk", b"((a,b),c,d); ((a,b)95,c,e);")
    >>> trees = read_gene_trees("memory://genes.nwk")
    >>> trees.sizes["gene"], trees["taxon"].values.tolist()
    (2, ['a', 'b', 'c', 'd', 'e'])
    """
    if is_directory(location):
        return _read_directory(location)
    with streams.open_input(location) as data:
        return parse_gene_trees(data)


def parse_gene_trees(data: bytes) -> xr.Dataset:
    """Return the result of ``read_gene_trees`` for the content of one file."""
    format, trees = _parse_file(data)
    return build_gene_trees(trees).assign_attrs(format=f"gene trees in {format}", notes=[])


def is_gene_tree_data(data: bytes) -> bool:
    """Test whether a file is Newick, or NEXUS with trees and no alignment or distances."""
    # The patterns match only ASCII, to which UTF-16 reduces without its NUL bytes.
    head = data[:SNIFF_BYTES].replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    if head[:6].upper() != b"#NEXUS":
        return bool(_NEWICK_START.match(head))
    data = data.replace(b"\0", b"")
    return not _MATRIX_BLOCK.search(data) and bool(_TREES_BLOCK.search(data))


def is_gene_tree_directory(location: Location) -> bool:
    """Test whether a directory has more tree files than alignments, judging by their names."""
    names = _list_names(location)
    tree_files = _select_tree_files(names)
    alignment_count = sum(
        bool(GENE_FILE.fullmatch(name)) and ".uniqueseq." not in name for name in names
    )
    return len(tree_files) > alignment_count


def _parse_file(data: bytes) -> tuple[str, dict[str, RawTree]]:
    text = decode_text(data).strip()
    if text[:6].upper() == "#NEXUS":
        return "NEXUS", _parse_nexus(text[6:])
    if not (trees := parse_newick_trees(text)):
        raise EmptyFileError("the file has no tree")
    return "Newick", name_trees(trees)


def _parse_nexus(text: str) -> dict[str, RawTree]:
    """``nexus.parse_blocks`` is not used, since it splits a tree at its spaces and comments."""
    block, translation, taxon_numbers, trees = "", dict[str, str](), dict[str, str](), []
    for command, arguments in _COMMAND.findall(remove_comments(text)):
        if (command := command.lower()) == "begin":
            block, translation = arguments.strip().lower(), taxon_numbers
        elif command in ("taxlabels", "translate"):
            words = list(map(unquote_token, re.findall(_WORD, arguments)))
            if command == "taxlabels":  # A tip is a label, or else the number of a label.
                taxon_numbers = {str(number): x for number, x in enumerate(words, 1)}
                taxon_numbers |= {x: x for x in words}
            elif len(words) % 2:
                raise InputError(f"TRANSLATE must list pairs; got {len(words)} words")
            else:
                translation = dict(zip(words[::2], words[1::2], strict=True))
        elif block == "trees" and command in ("tree", "utree"):
            if not (match := re.match(rf"(?s)[\s*]*({_WORD})\s*=\s*(\(.*)", arguments)):
                raise InputError(f"expected TREE name = (...); got {arguments.strip()[:20]!r}")
            with prefix_errors(name := unquote_token(match[1])):
                trees += [(name, _translate(x, translation)) for x in parse_newick_trees(match[2])]
    if not trees:
        raise InputError("the NEXUS file has no tree in a TREES block")
    return dict(trees) if len(dict(trees)) == len(trees) else name_trees(x for _, x in trees)


def _translate(tree: RawTree, translation: dict[str, str]) -> RawTree:
    internal = set(tree.parents)
    labels = [x if i in internal else translation.get(x, x) for i, x in enumerate(tree.labels)]
    return tree._replace(labels=labels)


def _list_names(location: Location) -> list[str]:
    with prefix_errors(redact_url(location)), streams.wrap_parse_errors("a directory"):
        filesystem, path = streams.resolve_filesystem(location)
        return sorted(x.rstrip("/").rpartition("/")[2] for x in filesystem.ls(path, detail=False))


def _select_tree_files(names: list[str]) -> dict[str, str]:
    """Return each gene's file name."""
    files: dict[str, str] = {}
    for pattern in _TREE_FILES:
        for match in filter(None, map(pattern.fullmatch, names)):
            files.setdefault(match[1], match[0])
    return dict(sorted(files.items()))


def _read_directory(location: Location) -> xr.Dataset:
    names, trees, tree_counts = _list_names(location), dict[str, RawTree](), Counter[str]()
    for gene, name in (files := _select_tree_files(names)).items():
        url = f"{str(location).rstrip('/')}/{name}"
        stream = streams.open_input_chunks(url, streams.MAX_IN_MEMORY_BYTES)
        with stream as chunks, suppress(EmptyFileError):  # A failed run leaves an empty file.
            parsed = _parse_file(streams.join_chunks(chunks))[1]
            trees |= {f"{gene}, {x}" if len(parsed) > 1 else gene: y for x, y in parsed.items()}
            tree_counts[name] = len(parsed)
    with prefix_errors(redact_url(location)):
        if not trees:
            raise InputError("the directory has no tree file, such as .nwk, .tre or .treefile")
        result = build_gene_trees(trees)
    selected = set(files.values())
    listed = {
        "Skipped files that are not a gene's tree": [
            name for name in names if name not in selected and not name.startswith(".")
        ],
        "Skipped empty files": [name for name in files.values() if name not in tree_counts],
        "Files with several trees, each read as a gene": [
            x for x, n in tree_counts.items() if n > 1
        ],
    }
    notes = [f"{kind}: {format_names(x, 10)}." for kind, x in listed.items() if x]
    return result.assign_attrs(format="a directory of gene trees", notes=notes)
