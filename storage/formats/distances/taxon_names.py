"""Reversible escaping of the taxon names that are unsafe in a PHYLIP file.

An escaped name is percent-encoded and ends in a bare ``%``. That is invalid percent-encoding, so
a name such as ``a%20b`` in another program's file is never decoded.
"""

import re
from collections.abc import Iterable
from urllib.parse import unquote

# Whitespace ends a name, R's read.table interprets quotes and "#", and a spreadsheet evaluates
# a cell that starts with an operator, also after splitting the line on commas or semicolons.
_UNSAFE = re.compile(r"""[\s\x00-\x1f'"#]|(?:^|(?<=[,;]))[=+@-]""")
_ESCAPED = re.compile(r"%[0-9A-F]{2}.*%\Z")


def escape_taxon_names(names: Iterable[str]) -> list[str]:
    """Escape the unsafe names, and return the others unchanged.

    >>> escape_taxon_names(["Homo sapiens", "=1+1", "a%20b"])
    ['Homo%20sapiens%', '%3D1+1%', 'a%20b']
    """
    return [_escape_name(name) for name in names]


def unescape_taxon_names(names: Iterable[str]) -> list[str]:
    """Invert ``escape_taxon_names``. A name that it cannot have returned is unchanged."""
    return [_unescape_name(name) if name.endswith("%") else name for name in names]


def _escape_name(name: str) -> str:
    if not _UNSAFE.search(name) and not _ESCAPED.search(name):
        return name
    encoded = _UNSAFE.sub(lambda x: "%" + x[0].encode().hex("%").upper(), name.replace("%", "%25"))
    return encoded + "%"


def _unescape_name(name: str) -> str:
    decoded = unquote(name[:-1])
    return decoded if _escape_name(decoded) == name else name
