"""The options of a cohort's imputation."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ..registry import DEFAULT_MIN_OBSERVED, DEFAULT_OMICS_METHOD


@dataclass(frozen=True, kw_only=True)
class ImputationConfig:
    """The fields are documented at ``impute_omics``."""

    method: str = DEFAULT_OMICS_METHOD
    base: str | None = None
    min_observed: int = DEFAULT_MIN_OBSERVED
    scale: Mapping[str, str] = field(default_factory=dict)
    gaps: Mapping[str, str] = field(default_factory=dict)
    zeros: Mapping[str, str] = field(default_factory=dict)
    draws: int = 0
    fill_samples: bool = False
    seed: int = 0
    for_new_samples: bool = False  # Fit complete layers too, and use one block at any size.
