"""The network of negatively correlated miRNA-mRNA pairs."""

from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from scipy.sparse import csr_array
from scipy.special import betainc

from ...chunks import iter_row_chunks
from ...errors import InputError, check_choice, format_names
from ...execution import SERIAL, THREADS, Runner
from ...schema import Layer, SampleDesign, as_labels
from ..preprocessing.design import encode_design, match_design
from ..preprocessing.prior import match_pairs
from ..preprocessing.scales import ScaleTransform
from ..row_statistics import impute_row_means, split_rows, standardise_rows
from .adjustment import ScoredRows, compute_normal_scores
from .network_edges import P_THRESHOLD, NetworkLayer, find_edges
from .permutation_p import compute_pair_tests, compute_table_probability

_MAX_PAIRS = 200_000_000
_MIN_DEGREES_OF_FREEDOM = 6  # With fewer, no permutation p is below P_THRESHOLD.


def build_network(
    cohort: xr.DataTree,
    mirna: str,
    mrna: str,
    *,
    targets: pd.DataFrame | None = None,
    design: pd.DataFrame | None = None,
    runner: Runner = THREADS,
) -> pd.DataFrame:
    """Find the miRNA-mRNA pairs whose correlation is negative with a permutation p < 1e-4.

    Parameters
    ----------
    cohort
        The result of ``impute_omics``.
    mirna, mrna
        The names of two of its layers.
    targets
        A table of miRNA and gene names. If passed, only those pairs are tested.
    design
        As for ``impute_omics``. ``r`` and ``p`` are adjusted for its batches and covariates, and
        never for its ``condition``.
    runner
        It runs tiles of pairs. The result is the same on any runner.

    Returns
    -------
    pandas.DataFrame
        A row for each edge, in ascending order of Pearson's ``r``, which includes imputed values
        and uses each layer's modelled scale. The two-sided ``p`` tests the correlation of normal
        scores on the ``observed`` samples, where neither value is imputed. ``q`` is
        Benjamini-Hochberg's over the tested pairs. ``attrs`` counts the tested pairs, the samples
        and the matched names, and with a design has ``batches``, ``covariates`` and
        ``degrees_of_freedom``.

    Examples
    --------
    >>> from gapmend.imputation import impute_omics, simulate_cohort
    >>> cohort = impute_omics(simulate_cohort(mrna=20, mirna=5, missing=0).layers, "knn")
    >>> list(build_network(cohort, "mirna", "mrna").columns)
    ['mirna', 'mrna', 'r', 'p', 'q', 'observed']
    """
    first, second = _align_layers(cohort, [mirna, mrna], runner)
    mirnas, mrnas = (
        cohort.children[name].dataset["feature"].values[layer.features].astype(object)
        for name, layer in ((mirna, first), (mrna, second))
    )
    check_pair_count(len(mirnas), len(mrnas))
    design_summary: dict[str, object] = {}
    if design is not None:
        encoded, design_summary = _encode_pair_design(
            design, cohort, {mirna: first.samples, mrna: second.samples}
        )
        first, second = first._replace(design=encoded), second._replace(design=encoded)
    is_target, match_counts = None, dict[str, int]()
    if targets is not None:
        is_target, match_counts = match_target_pairs(targets, mirnas, mrnas)
    edges, tested_count = find_edges(first, second, is_target, runner)
    edges["mirna"], edges["mrna"] = mirnas[edges["mirna"]], mrnas[edges["mrna"]]
    edges.attrs = {"samples": len(first.samples), **match_counts, "tested_pairs": tested_count}
    edges.attrs |= design_summary
    return edges


def compute_network_correlations(cohort: xr.DataTree, mirna: str, mrna: str) -> np.ndarray:
    """Return the network's r for every pair of the two layers' modelled features."""
    layers = _align_layers(cohort, [mirna, mrna], SERIAL)
    first, second = (next(x.read_chunks([slice(0, len(x.features))])).z for x in layers)
    return (first @ second.T).clip(-1, 1)


def find_observed_edges(mirna: np.ndarray, mrna: np.ndarray) -> np.ndarray:
    """Return the mask of row pairs that are edges by Pearson's t test, as in Lin et al. 2016.

    A study ranks pairs by r, so its reference must be a threshold on r: against the permutation
    test's edges, the AUC would be below 1 with nothing masked.
    """
    x, y = (
        compute_normal_scores(rows, None)._replace(
            scores=standardise_rows(impute_row_means(rows))[0]
        )
        for rows in (mirna, mrna)
    )
    is_edge = np.zeros((len(mirna), len(mrna)), bool)
    for rows in split_rows(np.arange(len(mrna))):
        chunk = ScoredRows(y.scores[rows], y.tie_codes[rows], y.parameter_counts[rows], y.batches)
        r, _, counts = compute_pair_tests(x, chunk)
        i, j = np.nonzero(r < 0)
        is_small = betainc(counts[i, j] / 2 - 1, 0.5, (1 - r[i, j] ** 2).clip(0)) < P_THRESHOLD
        for row, column in zip(i[is_small], rows[j[is_small]], strict=True):
            min_p = compute_table_probability(x.tie_codes[row], y.tie_codes[column], x.batches)
            is_edge[row, column] = min_p < P_THRESHOLD
    return is_edge


