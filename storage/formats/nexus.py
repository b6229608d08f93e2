"""Parse a NEXUS file into blocks and commands."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ...imputation.errors import InputError

_TOKEN = re.compile(r"'(?:[^']|'')*+'|[\[\];=\n]|[^\s\[\];=]+")
_BRACKET = re.compile(r"[\[\]]")


class Block(NamedTuple):
    name: str
    commands: list[tuple[str, list[str]]]  # in file order; MATRIX keeps its newline tokens

    def get_tokens(self, command: str) -> list[str]:
        return [token for name, tokens in self.commands if name == command for token in tokens]


class MatrixBlock(NamedTuple):
    """A block with a MATRIX command, including what it inherits from the TAXA block."""

    options: dict[str, str]  # of DIMENSIONS and FORMAT
    taxon_labels: list[str]
    tokens: list[str]  # of MATRIX

    def get_flag(self, name: str, *, default: bool = False) -> bool:
        if f"no{name}" in self.options:
            return False
        return self.options[name] not in ("no", "false") if name in self.options else default

    def join_interleaved_rows(self) -> list[tuple[str, list[str]]]:
        rows: dict[str, list[str]] = {}
        row = None
        for token in self.tokens:
            if token == "\n":
                row = None
            elif row is None:
                row = rows.setdefault(unquote_token(token), [])
            else:
                row.append(token)
        return list(rows.items())


def _iter_tokens(text: str) -> Iterator[str]:
    """Yield words, quoted words, ``;``, ``=`` and newlines. Skip comments, which may nest."""
    text, position = re.sub(r"\r\n?", "\n", text), 0
    while token := _TOKEN.search(text, position):
        position, depth = token.end(), int(token[0] == "[")
        if not depth:
            yield token[0]
        while depth:
            if not (bracket := _BRACKET.search(text, position)):
                raise InputError(f"line {text.count(chr(10), 0, token.end()) + 1}: unclosed [")
            position, depth = bracket.end(), depth + (1 if bracket[0] == "[" else -1)


def parse_blocks(text: str) -> list[Block]:
    blocks = [Block("", [])]  # collects any commands before the first BEGIN
    command, arguments = None, list[str]()
    for token in _iter_tokens(text):
        if token == ";":
            command = None
        elif command is None:
            if token != "\n" and token.lower() != "#nexus":
                command, arguments = token.lower(), []
                blocks[-1].commands.append((command, arguments))
        elif command == "begin" and token != "\n":
            blocks.append(Block(token.lower(), []))
        elif token != "\n" or command == "matrix":
            arguments.append(token)
    return blocks[1:]


def select_matrix_block(blocks: list[Block], *names: str) -> MatrixBlock:
    """Return the only block that has one of ``names``."""
    matches = [block for block in blocks if block.name in names]
    if (count := len(matches)) != 1:
        raise InputError(f"the file has {count} {'/'.join(names).upper()} blocks; expected 1")
    block, taxa = matches[0], next((x for x in blocks if x.name == "taxa"), Block("taxa", []))
    dimensions = taxa.get_tokens("dimensions") + block.get_tokens("dimensions")
    options = parse_options(dimensions + block.get_tokens("format"))
    labels = block.get_tokens("taxlabels") or taxa.get_tokens("taxlabels")
    return MatrixBlock(options, list(map(unquote_token, labels)), block.get_tokens("matrix"))


def parse_options(tokens: list[str]) -> dict[str, str]:
    pairs = re.findall(r"([^\s=]+)(?: = (\S+))?", " ".join(tokens).lower())
    return {key: value.strip("'\"") for key, value in pairs}


def unquote_token(text: str) -> str:
    return text[1:-1].replace("''", "'") if len(text) > 1 and text[0] == text[-1] == "'" else text
