"""Branch lengths and model parameters, fitted together by L-BFGS on analytic gradients.

Each variable is scaled by its approximate Fisher information, so that few iterations suffice.
"""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import scipy

from ...registry import PROTEIN_MODELS
from ..trees.topology import PreorderEdges
from .directed_tree import build_directed_tree, sum_taxa_behind
from .evaluation import Gradient, PartitionedLikelihood
from .models import (
    GTR_PAIRS,
    GeneModel,
    build_gtr_exchangeabilities,
    compute_category_rates,
    create_model,
)

MIN_SUBSTITUTIONS, _MAX_LENGTH = 1e-3, 10.0  # of a branch: expected in all sites, and per site
_PRIOR_VARIANCE = 9.0  # of each log parameter; it matters only where a gene has no information
_LOG_BOUNDS = np.log([[1e-3, 0.02, *[1e-3] * 6], [1e3, 100, *[1e3] * 6]])  # rate, shape, GTR
_SHAPE_STEP = 1e-4
_MAX_EVALUATIONS = 200
_GAIN_PER_VARIABLE = 0.002  # caps the tolerance, so that a small tree is fitted as closely

# The objective, its gradient, and each gene's log-likelihood.
_Objective = Callable[[np.ndarray], tuple[float, np.ndarray, np.ndarray]]


def count_edge_sites(likelihood: PartitionedLikelihood, edges: PreorderEdges) -> np.ndarray:
    """Return each edge's expected substitutions per unit of length, in the genes that span it.

    It is 0 for an edge between joined groups.
    """
    groups = likelihood.groups
    members = sum_taxa_behind(edges, groups[:, None] == np.unique(groups))
    is_within_group = np.minimum(members[0::2], members[1::2]).any(axis=1)
    site_counts = likelihood.site_counts
    behind = sum_taxa_behind(edges, site_counts.round()).clip(max=site_counts.max(axis=0))
    return np.minimum(behind[0::2], behind[1::2]) @ likelihood.rates * is_within_group


