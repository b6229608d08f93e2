"""MEGA distance files: commands, then all taxon names, then an unlabelled triangle."""

import re
from contextlib import suppress
from math import comb

import pyarrow as pa

from ....imputation.errors import InputError, check_choice
from ....imputation.schema import check_taxon_count
from ...tables.delimited import DelimitedTable
from ...tables.scanning import Syntax, scan_lines
from .base import RawMatrix, TriangleLayout, parse_values

_TRIANGLES = {"lowerleft": "lower", "upperright": "upper"}
_PLACEHOLDER = "0"  # for the cells, to verify that no command or comment extends over them
_MODEL = re.compile(
    r"(?im)^\s*(?:model/method|distance method|model) *[-=:]+ *(?:(?:nucleotide|amino)[a-z ]*:)?"
    r"([^\[\r\n]+)"
)


def can_read(table: DelimitedTable) -> bool:
    return bool(re.match(r"(?i)\s*#mega\b", table.leading_text))


def read_matrix(table: DelimitedTable) -> RawMatrix:
    with suppress(InputError):
        if matrix := _scan_matrix(table.utf8):
            return matrix
    taxa, layout, cells = _split_text(table.text)
    if len(cells) != (pair_count := comb(len(taxa), 2)):
        hint = "; export them without standard errors" * (len(cells) == 2 * pair_count)
        raise InputError(f"{len(taxa)} taxa need {pair_count} distances; got {len(cells)}{hint}")
    values = parse_values([pa.array(cells, pa.large_string())], layout, taxa)
    model = _find_model(table.text)
    return RawMatrix(taxa, values, f"MEGA {layout}", measure="distance", value_name=model)


def _scan_matrix(data: bytes) -> RawMatrix | None:
    """Fast path: plain numbers follow the last taxon's line, and are not split into strings."""
    start = data.find(b"\n", data.rfind(b"#")) + 1
    header = data[:start].decode()
    taxa, layout, cells = _split_text(header + _PLACEHOLDER)
    span, pair_count = slice(start, None), comb(len(taxa), 2)
    lines = scan_lines(data, span, Syntax(has_comments=True), [False], pair_count)
    if cells != [_PLACEHOLDER] or not lines or len(lines.numbers) != pair_count:
        return None
    values, model = layout.fill_matrix([lines.numbers], len(taxa)), _find_model(header)
    return RawMatrix(taxa, values, f"MEGA {layout}", measure="distance", value_name=model)


def _split_text(text: str) -> tuple[list[str], TriangleLayout, list[str]]:
    """Return the taxa, the layout and the cells."""
    # Brackets enclose row numbers and, in exports, standard errors.
    text = re.sub(r"\[[^\[\]]*\]", " ", re.sub(r"\r\n?", "\n", text))
    commands = " ".join(re.findall(r"(?im)^[ \t]*!format([^;!]*)", text)).lower()
    options = dict(re.findall(r"\b(\w+) *= *([^\s=]+)", commands))
    if options.get("datatype", "distance") != "distance":
        raise InputError(f"DataType is {options['datatype']}; expected distance")
    check_choice("DataFormat", data_format := options.get("dataformat", "lowerleft"), _TRIANGLES)
    text = re.sub(r"(?im)\A\s*#mega|^[ \t]*![^;]*;?", "", text)
    if not (labels := list(re.finditer(r"(?m)^[ \t]*#(.+)", text))):
        raise InputError("the file has no taxon names; expected lines that start with #")
    taxa = [label[1].strip() for label in labels]
    check_taxon_count(len(taxa))
    if options.get("ntaxa", str(len(taxa))) != str(len(taxa)):
        raise InputError(f"the file has {len(taxa)} taxa, but NTaxa is {options['ntaxa']}")
    return taxa, TriangleLayout(_TRIANGLES[data_format], False), text[labels[-1].end() :].split()


def _find_model(text: str) -> str:
    """Return the substitution model that the description states, or an empty string."""
    description = re.search(r"(?i)!description[^;]*", text)
    if not description or "s/v" in description[0]:  # transition/transversion ratios
        return ""
    return match[1] if (match := _MODEL.search(description[0])) else ""
