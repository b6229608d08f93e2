"""The exports and the offline HTML report, each rendered from the result store alone.

To add a figure, yield it from ``draw_figures`` in ``figures.py`` of ``phylo``, ``omics`` or
``studies``.
"""

import base64
from collections.abc import Iterable, Iterator
from importlib import import_module
from types import ModuleType

import jinja2
import xarray as xr

from .results import TABLE_COLUMNS, format_table

REPORT = "report.html"
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__ or ""),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def import_renderer(job: str, module: str) -> ModuleType:
    return import_module(f".{'studies' if job.startswith('study') else job}.{module}", __package__)


def render_file(store: xr.DataTree, name: str) -> Iterable[bytes]:
    """Return the contents of a file in the store's attribute ``files``.

    Only iteration reads cells, so a job's ``export_file`` must return a generator or a
    ``PartitionedFile`` for any file that is costly to render.
    """
    group = store.children.get(name.removesuffix(".tsv"))
    if group is not None and TABLE_COLUMNS in group.attrs:
        return format_table(group)
    if name == REPORT:
        return _render_report(store)
    return import_renderer(store.attrs["settings"]["job"], "exports").export_file(store, name)


def _render_report(store: xr.DataTree) -> Iterator[bytes]:
    figures = import_renderer(store.attrs["settings"]["job"], "figures").draw_figures(store)
    images = [(figure, base64.b64encode(figure.svg).decode()) for figure in figures]
    yield _TEMPLATES.get_template(REPORT).render(store.attrs, images=images).encode()
