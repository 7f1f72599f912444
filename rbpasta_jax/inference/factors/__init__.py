"""The built-in factors. Every file here registers its own, and `fusion.factors` chooses."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