def fit_parameters(
    likelihood: PartitionedLikelihood,
    edges: PreorderEdges,
    lengths: np.ndarray,
    tolerance: float,
    *,
    fits_models: bool = False,
    has_prior: bool = True,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the branch lengths and each gene's log-likelihood, and set any fitted models.

    With the prior, which is exponential, a length is about its posterior mean and never 0. The fit
    stops once the gain of its last two steps, or of its next one, is below ``tolerance``.
    """
    pseudocount, prior_rate = (1, 1 / lengths.mean()) if has_prior else (0, 0)
    # The square root of a length has the same information at any length.
    information = 4 * (count_edge_sites(likelihood, edges) + 1 / lengths.mean())
    tree = build_directed_tree(edges, lengths)
    coding = _ModelCoding(likelihood, lengths.sum()) if fits_models else None

    def evaluate(variables: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        roots, model_variables = np.split(variables, [len(lengths)])
        current = roots**2 / information
        if coding:
            likelihood.set_models(coding.decode(model_variables))
        gradient = likelihood.compute_gradient(tree._replace(lengths=current), fits_models)
        value = gradient.log_likelihoods.sum()
        value += (pseudocount * np.log(current) - prior_rate * current).sum()
        slopes = (gradient.by_length + pseudocount / current - prior_rate) * 2 * roots / information
        if coding:
            log_prior, model_slopes = coding.differentiate(model_variables, gradient)
            value, slopes = value + log_prior, np.r_[slopes, model_slopes]
        return value, slopes, gradient.log_likelihoods

    start = np.sqrt(lengths * information)
    bounds = np.sqrt(np.c_[np.full(len(start), 4 * MIN_SUBSTITUTIONS), _MAX_LENGTH * information])
    if coding:
        start, bounds = np.r_[start, coding.start], np.r_[bounds, coding.bounds]
    best, log_likelihoods = _maximise(evaluate, start.clip(*bounds.T), bounds, tolerance)
    if coding:
        likelihood.set_models(coding.decode(best[len(lengths) :]))
    return best[: len(lengths)] ** 2 / information, log_likelihoods


def choose_protein_models(
    likelihood: PartitionedLikelihood, edges: PreorderEdges, lengths: np.ndarray
) -> None:
    """Give each protein gene the matrix that is most likely at its current rate and shape."""
    if all(model.name == "gtr" for model in likelihood.models):
        return
    fitted, options, scores = likelihood.models, [], []
    for name in PROTEIN_MODELS:
        models = [
            x if x.name == "gtr" else create_model(gene, name)._replace(rate=x.rate, shape=x.shape)
            for gene, x in zip(likelihood.genes, fitted, strict=True)
        ]
        likelihood.set_models(models)
        options.append(models)
        scores.append(likelihood.compute_gradient(build_directed_tree(edges, lengths))[0])
    likelihood.set_models([options[x][gene] for gene, x in enumerate(np.argmax(scores, axis=0))])


def _maximise(
    evaluate: _Objective, start: np.ndarray, bounds: np.ndarray, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the best variables, and their log-likelihoods."""
    maxima, best = [-np.inf], (start, start)

    def negate_objective(variables: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best
        value, slopes, log_likelihoods = evaluate(variables)
        if value > maxima[-1]:
            best = variables.copy(), log_likelihoods
        maxima.append(max(value, maxima[-1]))
        # SciPy's own tests wait for a line search, which rounding noise can prolong.
        has_stalled = len(maxima) > 3 and maxima[-1] - min(maxima[-3], value) < tolerance
        next_gain = slopes @ slopes / 2  # of a Newton step
        if has_stalled or next_gain < min(tolerance, _GAIN_PER_VARIABLE * len(slopes)) / 2:
            raise StopIteration
        return -value, -slopes

    with suppress(StopIteration):
        options = {"ftol": 0, "gtol": 1e-2, "maxfun": _MAX_EVALUATIONS}
        scipy.optimize.minimize(
            negate_objective, start, (), "L-BFGS-B", True, bounds=bounds, options=options
        )
    return best


class _ModelCoding:
    """The genes' log rates, log gamma shapes and log exchangeabilities, as scaled variables."""

    def __init__(self, likelihood: PartitionedLikelihood, tree_length: float) -> None:
        self.models, sites = likelihood.models, likelihood.site_counts
        self.site_fractions = np.array([gene.weights.sum() for gene in likelihood.genes])
        self.site_fractions /= self.site_fractions.sum()
        # A protein gene's exchangeabilities are placeholders that stay at 1.
        values = [
            [x.rate, x.shape, *(x.exchangeabilities[GTR_PAIRS] if x.name == "gtr" else [1] * 6)]
            for x in self.models
        ]
        self.values = np.log(values)
        per_site = tree_length * likelihood.rates * (sites > 0).mean(axis=0) ** 0.5
        counts = sites.max(axis=0) * per_site
        fractions = np.exp(self.values[:, 2:]) / np.exp(self.values[:, 2:]).sum(axis=1)[:, None]
        # A large shape has nearly equal rates, so the likelihood is nearly flat in it.
        shapes = np.array([max(x.shape, 2) for x in self.models])
        information = np.c_[
            counts / (1 + per_site / 4),
            counts * per_site / (shapes + per_site) ** 2 / 2,
            counts[:, None] * fractions / (1 + per_site[:, None] / 30),
        ]
        self.scales = np.sqrt(information + 1)
        self.start = np.zeros(self.scales.size)
        self.bounds = ((_LOG_BOUNDS[:, None] - self.values) * self.scales).reshape(2, -1).T

    def decode(self, variables: np.ndarray) -> list[GeneModel]:
        values = np.exp(self._get_log_values(variables))
        values[:, 0] /= self.site_fractions @ values[:, 0]  # The mean rate of a site is 1.
        return [
            model._replace(rate=rate, shape=shape)
            if model.name != "gtr"
            else GeneModel("gtr", build_gtr_exchangeabilities(gtr), model.frequencies, rate, shape)
            for model, (rate, shape, *gtr) in zip(self.models, values.tolist(), strict=True)
        ]

    def differentiate(self, variables: np.ndarray, gradient: Gradient) -> tuple[float, np.ndarray]:
        """Return the log prior, and the gradient of the log posterior by ``variables``."""
        logs = self._get_log_values(variables)
        by_rate, rates = gradient.by_log_category_rate.sum(axis=1), np.exp(logs[:, 0])
        by_rate -= by_rate.sum() * self.site_fractions * rates / (self.site_fractions @ rates)
        lower, upper = (
            compute_category_rates(np.exp(logs[:, 1] + x * _SHAPE_STEP)) for x in (-1, 1)
        )
        by_shape = (gradient.by_log_category_rate * np.log(upper / lower)).sum(axis=1)
        slopes = np.c_[by_rate, by_shape / (2 * _SHAPE_STEP), gradient.by_log_exchangeability]
        slopes -= logs / _PRIOR_VARIANCE
        return -(logs**2).sum() / (2 * _PRIOR_VARIANCE), (slopes / self.scales).ravel()

    def _get_log_values(self, variables: np.ndarray) -> np.ndarray:
        return self.values + variables.reshape(self.scales.shape) / self.scales
