"""Running a job from Python."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Literal, TypeAlias

from numpy.typing import ArrayLike

from ..config import parse_config
from ..execution.home import configure_home
from .stages import JobRun

JsonValue: TypeAlias = "str | float | list[JsonValue] | dict[str, JsonValue] | None"
Setting: TypeAlias = "ArrayLike | PathLike[str] | Sequence[Setting] | Mapping[str, Setting] | None"


def run_job(
    job: Literal["phylo", "omics", "study phylo", "study omics"], **settings: Setting
) -> dict[str, JsonValue]:
    """Run a job, and publish its results in the directory ``output``.

    Parameters
    ----------
    job, **settings
        The keys of a job file, except ``each``. NumPy scalars and arrays are accepted.

    Returns
    -------
    dict
        The contents of ``summary.json``.

    Examples
    --------
    >>> import pandas as pd
    >>> layer = pd.DataFrame([[1, 2, 3, 4], [2, None, 6, 8]], ["a", "b"]).add_prefix("s")
    >>> layer.to_csv(path := "memory://x.csv")
    >>> settings = {"layers": {"x": path}, "output": "memory://out", "method": "knn"}
    >>> summary = run_job("omics", **settings)  # doctest: +ELLIPSIS
    Read x from ...
    >>> summary["layers"]["x"]["imputed"]
    1
    """
    configure_home()
    arrays = {k: x.tolist() for k, x in settings.items() if x is not None and hasattr(x, "tolist")}
    return JobRun(parse_config({"job": job, **settings, **arrays})).run_stages()
