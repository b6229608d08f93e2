"""The public API is typed and documented, and importing gapmend changes no global state."""

import inspect
import os
import re
import subprocess
import sys
from importlib import import_module

import pytest

MODULES = "imputation", "storage", "pipelines", "imputation.extension", "storage.extension"
PUBLIC = {
    name: getattr(module, name)
    for module in (import_module(f"gapmend.{name}") for name in MODULES)
    for name in module.__all__
}

# The libraries are imported first, since what they change is not gapmend's doing. Any change in
# the second snapshot is therefore from gapmend's own modules.
IMPORT_SCRIPT = """
import ast, csv, ctypes, gc, logging, os, pkgutil, signal, sys, warnings
from importlib import import_module
from pathlib import Path

import dask.config, numpy, threadpoolctl
from numba.core import event

import gapmend.imputation

packages = ["imputation", "storage", "pipelines"]
root = Path(gapmend.imputation.__file__).parents[1]
paths = [path for package in packages for path in (root / package).rglob("*.py")]
for node in (node for path in paths for node in ast.parse(path.read_text()).body):
    if isinstance(node, ast.Import) or (isinstance(node, ast.ImportFrom) and not node.level):
        exec(ast.unparse(node), {})

def get_state():
    loggers = {"root": logging.root, **logging.root.manager.loggerDict}
    return {
        "environment": dict(os.environ),
        "csv": csv.field_size_limit(),
        "gc": (gc.isenabled(), gc.get_freeze_count()),
        "signals": [signal.getsignal(x) for x in (signal.SIGINT, signal.SIGTERM)],
        "warnings": list(warnings.filters),
        "numpy": numpy.geterr(),
        "dask": repr(dask.config.config),
        "threads": [x["num_threads"] for x in threadpoolctl.threadpool_info()],
        "numba": {kind: len(x) for kind, x in event._registered.items() if x},
        "logging": {
            name: (x.level, len(x.filters), len(x.handlers))
            for name, x in loggers.items()
            if isinstance(x, logging.Logger) and (x.level or x.filters or x.handlers)
        },
    }

before, symbols = get_state(), []
sys.addaudithook(lambda name, arguments: name == "ctypes.dlsym" and symbols.append(arguments[1]))
for path in paths:
    parts = path.relative_to(root).with_suffix("").parts
    import_module(".".join(["gapmend", *parts]).removesuffix(".__init__"))
after = get_state()
changes = {key: (before[key], after[key]) for key in before if before[key] != after[key]}
assert len(paths) > 200 and not changes and "mallopt" not in symbols, (changes, symbols)
"""


def list_callables(value):
    if not inspect.isclass(value):
        return [value]
    attributes = (x for name, x in vars(value).items() if name == "__init__" or name[0] != "_")
    # A lambda is a field's default, which the field's annotation types.
    return [x for x in attributes if inspect.isfunction(x) and x.__name__ != "<lambda>"]


def test_import_changes_no_global_state():
    environment = os.environ | {"DO_NOT_TRACK": "1"}  # The script imports Prefect.
    subprocess.run([sys.executable, "-c", IMPORT_SCRIPT], check=True, env=environment)


@pytest.mark.parametrize("name", PUBLIC)
def test_signature_is_typed_without_any(name):
    for function in list_callables(PUBLIC[name]):
        signature = inspect.signature(function)
        hints = [x.annotation for key, x in signature.parameters.items() if key != "self"]
        hints.append(signature.return_annotation)
        assert inspect.Signature.empty not in hints
        # NumPy's own ArrayLike is generic in its dtype.
        text = re.sub(r"dtype\[typing.Any\]", "", " ".join(map(str, hints)))
        assert not re.search(r"\bAny\b", text)


@pytest.mark.parametrize("name", [name for name, x in PUBLIC.items() if inspect.isfunction(x)])
def test_docstring_has_parameters_and_example(name):
    sections = set(re.findall(r"(\w+)\n\s*---", PUBLIC[name].__doc__))
    assert sections >= {"Parameters", "Examples"}
    assert "Returns" in sections or inspect.signature(PUBLIC[name]).return_annotation is None
