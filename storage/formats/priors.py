"""Read tables of names: protein interactions, miRNA targets and sample sheets."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePosixPath

import pandas as pd

from ...imputation.errors import InputError, format_names
from ...imputation.schema import CONFIDENT_SCORE
from ..filesystem.streams import Location, open_input, redact_url, resolve_filesystem
from ..tables.delimited import DelimitedTable, unescape_formula
from ..tables.number_parsing import is_numeric, parse_strict_numbers

# By output column, the accepted column names, in lower case and without punctuation.
ColumnAliases = dict[str, str]
_EDGE = {"a": "protein1|node1|gene1|genea", "b": "protein2|node2|gene2|geneb"}
_SCORE = {"score": "combinedscore|score"}
_PROTEIN_INFO = {"id": "stringproteinid|proteinexternalid", "name": "preferredname"}
_GENE = {"gene": "targetgene|genesymbol|targetsymbol|gene|mrna|target"}
_TARGET = {"mirna": "mirna|mirnaid|mirnaname|maturemirnaid|representativemirna", **_GENE}
_EVIDENCE = {"support": "supporttype", "origin": "speciesmirna", "host": "speciestargetgene"}
_FAMILY = {"family": "mirfamily", "species": "speciesid"}
_FAMILY_INFO = {**_FAMILY, "mirna": "mirbaseid"}


def read_prior(location: Location, *companions: Location) -> pd.DataFrame:
    r"""Read the high-confidence edges of a STRING file, or of any table of two names and a score.

    Parameters
    ----------
    location
        A path or an fsspec URL.
    *companions
        STRING's protein.info, which maps ids to symbols. Default: the one in the same directory.

    Returns
    -------
    pandas.DataFrame
        The columns ``a``, ``b`` and, if the file has one, ``score``, which is in (0.9, 1].

    Examples
    --------
    >>> import fsspec
    >>> fsspec.filesystem("memory").pipe("links.csv", b"TP53,MDM2,950\nTP53,MYC,400")
    >>> read_prior("memory://links.csv").values.tolist()
    [['TP53', 'MDM2', 0.95]]
    """
    location, info = _read_companion([location, *companions], _PROTEIN_INFO, "*protein.info*")
    with open_input(location) as data:
        edges = _read_pairs(DelimitedTable(data), _EDGE, _SCORE)
        if "score" in edges:
            if not edges["score"].between(0, 1000).all():
                raise InputError("each edge needs a score, from 0 to 1 or from 0 to 1000")
            edges["score"] /= 1000 if edges["score"].max() > 1 else 1
            edges = edges[edges["score"] > CONFIDENT_SCORE]
    # STRING prefixes each id with the species' taxonomy id, which a layer's features lack.
    frames = [edges.replace(dict.fromkeys(_EDGE, r"^\d+\.(?=\D)"), "", regex=True)]
    if info is not None:
        symbols = dict(zip(info["id"], info["name"], strict=True))
        frames.append(edges.assign(a=edges["a"].map(symbols), b=edges["b"].map(symbols)).dropna())
    return pd.concat(frames[::-1], ignore_index=True)


def read_targets(location: Location, *companions: Location) -> pd.DataFrame:
    r"""Read miRNA-target pairs from miRTarBase, TargetScan or any table of two names.

    Parameters
    ----------
    location
        A path or an fsspec URL.
    *companions
        TargetScan's miR_Family_Info.txt. Default: the one in the same directory.

    Returns
    -------
    pandas.DataFrame
        The columns ``mirna`` and ``gene``, without duplicate rows.

    Examples
    --------
    >>> import fsspec
    >>> fsspec.filesystem("memory").pipe("targets.csv", b"miRNA,Target Gene\nmiR-21,PTEN")
    >>> read_targets("memory://targets.csv").values.tolist()
    [['miR-21', 'PTEN']]
    """
    location, info = _read_companion([location, *companions], _FAMILY_INFO, "miR_Family_Info*")
    with open_input(location) as data:
        table = DelimitedTable(data)
        if (pairs := _read_named_columns(table, _FAMILY | _GENE)) is None:
            pairs = _read_pairs(table, _TARGET, _EVIDENCE)
        elif info is None:
            raise InputError("TargetScan lists miRNA families; also pass its miR_Family_Info.txt")
        else:
            pairs = pairs.drop_duplicates().merge(info, on=list(_FAMILY))
    if "support" in pairs:
        pairs = pairs[~pairs["support"].str.lower().str.startswith("non-functional")]
    if "origin" in pairs and "host" in pairs:  # Drop cross-species pairs, except viral miRNAs.
        origin, host = pairs["origin"].str.lower(), pairs["host"].str.lower()
        pairs = pairs[(origin == host) | ~origin.isin(host.unique())]
    return pairs[["mirna", "gene"]].drop_duplicates(ignore_index=True)


def read_sample_sheet(location: Location) -> pd.DataFrame:
    r"""Read a table that has a row for each sample, with its name in each layer.

    Parameters
    ----------
    location
        A path or an fsspec URL.

    Returns
    -------
    pandas.DataFrame
        A column for each layer. An empty cell or NA is NaN: the layer lacks that sample.

    Examples
    --------
    >>> import fsspec
    >>> fsspec.filesystem("memory").pipe("samples.csv", b"mrna,mirna\nR1,M1\nR2,NA")
    >>> read_sample_sheet("memory://samples.csv").to_dict("list")
    {'mrna': ['R1', 'R2'], 'mirna': ['M1', nan]}
    """
    with open_input(location) as data:
        table = DelimitedTable(data, is_text=True)
        header = table.header
        columns, _ = table.read_text_columns(header.line, range(header.width))
    cells = ([unescape_formula(cell) for cell in column.to_pylist()] for column in columns)
    sheet = pd.DataFrame(zip(*cells, strict=True), columns=header.cells[: header.width])
    return sheet.mask(sheet.isin(["", "NA"]))


def _read_companion(
    locations: Sequence[Location], columns: ColumnAliases, pattern: str
) -> tuple[Location, pd.DataFrame | None]:
    """Return the main file's location, and the table of the file that has ``columns``."""
    if len(locations) == 1 and "://" not in redact_url(locations[0]):
        with suppress(OSError):
            filesystem, path = resolve_filesystem(locations[0])
            species_prefix = "".join(re.findall(r"^\d+\.", PurePosixPath(path).name))
            siblings = set(filesystem.ls(PurePosixPath(path).parent)) - {path}
            matches = [x for x in siblings if PurePosixPath(x).match(species_prefix + pattern)]
            locations = [*locations, *sorted(matches)[-1:]]
    if len(locations) == 1:
        return locations[0], None
    for main, companion in (locations, locations[::-1]) if len(locations) == 2 else ():
        with open_input(companion) as data:
            if (frame := _read_named_columns(DelimitedTable(data), columns)) is not None:
                return main, frame
    file_names = format_names(map(redact_url, locations))
    raise InputError(f"{file_names}: expected a table and at most one {pattern}")


