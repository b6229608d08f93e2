"""The typed configuration of each job, from a job file or a command's options."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from ..imputation import registry
from ..imputation.errors import InputError, check_choice
from ..imputation.registry import OMICS_STUDY, PHYLO_STUDY
from ..imputation.schema import check_layer_name
from ..storage.filesystem.streams import decode_text, is_same_path, open_input, redact_url
from ..storage.formats.layers.settings import LayerSettings

_READER_KEYS = [field.name for field in fields(LayerSettings)]
_MODEL_KEYS = ["scale", "gaps"]
PATH_SETTINGS = (
    *("input", "output", "reference", "partitions"),
    *("prior", "targets", "samples", "design", "previous"),
)
TREE_METHODS = {"ml": "maximum likelihood", "bme": "balanced minimum evolution"}
_ERROR_MESSAGES = {"extra_forbidden": "no such setting", "missing": "this setting is required"}


def _resolve_path(location: str, info: ValidationInfo) -> str:
    """A relative path in a job file is relative to that file's directory, ``info.context``."""
    if not location:
        raise ValueError("the path is empty")
    location = os.path.expanduser(location)  # noqa: PTH111 (Path would collapse a URL's //)
    if _is_absolute(location) or not info.context:
        return location
    return f"{info.context}/{location}"


def make_absolute(path: str) -> str:
    return path if "://" in path or not path else str(Path(path).expanduser().absolute())


def _is_absolute(location: str) -> bool:
    return "://" in location or location.startswith("~") or Path(location).is_absolute()


def _split_list(value: object) -> object:
    if isinstance(value, str):
        return [name.strip() for name in value.split(",")]
    return [value] if isinstance(value, int | float) else value


def _format_value(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)


def _parse_site_counts(value: object) -> list[int]:
    counts = _format_value(value).replace(",", " ").split()
    if not all(count.isdecimal() and len(count) < 15 for count in counts):
        raise ValueError(f"expected counts as A,C,G,T, or their total, in digits; got {value!r}")
    return list(map(int, counts))


def _check_fraction(value: float) -> float:
    if not 0 < value < 1:
        raise ValueError(f"must be a fraction between 0 and 1, such as 0.1 for 10%; got {value:g}")
    return value


_FromPathLike = BeforeValidator(lambda x: os.fspath(x) if isinstance(x, os.PathLike) else x)
ResolvedPath = Annotated[str, _FromPathLike, AfterValidator(_resolve_path)]
_OneOrMore = BeforeValidator(lambda x: x if isinstance(x, list) else [x])
ResolvedPaths = Annotated[list[ResolvedPath], _OneOrMore]
CommaSeparated = BeforeValidator(_split_list)
Number = Annotated[float, Field(strict=False, allow_inf_nan=False)]
SiteCounts = Annotated[list[int], Field(min_length=1), BeforeValidator(_parse_site_counts)]
Choices = Annotated[list[str], Field(min_length=1), CommaSeparated]
Fractions = Annotated[
    list[Annotated[Number, AfterValidator(_check_fraction)]], Field(min_length=1), CommaSeparated
]


class _CommonConfig(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, defer_build=True)

    output: ResolvedPath
    seed: int = Field(0, ge=0, lt=2**63)
    overwrite: bool = False
    workers: int = Field(0, ge=0)
    scheduler: str | None = None

    @model_validator(mode="after")
    def _check_cluster(self) -> Self:
        if self.workers and self.scheduler:
            raise ValueError("workers and scheduler cannot both be set")
        return self


class PhyloInputConfig(_CommonConfig):
    input: ResolvedPath
    format: str | None = None
    cutoff: Annotated[Number, Field(gt=0)] | None = None
    columns: Annotated[list[Annotated[str, BeforeValidator(str)]], CommaSeparated] = []
    partitions: ResolvedPath | None = None
    reference: ResolvedPath | None = None

    @property
    def inputs(self) -> list[str]:
        return [self.input, *filter(None, [self.reference, self.partitions])]


class PhyloConfig(PhyloInputConfig):
    job: Literal["phylo"] = "phylo"
    previous: ResolvedPath | None = None
    model: str | None = None
    constant_sites: SiteCounts | None = None
    keep_outliers: bool = False
    bootstrap: int = Field(0, ge=0, le=10_000)
    method: str = registry.DEFAULT_DISTANCE_METHOD
    tree_method: str | None = None
    replicates: int = Field(1, ge=1, le=10_000)
    outgroup: Annotated[list[str], CommaSeparated] = []
    join_groups: bool = False
    cluster_thresholds: Annotated[list[Annotated[Number, Field(ge=0)]], CommaSeparated] = []
    export: Annotated[list[Literal["csv", "phylip", "pairs"]], CommaSeparated] = []

    @model_validator(mode="after")
    def _check_methods(self) -> Self:
        registry.check_distance_method(self.method, self.replicates)
        if self.tree_method is not None:
            check_choice("tree_method", self.tree_method, TREE_METHODS)
        if self.model is not None:
            registry.check_model(self.model)
        return self


