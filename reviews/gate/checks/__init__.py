"""What other features add to a case before the rules see it, one module each.

A module defines `check(workspace, cases)`, which changes the cases in place with a fixed number of queries. A lower
`ORDER` runs first.
"""

import functools
import importlib
import pkgutil
from types import ModuleType


@functools.cache
def all_checks() -> list[ModuleType]:
    modules = [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
    return sorted(modules, key=lambda module: getattr(module, "ORDER", 0))
