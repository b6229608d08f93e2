"""The weight of each gene tree branch, from its length and its support."""

import numpy as np

from .forest import Forest, get_node_genes

# A very short branch is probably an estimation error. A long one is not proportionally safer,
# since it may be a deep coalescence.
_HALF_WEIGHT_LENGTH = 0.2  # relative to the gene's mean internal branch
_MIN_WEIGHT = 0.01


def compute_branch_weights(forest: Forest) -> np.ndarray:
    """Return a weight for each node, which is 0 unless the node is an internal branch.

    An absent length counts as the mean.
    """
    is_internal = forest.split_size > 1
    genes = get_node_genes(forest)[is_internal]
    length, support = forest.length[is_internal], fill_supports(forest)[is_internal]
    with np.errstate(invalid="ignore"):
        mean_length = np.bincount(genes, np.nan_to_num(length)) / np.bincount(genes, length >= 0)
        relative = np.nan_to_num(length / mean_length[genes], nan=1)
    weights = np.zeros(len(is_internal))
    saturation = relative * (1 + _HALF_WEIGHT_LENGTH) / (relative + _HALF_WEIGHT_LENGTH)
    weights[is_internal] = np.maximum(saturation * support, _MIN_WEIGHT)
    return weights


def fill_supports(forest: Forest) -> np.ndarray:
    """Return each node's support. One without a label has the mean, or 1 if there is none."""
    support = np.where(forest.split_size > 1, forest.support, np.nan)
    if not (support > 0).any():
        return np.ones(len(support))
    return np.nan_to_num(support, nan=float(np.nanmean(support)))
