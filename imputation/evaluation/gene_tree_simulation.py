"""Simulated gene trees: the multispecies coalescent, with taxa missing in several patterns."""

from typing import NamedTuple

import numpy as np
from skbio import TreeNode

from ..errors import check_choice
from .supermatrix_simulation import simulate_supermatrix

PATTERNS = ("random", "clade", "scaffold")


class SimulatedGeneTrees(NamedTuple):
    species_tree: TreeNode  # on the taxa that are in a gene tree
    gene_trees: list[TreeNode]


def simulate_gene_trees(
    taxon_count: int,
    gene_count: int,
    *,
    discordance: float = 0.5,
    missing: float = 0.3,
    pattern: str = "random",
    rate_deviation: float = 0.3,
    seed: int = 0,
) -> SimulatedGeneTrees:
    """Draw true gene trees in a Yule species tree with a relaxed clock.

    Parameters
    ----------
    discordance
        The mean coalescence time of two lineages, over the mean internal branch length.
    missing, pattern
        With ``random``, the fraction of absent taxa, which varies among taxa. With ``clade``,
        whole clades are absent. With ``scaffold``, as in SMIDGen, the first gene lacks that
        fraction of the taxa, and each other gene covers most of one clade.
    rate_deviation
        The standard deviation of a gene's log rate, and of its log rate on each branch.
    """
    check_choice("pattern", pattern, PATTERNS)
    rng = np.random.default_rng([seed, 1])
    species = simulate_supermatrix(taxon_count, genes=1, sites=1, seed=seed).tree
    coalescence_time = discordance * np.mean([node.length for node in species.non_tips()])
    taxon_sets = _draw_taxon_sets(species, gene_count, missing, pattern, rng)
    genes = [_draw_gene_tree(species, x, coalescence_time, rng) for x in taxon_sets]
    for gene in genes:
        rate = rng.lognormal(0, rate_deviation)
        for node in gene.preorder(include_self=False):
            node.length *= rate * rng.lognormal(0, rate_deviation)
    return SimulatedGeneTrees(species.shear(set().union(*taxon_sets)), genes)


def _draw_taxon_sets(
    species: TreeNode, gene_count: int, missing: float, pattern: str, rng: np.random.Generator
) -> list[set[str]]:
    taxa = np.array([tip.name for tip in species.tips()])
    clades = np.array([np.isin(taxa, [x.name for x in node.tips()]) for node in species.non_tips()])
    fractions = clades.mean(axis=1)
    exponents, taxon_sets = rng.lognormal(0, 0.7, len(taxa)), list[set[str]]()
    while len(taxon_sets) < gene_count:
        uniform = rng.random(len(taxa))
        if pattern == "scaffold" and taxon_sets:
            large = clades[fractions >= min(0.2, fractions.max())]
            is_present = rng.choice(large) & (uniform < rng.uniform(0.8, 1))
        elif pattern == "clade":
            is_present = np.ones(len(taxa), bool)
            while is_present.mean() > 1 - missing:
                is_present &= ~rng.choice(clades[fractions <= max(missing, fractions.min())])
        else:
            is_present = uniform < (1 - missing) ** (exponents if pattern == "random" else 1)
        if is_present.sum() > 3:
            taxon_sets.append(set(taxa[is_present].tolist()))
    return taxon_sets


def _draw_gene_tree(
    species: TreeNode, taxa: set[str], coalescence_time: float, rng: np.random.Generator
) -> TreeNode:
    populations: dict[int, list[TreeNode]] = {}
    for branch in species.postorder():
        lineages = [x for child in branch.children for x in populations.pop(id(child))]
        if branch.name in taxa:
            lineages = [TreeNode(branch.name, 0.0)]
        remaining_time = np.inf if branch is species else branch.length
        while lineages and remaining_time > 0 and (len(lineages) > 1 or branch is not species):
            pair_count = len(lineages) * (len(lineages) - 1) / 2
            time = rng.exponential(coalescence_time / pair_count) if pair_count else np.inf
            for lineage in lineages:
                lineage.length += min(time, remaining_time)
            if (remaining_time := remaining_time - time) > 0:
                pair = [lineages.pop(rng.integers(len(lineages))) for _ in range(2)]
                lineages.append(TreeNode(length=0.0, children=pair))
        populations[id(branch)] = lineages
    return populations[id(species)][0]
