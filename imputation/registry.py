"""The methods and settings that users can name. ``--help`` imports it, so it loads no numerics."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any, Generic, NamedTuple, NoReturn, TypeVar

from .errors import InputError, check_choice
from .extension import BaseMethod, DistanceMethod
from .plugins import load_plugins

Entry = TypeVar("Entry")
MAX_WHOLE_TAXA = 2_000  # Above it, the method auto shards a matrix.
MAX_TAXA = DistanceMethod.max_taxa  # of a dense matrix
MAX_SHARDED_TAXA = 2_000_000
TREE_PAPER = "Bhattacharjee and Bayzid 2020, BMC Genomics"
COHORT_PAPER = "Lin et al. 2016, BMC Bioinformatics 17:247"


class _Registry(dict[str, Entry], Generic[Entry]):
    """The built-in methods. Indexing by another name returns a plugin or raises ``InputError``."""

    def __init__(
        self, option: str, get_plugins: Callable[[], dict[str, Entry]], **entries: Entry
    ) -> None:
        super().__init__(entries)
        self._option, self._get_plugins = option, get_plugins

    def __missing__(self, name: str) -> Entry:
        plugins = self._get_plugins()
        check_choice(self._option, name, self | plugins)
        return plugins[name]


@dataclass(frozen=True)
class _LazyFunction:
    """A picklable reference to a function, which is imported when it is called."""

    module: str
    name: str = "predict"

    def __call__(self, *arguments: object) -> Any:
        return getattr(import_module(self.module, __package__), self.name)(*arguments)


def _raise_auto_error(*_: object) -> NoReturn:
    raise TypeError("auto needs more inputs than predict takes; call impute_distances")


def _create_base(
    name: str,
    description: str,
    parameter_name: str,
    optional_hook: str | None = None,
    *,
    uses_prior: bool = False,
    max_samples: int | None = None,
) -> BaseMethod:
    """Refer to the functions of ``omics/published/bases/<name>.py``."""
    names = filter(None, ("predict", "list_parameters", "predict_cross_layer", optional_hook))
    hooks: dict[str, Any] = {x: _LazyFunction(f".omics.published.bases.{name}", x) for x in names}
    return BaseMethod(
        description,
        parameter_name=parameter_name,
        uses_prior=uses_prior,
        max_samples=max_samples,
        **hooks,
    )


_load_base_plugins = partial(load_plugins, "omics_methods", BaseMethod)
DISTANCE_METHODS = _Registry(
    "method",
    partial(load_plugins, "distance_methods", DistanceMethod),
    auto=DistanceMethod(
        "a tree fitted to the observed distances, with kriged and learnt corrections",
        _raise_auto_error,
    ),
    mf=DistanceMethod(
        f"matrix factorisation; {TREE_PAPER}",
        _LazyFunction(".phylo.distances.published.mf"),
        max_taxa=1_000,
        seconds_at_200_taxa=6,
        time_exponent=3,
        supports_replicates=True,
    ),
    ae=DistanceMethod(
        f"an autoencoder; {TREE_PAPER}",
        _LazyFunction(".phylo.distances.published.ae"),
        max_taxa=1_000,
        seconds_at_200_taxa=125,
        supports_replicates=True,
    ),
    lsq=DistanceMethod(
        "least squares on a tree; Xia 2018",
        _LazyFunction(".phylo.distances.published.lsq"),
        max_taxa=2_000,
        seconds_at_200_taxa=0.5,
        time_exponent=3,
    ),
    lasso=DistanceMethod(
        "clustering under a clock; Kettleborough et al. 2015",
        _LazyFunction(".phylo.distances.published.lasso"),
        max_taxa=5_000,
        seconds_at_200_taxa=0.3,
    ),
)
BASES = _Registry(  # svd and bpca take O(samples^3) time.
    "base",
    _load_base_plugins,
    knn=_create_base("knn", "nearest features", "neighbours"),
    svd=_create_base("svd", "regression on eigengenes", "eigengenes", "fit", max_samples=2000),
    bpca=_create_base(
        "bpca", "Bayesian PCA; Oba et al. 2003", "components", "fit", max_samples=2000
    ),
    lls=_create_base(
        "lls", "local least squares", "neighbours", "initialise_values", uses_prior=True
    ),
    ills=_create_base("ills", "iterated local least squares", "ratio", "fit", uses_prior=True),
)
DOWNSHIFT_DISTANCE, DOWNSHIFT_WIDTH = 1.8, 0.3  # in standard deviations of the sample
BASELINES = {  # their descriptions
    "downshift": f"draws from a normal distribution {DOWNSHIFT_DISTANCE} standard deviations below "
    f"each sample's mean and {DOWNSHIFT_WIDTH} wide, as in Perseus",
    "half-minimum": "half of each feature's smallest observed value",
}
OMICS_METHODS = _Registry(  # their descriptions
    "method",
    lambda: {name: base.description for name, base in _load_base_plugins().items()},
    auto="regressions on eigengenes and on correlated features of all layers, stacked by "
    "holdout validation",
    ensemble=f"the integrative ensemble of {COHORT_PAPER}",
    **{name: base.description for name, base in BASES.items()},
    **BASELINES,
)
METHODS_WITH_PRIOR = ("auto", *(name for name, base in BASES.items() if base.uses_prior))

DNA_MODELS = ("tn93-pooled", "tn93", "k80")
PROTEIN_MODELS = ("lg", "wag")
GAMMA_MODELS = (*DNA_MODELS, *PROTEIN_MODELS, "f81", "jc69")
MODELS = (*GAMMA_MODELS, "logdet", "paralinear", "p")
SCALES = ("linear", "log", "counts", "beta", "discrete")
MISSINGNESS_MECHANISMS = ("random", "low", "high")
ZERO_SETTINGS = ("missing", "values")
MAX_DRAWS = 200

DEFAULT_DISTANCE_METHOD = "auto"
DEFAULT_MODELS = {"dna": "tn93-pooled", "protein": "f81"}
DEFAULT_OMICS_METHOD = "auto"
DEFAULT_BASE = "lls"
DEFAULT_MIN_OBSERVED = 2
DEFAULT_STUDY_REPLICATES = 10


class StudyDefaults(NamedTuple):
    gaps: tuple[str, ...]  # the valid missingness patterns
    methods: tuple[str, ...]
    missing: tuple[float, ...]


PHYLO_STUDY = StudyDefaults(
    ("random", "block", "clade", "queries", "far", "genes", "clade-genes"),
    ("auto", "mf", "lsq", "lasso"),
    (0.1, 0.3),
)
OMICS_STUDY = StudyDefaults(
    ("random", "runs", "low", "mixed", "limits", "batches", "samples"),
    ("auto", "lls", "knn", "bpca"),
    (0.05, 0.2),
)


def check_distance_method(method: str, replicates: int) -> None:
    if not DISTANCE_METHODS[method].supports_replicates and replicates > 1:
        raise InputError(f"method {method} takes no replicates; got replicates={replicates}")
    if replicates < 1:
        raise InputError(f"replicates must be at least 1; got {replicates}")


def parse_model(model: str) -> tuple[str, float]:
    """Return the substitution model's name and its gamma shape, which is 0 for equal rates.

    >>> parse_model("TN93+G0.5")
    ('tn93', 0.5)
    """
    name, plus, gamma = model.lower().partition("+")
    check_choice("model", name, MODELS)
    if plus and name not in GAMMA_MODELS:
        raise InputError(f"model {name} has no gamma rates; got {model!r}")
    if plus and not (re.fullmatch(r"g[0-9]{0,4}\.[0-9]+", gamma) and float(gamma[1:]) >= 0.01):
        raise InputError(
            "gamma rates take a shape of at least 0.01 with a decimal point, as in "
            f"{name}+g0.5, and no number of categories; got {model!r}"
        )
    return name, float(gamma[1:] or 0)


def check_model(model: str) -> None:
    """Validate one model, or ``DNA/PROTEIN`` for a mixed alignment, as in ``k80/lg+g0.8``."""
    resolve_model(model, "mixed")


def resolve_model(model: str | None, alphabet: str) -> str:
    """Return the model's full name, which is ``DNA/PROTEIN`` if ``alphabet`` is ``mixed``.

    There, a single model applies to each alphabet that supports it.

    >>> resolve_model(None, "dna"), resolve_model("WAG", "mixed"), resolve_model("p", "mixed")
    ('tn93-pooled', 'tn93-pooled/wag', 'p/p')
    """
    unsupported = {"dna": PROTEIN_MODELS, "protein": DNA_MODELS}
    dna_model, slash, protein_model = (model := (model or "").lower()).partition("/")
    if slash:
        parse_model(dna_model), parse_model(protein_model)  # Neither may be empty.
        models = {"dna": dna_model, "protein": protein_model}
    else:
        name = parse_model(model)[0] if model else ""
        is_supported = {x: alphabet == x or name not in unsupported[x] for x in unsupported}
        models = {x: model * is_supported[x] or DEFAULT_MODELS[x] for x in unsupported}
    for key, value in models.items():
        if parse_model(value)[0] in unsupported[key]:
            choices = ", ".join(name for name in MODELS if name not in unsupported[key])
            kind, other = ("DNA", "protein") if key == "dna" else ("protein", "DNA")
            raise InputError(f"model {value} is for {other}; for {kind}, choose from {choices}")
    return models.get(alphabet) or "/".join(models.values())


def resolve_base(method: str, base: str | None, *, has_prior: bool) -> str | None:
    """Validate the combination of options, and return the base that ``method`` runs."""
    OMICS_METHODS[method]  # raises for an unknown name
    if method != "ensemble" and base not in (None, method):
        raise InputError(f"only the method ensemble takes a base; got method {method}")
    if method == "auto":
        return None
    base = (base or DEFAULT_BASE) if method == "ensemble" else method
    if method == "ensemble" and not BASES[base].predict_cross_layer:
        raise InputError(f"base {base} has no predict_cross_layer; use it as the method instead")
    if has_prior and (base in BASELINES or not BASES[base].uses_prior):
        raise InputError(f"only {', '.join(METHODS_WITH_PRIOR)} use a prior; got {base}")
    return None if base in BASELINES else base


def get_default_min_observed(method: str) -> int:
    """A baseline fits no model to a feature, so one observed value suffices."""
    return 1 if method in BASELINES else DEFAULT_MIN_OBSERVED


def parse_study_method(name: str) -> tuple[str, str | None]:
    """Split a study's ``METHOD`` or ``ensemble:BASE`` into the method and its base.

    >>> parse_study_method("ensemble:knn"), parse_study_method("auto")
    (('ensemble', 'knn'), ('auto', None))
    """
    method, _, base = name.partition(":")
    return method, resolve_base(method, base or None, has_prior=False)


def check_auto_settings(
    method: str,
    layers: list[str],
    scale: Mapping[str, str],
    gaps: Mapping[str, str],
    draws: int = 0,
    fill_samples: bool = False,
) -> None:
    if scale and method not in ("auto", *BASELINES):
        raise InputError(f"scale is a setting of auto, {', '.join(BASELINES)}; got method {method}")
    for name, value in {"gaps": gaps, "draws": draws, "fill-samples": fill_samples}.items():
        if value and method != "auto":
            raise InputError(f"{name} is a setting of the method auto; got method {method}")
    if not 0 <= draws <= MAX_DRAWS:
        raise InputError(f"draws must be from 0 to {MAX_DRAWS}; got {draws}")
    if fill_samples and len(layers) < 2:
        raise InputError("fill-samples predicts from other layers, but there is only one layer")
    _check_layer_setting("scale", scale, SCALES, layers)
    _check_layer_setting("gaps setting", gaps, MISSINGNESS_MECHANISMS, layers)


def check_zeros_setting(zeros: Mapping[str, str], layers: list[str]) -> None:
    _check_layer_setting("zeros setting", zeros, ZERO_SETTINGS, layers)


def _check_layer_setting(
    setting: str, values: Mapping[str, str], choices: tuple[str, ...], layers: list[str]
) -> None:
    if not isinstance(values, Mapping):
        example = {layers[0]: choices[1]}
        raise InputError(
            f"the {setting} must be a mapping by layer, as in {example}; got {values!r}"
        )
    for name, value in values.items():
        check_choice("layer", name, layers)
        check_choice(setting, value, choices)
