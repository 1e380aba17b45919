"""One folder per operator, or per family that shares kernels. Folders are found, not listed."""

import importlib
import pkgutil
from typing import Any


def public_names() -> dict[str, Any]:
    """Import every folder's op.py, which declares its operators, and gather its `__all__`."""
    names: dict[str, Any] = {}
    for folder in pkgutil.iter_modules(__path__):
        module = importlib.import_module(f"{__name__}.{folder.name}.op")
        names |= {name: getattr(module, name) for name in module.__all__}
    return names
