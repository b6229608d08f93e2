"""The DATA or CHARACTERS block of a NEXUS file, with its site sets."""

import re

import numpy as np

from ....imputation.errors import InputError
from ..nexus import parse_blocks, select_matrix_block, unquote_token
from .base import RawAlignment, Records
from .partitions import parse_ranges, parse_site_sets

_ALPHABETS = {"dna": "dna", "rna": "dna", "nucleotide": "dna", "protein": "protein"}
_MULTISTATE = re.compile(r"\{[^{}]*\}|\([^()]*\)")


def can_read(head: bytes, data: bytes) -> bool:
    if head[:6].lower() != b"#nexus" or re.search(rb"(?i)begin\s+distances\b", data[: 2**20]):
        return False
    blocks = set(re.findall(rb"begin\s+(\w+)", data.replace(b"\0", b"").lower()))
    return bool(blocks & {b"data", b"characters"}) and b"distances" not in blocks


def read_sequences(text: str) -> RawAlignment:
    block = select_matrix_block(blocks := parse_blocks(text), "data", "characters")
    options, datatype = block.options, block.options.get("datatype", "").partition("(")[0]
    if datatype not in ("", "mixed", *_ALPHABETS):
        raise InputError(f"DATATYPE is {datatype}; expected DNA, RNA, PROTEIN or MIXED")
    if block.get_flag("transpose"):
        raise InputError("TRANSPOSE is not supported; save the matrix with a taxon on each row")
    if not re.fullmatch(r"[0-9]{1,15}", options.get("nchar", "")):
        raise InputError("NCHAR, the number of sites, is missing or invalid")
    site_count = int(options["nchar"])
    if block.get_flag("interleave"):
        records = [(x, _MULTISTATE.sub("?", "".join(y))) for x, y in block.join_interleaved_rows()]
    else:
        records = _parse_sequential(block.tokens, site_count)
    for name, sequence in records:
        if len(sequence) != site_count:
            raise InputError(f"{name!r} has {len(sequence):,} sites, but NCHAR is {site_count:,}")
    if options.get("ntax", str(len(records))).lstrip("0") != str(len(records)):
        raise InputError(f"the matrix has {len(records)} taxa, but NTAX is {options['ntax']}")
    records = _replace_symbols(records, options)
    raw = RawAlignment(records, _ALPHABETS.get(datatype), parse_site_sets(blocks))
    if datatype != "mixed":
        return raw
    tokens = [token for x in blocks if x.get_tokens("matrix") for token in x.get_tokens("format")]
    return raw._replace(is_protein=_parse_mixed_datatype(" ".join(tokens).lower(), site_count))


def _parse_mixed_datatype(text: str, site_count: int) -> np.ndarray:
    """Return which sites are protein, from MrBayes's ``mixed(dna:1-600,protein:601-800)``."""
    match = re.search(r"\bmixed\s*\(([^()]*)\)", text)
    prefix, *fields = re.split(r"([a-z]+)\s*:", match[1] if match else "")
    if prefix.strip() or not fields:
        raise InputError("DATATYPE is MIXED without types; expected MIXED(DNA:1-60,PROTEIN:61-80)")
    masks = {alphabet: np.zeros(site_count, bool) for alphabet in ("dna", "protein")}
    for datatype, ranges in zip(fields[::2], fields[1::2], strict=True):
        if datatype not in _ALPHABETS:
            raise InputError(f"DATATYPE MIXED includes {datatype}; expected DNA, RNA or PROTEIN")
        masks[_ALPHABETS[datatype]][parse_ranges(datatype, ranges, site_count, {})] = True
    if len(invalid := np.flatnonzero(masks["dna"] == masks["protein"])):
        raise InputError(f"DATATYPE MIXED must give site {invalid[0] + 1:,} exactly one type")
    return masks["protein"]


def _parse_sequential(tokens: list[str], site_count: int) -> Records:
    records, remaining = [], (token for token in tokens if token != "\n")
    for name in remaining:
        segments, length = [], 0
        while length < site_count and (token := next(remaining, "")):
            while token.count("{") + token.count("(") > token.count("}") + token.count(")"):
                token += next(remaining, ")")  # as in {A G}
            segments.append(_MULTISTATE.sub("?", token))
            length += len(segments[-1])
        records.append((unquote_token(name), "".join(segments)))
    return records


def _replace_symbols(records: Records, options: dict[str, str]) -> Records:
    """Replace the file's GAP and MISSING symbols with "-", and expand its MATCHCHAR."""
    gap, missing, match = (options.get(x, "")[:1].upper() for x in ("gap", "missing", "matchchar"))
    translation = dict.fromkeys(map(ord, gap + missing), "-")
    records = [(name, sequence.upper().translate(translation)) for name, sequence in records]
    if not match or not any(match in sequence for _, sequence in records):
        return records
    residues = np.array([sequence for _, sequence in records])
    codes = residues.view(np.uint32).reshape(len(records), -1)
    np.copyto(codes, codes[0].copy(), where=codes == ord(match[0]))
    return [(name, row) for (name, _), row in zip(records, residues.tolist(), strict=True)]
