"""The last paragraph of each report, for a paper's methods section."""

from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import version

import pandas as pd

from ...imputation.omics.analysis.network import P_THRESHOLD
from ...imputation.registry import (
    BASELINES,
    COHORT_PAPER,
    DISTANCE_METHODS,
    OMICS_METHODS,
    TREE_PAPER,
)
from ..config import JobConfig, OmicsConfig, OmicsStudyConfig, PhyloStudyConfig
from .omics.missingness_summary import format_curve, format_fractions
from .results import Summary, format_count

_MASK_DESCRIPTIONS = {
    "random": "at random",
    "block": "in a block between two sets of taxa",
    "genes": "by dropping genes from taxa",
    "runs": "in runs of neighbouring features",
    "low": "on a logistic curve of abundance",
    "mixed": "on a logistic curve of abundance with a quarter at random",
    "limits": "below feature-specific limits",
    "batches": "as features in whole batches",
    "samples": "as whole samples",
    "clade": "as the pairs within a clade",
    "queries": "as the pairs among random taxa",
    "far": "as the largest distances (marked as far, in one replicate)",
    "clade-genes": "by dropping genes from whole clades",
}
_SCALE_DESCRIPTIONS = {
    "log": "the log2 scale",
    "counts": "log2(count + 1)",
    "beta": "the arcsine scale",
}
BME_METHOD = "Trees were built by balanced minimum evolution, with NNI and SPR moves."


def describe_omics_job(config: OmicsConfig, summary: Summary) -> str:
    sentences = list(_describe_imputation(config, summary))
    sentences += [
        f"In {name}, {format_count(zero_count, 'zero')} counted as missing."
        for name, layer in summary["layers"].items()
        if (zero_count := layer.get("zeros_as_missing"))
    ]
    if config.contrast:
        sentences += _describe_differential_test(config.contrast, summary)
    if config.network:
        sentences.append(
            f"A miRNA and an mRNA were joined where their correlation was negative with p < "
            f"{P_THRESHOLD:g}, by a permutation test of the observed values' normal scores in a "
            "four-moment approximation (Zhou and Wright 2015)"
            + (", among the listed target pairs." if config.targets else ".")
        )
        if terms := list_network_terms(summary["network"]):
            sentences.append(f"The correlations were adjusted for {_join_words(terms)}.")
    return " ".join(sentences)


def list_network_terms(network: Summary) -> list[str]:
    return ["batch"] * (network.get("batches", 0) > 1) + network.get("covariates", [])


def _describe_imputation(config: OmicsConfig, summary: Summary) -> Iterator[str]:
    layers = {name: layer for name, layer in summary["layers"].items() if layer["imputed"]}
    software, method = format_version(config.seed), describe_methods(config, [config.method])
    if not layers:
        yield f"The data were analysed with {software}, and no value was imputed."
        return
    method += f" on {summary['base']}" * (config.method == "ensemble")
    counts = _join_words(f"{layer['imputed']:,} in {name}" for name, layer in layers.items())
    yield f"Missing values ({counts}) were imputed with {software}, using {method}."
    if summary["in_blocks"] and config.method not in BASELINES:
        yield "Features were imputed in blocks, with predictors found by random projections."
    for name, layer in layers.items():
        if config.method in BASELINES and layer.get("scale") == "linear":
            yield f"The values of {name} were taken as log2 abundances."
        scale = _SCALE_DESCRIPTIONS.get(layer.get("scale"))
        if scale and config.method != "half-minimum":
            yield f"The layer {name} was modelled on {scale}."
        yield from _describe_missingness(name, layer)
        covariates = summary["read"][name].get("design", {}).get("covariates")
        if covariates and config.method == "auto":
            yield f"The covariates for imputation of {name} were {_join_words(covariates)}."
        if count := len(layer["filled_samples"]):
            yield f"For {format_count(count, 'sample')}, {name} was predicted from other layers."
    if any("rmse" in layer for layer in layers.values()):
        yield "The error was estimated from the fitted mechanisms and from masked values."
    if config.design:
        yield "The design's condition was not used for imputation."
    if config.draws:
        yield f"For multiple imputation, {format_count(config.draws, 'table')} were drawn."