class OmicsInputConfig(_CommonConfig):
    layers: dict[str, ResolvedPath] = Field(min_length=1)
    prior: ResolvedPaths = []
    network: str | None = None
    targets: ResolvedPaths = []
    samples: ResolvedPath | None = None
    design: ResolvedPath | None = None
    set: dict[str, dict[str, Annotated[str, BeforeValidator(_format_value)]]] = {}

    @property
    def inputs(self) -> list[str]:
        tables = filter(None, [self.samples, self.design])
        return [*self.layers.values(), *self.prior, *self.targets, *tables]

    @property
    def network_layers(self) -> list[str]:
        return self.network.split(":") if self.network else []

    def get_reader_settings(self, layer: str) -> dict[str, str]:
        """Return the keys of ``set`` that control how the layer's file is read."""
        return {key: x for key, x in self.set.get(layer, {}).items() if key in _READER_KEYS}

    @property
    def model_settings(self) -> dict[str, dict[str, str]]:
        """The imputation settings in ``set``, by setting and then by layer."""
        return {key: self.get_layer_setting(key) for key in _MODEL_KEYS}

    def get_layer_setting(self, key: str) -> dict[str, str]:
        return {name: settings[key] for name, settings in self.set.items() if key in settings}

    @model_validator(mode="after")
    def _check_layers(self) -> Self:
        used_names = {"network"}
        for name in self.layers:
            check_layer_name(name)
            if name.casefold() in used_names:
                raise ValueError(
                    f"the layer name {name!r} would clash with another output file"
                    + "; in a job file, that setting goes above [layers]" * (name == "network")
                )
            used_names.add(name.casefold())
        if self.network and not len(self.network_layers) == len({*self.network_layers}) == 2:
            raise ValueError("network must name two layers, as in mirna:mrna")
        for name in [*self.network_layers, *self.set]:
            check_choice("layer", name, self.layers)
        for key in (key for settings in self.set.values() for key in settings):
            check_choice("layer setting", key, [*_READER_KEYS, *_MODEL_KEYS, "zeros"])
        registry.check_zeros_setting(self.get_layer_setting("zeros"), list(self.layers))
        return self


class OmicsConfig(OmicsInputConfig):
    job: Literal["omics"] = "omics"
    previous: ResolvedPath | None = None
    method: str = registry.DEFAULT_OMICS_METHOD
    base: str | None = None
    min_observed: int = Field(registry.DEFAULT_MIN_OBSERVED, ge=1)
    draws: int = 0
    fill_samples: bool = False
    contrast: Annotated[list[str], _OneOrMore] = []
    export: Annotated[list[Literal["parquet", "h5mu"]], CommaSeparated] = []

    @model_validator(mode="before")
    @classmethod
    def _add_method_defaults(cls, settings: Any) -> Any:
        if not isinstance(settings, Mapping):
            return settings
        default = registry.get_default_min_observed(str(settings.get("method")))
        return {"min_observed": default, **settings}

    @model_validator(mode="after")
    def _check_methods(self) -> Self:
        registry.resolve_base(self.method, self.base, has_prior=bool(self.prior))
        if self.contrast and not self.design:
            raise ValueError("contrast needs a design that gives each sample's condition")
        if self.targets and not self.network and self.method != "auto":
            raise ValueError(f"{self.method} uses targets only for a network, as in mirna:mrna")
        scale, gaps = self.model_settings.values()
        layers = list(self.layers)
        registry.check_auto_settings(
            self.method, layers, scale, gaps, self.draws, self.fill_samples
        )
        return self


class _StudyConfig(_CommonConfig):
    gaps: Choices = ["random"]
    replicates: int = Field(registry.DEFAULT_STUDY_REPLICATES, ge=1, le=10_000)


class PhyloStudyConfig(PhyloInputConfig, _StudyConfig):
    job: Literal["study phylo"] = "study phylo"
    methods: Choices = list(PHYLO_STUDY.methods)
    missing: Fractions = list(PHYLO_STUDY.missing)
    models: Annotated[list[str], CommaSeparated] = []

    @model_validator(mode="after")
    def _check_methods(self) -> Self:
        for method in self.methods:
            registry.check_distance_method(method, 1)
        for gaps in self.gaps:
            check_choice("gaps", gaps, PHYLO_STUDY.gaps)
        for model in self.models:
            registry.check_model(model)
        return self


