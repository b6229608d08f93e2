import doctest
import pkgutil
from importlib import import_module

import pytest


@pytest.mark.parametrize("package", ["imputation", "storage", "pipelines"])
def test_docstring_examples(package):
    root = import_module(f"gapmend.{package}")
    names = [module.name for module in pkgutil.walk_packages(root.__path__, f"{root.__name__}.")]
    results = [doctest.testmod(import_module(name)) for name in names]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0
