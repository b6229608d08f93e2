"""Select and run the ``FileFormat`` plugins of an entry point group."""

from io import BytesIO
from typing import TypeVar

from ...imputation.plugins import load_plugins
from ..extension import FileFormat
from ..filesystem.streams import wrap_parse_errors

Contents = TypeVar("Contents")
SNIFF_BYTES = 4096


def list_plugins(group: str) -> list[str]:
    return sorted(load_plugins(group, FileFormat))


def find_plugin(group: str, data: bytes) -> str | None:
    """Return the name of the first plugin, alphabetically, whose sniffer accepts ``data``."""
    for name, plugin in sorted(load_plugins(group, FileFormat).items()):
        with wrap_parse_errors(f"plugin format {name!r}"):
            if plugin.sniff(data[:SNIFF_BYTES]):
                return name
    return None


def run_plugin(group: str, name: str, data: bytes, result_type: type[Contents]) -> Contents:
    with wrap_parse_errors(f"plugin format {name!r}"):
        result = load_plugins(group, FileFormat)[name].read(BytesIO(data))
        if not isinstance(result, result_type):
            raise TypeError(f"read must return a {result_type.__name__}; got {type(result)}")
    return result
