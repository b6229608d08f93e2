"""Lasso (Kettleborough et al. 2015): an ultrametric tree from the observed distances alone."""

import numpy as np

_RUN_COUNT = 10


def predict(distance: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the ultrametric that matches the most observed distances, over random restarts."""
    fits = (_build_ultrametric(distance, rng) for _ in range(_RUN_COUNT))
    return max(fits, key=lambda fit: (np.sum(fit == distance), -np.nansum((fit - distance) ** 2)))


def _build_ultrametric(distance: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Repeatedly merge a clique of the nearest clusters. ``distance`` must be connected."""
    linkage = np.where(np.isnan(distance), np.inf, distance)
    np.fill_diagonal(linkage, np.inf)
    row_min = linkage.min(axis=1)
    clusters = {taxon: [taxon] for taxon in range(len(distance))}
    fitted = np.zeros_like(distance)
    while len(clusters) > 1:
        height = row_min.min()
        target = int(rng.choice(np.flatnonzero(row_min == height)))
        clique, is_candidate = [target], linkage[target] == height
        while is_candidate.any():
            clique.append(int(rng.choice(np.flatnonzero(is_candidate))))
            is_candidate &= linkage[clique[-1]] == height
        for source in clique[1:]:
            fitted[np.ix_(clusters[target], clusters[source])] = height
            clusters[target] += clusters.pop(source)
        merged = _compute_column_modes(linkage[clique], rng)
        merged[clique] = np.inf
        is_stale = (linkage[clique].min(axis=0) == row_min) & np.isfinite(row_min)
        linkage[clique] = linkage[:, clique] = np.inf
        linkage[target] = linkage[:, target] = merged
        row_min[is_stale] = linkage[is_stale].min(axis=1)
    return fitted + fitted.T


def _compute_column_modes(rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return each column's most frequent finite value, with ties broken at random."""
    counts = np.array([(rows == row).sum(axis=0) for row in rows]) + rng.random(rows.shape)
    return rows[np.where(np.isfinite(rows), counts, 0).argmax(axis=0), np.arange(rows.shape[1])]