class OmicsStudyConfig(OmicsInputConfig, _StudyConfig):
    job: Literal["study omics"] = "study omics"
    methods: Choices = list(OMICS_STUDY.methods)
    missing: Fractions = list(OMICS_STUDY.missing)
    sample_counts: Annotated[list[Annotated[int, Field(ge=4, strict=False)]], CommaSeparated] = []
    noise: Annotated[list[Annotated[Number, Field(ge=0)]], CommaSeparated] = []
    hide: Annotated[list[str], CommaSeparated] = []

    @model_validator(mode="after")
    def _check_methods(self) -> Self:
        for method in self.methods:
            registry.parse_study_method(method)
        for gaps in self.gaps:
            check_choice("gaps", gaps, OMICS_STUDY.gaps)
        for name in self.hide:
            check_choice("layer", name, self.layers)
        scale, mechanisms = self.model_settings.values()
        registry.check_auto_settings("auto", list(self.layers), scale, mechanisms)
        return self


JobConfig = PhyloConfig | OmicsConfig | PhyloStudyConfig | OmicsStudyConfig
_CONFIG_TYPES: dict[str, type[JobConfig]] = {
    model.model_fields["job"].default: model for model in get_args(JobConfig)
}


class BatchConfig(BaseModel):
    """A job that is run on each match of a pattern. The extra fields are the job's config."""

    model_config = ConfigDict(extra="allow", frozen=True, strict=True, defer_build=True)

    each: ResolvedPath
    output: ResolvedPath
    settle_seconds: float = Field(60, ge=0, le=3_600)
    max_wait_hours: float = Field(12, gt=0)
    _directory: str | None = None

    @property
    def has_directory_items(self) -> bool:
        return bool(self.model_fields_set & {"layers", "input"})

    def create_item_config(self, item: str) -> JobConfig:
        """``input`` and ``layers`` are relative to ``item``. Others may start with ``{item}``."""

        def resolve_item_path(path: Any, is_in_item: bool) -> Any:
            if isinstance(path, dict):
                return {name: resolve_item_path(x, is_in_item) for name, x in path.items()}
            if isinstance(path, list):
                return [resolve_item_path(x, is_in_item) for x in path]
            if not isinstance(path, str) or not path:
                return path
            if path.startswith("{item}"):
                return item + path.removeprefix("{item}")
            return f"{item}/{path}" if is_in_item and not _is_absolute(path) else path

        settings = {**(self.model_extra or {}), "output": self.output}
        if "phylo" in str(settings.get("job")):
            settings.setdefault("input", "{item}")
        for key in settings.keys() & {*PATH_SETTINGS, "layers"} - {"output"}:
            settings[key] = resolve_item_path(settings[key], is_in_item=key in ("input", "layers"))
        return parse_config(settings, self._directory).model_copy(update={"output": self.output})


def parse_config(settings: Mapping[str, Any], directory: str | None = None) -> JobConfig:
    if "job" not in settings:
        raise InputError(
            f'job is required, as in job = "phylo"; choose from {", ".join(_CONFIG_TYPES)}'
        )
    check_choice("job", str(settings["job"]), _CONFIG_TYPES)
    return _validate_config(_CONFIG_TYPES[settings["job"]], settings, directory)


def _validate_config(
    model: type[BaseModel], settings: Mapping[str, Any], directory: str | None
) -> Any:
    try:
        return model.model_validate(settings, context=directory)
    except ValidationError as error:
        # A misspelt key also causes a missing-key error, which is less informative.
        detail = min(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
        cause = detail["msg"].removeprefix("Value error, ")
        cause = _ERROR_MESSAGES.get(detail["type"], cause.replace("Input should", "it must"))
        field = ".".join(key for key in detail["loc"] if isinstance(key, str))
        cause += "; settings are spelt with _" * (cause == "no such setting" and "-" in field)
        raise InputError(f"{field}: {cause}" if field else cause) from None


def read_job_file(location: str, overrides: Mapping[str, Any]) -> JobConfig | BatchConfig:
    with open_input(location) as data:
        try:
            settings = tomllib.loads(decode_text(data))
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"not valid TOML: {error}") from None
        if overrides.keys() & {"workers", "scheduler"}:
            settings |= {"workers": 0, "scheduler": None}
        if "layers" in overrides and isinstance(settings.get("layers"), dict):
            overrides = {**overrides, "layers": settings["layers"] | overrides["layers"]}
        settings, directory = settings | dict(overrides), location.rpartition("/")[0]
        if not settings.keys() & {"each", "settle_seconds"}:
            return parse_config(settings, directory)
        directory = make_absolute(directory or ".")  # Status records need absolute paths.
        batch: BatchConfig = _validate_config(BatchConfig, settings, directory)
        if "{item}" in batch.output:
            raise InputError("output: each item gets a directory in it, so it takes no {item}")
        batch._directory = directory
        previous = getattr(batch.create_item_config("/item"), "previous", None)  # validates them
        if previous and not is_same_path(previous, batch.output):
            raise InputError("previous: with each, it must be the same path as output")
        return batch


def serialise_config(config: JobConfig) -> dict[str, Any]:
    """Return the config for the summary and the store, without any URL's credentials."""

    def redact_value(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: redact_value(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(redact_value, value))
        return redact_url(value) if isinstance(value, str) else value

    return dict(redact_value(config.model_dump()))
