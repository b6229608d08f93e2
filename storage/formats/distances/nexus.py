"""The DISTANCES block of a NEXUS file."""

import re
from contextlib import suppress
from itertools import islice

import pyarrow as pa

from ....imputation.errors import InputError, check_choice
from ....imputation.schema import check_taxon_count
from ...tables.delimited import DelimitedTable
from ...tables.scanning import Syntax, scan_lines
from ..nexus import MatrixBlock, parse_blocks, select_matrix_block, unquote_token
from .base import RawMatrix, TriangleLayout, parse_values

_PLACEHOLDER = "\0"  # No text file has this character.


def can_read(table: DelimitedTable) -> bool:
    return bool(re.match(r"(?i)\s*#nexus\b", table.leading_text))


def read_matrix(table: DelimitedTable) -> RawMatrix:
    with suppress(InputError):
        if matrix := _scan_matrix(table.utf8):
            return matrix
    block = select_matrix_block(parse_blocks(table.text), "distances")
    layout, taxon_count = _read_layout(block)
    lengths = layout.get_row_lengths(taxon_count)
    rows = _split_rows(block, lengths)
    if len(rows) != taxon_count:
        raise InputError(f"the matrix has {len(rows)} taxa, but NTAX is {taxon_count}")
    for (name, cells), length in zip(rows, lengths, strict=True):
        if len(cells) != length:
            raise InputError(f"{name!r} has {len(cells)} distances; expected {length}")
    taxa = [name for name, _ in rows]
    flattened = pa.array([cell for _, cells in rows for cell in cells], pa.large_string())
    values = parse_values([flattened], layout, taxa, missing=[block.options.get("missing", "?")])
    return RawMatrix(taxa, values, f"NEXUS {layout}", measure="distance")


def _read_layout(block: MatrixBlock) -> tuple[TriangleLayout, int]:
    """Also return the number of taxa."""
    triangle = block.options.get("triangle", "lower")
    check_choice("TRIANGLE", triangle, ("lower", "upper", "both"))
    ntax = block.options.get("ntax", str(len(block.taxon_labels)))
    if not re.fullmatch(r"0*[1-9][0-9]{0,14}", ntax):
        raise InputError("the number of taxa is missing or invalid; expected NTAX or TAXLABELS")
    check_taxon_count(taxon_count := int(ntax))
    return TriangleLayout(triangle, block.get_flag("diagonal", default=True)), taxon_count


def _scan_matrix(data: bytes) -> RawMatrix | None:
    """Fast path: each line of MATRIX is a whole row. Only the other commands are tokenised."""
    if not (command := re.search(rb"(?i)\bmatrix[ \t]*[\r\n]", data)):
        return None
    if (end := data.find(b";", command.end())) < 0:
        return None
    span = slice(command.end(), end)
    text = f"{data[: span.start].decode()}{_PLACEHOLDER}{data[span.stop :].decode()}"
    block = select_matrix_block(parse_blocks(text), "distances")
    if "".join(block.tokens).strip() != _PLACEHOLDER or block.get_flag("interleave"):
        return None
    layout, taxon_count = _read_layout(block)
    has_labels, missing = block.get_flag("labels", default=True), block.options.get("missing", "?")
    syntax = Syntax(quote="'", has_comments=True, missing=[missing])
    if not (lines := scan_lines(data, span, syntax, [has_labels, False], taxon_count**2)):
        return None
    taxa = lines.strings.to_pylist() if has_labels else block.taxon_labels
    cell_counts = [length + has_labels for length in layout.get_row_lengths(taxon_count)]
    is_regular = lines.cell_counts.tolist() == list(filter(None, cell_counts))
    if not is_regular or len(taxa) != taxon_count or re.search(r"[\[\]=]|[^\S ]", "".join(taxa)):
        return None
    values = layout.fill_matrix([lines.numbers], taxon_count)
    return RawMatrix(taxa, values, f"NEXUS {layout}", measure="distance")


def _split_rows(block: MatrixBlock, lengths: list[int]) -> list[tuple[str, list[str]]]:
    has_labels, labels = block.get_flag("labels", default=True), block.taxon_labels
    if not has_labels and len(labels) != len(lengths):
        raise InputError(f"a NOLABELS matrix needs {len(lengths)} TAXLABELS; got {len(labels)}")
    if block.get_flag("interleave"):
        if not has_labels:
            raise InputError("an interleaved matrix needs labels to assign its lines to taxa")
        return block.join_interleaved_rows()
    tokens = [token for token in block.tokens if token != "\n"]
    if len(tokens) != (expected := sum(lengths) + has_labels * len(lengths)):
        raise InputError(
            f"the matrix has {len(tokens)} entries; expected {expected} for {len(lengths)} taxa "
            "with its TRIANGLE, DIAGONAL and LABELS settings"
        )
    remaining = iter(tokens)
    names = map(unquote_token, remaining) if has_labels else iter(labels)
    return [(next(names), list(islice(remaining, length))) for length in lengths]
