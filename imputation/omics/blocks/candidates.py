"""Selection of each block's candidate predictors."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...chunks import StoredArray
from ...execution import report_progress
from ..auto.cohort import GlobalParameters
from ..auto.prior_network import LinkMatrices
from ..auto.records import pack_records, read_record
from .exchange import plan_exchange
from .plan import Block
from .simhash import AGREEMENT_UNIT, merge_matches
from .sketches import read_signatures

_UNIFORM_FRACTION = 1 / 16  # of the candidates: evenly spaced features of the other layers
_RANK_DISCOUNT = 0.85  # A feature's next match adds less than the one before.


class CandidateSet(NamedTuple):
    """A block's record in a saved model, so its fields are part of the store format."""

    features: np.ndarray  # sorted, among the modelled features of all layers
    links: LinkMatrices  # by source layer: from the block's features, to itself and its candidates


def plan_candidates(
    blocks: Sequence[Block],
    counts: Sequence[int],
    widths: Sequence[int],
    sketches: Sequence[StoredArray],
    searches: Sequence[StoredArray],
    parameters: StoredArray,
    links: StoredArray,
) -> dict[str, StoredArray]:
    """Return each block's ``CandidateSet`` as a record of ``candidates``, and the ``exchange``.

    ``counts`` has each block's maximum candidate count, and ``widths`` its sample count.
    """
    matches = merge_matches(read_signatures(sketches), searches)
    shared = read_record(parameters, 0, dict[str, GlobalParameters])
    cohort_links = read_record(links, 0, dict[str, LinkMatrices])
    spans, candidates = {x.layer: slice(x.offset, x.span.stop) for x in blocks}, []
    for block, count in zip(blocks, counts, strict=True):
        report_progress(block.number / len(blocks))
        by_source = cohort_links[block.layer]
        sources = [x for x in shared[block.layer].relevance if x in by_source]
        block_links = {s: [x[block.rows] for x in by_source[s]] for s in sources}
        features = select_candidates(block, matches[block.span], block_links, spans, count)
        for source, matrices in block_links.items():
            columns = features[_is_within(features, spans[source])] - spans[source].start
            columns = np.r_[block.rows, columns] if source == block.layer else columns
            block_links[source] = [x[:, columns] for x in matrices]
        candidates.append(CandidateSet(features.astype(np.int32), block_links))
    exchange = plan_exchange(blocks, widths, [x.features for x in candidates])
    return {"candidates": pack_records(candidates), "exchange": exchange}


def select_candidates(
    block: Block, matches: np.ndarray, links: LinkMatrices, spans: Mapping[str, slice], count: int
) -> np.ndarray:
    """Return up to ``count`` indices among all layers' features, from the layers in ``links``."""
    discount = _RANK_DISCOUNT ** np.arange(matches.shape[1])
    agreements, matched = np.divmod(matches, AGREEMENT_UNIT)
    indices = [matched.ravel()]
    priorities = [(agreements * discount).ravel() / max(agreements.max(), 1)]
    for source, matrices in links.items():
        start, size = spans[source].start, spans[source].stop - spans[source].start
        for matrix in matrices:  # The fewer links a feature has, the more informative each is.
            degree = np.diff(matrix.indptr)
            indices.append(start + matrix.indices)
            priorities.append(1 / np.repeat(degree, degree))
        if source != block.layer:
            uniform = np.linspace(0, size - 1, int(_UNIFORM_FRACTION * count / len(links)) + 1)
            indices.append(start + uniform.astype(int))
            priorities.append(np.full(len(uniform), np.inf))
    index, priority = np.concatenate(indices), np.concatenate(priorities)
    is_valid = np.any([_is_within(index, spans[source]) for source in links], axis=0)
    is_valid &= ~_is_within(index, block.span) & (priority > 0)
    ranked = index[is_valid][np.argsort(-priority[is_valid], kind="stable")]
    features, first = np.unique(ranked, return_index=True)
    return np.sort(features[np.argsort(first)[:count]])


def _is_within(indices: np.ndarray, span: slice) -> np.ndarray:
    return (span.start <= indices) & (indices < span.stop)
