"""The exceptions that are reported to users without a traceback, and message formatting."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """The input data or options are invalid. The message is one line that names the cause.

    Examples
    --------
    >>> from gapmend.imputation import impute_distances
    >>> impute_distances([[0, 1], [1, 0]], replicates=0)
    Traceback (most recent call last):
    gapmend.imputation.errors.InputError: replicates must be at least 1; got 0
    """


class SetupError(InputError):
    """The environment is invalid, not the data: a directory, server, cluster or plugin."""


class OutputConflictError(SetupError):
    """An output would replace a file that must be kept, so a retry would fail too."""


class TaskError(RuntimeError):
    """A task failed on every attempt. The message is one line that names it and the cause."""


@contextmanager
def prefix_errors(source: object) -> Iterator[None]:
    """Prefix the message of any ``InputError`` with ``source``, a file or layer name."""
    try:
        yield
    except InputError as error:
        error_type = type(error) if isinstance(error, SetupError) else InputError
        raise error_type(f"{source}: {error}") from None


def format_names(names: Iterable[object], max_count: int = 5) -> str:
    """Quote and join the first ``max_count`` names.

    >>> format_names("abcd", 2)
    "'a', 'b' and 2 more"
    """
    quoted = [repr(str(name)) for name in names]
    suffix = f" and {len(quoted) - max_count} more" if len(quoted) > max_count else ""
    return ", ".join(quoted[:max_count]) + suffix


def check_choice(setting: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"unknown {setting} {value!r}; choose from {', '.join(choices)}")
