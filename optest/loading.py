"""Imports the user's code that `--load` names, so that it can register things."""

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType

_loaded: dict[Path, ModuleType] = {}


def load_source(source: str) -> ModuleType:
    """Import a Python file, once, or a module by its dotted name."""
    path = Path(source).resolve()
    if path in _loaded:
        return _loaded[path]
    if not path.is_file():
        if source.endswith(".py") or not all(part.isidentifier() for part in source.split(".")):
            raise FileNotFoundError(f"there is no Python file {source!r}")
        return importlib.import_module(source)
    taken = path.stem in sys.modules or not path.stem.isidentifier()
    name = f"optest_loaded_{len(_loaded)}" if taken else path.stem
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ValueError(f"{source!r} is not a Python file")
    sys.path.append(str(path.parent))  # it may import its neighbours, as a script can
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    _loaded[path] = module
    return module
