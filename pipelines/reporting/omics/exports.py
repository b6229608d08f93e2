"""The files of a multi-omics job. A layer's are named ``LAYER.SUFFIX``."""

from collections.abc import Collection, Iterable

import pandas as pd
import xarray as xr

from ....storage.formats import writers
from ...config import OmicsConfig
from ..results import format_table, to_table
from .design_summary import infer_design


def list_files(config: OmicsConfig, proposed_designs: Collection[str]) -> list[str]:
    """``proposed_designs`` names the layers for which ``infer_design`` returns a table."""
    suffixes = ["tsv", "imputed.tsv", *(f"draw{n + 1}.tsv" for n in range(config.draws))]
    suffixes += ["differential.tsv"] * bool(config.contrast)
    suffixes += ["parquet"] * ("parquet" in config.export)
    files = [f"{name}.{suffix}" for name in config.layers for suffix in suffixes]
    files += [f"{name}.design.tsv" for name in proposed_designs]
    files += ["cohort.h5mu"] * ("h5mu" in config.export)
    return files + ["network.tsv"] * bool(config.network)


def export_file(store: xr.DataTree, name: str) -> Iterable[bytes]:
    if name == "cohort.h5mu":
        return writers.serialise_h5mu(get_layers(store))
    layer_name, _, suffix = name.partition(".")
    layer = store.children[layer_name].to_dataset()
    if suffix == "imputed.tsv":
        return writers.format_imputed_table(layer)
    if suffix == "differential.tsv":
        return format_table(store.children[get_differential_group(layer_name)])
    if suffix == "parquet":
        return writers.serialise_parquet(writers.iter_layer_frames(layer))
    if suffix == "design.tsv":  # It omits the samples that ``fill_samples`` appended.
        sample_count = store.attrs["summary"]["read"][layer_name]["samples"]
        return writers.format_delimited(infer_design(layer.isel(sample=slice(sample_count))))
    if suffix.startswith("draw") and "draws" in layer:
        index = int(suffix.removeprefix("draw").removesuffix(".tsv")) - 1
        layer = layer.assign(value=layer["draws"].variable[index])
    return writers.format_layer_table(layer)


def get_differential_group(layer_name: str) -> str:
    return f"_differential_{layer_name}"  # No layer's name starts with an underscore.


def get_differential_table(store: xr.DataTree, layer_name: str) -> pd.DataFrame | None:
    group = store.children.get(get_differential_group(layer_name))
    return None if group is None else to_table(group)


def get_layers(store: xr.DataTree) -> dict[str, xr.Dataset]:
    return {name: store.children[name].to_dataset() for name in store.attrs["settings"]["layers"]}
