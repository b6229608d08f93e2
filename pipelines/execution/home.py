"""Replacements for the directories that libraries create in the user's home."""

import os
from pathlib import Path

from ...imputation.kernels.private_directory import get_private_directory


def configure_home() -> None:
    """Set the environment of a user without a writable home. Call it before importing libraries.

    A read-only home stays ``HOME``, since it may contain credentials and Prefect's profiles.
    """
    home = Path(os.path.expanduser("~"))  # noqa: PTH111 (Path.home raises without a home)
    if not home.is_absolute():  # The user id is not in the password database.
        os.environ["HOME"] = get_private_directory()
        return
    if os.access(home, os.W_OK):
        return
    if "MPLCONFIGDIR" not in os.environ:
        os.environ["MPLCONFIGDIR"] = f"{get_private_directory()}/matplotlib"
    if "PREFECT_HOME" not in os.environ and not os.access(home / ".prefect", os.W_OK):
        os.environ["PREFECT_HOME"] = f"{get_private_directory()}/prefect"
        if os.access(profiles := home / ".prefect" / "profiles.toml", os.R_OK):
            os.environ.setdefault("PREFECT_PROFILES_PATH", str(profiles))
