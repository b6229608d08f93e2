"""The identity of the installed code, which checkpoints and workers must share."""

import hashlib
import os
from importlib.metadata import version
from pathlib import Path

_PACKAGES = "imputation", "storage", "pipelines"
_SUFFIXES = ".py", ".npz"  # source files and trained weights


def compute_code_hash(root: Path) -> str:
    digest = hashlib.sha256()
    for package in _PACKAGES:
        for directory, subdirectories, names in os.walk(root / package):  # rglob is 3 times slower.
            subdirectories[:] = sorted({*subdirectories} - {"__pycache__"})
            prefix = Path(directory).relative_to(root).as_posix()
            for name in sorted(x for x in names if x.endswith(_SUFFIXES) and x[0] != "."):
                digest.update(f"{prefix}/{name}\0".encode() + Path(directory, name).read_bytes())
    return digest.hexdigest()[:12]


# Computed on import, so that a process that outlives an upgrade keeps the id of the code it runs.
BUILD_ID = f"{version('gapmend')}-{compute_code_hash(Path(__file__).parents[1])}"
