"""Gene partitions and excluded sites, from RAxML partition files and NEXUS commands."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ....imputation.errors import InputError, format_names
from ...filesystem.streams import Location, decode_text, open_input
from ..nexus import Block, parse_blocks, parse_options, unquote_token

Partitions = Sequence[tuple[str, str]]  # each partition's name and unparsed site ranges

_UNASSIGNED = "other sites"
_RANGE = re.compile(r"([0-9]{1,15})(?:-([0-9]{1,15}|\.)(?:[\\/]0*([1-9][0-9]{0,14}))?)?")
_TOKEN = re.compile(r"'(?:[^']|'')*'|[,:]|[^\s,:]+")
_PAUP_KEYWORDS = {"constant", "gapped", "missambig", "uninf"}
_MODEL_PATTERNS = {  # the data types and models of RAxML, RAxML-NG and IQ-TREE
    "dna": r"(dna|rna|nt|gtr|hky|jc|k80|k2p|k81|k3p|f81|tn|trn|tpm|tim|tvm|sym)\w*",
    "protein": r"(aa|prot|auto|lg|wag|jtt|dayhoff|dcmut|blosum|vt|pmb|hiv|flu|poisson|stmtrev"
    r"|(mt|cp|rt)[a-z]{3}|q\.)\w*",
}


class SiteSets(NamedTuple):
    partitions: Partitions = ()
    exclusions: Sequence[tuple[bool, str]] = ()  # in order: whether to exclude, and the ranges
    notes: Sequence[str] = ()
    partition_notes: Sequence[str] = ()  # which commands define ``partitions``, if several could
    error: str = ""  # raised unless a partition file overrides these ambiguous partitions
    alphabets: Mapping[str, str] = {}  # by partition name, where its model implies one


def read_partitions(location: Location) -> SiteSets:
    with open_input(location) as data:
        text = decode_text(data)
        if re.search(r"(?im)(^|;)\s*char(set|partition)\s", text):
            sets = parse_site_sets(parse_blocks(f"begin sets;{text}"))
        else:
            lines = enumerate((line.partition("#")[0] for line in text.splitlines()), 1)
            rows = [_parse_raxml_line(line, number) for number, line in lines if line.strip()]
            alphabets = {name: alphabet for name, _, alphabet in rows if alphabet}
            sets = SiteSets([(name, ranges) for name, ranges, _ in rows], alphabets=alphabets)
        if not sets.partitions and not sets.error:
            raise InputError("the file defines no partition")
    return sets


def _parse_raxml_line(line: str, line_number: int) -> tuple[str, str, str]:
    """Return the name, the ranges, and the alphabet of the model, or "" if that is unknown."""
    label, equals, ranges = line.rpartition("=")
    if not equals:
        raise InputError(f"line {line_number}: expected a partition such as 'DNA, gene = 1-600'")
    model, _, name = label.rpartition(",")
    alphabets = (x for x, regex in _MODEL_PATTERNS.items() if re.match(regex, model.strip(), re.I))
    return name.strip(), ranges.rstrip("; \t"), next(alphabets, "")


def compute_excluded_mask(sets: SiteSets, site_count: int) -> np.ndarray:
    mask = np.zeros(site_count, bool)
    for is_excluded, ranges in sets.exclusions:
        if ranges.strip():
            mask[parse_ranges("the list of excluded sites", ranges, site_count, {})] = is_excluded
    if mask.all():
        raise InputError(f"the file excludes all of its {site_count:,} sites")
    return mask


def map_sites_to_genes(partitions: Partitions, site_count: int) -> tuple[np.ndarray, list[str]]:
    """Return each site's gene, and notes on overlaps and unassigned sites.

    A site in several partitions is assigned to the smallest, so codon positions override a gene.
    """
    sites: dict[str, np.ndarray] = {}
    defined: dict[str, np.ndarray] = {}
    for name, ranges in partitions:
        if name in sites:
            raise InputError(f"duplicate partition {name!r}")
        sites[name] = defined[name.lower()] = parse_ranges(name, ranges, site_count, defined)
    genes, overridden, notes = np.full(site_count, _UNASSIGNED, object), set(), []
    for name in sorted(sites, key=lambda name: len(sites[name]))[::-1]:
        overridden |= set(genes[sites[name]]) - {_UNASSIGNED}
        genes[sites[name]] = name
    if overridden:
        names = format_names(name for name in sites if name in overridden)
        notes.append(f"Partitions overlap: smaller ones take the shared sites from {names}.")
    if count := np.count_nonzero(genes == _UNASSIGNED):
        notes.append(f"Sites in no partition, which form a separate one: {count:,}.")
    return genes, notes


def parse_ranges(
    name: str, ranges: str, site_count: int, defined: dict[str, np.ndarray]
) -> np.ndarray:
    """Return the 0-based indices of ``ranges``, which may name ``defined`` in lower case."""
    mask = np.zeros(site_count, bool)
    ranges = re.sub(r"\s*([-\\/])\s*", r"\1", ranges.replace("\u2013", "-"))
    for token in ranges.replace(",", " ").split():
        if match := _RANGE.fullmatch(token):
            first, last = int(match[1]), int((match[2] or match[1]).replace(".", str(site_count)))
            if not 1 <= first <= last <= site_count:
                raise InputError(f"{name!r} has {token}; expected sites from 1 to {site_count:,}")
            mask[first - 1 : last : int(match[3] or 1)] = True
        elif (key := unquote_token(token).lower()) in defined:
            mask[defined[key]] = True
        else:
            raise InputError(f"{name!r} has {token[:40]!r}; expected a range such as 1-600\\3")
    if not mask.any():
        raise InputError(f"{name!r} has no sites")
    return np.flatnonzero(mask)


def parse_site_sets(blocks: Sequence[Block]) -> SiteSets:
    charsets: list[tuple[str, str]] = []
    ranges = {"all": "1-."}  # by lower-case charset name
    schemes: dict[str, list[str]] = {}
    exclusions: list[tuple[bool, str]] = []
    eliminated, notes, selected = [], [], None
    for block, command, tokens in ((x.name, *entry) for x in blocks for entry in x.commands):
        if command == "charset":
            name, _, body = _split_definition(command, tokens)
            ranges[name.lower()] = _expand_charsets(body, ranges)
            charsets.append((name, ranges[name.lower()]))
        elif command == "charpartition" or (block, command) == ("mrbayes", "partition"):
            name, is_default, body = _split_definition(command, tokens)
            # MrBayes starts with the subset count, and does not label the subsets.
            schemes[name.lower()] = body if command == "charpartition" else body[2:]
            selected = name.lower() if is_default else selected
        elif (block, command) == ("mrbayes", "set"):
            selected = parse_options(tokens).get("partition", selected)
        elif command == "exset" and (exset := _split_definition(command, tokens))[1]:
            exclusions = [(True, _expand_charsets(exset[2], ranges))]
        elif command == "eliminate":
            eliminated.append((True, " ".join(tokens)))
        elif command in ("exclude", "include") and block in ("mrbayes", "paup"):
            text, only_count = re.subn(r"(?i)/\s*only\b", "", " ".join(tokens))
            if _PAUP_KEYWORDS & set(text.lower().split()):
                notes.append(f"The command '{command} {text}' is not applied.")
                continue
            exclusions += [(command == "include", "1-.")] * only_count
            exclusions += [(command == "exclude", _expand_charsets(_TOKEN.findall(text), ranges))]
        elif command == "delete" and block in ("mrbayes", "paup"):
            notes.append("The command 'delete' is not applied: all taxa are read.")
    sets = SiteSets(charsets, exclusions + eliminated, notes)
    if selected not in schemes and len(schemes) == 1:
        (selected,) = schemes
    if selected in schemes:
        subsets = list(_iter_subsets(schemes[selected], ranges))
        note = f"The genes are the subsets of the partition {selected!r}."
        return sets._replace(partitions=subsets, partition_notes=[note])
    if schemes and charsets:
        note = f"The genes are the charsets, since none of {format_names(schemes)} is selected."
        return sets._replace(partition_notes=[note])
    error = (
        f"ambiguous CHARPARTITIONs {format_names(schemes)}; select one with *, or pass --partitions"
    )
    return sets._replace(error=error) if schemes else sets


def _split_definition(command: str, tokens: list[str]) -> tuple[str, bool, list[str]]:
    """Split ``* name (options) = body`` into the name, whether it has the *, and the body."""
    label, equals, body = " ".join(tokens).rpartition("=")
    if not equals:
        raise InputError(f"the {command} {body[:40]!r} has no =")
    name = re.sub(r"\s\([^()']*\)\s*$", "", label).strip("* ")
    # IQ-TREE adds a data type, and model parameters and rates in braces.
    body = re.sub(r"(?i)^\s*(DNA|AA)\s*,|\{[^{}]*\}", "", body)
    return unquote_token(name), label.startswith("*"), _TOKEN.findall(body)


def _expand_charsets(tokens: list[str], ranges: dict[str, str]) -> str:
    return " ".join(x if x.isdigit() else ranges.get(unquote_token(x).lower(), x) for x in tokens)


def _iter_subsets(tokens: list[str], ranges: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Yield each ``label: body``. IQ-TREE's labels are models, so a single charset is the name."""
    subsets: list[tuple[str, list[str]]] = []
    for index, token in enumerate(tokens):
        if tokens[index + 1 : index + 2] == [":"]:
            subsets.append((unquote_token(token), []))
        elif not subsets or (token == "," and ":" not in tokens):
            subsets.append(("", [token] * (token != ",")))
        elif token not in (",", ":"):
            subsets[-1][1].append(token)
    labels = [label for label, _ in subsets]
    for label, body in subsets:
        text = unquote_token(" ".join(body))
        if text.lower() != "remainder":  # Unassigned sites form a partition anyway.
            is_charset = text != "all" and text.lower() in ranges
            use_label = label and labels.count(label) == 1 and not is_charset
            yield label if use_label else text, _expand_charsets(body, ranges)
