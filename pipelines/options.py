"""The arguments and options that several commands share."""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

import click

from ..imputation import registry

_Decorator = Callable[[Any], Any]


def _combine_options(*options: _Decorator) -> _Decorator:
    return lambda command: reduce(lambda inner, option: option(inner), reversed(options), command)


common_options = _combine_options(
    click.option("--seed", type=int, metavar="N", help="One seed gives one result. [0]"),
    click.option("--overwrite", is_flag=True, default=None, help="Replace earlier results."),
    click.option("--workers", type=int, help="Start N Dask worker processes.", metavar="N"),
    click.option("--scheduler", metavar="ADDRESS", help="Use a running Dask scheduler."),
)
_output_option = click.option(
    "-o", "--output", required=True, metavar="OUT", help="A directory or URL."
)
previous_option = click.option(
    "--previous", metavar="OUT", help="Reuse an earlier run's results. The input is the whole data."
)
phylo_inputs = _combine_options(
    click.argument("input"),
    _output_option,
    click.option(
        "--partitions", metavar="FILE", help="An alignment's genes: RAxML style, or charsets."
    ),
    click.option("--reference", metavar="TREE", help="Score the tree against this Newick file."),
    click.option(
        "--format",
        metavar="NAME",
        help="newick, profiles, or a matrix's layout, plugin, program or measure (distance, "
        "similarity, ceiling). [inferred]",
    ),
    click.option(
        "--cutoff", type=float, metavar="X", help="Pairs that the file omits are beyond this value."
    ),
    click.option(
        "--columns",
        metavar="[A,B,]VALUE",
        help="A pair table's columns, by heading or number. [inferred]",
    ),
)
omics_inputs = _combine_options(
    click.argument("layers", nargs=-1, required=True, metavar="NAME=FILE..."),
    _output_option,
    click.option(
        "--prior",
        multiple=True,
        metavar="FILE",
        help=f"STRING links, for {', '.join(registry.METHODS_WITH_PRIOR)}.",
    ),
    click.option("--network", metavar="MIRNA:MRNA", help="Build the network of these two layers."),
    click.option(
        "--targets",
        multiple=True,
        metavar="FILE",
        help="miRNA-target pairs, for auto; the network tests only these.",
    ),
    click.option("--samples", metavar="SHEET", help="A column of sample names for each layer."),
    click.option(
        "--design", metavar="FILE", help="Each sample's id, condition, batch and covariates."
    ),
    click.option(
        "--set",
        multiple=True,
        metavar="NAME.KEY=VALUE",
        help=f"Override a layer's scale ({', '.join(registry.SCALES)}), gaps "
        f"({', '.join(registry.MISSINGNESS_MECHANISMS)}), zeros "
        f"({', '.join(registry.ZERO_SETTINGS)}), format, orientation, missing, columns, "
        "annotations, keys, sheet, modality or matrix.",
    ),
)


def create_choice_option(name: str, choices: Iterable[str], default: str) -> _Decorator:
    """The config validates the value, so that a plugin's name is accepted too."""
    return click.option(name, metavar="NAME", help=f"{', '.join(choices)}. [{default}]")


def create_study_options(defaults: registry.StudyDefaults, methods: Iterable[str]) -> _Decorator:
    help_texts = {
        "--methods": f"From {', '.join(methods)}. [{','.join(defaults.methods)}]",
        "--missing": f"The fractions to mask. [{','.join(map(str, defaults.missing))}]",
        "--gaps": f"From {', '.join(defaults.gaps)}. [random]",
    }
    replicates = f"Replicates of each case. [{registry.DEFAULT_STUDY_REPLICATES}]"
    return _combine_options(
        *(click.option(name, metavar="LIST", help=text) for name, text in help_texts.items()),
        click.option("--replicates", type=int, metavar="N", help=replicates),
    )
