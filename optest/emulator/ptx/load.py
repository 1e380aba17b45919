"""A module of PTX as the driver would load it: its variables' memory, and its kernels built."""

import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from optest_kernels.core.errors import UnsupportedError

from .. import toolchain
from ..executable import Executable, Frame, Pointer, Storage, Variable, slot_address
from .operation import literal_bits, split_offset
from .parse import Declaration, Lines, NotTranslated, parse_module, type_bits
from .translate import UnknownInstruction, translate

_FIRST_FUNCTION = 1 << 40  # functions are numbered from here; no memory lies near
_C_FLAGS = (
    *("-xc", "-O0", "-w", "-pipe", "-shared", "-nostdlib", "-fPIC", "-fstack-clash-protection"),
    *("-fwrapv", "-fno-strict-aliasing", "-fno-math-errno", "-ffp-contract=off"),
    f"-I{toolchain.RUNTIME}",
)

# The feature that an instruction, or the part of it that is not known, belongs to.
_FEATURES = {
    r"malloc|free": "memory allocation in a kernel",
    r"^(tex|tld4|txq|su[lsrq])": "textures and surfaces",
    r"%envreg|%reserved_smem": "cooperative groups that work across blocks or across warps",
    r"cudaLaunchDevice|cudaGetParameterBuffer|cudaCDP": "launches from a kernel",
}


class LoadedModule:
    """`sources` holds the text of files that are not on disk, by name. Lines in a `foreign`
    folder belong to a library, so a finding points to the lines that call them."""

    def __init__(self, ptx: str, sources: Mapping[str, str], foreign: Sequence[Path] = ()) -> None:
        self._sources = sources
        self._foreign = (*foreign, *toolchain.toolchain().foreign_folders)
        self._module = module = parse_module(ptx)
        stored = [each for each in module.variables.values() if each.space != "shared"]
        # A variable that nothing refers to is not sent with each launch. Headers declare hundreds.
        stored = [each for each in stored if ptx.count(each.name) > 1]
        self._addresses = {each.name: slot_address(slot) for slot, each in enumerate(stored)}
        self._addresses |= {name: _FIRST_FUNCTION + i for i, name in enumerate(module.functions)}
        self._variables = {each.name: self._allocate(each) for each in stored}
        self._memory = tuple(self._variables.values())
        self._kernels: dict[str, Executable] = {}

    def variable(self, symbol: str) -> np.ndarray[Any, Any]:
        """The bytes of a `__device__` or `__constant__` variable, used by a kernel or not."""
        if symbol not in self._variables:
            self._variables[symbol] = self._allocate(self._module.variables[symbol])
        return self._variables[symbol].array

    def parameter_sizes(self, symbol: str) -> list[int]:
        return [parameter.size for parameter in self._module.functions[symbol].parameters]

    def kernel(self, symbol: str, name: str) -> Executable:
        """The kernel with this symbol, which messages call `name`."""
        if symbol not in self._kernels:
            self._kernels[symbol] = self._load(symbol, name)
        return self._kernels[symbol]

    def _load(self, symbol: str, name: str) -> Executable:
        # The translation has only the numbers of files, so the same code elsewhere shares it.
        code = repr((self._module.variables, self._module.functions, self._addresses))
        key = [*toolchain.compiler_identity(), *_translator_sources(), code, symbol]
        try:
            folder = toolchain.build_once(key, lambda folder: self._build(symbol, folder))
        except UnknownInstruction as unknown:
            raise self._unsupported(name, unknown) from None
        facts = json.loads((folder / "kernel.json").read_text("utf-8"))
        function = self._module.functions[symbol]
        most_threads = function.thread_limit("maxntid")
        return Executable(
            name,
            folder / "kernel.so",
            entry=0,
            variables=tuple(
                Variable(address, size, Storage.SHARED if size else Storage.DYNAMIC_SHARED, label)
                for address, (size, label) in dict(facts["shared"]).items()
            ),
            frames=lambda site: self._frames(facts["sites"][site]),
            thread_bound=math.prod(most_threads) if most_threads else None,
            static_shared_bytes=facts["static_shared_bytes"],
            memory=self._memory,
        )

    def _build(self, symbol: str, folder: Path) -> None:
        translation = translate(self._module, self._addresses, symbol)
        (folder / "kernel.c").write_text(translation.code, "utf-8")
        toolchain.toolchain().compile(
            [*_C_FLAGS, "kernel.c", "-okernel.so", "-lm", "-lgcc"], folder
        )
        (folder / "kernel.c").unlink()
        facts = {
            "sites": list(translation.sites),
            "shared": [(at, (each.size, each.name)) for each, at in translation.shared.items()],
            "static_shared_bytes": translation.static_shared_bytes,
        }
        (folder / "kernel.json").write_text(json.dumps(facts), "utf-8")

    def _frames(self, lines: Lines) -> list[Frame]:
        paths = [(os.path.normpath(self._module.files[file]), line) for file, line in lines]
        return Frame.own(paths, self._sources, self._foreign)

    def _unsupported(self, kernel: str, unknown: UnknownInstruction) -> UnsupportedError:
        what = f"{unknown.name} with {unknown.part}" if unknown.part else unknown.name
        for pattern, feature in _FEATURES.items():
            if re.search(pattern, unknown.part or unknown.name):
                what = f"{feature} ({what})"
        places = [f"\n  at {frame}" for frame in self._frames(unknown.lines)]
        return UnsupportedError(
            f"the CUDA emulator does not support {what}, which {kernel} needs{''.join(places)}"
        )

    def _allocate(self, variable: Declaration) -> Pointer:
        width = type_bits(variable.type) // 8
        values = re.findall(r"[^{},\s]+", variable.initializer)
        array = np.zeros(variable.size // width, f"u{width}")
        try:
            array[: len(values)] = [self._initial(value, variable.type) for value in values]
        except (NotTranslated, KeyError) as error:
            raise UnsupportedError(
                f"the CUDA emulator does not support {error} as the value of a variable"
            ) from None
        is_constant = variable.space == "const"
        return Pointer(variable.name, array.view(np.uint8), is_constant)

    def _initial(self, text: str, kind: str) -> int:
        """A constant, an address, or as in `0xff00(generic(name)+4)` one byte of an address."""
        if (bits := literal_bits(text, kind)) is not None:
            return bits
        if byte := re.fullmatch(r"(0[xX]\w+)\((.*)\)", text):
            mask = int(byte[1], 16)
            return (self._initial(byte[2], "u64") & mask) // (mask & -mask)
        name, offset = split_offset(re.sub(r"generic\((.*)\)", r"\1", text))
        return self._addresses[name] + offset


@cache
def _translator_sources() -> list[str]:
    here = Path(__file__).parent
    files = [*sorted(here.glob("*.py")), here.with_name("executable.py")]
    files.append(toolchain.RUNTIME / "ptx_abi.h")
    return [file.read_text("utf-8") for file in files]