def _read_pairs(
    table: DelimitedTable, required: ColumnAliases, optional: ColumnAliases
) -> pd.DataFrame:
    """Select the columns by name if the header matches, and otherwise by position."""
    if (pairs := _read_named_columns(table, required, optional)) is not None:
        return pairs
    if (header := table.header).width < 2:
        raise InputError(f"line {header.line} has 1 column; expected a pair of names")
    rows = [header, *table.read_first_rows(header.line, 1)]
    start = int(not header.cells[0] and header.width > 2)  # Skip the index of pandas or R.
    has_score = [row.width > start + 2 and is_numeric(row.cells[start + 2]) for row in rows]
    keys = [*required, *["score"] * ("score" in optional and has_score[-1])]
    # Only scores reveal a header. Without them it is read as a pair, which matches no feature.
    header_line = header.line - (has_score[0] or not has_score[-1])
    return _read_columns(table, header_line, {key: i for i, key in enumerate(keys, start)})


def _read_named_columns(
    table: DelimitedTable, required: ColumnAliases, optional: ColumnAliases | None = None
) -> pd.DataFrame | None:
    for header in (table.header, *table.head[:5]):
        names = header.normalised_cells
        indices = {
            key: names.index(matches[0])
            for key, aliases in (required | (optional or {})).items()
            if (matches := [alias for alias in aliases.split("|") if alias in names])
        }
        if required.keys() <= indices.keys():
            return _read_columns(table, header.line, indices)
    return None


def _read_columns(table: DelimitedTable, header_line: int, indices: dict[str, int]) -> pd.DataFrame:
    arrays, get_line = table.read_text_columns(header_line, list(indices.values()))
    columns = dict(zip(indices, arrays, strict=True))
    scores = columns.pop("score", None)
    frame = pd.DataFrame({key: pd.arrays.ArrowStringArray(cells) for key, cells in columns.items()})
    if scores is not None:
        frame["score"] = parse_strict_numbers(scores, lambda row: f"line {get_line(row)}")
    return frame
