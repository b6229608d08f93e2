"""Discovery of the methods and formats that other installed packages provide."""

from functools import cache
from typing import Any, TypeVar

from .errors import SetupError

Plugin = TypeVar("Plugin")


def load_plugins(group: str, expected_type: type[Plugin]) -> dict[str, Plugin]:
    """Return the objects in the entry point group ``gapmend.<group>``, by name."""
    plugins = {}
    for entry_point in _scan_entry_points().select(group=f"gapmend.{group}"):
        label = f"plugin {entry_point.name!r} ({entry_point.value})"
        try:
            plugin = entry_point.load()
        except Exception as error:
            raise SetupError(f"{label} failed to import: {error!r}") from None
        if not isinstance(plugin, expected_type):
            raise SetupError(f"{label} must be a {expected_type.__name__}; got {type(plugin)}")
        plugins[entry_point.name] = plugin
    return plugins


@cache
def _scan_entry_points() -> Any:
    from importlib.metadata import entry_points  # It would add a third to the time of --help.

    return entry_points()
