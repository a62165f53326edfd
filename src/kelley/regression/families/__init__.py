"""Outcome families. Each is a module here, named as in `family=`, that defines `FAMILY`."""

import importlib
import pkgutil

from kelley.classical.arguments import one_of
from kelley.regression.family import Family


def family_named(name: str) -> Family:
    one_of("family", name, tuple(module.name for module in pkgutil.iter_modules(__path__)))
    return importlib.import_module(f"{__name__}.{name}").FAMILY
