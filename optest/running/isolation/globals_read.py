"""Finds the settings that a kernel reads from its modules, which a fresh import would reset."""

import contextlib
import dis
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, TypeGuard

_INSTALLED = tuple(map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))
_PLAIN = (bool, int, float, str, type(None))


def settings_read_by(values: Iterable[Any]) -> dict[tuple[str, str], Any]:
    """By module and name: the plain globals that these functions and classes reach, in the
    user's own code. One that they also assign is left out, since it is state, such as a flag that
    says that a library has been loaded into this process."""
    pending, seen = list(values), set[FunctionType]()
    found: dict[tuple[str, str], Any] = {}
    assigned: set[tuple[str, str]] = set()
    while pending:
        value = pending.pop()
        if isinstance(value, type) and _is_users(sys.modules.get(value.__module__)):
            pending += [*vars(value).values(), *value.__bases__]
        if not isinstance(value, FunctionType) or value in seen:
            continue
        seen.add(value)
        if not _is_users(home := sys.modules.get(value.__globals__.get("__name__", ""))):
            continue
        uses = list(_names_used(value.__code__))
        assigned |= {(home.__name__, name) for name, how in uses if how == "STORE_GLOBAL"}
        names = {name for name, _ in uses}
        captured = [_held_by(cell) for cell in value.__closure__ or ()]
        pending += captured
        for module in home, *filter(_is_users, [*map(vars(home).get, names), *captured]):
            reached = {name: x for name, x in vars(module).items() if name in names}
            found |= {(module.__name__, k): x for k, x in reached.items() if type(x) in _PLAIN}
            pending += [x for x in reached.values() if isinstance(x, FunctionType)]
    return {key: value for key, value in found.items() if key not in assigned}


def _names_used(code: CodeType) -> Iterator[tuple[str, str]]:
    """Each global or attribute name, with the instruction that uses it."""
    yield from ((x.argval, x.opname) for x in dis.get_instructions(code) if x.opcode in dis.hasname)
    for inner in code.co_consts:
        yield from _names_used(inner) if isinstance(inner, CodeType) else ()


def _held_by(cell: CellType) -> Any:
    with contextlib.suppress(ValueError):  # its variable is not assigned yet
        return cell.cell_contents
    return None


def _is_users(module: Any) -> TypeGuard[ModuleType]:
    if not isinstance(module, ModuleType):
        return False
    is_ours = module.__name__.partition(".")[0] in ("optest", "optest_kernels")
    file = vars(module).get("__file__")
    return bool(file and not file.startswith(_INSTALLED) and not is_ours)
