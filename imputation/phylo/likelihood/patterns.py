"""Each gene's distinct site patterns, in tiles of one SIMD vector."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...alignment_schema import RESIDUES
from ...kernels.simd import LANE_COUNT

_AMBIGUITY_CODES = {
    "dna": "U:T R:AG Y:CT W:AT S:CG K:GT M:AC B:CGT D:AGT H:ACT V:ACG",
    "protein": "B:DN Z:EQ J:IL",
}
_MASK_DTYPES = {"dna": np.uint8, "protein": np.uint32}


class GenePatterns(NamedTuple):
    masks: np.ndarray  # tiles x taxa x lanes: a bit for each state that the letter allows
    weights: np.ndarray  # tiles x lanes: the site count of each pattern, and 0 for padding
    site_counts: np.ndarray  # of each taxon, without gaps; 0 if it lacks the gene
    frequencies: np.ndarray  # of the unambiguous states

    @property
    def state_count(self) -> int:
        return len(self.frequencies)


def compress_gene(
    letters: np.ndarray, alphabet: str, constant_counts: Sequence[float] = ()
) -> GenePatterns:
    """Compress taxa x sites letters, and add ``constant_counts`` omitted sites of each state."""
    lookup = _build_mask_lookup(alphabet)
    masks, unknown = lookup[letters.view(np.uint8).T], lookup[0]
    is_known, state_bits = masks != unknown, 1 << np.arange(len(RESIDUES[alphabet]))
    masks = masks[is_known.any(axis=1)]
    weights = np.r_[np.ones(len(masks)), constant_counts]
    constant = np.where(is_known.any(axis=0), state_bits[: len(constant_counts), None], unknown)
    masks = np.ascontiguousarray(np.vstack([masks, constant.astype(masks.dtype)]))
    rows = masks.view(f"V{masks.itemsize * masks.shape[1]}").ravel()
    _, first, inverse = np.unique(rows, return_index=True, return_inverse=True)
    masks, weights = masks[first], np.bincount(inverse, weights)
    counts = np.array([weights @ np.count_nonzero(masks == bit, axis=1) for bit in state_bits]) + 1
    site_counts, padding = np.einsum("i,ij->j", weights, masks != unknown), -len(masks) % LANE_COUNT
    masks = np.pad(masks, [(0, padding), (0, 0)], constant_values=unknown)
    return GenePatterns(
        masks.reshape(-1, LANE_COUNT, len(letters)).transpose(0, 2, 1).copy(),
        np.pad(weights, (0, padding)).reshape(-1, LANE_COUNT),
        site_counts,
        counts / counts.sum(),
    )


def _build_mask_lookup(alphabet: str) -> np.ndarray:
    residues = RESIDUES[alphabet]
    lookup = np.full(256, 2 ** len(residues) - 1, _MASK_DTYPES[alphabet])
    lookup[list(residues.encode())] = 1 << np.arange(len(residues))
    for code in _AMBIGUITY_CODES[alphabet].split():
        lookup[ord(code[0])] = lookup[list(code[2:].encode())].sum()
    return lookup
