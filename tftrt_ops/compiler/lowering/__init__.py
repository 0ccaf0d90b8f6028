"""The rules, one family of ops to a module. Importing the package registers them.

Those for branches, loops and calls are in `planning.control`.
"""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
