"""The pairwise distance matrix of an alignment."""

import numpy as np
import xarray as xr

from ...adapters import AlignmentLike
from ...alignment_schema import as_alignment, encode_states
from ...execution import SERIAL, Runner
from ...schema import PAIR, MissingReason, as_distances, check_taxon_count
from .constant_sites import ConstantSites, build_distance_model
from .substitution_models import AlignmentModel, compute_pairwise_distances


def sequence_distances(
    sequences: AlignmentLike,
    model: str | None = None,
    *,
    constant_sites: ConstantSites = None,
    runner: Runner = SERIAL,
) -> xr.DataArray:
    """Compute distances with pairwise deletion, in O(taxa^2 x sites / 64) time.

    Parameters
    ----------
    sequences
        A dict of sequences by name, a DataArray from ``read_alignment``, a scikit-bio
        ``TabularMSA`` or a DendroPy character matrix.
    model
        The substitution model, such as ``"k80+g0.5"``. The default depends on the alphabet.
        For DNA and protein genes together, a pair such as ``"k80/lg"`` sets both models.
    constant_sites
        The constant sites that an alignment of variable sites omits: their total, or the counts
        of A, C, G and T. By default they are estimated, if the alignment appears to omit them.
    runner
        The executor of parallel tasks.

    Returns
    -------
    xarray.DataArray
        NaN, with a ``reason``, for a pair that is saturated or shares too few ``sites``. The
        attribute ``units`` states whether a distance is per site or per variable site.

    Examples
    --------
    >>> sequence_distances({"a": "ACGTA", "b": "ACGA-", "c": "----A"}, "p").values[0]
    array([0.  , 0.25,  nan])
    """
    alignment = as_alignment(sequences)
    states = encode_states(alignment)
    fitted = build_distance_model(model, states, alignment, constant_sites)
    return compute_distance_matrix(states, alignment["taxon"].values, fitted, runner)


def compute_distance_matrix(
    states: np.ndarray, taxa: np.ndarray, model: AlignmentModel, runner: Runner
) -> xr.DataArray:
    check_taxon_count(len(taxa), "; use impute_large_alignment")
    distance, sites = compute_pairwise_distances(states, model, runner)
    reason = np.isnan(distance) * np.int8(MissingReason.TOO_FEW_SITES)
    matrix = xr.DataArray(distance, dict.fromkeys(PAIR, taxa) | {"reason": (PAIR, reason)}, PAIR)
    matrix = as_distances(matrix).assign_coords(sites=(PAIR, sites))
    return matrix.assign_attrs(model=model.name, units=get_units(model))


def get_units(model: AlignmentModel) -> str:
    changes = "differences" if model.name in ("p", "p/p") else "substitutions"
    return f"{changes} per {'variable site' if model.is_estimated else 'site'}"
