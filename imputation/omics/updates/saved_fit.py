"""What a result records of its fit, so that a later run can tell whether the fit still holds."""

import hashlib
from collections.abc import Callable, Iterable, Mapping

import numpy as np
import pandas as pd
import xarray as xr

from ...chunks import Array, StoredArray
from ...sample_matching import get_design_role
from ...update import FIT_SETTINGS
from ..auto.cohort import CohortModel
from ..auto.saved_model import encode_model
from ..blocks.model import BlockModel
from ..config import ImputationConfig

DESIGN_DIGESTS = "design_digests"  # an attribute of the model's group, by layer
_SETTINGS = "method", "base", "min_observed", "draws", "fill_samples", "seed"


def collect_settings(
    config: ImputationConfig, prior: pd.DataFrame | None, targets: pd.DataFrame | None
) -> dict[str, object]:
    """Return ``FIT_SETTINGS``, which does not depend on the order of a table's rows."""
    settings = {name: getattr(config, name) for name in _SETTINGS}
    for key in ("scale", "gaps", "zeros"):
        settings |= {f"{name}.{key}": x for name, x in getattr(config, key).items()}
    for key, table in (("prior", prior), ("targets", targets)):
        if table is not None:
            rows = np.sort(pd.util.hash_pandas_object(table, index=False).to_numpy())
            settings[key] = f"{len(table):,} rows, hash {_compute_digest([rows.tobytes()])}"
    return settings


def compute_design_digest(rows: pd.DataFrame) -> str:
    """Hash the batches and covariates in a layer's rows from ``match_design``."""
    names = sorted((x for x in rows.columns if get_design_role(x) != "condition"), key=str)
    return _compute_digest(repr((x, list(map(_to_text, rows[x])))).encode() for x in names)


def create_fit_record(
    settings: Mapping[str, object], design_rows: Mapping[str, pd.DataFrame]
) -> xr.Dataset:
    digests = {name: compute_design_digest(rows) for name, rows in design_rows.items()}
    return xr.Dataset(attrs={FIT_SETTINGS: dict(settings), DESIGN_DIGESTS: digests})


def to_model_group(
    model: CohortModel | BlockModel, as_array: Callable[[StoredArray], Array]
) -> xr.Dataset:
    """Return ``MODEL_GROUP``. ``as_array`` loads a block model's records, or makes them lazy."""
    if isinstance(model, CohortModel):
        return encode_model(model)
    return model.to_dataset(as_array)


def _to_text(cell: object) -> str:
    """A new row can turn a column of integers into one of floats or text."""
    return "" if pd.isna(cell) else str(cell).strip().removesuffix(".0")


def _compute_digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:12]
