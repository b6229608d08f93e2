"""The command line. Commands import their dependencies when they run, so that --help is fast."""

import atexit
import logging
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from ..imputation import registry
from ..imputation.errors import InputError, TaskError
from .execution.allocator import TeardownSkipper, configure_allocator, pause_gc
from .execution.home import configure_home
from .options import (
    common_options,
    create_choice_option,
    create_study_options,
    omics_inputs,
    phylo_inputs,
    previous_option,
)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="gapmend")
def cli() -> None:
    """Impute missing values in distance matrices and multi-omics cohorts."""


@cli.command()
@phylo_inputs
@create_choice_option("--method", registry.DISTANCE_METHODS, registry.DEFAULT_DISTANCE_METHOD)
@click.option(
    "--tree-method",
    metavar="ml|bme",
    help="Maximum likelihood, or minimum evolution. [ml for an alignment under auto, else bme]",
)
@click.option(
    "--model",
    metavar="NAME",
    help=f"{', '.join(registry.MODELS)}; add +g0.5 for gamma rates. "
    "[{dna} for DNA, {protein} for protein]".format(**registry.DEFAULT_MODELS),
)
@click.option(
    "--constant-sites",
    metavar="A,C,G,T",
    help="The counts that a SNP alignment omits, or their total. [estimated]",
)
@click.option(
    "--keep-outliers", is_flag=True, default=None, help="List outlier sequences, and mask none."
)
@click.option(
    "--bootstrap",
    type=int,
    metavar="N",
    help="Label nodes by N resamplings of the sites or gene trees.",
)
@click.option("--replicates", type=int, metavar="N", help="Average N seeds of mf or ae. [1]")
@click.option("--outgroup", metavar="TAXA", help="Root on these taxa, separated by commas.")
@click.option(
    "--join-groups", is_flag=True, default=None, help="Join groups that share no distance."
)
@click.option(
    "--cluster-thresholds", metavar="LIST", help="Write single-linkage clusters, as in 4,7."
)
@click.option(
    "--export",
    metavar="csv,phylip,pairs",
    help="Also write distances.csv; and distances.phy or imputed_pairs.tsv, which are omitted "
    f"above {registry.MAX_TAXA:,} taxa.",
)
@previous_option
@common_options
def phylo(**options: Any) -> None:
    """Impute a distance matrix, then build and score its tree.

    INPUT is a matrix, an alignment, gene trees or a table of allele profiles; or a directory with
    an alignment or a tree for each gene.
    """
    _run_job("phylo", options)


@cli.command()
@click.argument("output", metavar="OUT")
@click.argument("taxa", nargs=-1, metavar="[TAXON]...")
@click.option("--against", multiple=True, metavar="TAXON", help="Repeatable. [every taxon]")
@click.option("--pairs", metavar="FILE", help="A table with two taxa on each line.")
def query(output: str, taxa: Sequence[str], against: Sequence[str], pairs: str | None) -> None:
    """Print distances and their intervals from the results of gapmend phylo in OUT."""
    with pause_gc():
        from .query import format_query
    for text in format_query(output, taxa, against, pairs):
        click.echo(text, nl=False)


@cli.command()
@omics_inputs
@click.option(
    "--contrast",
    multiple=True,
    metavar="B:A",
    help="Test the design's condition B against A. Repeatable.",
)
@create_choice_option("--method", registry.OMICS_METHODS, registry.DEFAULT_OMICS_METHOD)
@create_choice_option("--base", registry.BASES, registry.DEFAULT_BASE)
@click.option(
    "--min-observed",
    type=int,
    metavar="N",
    help="Leave features with fewer values as they are. "
    f"[{registry.DEFAULT_MIN_OBSERVED}, or 1 for {' and '.join(registry.BASELINES)}]",
)
@click.option("--draws", type=int, metavar="N", help="Also write N tables for multiple imputation.")
@click.option(
    "--fill-samples", is_flag=True, default=None, help="Predict the samples that a layer lacks."
)
@click.option("--export", metavar="parquet,h5mu", help="Also write the cohort in these formats.")
@previous_option
@common_options
def omics(**options: Any) -> None:
    """Impute a cohort's layers, then test its features and build its miRNA-mRNA network."""
    _run_job("omics", _parse_layer_options(**options))


@cli.group()
def study() -> None:
    """Mask observed values, run several methods, and rank them."""


@study.command("phylo")
@phylo_inputs
@create_study_options(registry.PHYLO_STUDY, registry.DISTANCE_METHODS)
@click.option("--models", "--model", metavar="LIST", help="Substitution models, as in tn93,logdet.")
@common_options
def study_phylo(**options: Any) -> None:
    """Compare the methods' trees on a matrix or an alignment. Commas separate a LIST."""
    _run_job("study phylo", options)


@study.command("omics")
@omics_inputs
@create_study_options(
    registry.OMICS_STUDY, ["auto", "ensemble:BASE", *registry.BASES, *registry.BASELINES]
)
@click.option("--hide", metavar="LIST", help="The layers to mask. [all]")
@click.option("--sample-counts", metavar="LIST", help="Subsample to these sizes. [all]")
@click.option("--noise", metavar="LIST", help="Add noise of these standard deviations.")
@common_options
def study_omics(**options: Any) -> None:
    """Compare the methods' errors and networks on a cohort. Commas separate a LIST."""
    _run_job("study omics", _parse_layer_options(**options))


