"""Reading and validation of the inputs of a phylogenetics job or study."""

from typing import NamedTuple

import xarray as xr

from ....imputation.errors import InputError, format_names, prefix_errors
from ....imputation.flat_tree import FlatTree
from ....imputation.phylo.trees.score import match_taxa
from ....storage.filesystem.streams import is_same_path, redact_url
from ....storage.formats.alignments import is_directory
from ....storage.formats.newick import format_newick, read_tree
from ....storage.formats.phylo_input import PhyloInput, read_phylo_input
from ...config import PhyloConfig, PhyloStudyConfig
from ...reporting.phylo.input_summary import format_taxon_count
from ...reporting.results import Summary
from ..previous import open_previous
from ..stages import JobInputs
from .kinds import get_input_kind


class PhyloData(NamedTuple):
    observed: PhyloInput
    reference: FlatTree | None
    input_summary: Summary
    previous: xr.DataTree | None


def read_phylo_inputs(config: PhyloConfig | PhyloStudyConfig) -> JobInputs[PhyloData]:
    """The caller supplies ``files``, which depend on the kind of input."""
    previous = open_previous(config)
    observed = read_phylo_input(
        config.input, config.format, config.partitions, cutoff=config.cutoff, columns=config.columns
    )
    if is_directory(config.input) and is_same_path(config.input, config.output):
        raise InputError(
            f"{redact_url(config.input)}: results written here would be read as genes; "
            "choose another output"
        )
    kind, taxa = get_input_kind(observed), observed["taxon"].values.tolist()
    summary = kind.summarise_input(observed)
    reference = _read_reference(config.reference, taxa) if config.reference else None
    dataset = observed if isinstance(observed, xr.Dataset) else observed.to_dataset(name="values")
    key_inputs: list[object] = [
        *(dataset[name].values for name in sorted(map(str, dataset.variables))),
        [observed.attrs.get(name) for name in ("units", "cutoff")],
        summary | {"notes": None},  # The notes name files that do not affect the result.
        None if reference is None else format_newick(reference),
    ]
    description = [kind.describe_input(redact_url(config.input), summary), *summary["notes"]]
    data = PhyloData(observed, reference, summary, previous)
    return JobInputs(data, key_inputs, description, [], previous)


def _read_reference(location: str, taxa: list[str]) -> FlatTree:
    tree = FlatTree.from_nodes(read_tree(location))
    with prefix_errors(redact_url(location)):
        if (shared_count := len(match_taxa(taxa, tree))) < min(4, len(taxa)):
            raise InputError(
                f"the tree shares {format_taxon_count(shared_count)} with the input, too few to "
                f"score: it has {format_names(tree.name[tree.tips], 2)}, "
                f"and the input {format_names(taxa, 2)}"
            )
    return tree