def check_pair_count(mirna_count: int, mrna_count: int) -> None:
    if mirna_count * mrna_count > _MAX_PAIRS:
        raise InputError(
            f"{mirna_count:,} miRNAs x {mrna_count:,} mRNAs exceed the network's limit of "
            f"{_MAX_PAIRS:,} pairs"
        )


def match_target_pairs(
    targets: pd.DataFrame, mirnas: np.ndarray, mrnas: np.ndarray
) -> tuple[csr_array, dict[str, int]]:
    """Return the mask of the pairs in ``targets``, and the counts of matched names."""
    pairs, mirna_counts, mrna_counts = match_pairs(targets, mirnas, mrnas)
    if not pairs.nnz:
        raise InputError(
            f"no target pair is in the cohort: the table has "
            f"{format_names(targets.values[:1, :2].flat)}, and the layers have "
            f"{format_names([*mirnas[:1], *mrnas[:1]])}"
        )
    counts = {f"mirnas_matched_by_{rule}": count for rule, count in mirna_counts.items()}
    return pairs, counts | {"mrnas_matched": mrna_counts.total()}


def _align_layers(cohort: xr.DataTree, names: list[str], runner: Runner) -> list[NetworkLayer]:
    layers = [_open_layer(cohort, name) for name in names]
    find_samples = partial(_find_observed_samples, layers)
    samples = runner.map_transient("network samples", find_samples, range(len(layers)))
    layers = [x._replace(samples=indices) for x, indices in zip(layers, samples, strict=True)]
    all_ids = (cohort.children[name].dataset["sample_id"].values for name in names)
    ids = [pd.Index(x[indices]) for x, indices in zip(all_ids, samples, strict=True)]
    if len(shared := ids[0].intersection(ids[1])) < 3:
        raise InputError(f"a network needs 3 samples; {' and '.join(names)} share {len(shared)}")
    pairs = zip(layers, ids, strict=True)
    return [x._replace(samples=x.samples[keys.get_indexer(shared)]) for x, keys in pairs]


def _open_layer(cohort: xr.DataTree, name: str) -> NetworkLayer:
    check_choice("layer", name, list(cohort.children))
    layer = cohort.children[name].to_dataset()
    features = np.flatnonzero(~(layer["sparse_feature"].values | layer["excluded"].values))
    if not len(features):
        raise InputError(f"{name} has no feature with enough observed values for a network")
    arrays = {key: layer[key].data for key in ("value", "imputed", "deviation") if key in layer}
    samples = np.flatnonzero(~layer["sparse_sample"].values)
    return NetworkLayer(arrays, ScaleTransform.from_attributes(layer.attrs), features, samples)


def _find_observed_samples(layers: list[NetworkLayer], index: int) -> np.ndarray:
    """A fully imputed sample is a function of the remaining layers, so it is no evidence."""
    layer, imputed = layers[index], layers[index].arrays["imputed"]
    is_modelled = np.isin(np.arange(len(imputed)), layer.features)
    fully_imputed = layer.samples
    for rows, chunk in iter_row_chunks(imputed):
        fully_imputed = fully_imputed[chunk[np.ix_(is_modelled[rows], fully_imputed)].all(axis=0)]
        if not len(fully_imputed):
            break
    return np.setdiff1d(layer.samples, fully_imputed)


def _encode_pair_design(
    table: pd.DataFrame, cohort: xr.DataTree, samples: dict[str, np.ndarray]
) -> tuple[SampleDesign, dict[str, object]]:
    """Return one design for the aligned ``samples`` of the network's layers, and its summary."""
    rows = match_design(table, {name: _read_labels(x) for name, x in cohort.children.items()})
    encoded = {name: encode_design(rows[name]) for name in samples}
    designs = [encoded[name].design.select_samples(x) for name, x in samples.items()]
    design, other = designs[0], designs[-1]
    # A sample can have a row for each layer. The fit ignores the columns that are redundant.
    covariates = [design.covariates]
    if not np.array_equal(design.covariates, other.covariates):
        covariates.append(other.covariates)
    batch_count = 0
    if design.batches is not None and other.batches is not None:
        batch_count = int(design.batches.max()) + 1
        if not np.array_equal(pd.factorize(design.batches)[0], pd.factorize(other.batches)[0]):
            covariates.append(other.batches == np.unique(other.batches)[:, None])
    design = design._replace(covariates=np.vstack(covariates))
    sample_count = design.covariates.shape[1]
    parameter_count = int(
        compute_normal_scores(np.zeros((1, sample_count)), design).parameter_counts[0]
    )
    freedom = sample_count - parameter_count - 2
    if parameter_count and freedom < _MIN_DEGREES_OF_FREEDOM:
        raise InputError(
            f"a network needs {_MIN_DEGREES_OF_FREEDOM} residual degrees of freedom, but "
            f"{' and '.join(samples)} share {sample_count} samples, and the design's batches and "
            f"covariates leave {max(freedom, 0)}; remove covariates or merge batches"
        )
    names = list(dict.fromkeys(name for x in encoded.values() for name in x.covariates))
    return design, {"batches": batch_count, "covariates": names, "degrees_of_freedom": freedom}


def _read_labels(layer: xr.DataTree) -> Layer:
    labels = (as_labels(layer.coords[name].values) for name in ("feature", "sample", "sample_id"))
    features, samples, sample_ids = labels
    return Layer(None, features, samples, sample_ids, np.zeros(len(features), bool), None)