@cli.command()
@click.argument("job_file", metavar="JOB.toml")
@click.argument("paths", nargs=-1, metavar="[KEY=PATH]...")
@common_options
def run(job_file: str, paths: Sequence[str], **options: Any) -> None:
    """Run a job file as a Prefect flow.

    KEY=PATH names a file in place of the job's, as in input=genes.fasta, layers.mrna=mrna.tsv or
    output=results.

    It uses the server at PREFECT_API_URL, and otherwise starts its own for the run.
    """
    with pause_gc():
        from .config import read_job_file

        # An invalid file is reported before a server starts.
        config = read_job_file(job_file, _drop_unset(options) | _parse_path_overrides(paths))
        from .flows import run_flow
    run_flow(job_file, config)


@cli.command()
@click.argument("job_file", metavar="JOB.toml")
@click.option("--cron", required=True, metavar="EXPR", help="When to run, as in '0 2 * * *'.")
@click.option("--timezone", default="UTC", metavar="ZONE", help="As in Europe/Paris. [UTC]")
@click.option("--time-limit", default=12.0, metavar="HOURS", help="The limit of each run. [12]")
@click.option("--wait-limit", default=0.5, metavar="HOURS", help="Alert after this wait. [0.5]")
@click.option(
    "--webhook",
    envvar="GAPMEND_WEBHOOK",
    metavar="URL",
    help="Post here when a run fails or is stuck. [GAPMEND_WEBHOOK]",
)
@common_options
def schedule(
    job_file: str,
    cron: str,
    timezone: str,
    time_limit: float,
    wait_limit: float,
    webhook: str | None,
    **options: Any,
) -> None:
    """Run a job file on a schedule, until this command is stopped.

    It needs a Prefect server, at PREFECT_API_URL.
    """
    from .config import make_absolute
    from .flows import configure_prefect

    configure_prefect()
    from .orchestration.schedules import Schedule, serve_schedule

    serve_schedule(
        Schedule(
            make_absolute(job_file),
            _drop_unset(options),
            cron,
            timezone,
            time_limit,
            webhook,
            wait_limit,
        )
    )


@cli.command()
@click.argument("directory", default="demo", type=Path)
def demo(directory: Path) -> None:
    """Write simulated inputs and job files to try, in DIRECTORY. [demo]"""
    from .demo import write_demo

    write_demo(directory)
    click.echo(f"Try: gapmend phylo {directory / 'matrix.phy'} -o my_tree")


@cli.command("compile")
@click.argument("job", required=False, type=click.Choice(["phylo", "omics"]))
def compile_methods(job: str | None) -> None:
    """Compile the methods of one job or both, so that no first run has to."""
    from .precompile import compile_kernels

    logging.getLogger("gapmend").setLevel(logging.ERROR)  # A warning recommends this command.
    for name in [job] if job else ["omics", "phylo"]:
        compile_kernels(name, lambda subject: click.echo(f"Compiling for {subject}"))


def _run_job(job: str, options: dict[str, Any]) -> None:
    with pause_gc():
        from .config import parse_config

        config = parse_config({"job": job, **_drop_unset(options)})  # before the slow imports
        if config.workers:
            from .execution.forkserver import start_forkserver

            start_forkserver(config.job)
        from .execution.deferred_imports import defer_dask_import
        from .jobs.report_process import start_report_process

        defer_dask_import()
        start_report_process(config.job)
        from .jobs.stages import JobRun, load_stages

        load_stages(config)
    JobRun(config).run_stages()


def _parse_layer_options(
    layers: Sequence[str], set: Sequence[str], **options: Any
) -> dict[str, Any]:
    overrides: dict[str, dict[str, str]] = {}
    for target, value in _parse_assignments(set, "NAME.KEY=VALUE").items():
        name, _, key = target.partition(".")
        overrides.setdefault(name, {})[key] = value
    lists = {key: list(options[key]) for key in ("prior", "targets", "contrast") if key in options}
    paths = _parse_assignments(layers, "NAME=FILE")
    return options | lists | {"layers": paths, "set": overrides}


def _parse_path_overrides(arguments: Sequence[str]) -> dict[str, Any]:
    from .config import PATH_SETTINGS, make_absolute

    paths: dict[str, Any] = {}
    for key, path in _parse_assignments(arguments, "KEY=PATH").items():
        group, _, name = key.rpartition(".")
        if group != "layers" and key not in PATH_SETTINGS:
            keys = ", ".join([*PATH_SETTINGS, "layers.NAME"])
            raise InputError(f"{key!r} is not a path setting ({keys}); change it in the job file")
        (paths.setdefault(group, {}) if group == "layers" else paths)[name] = make_absolute(path)
    return paths


def _drop_unset(options: dict[str, Any]) -> dict[str, Any]:
    """The config classes supply the defaults."""
    return {key: value for key, value in options.items() if value is not None}


def _parse_assignments(arguments: Sequence[str], syntax: str) -> dict[str, str]:
    assignments: dict[str, str] = {}
    for argument in arguments:
        name, equals, value = argument.partition("=")
        if not equals:
            raise InputError(f"{argument!r} is not of the form {syntax}")
        if name in assignments:
            raise InputError(f"{name!r} is given twice")
        assignments[name] = value
    return assignments


def main(arguments: Sequence[str] | None = None) -> None:
    """Exit with 0 on success, 2 for invalid input or usage, and 1 for any other error."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Clean up, as on Ctrl-C.
    configure_allocator()
    exit_hook = TeardownSkipper()
    if arguments is None:  # Otherwise the process is the caller's.
        atexit.register(exit_hook.exit_process)  # before other handlers, so that it runs last
    try:
        configure_home()
        cli(arguments, prog_name="gapmend")
    except SystemExit as request:
        exit_hook.has_succeeded = not request.code
        raise
    except (InputError, TaskError, OSError, MemoryError) as error:
        cause = "not enough memory" if isinstance(error, MemoryError) else str(error)
        click.echo(f"gapmend: {' '.join(cause.splitlines())}", err=True)
        sys.exit(2 if isinstance(error, InputError) else 1)