def _describe_differential_test(contrasts: Sequence[str], summary: Summary) -> Iterator[str]:
    layers, subject = summary["differential"], f"Differential abundance ({_join_words(contrasts)})"
    model = "with variances moderated along the abundance trend (Smyth 2004)"
    rates = "False discovery rates follow Benjamini and Hochberg (1995)"
    if any(summary["read"][name]["gaps"] for name in layers):
        yield (
            f"{subject} was tested without imputed values. A linear model was fitted to each "
            f"feature's observed values, {model}, and combined with a score for the pattern of "
            "missing values under a logistic detection curve. Features absent from one condition "
            "were tested on that pattern alone, against permutations pooled over features. "
            f"{rates}, with a second stage for incomplete features and a stricter threshold for "
            "very short lists."
        )
    else:
        yield (
            f"{subject} was tested by a linear model of each feature, {model}. "
            f"{rates}, with a stricter threshold for very short lists."
        )
    yield "The test applied no normalisation."
    for name, layer in layers.items():
        if terms := layer["adjusted_for"]:
            yield f"The test of {name} was adjusted for {_join_words(terms)}."


def _describe_missingness(name: str, layer: Summary) -> Iterator[str]:
    if "mechanisms" in layer:
        yield f"The missing values of {name} were {format_fractions(layer)}."
    if "detection_curve" in layer:
        yield f"Its logistic detection curve had {format_curve(layer)}."
    if "batches" in layer:
        is_inferred = layer["batch_source"] == "inferred"
        source = "inferred from the missing values" if is_inferred else "given by the design"
        yield f"It had {format_count(len(layer['batches']), 'batch', 'batches')}, {source}."


def describe_tree_study(config: PhyloStudyConfig, target: str, models: pd.Series | None) -> str:
    model_text = "" if models is None else f" Distances were under {_join_words(models.unique())}."
    design, tests = _describe_design(config, "the data"), _describe_tests(config)
    return (
        f"{design}{model_text} {BME_METHOD} Tree error is the normalised Robinson-Foulds "
        f"distance to {target}. {tests}The design follows {TREE_PAPER}."
    )


def describe_cohort_study(config: OmicsStudyConfig, masked_layers: Sequence[str]) -> str:
    sentences = [_describe_design(config, f"the values of {_join_words(masked_layers)}")]
    if sample_counts := " or ".join(map(str, config.sample_counts)):
        sentences.append(f"Each replicate drew {sample_counts} of the samples.")
    if config.noise:
        deviations = _join_words(f"{x:g}" for x in config.noise)
        sentences.append(f"Normal noise (sd {deviations}) was added to the values that remained.")
    tests = _describe_tests(config)
    sentences.append(f"{tests}The error is the normalised root mean squared error.")
    if config.network:
        sentences.append(
            "The AUC is that of Pearson's r, for the network's edges with nothing masked."
        )
    return " ".join([*sentences, f"The design follows {COHORT_PAPER}."])


def _describe_tests(config: PhyloStudyConfig | OmicsStudyConfig) -> str:
    has_tests = len(config.methods) > 1 and config.replicates > 1
    return "Methods were compared by paired t-tests. " if has_tests else ""


def _describe_design(config: PhyloStudyConfig | OmicsStudyConfig, subject: str) -> str:
    methods = describe_methods(config, config.methods)
    fractions = _join_words(f"{100 * x:g}%" for x in config.missing)
    masks = _join_words(_MASK_DESCRIPTIONS[x] for x in config.gaps)
    return (
        f"With {format_version(config.seed)}, {fractions} of {subject} were masked {masks}, in "
        f"{format_count(config.replicates, 'replicate')} of each case, and imputed using {methods}."
    )


def format_version(seed: int) -> str:
    return f"gapmend {version('gapmend')} (seed {seed})"


def describe_methods(config: JobConfig, methods: Sequence[str]) -> str:
    """Methods that differ only in their base, after ``:``, share one description."""
    is_phylo, keys = "phylo" in config.job, [name.partition(":")[0] for name in methods]
    texts = {x: DISTANCE_METHODS[x].description if is_phylo else OMICS_METHODS[x] for x in keys}
    pairs = zip(methods, [texts.pop(key, "") for key in keys], strict=True)
    return _join_words(f"{name} ({text})" if text else name for name, text in pairs)


def _join_words(items: Iterable[str]) -> str:
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last
