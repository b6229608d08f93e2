"""Known links between features, and the prior log odds that each gives a candidate predictor."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, hstack, triu

from ..preprocessing.prior import build_prior_links, match_column, match_features
from ..row_statistics import standardise_rows, subsample_indices
from .standardisation import StandardisedLayer

_MAX_SAMPLED_LINKS = 2_000
_LOG_ODDS_PER_CORRELATION = 20

# By source layer, a features x source features matrix for each kind of link.
LinkMatrices = Mapping[str, Sequence[csr_array]]


class CohortLinks(NamedTuple):
    by_layer: dict[str, LinkMatrices]
    prior: dict[str, csr_array]  # within each layer; empty without a prior

    def count_prior_links(self) -> dict[str, int]:
        return {name: triu(matrix, 1).nnz for name, matrix in self.prior.items()}


def find_links(
    features: Mapping[str, pd.Index],
    prior: pd.DataFrame | None,
    targets: pd.DataFrame | None,
    is_cross_layer: bool,
) -> CohortLinks:
    """``features`` has each layer's modelled features."""
    prior_links = {} if prior is None else build_prior_links(prior, features)
    by_source = _match_layers(features, targets) if is_cross_layer and len(features) > 1 else {}
    links: dict[str, LinkMatrices] = {}
    for name in features:
        matrices = {source: x[name] for source, x in by_source.items() if source != name}
        links[name] = {name: [prior_links[name]] if prior_links else [], **matrices}
    return CohortLinks(links, prior_links)


def _match_layers(
    features: Mapping[str, pd.Index], targets: pd.DataFrame | None
) -> dict[str, LinkMatrices]:
    """Link the layers by equal names, and by ``targets`` in either direction.

    The result is by source and then by layer. Each layer's names are indexed once.
    """
    in_targets = {
        name: [match_column(targets, index, labels).matrix for index in (0, 1)]
        for name, labels in features.items()
        if targets is not None
    }
    links: dict[str, LinkMatrices] = {}
    for source, labels in features.items():
        others = {name: x for name, x in features.items() if name != source}
        # A repeated name is matched once, or blank names would all be linked to each other.
        unique = labels.to_series().where(~labels.duplicated(), "\0")
        by_name = csr_array(match_features(unique, np.concatenate([*others.values()])).matrix.T)
        by_layer, start = {}, 0
        for name, other in others.items():
            matrices = [by_name[start : (start := start + len(other))]]
            if in_targets:
                pairs = zip(in_targets[name], reversed(in_targets[source]), strict=True)
                matrices += [csr_array(first.T @ second) > 0 for first, second in pairs]
            by_layer[name] = [matrix for matrix in matrices if matrix.nnz]
        links[source] = by_layer
    return links


def compute_prior_log_odds(
    layer: StandardisedLayer, sources: Mapping[str, list[StandardisedLayer]], links: LinkMatrices
) -> csr_array:
    """Return features x candidate predictors, which are the rows of the tables in ``sources``."""
    blocks, sizes = [], [sum(len(table.z) for table in tables) for tables in sources.values()]
    if not any(x.nnz for source in sources for x in links.get(source, ())):
        return csr_array((len(layer.z), sum(sizes)))
    for (source, tables), size in zip(sources.items(), sizes, strict=True):
        block = csr_array((len(layer.z), size))
        for matrix in (x for x in links.get(source, ()) if x.nnz):
            limit = np.log(sum(sizes) * np.count_nonzero(np.diff(matrix.indptr)) / matrix.nnz)
            log_odds = _LOG_ODDS_PER_CORRELATION * _estimate_correlation(matrix, layer, tables)
            block = block.maximum((matrix > 0) * min(log_odds, limit))
        blocks.append(block)
    return csr_array(hstack(blocks))


def _estimate_correlation(
    links: csr_array, layer: StandardisedLayer, source: list[StandardisedLayer]
) -> float:
    """Return the absolute mean correlation of linked features, minus two standard errors."""
    sampled = subsample_indices(np.arange(links.nnz), _MAX_SAMPLED_LINKS, np.random.default_rng(0))
    rows, columns = (index[sampled] for index in links.tocoo().coords)
    indices = source[0].samples.get_indexer(layer.samples)
    first = standardise_rows(layer.z[rows][:, indices >= 0])[0]
    fitted = np.vstack([x.z[:, : x.observed.shape[1]] for x in source])
    second = standardise_rows(fitted[columns][:, indices[indices >= 0]])[0]
    return max(0.0, abs(np.sum(first * second)) / len(first) - 2 / np.sqrt(first.size))
