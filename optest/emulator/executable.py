"""A kernel that the worker can run, whichever front end built it, and the memory given to it."""

import enum
import linecache
import re
import subprocess
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

SHARED_LIMIT = 163 * 1024  # static and dynamic, that a kernel may opt in to on sm_80
PARAMETER_SLOT = 16  # as in device/optest_abi.h
POISON = 0xFF  # in each byte of fresh memory: NaN in every floating type, and -1 in an integer

_FIRST_SLOT, _SLOT_BYTES = 1 << 44, 1 << 36  # as in runtime/protocol.h
# Near the middle, with a low word that is rare in data, so that data seldom looks like an address.
_START_IN_SLOT = _SLOT_BYTES // 2 + 0x8F400000


class Storage(enum.IntEnum):  # as in runtime/protocol.h
    GLOBAL = 0
    SHARED = 1
    DYNAMIC_SHARED = 2
    COMPILER_GUARD = 3


class Variable(NamedTuple):
    """A variable that lives in the worker."""

    offset: int
    size: int
    storage: Storage
    symbol: str


class Pointer(NamedTuple):
    """Memory that a kernel may reach, and where the address of it lies among the parameters."""

    name: str  # for messages; of a `__device__` or `__constant__` variable, its symbol
    array: np.ndarray[Any, Any]  # dense
    is_const: bool = False
    parameter: int | None = None  # None for a variable, and for a stored pointer
    offset: int = 0  # within the parameter, which may be a struct
    is_stored: bool = False  # in device memory, where it keeps the address that this process has


class Arguments(NamedTuple):
    values: Sequence[bytes]  # of each parameter, with addresses as they are in this process
    pointers: Sequence[Pointer]


class Frame(NamedTuple):
    file: str
    line: int
    text: str

    def __str__(self) -> str:
        return f"{Path(self.file).name}:{self.line}: {self.text}"

    @classmethod
    def own(
        cls, places: Iterable[tuple[str, int]], sources: Mapping[str, str], foreign: Sequence[Path]
    ) -> list["Frame"]:
        """Those of `places` that are not in a `foreign` folder. `sources` need not be on disk."""
        frames = []
        for file, line in dict.fromkeys(places):
            name = Path(file).name
            if line and name in sources:
                text = "".join(sources[name].split("\n")[line - 1 : line])
                frames.append(cls(name, line, text.strip()))
            elif line and not any(Path(file).is_relative_to(folder) for folder in foreign):
                linecache.checkcache(file)
                frames.append(cls(file, line, linecache.getline(file, line).strip()))
        return frames


@dataclass(frozen=True, eq=False)
class Executable:
    name: str
    path: Path  # of a shared library
    entry: int  # an offset in it; 0 for translated PTX
    variables: tuple[Variable, ...]
    frames: Callable[[int], list[Frame]]  # the user's lines that lead to a site, innermost first
    thread_bound: int | None = None  # from __launch_bounds__
    static_shared_bytes: int = 0  # where it is known before the kernel runs
    memory: tuple[Pointer, ...] = ()  # a PTX module's variables, which take the first slots


def slot_address(slot: int) -> int:
    """Where a launch's buffer number `slot` starts in the worker."""
    return _FIRST_SLOT + slot * _SLOT_BYTES + _START_IN_SLOT


def demangled(symbol: str) -> str:
    return subprocess.check_output(["c++filt", symbol], encoding="utf-8").strip()


def source_name(symbol: str) -> str:
    """A variable's name as the source spells it."""
    return re.sub(r"\.\d+$", "", demangled(symbol).rpartition("::")[2])
