"""Turns a kernel, and the functions that it calls, into C that runs as one CUDA thread.

Each instruction becomes a statement and each register a local variable. PTX is optimised already,
and the checks of its memory accesses take most of the time, so the C is compiled as it stands.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..executable import PARAMETER_SLOT, POISON
from . import floats, integers, matrices, memory, threads
from .operation import FLOATS, Operation, Translator, elements
from .parse import (
    Declaration,
    Function,
    Instruction,
    Lines,
    Module,
    NotTranslated,
    Scope,
    parse_body,
)

# A shared variable keeps its offset in the GPU's layout, and so its alignment, but each is moved
# this much further than the last, so that an overrun cannot land in its neighbour.
_SHARED_SPACING = 1 << 20
_SHARED_WINDOW_BYTES = 1 << 30  # as in runtime/worker.cpp
_DYNAMIC_ALIGNMENT = 16  # the least that ptxas gives dynamic shared memory

_LANE = "(current_thread % 32)"
_SPECIAL_REGISTERS = {
    **{
        f"%{register}.{axis}": f"{variable}.{axis}"
        for register, variable in {
            "tid": "threadIdx",
            "ntid": "blockDim",
            "ctaid": "blockIdx",
            "nctaid": "gridDim",
        }.items()
        for axis in "xyz"
    },
    **dict.fromkeys(["%clock", "%clock64", "%globaltimer"], "ptx_clock()"),
    "WARP_SZ": "32",
    "%laneid": _LANE,
    "%warpid": "(current_thread / 32)",
    "%smid": "0",  # blocks run one after another, as if on one multiprocessor
    "%lanemask_eq": f"(1u << {_LANE})",
    "%lanemask_lt": f"((1u << {_LANE}) - 1)",
    "%lanemask_le": f"((2u << {_LANE}) - 1)",
    "%lanemask_ge": f"(~0u << {_LANE})",
    "%lanemask_gt": f"(~1u << {_LANE})",
    "%dynamic_smem_size": "ptx_dynamic_shared_bytes()",
}

# What the driver gives a kernel, in terms of the storage of its result and its arguments.
_SYSTEM_CALLS = {
    "vprintf": "*(int*){0} = ptx_printf(*(u64*){1}, *(u64*){2}, {site});",
    "__assertfail": 'ptx_report("assertion", {site});',
}

_ANY_TYPE = (
    floats.MIXED_TRANSLATORS | memory.TRANSLATORS | threads.TRANSLATORS | matrices.TRANSLATORS
)
_FLOAT_TYPES = frozenset(FLOATS)


class UnknownInstruction(Exception):
    def __init__(self, name: str, part: str, lines: Lines) -> None:
        self.name, self.part, self.lines = name, part, lines


@dataclass
class Translation:
    """One kernel's C, and what was decided in writing it."""

    module: Module
    addresses: Mapping[str, int]  # of the module's functions, and global and constant variables
    code: str = ""
    sites: dict[Lines, int] = field(default_factory=lambda: {(): 0})
    shared: dict[Declaration, int] = field(default_factory=dict)  # addresses in the window
    static_shared_bytes: int = 0
    called: dict[str, None] = field(default_factory=dict)  # an ordered set

    def c_name(self, function: str) -> str:
        self.called[function] = None
        return f"function_{self.addresses[function]:x}"


def translate(module: Module, addresses: Mapping[str, int], kernel: str) -> Translation:
    translation = Translation(module, addresses)
    entry, writers = translation.c_name(kernel), dict[str, _FunctionWriter]()
    while pending := [name for name in translation.called if name not in writers]:
        for name in pending:
            writers[name] = _FunctionWriter(translation, module.functions[name])
    offsets, offset = [], 0
    for parameter in module.functions[kernel].parameters:
        offsets.append(f"optest_parameters + {offset}")
        offset = _aligned(offset + parameter.size, PARAMETER_SLOT)
    cases = [
        f"case {addresses[name]}: return {translation.c_name(name)};"
        for name in writers
        if name != kernel
    ]
    declared = [each for writer in writers.values() for each in writer.declared]
    copies = any("ptx_copy_async" in writer.code for writer in writers.values())
    translation.code = "\n".join(
        [
            "#include <ptx_abi.h>",
            *_lay_out_shared(translation, declared),
            *(f"{writer.heading};" for writer in writers.values()),
            "static u8 exited;",
            "static void* function_at(u64 address, u32 site) {",
            f'switch (address) {{ {" ".join(cases)} }} ptx_report("bad_call", site); }}',
            *(writer.code for writer in writers.values()),
            # Copies that a thread leaves in flight still arrive.
            f"void ptx_entry(void) {{ {entry}({', '.join(offsets)}); exited = 0;",
            "ptx_commit_copies(); ptx_wait_for_copies(0);" * copies + "}",
        ]
    )
    return translation


def _lay_out_shared(translation: Translation, in_functions: Sequence[Declaration]) -> list[str]:
    """As ptxas does: in the order declared, each aligned, and dynamic memory after them all."""
    declared = [*translation.module.variables.values(), *in_functions]
    numbers = {variable: number for number, variable in enumerate(translation.shared)}
    used = [variable for variable in dict.fromkeys(declared) if variable in numbers]
    static = [variable for variable in used if variable.size]
    dynamic = [variable for variable in used if not variable.size]
    if (len(static) + 2) * _SHARED_SPACING > _SHARED_WINDOW_BYTES:
        raise UnknownInstruction(f"{len(static)} shared variables in a kernel", "", ())
    offset = 0
    for position, variable in enumerate(static, 1):
        offset = _aligned(offset, variable.alignment)
        translation.shared[variable] = position * _SHARED_SPACING + offset
        offset += variable.size
    translation.static_shared_bytes = offset
    offset = _aligned(offset, max([_DYNAMIC_ALIGNMENT, *(each.alignment for each in dynamic)]))
    translation.shared |= dict.fromkeys(dynamic, (len(static) + 1) * _SHARED_SPACING + offset)
    return [f"#define SHARED_{numbers[each]} {translation.shared[each]}u" for each in used]


def _aligned(offset: int, alignment: int) -> int:
    return -(-offset // alignment) * alignment


class _FunctionWriter:
    """Results and parameters are passed as pointers to their bytes, the results first."""

    def __init__(self, translation: Translation, function: Function) -> None:
        self._translation = translation
        instructions, scopes = parse_body(function)
        self.declared = [each for scope in scopes for each in scope.variables.values()]
        self._registers: dict[tuple[str, Scope], str | None] = {}
        self._register_names: dict[tuple[str, int], str] = {}
        self._storage: dict[tuple[str, int], str] = {}  # of parameters and local variables
        arguments = [each.name for each in [*function.results, *function.parameters]]
        self._storage |= {(name, 0): f"argument_{i}" for i, name in enumerate(arguments)}
        pointers = ", ".join(f"char* {name}" for name in self._storage.values())
        self.heading = f"static void {translation.c_name(function.name)}({pointers or 'void'})"
        declarations, frame_bytes = self._allocate(scopes)
        statements = [self._statement(instruction) for instruction in instructions]
        self.code = "\n".join(
            [
                f"{self.heading} {{",
                # A register that is never written must not hold a plausible zero.
                f"u8 carry; Register r[{len(self._register_names) + 1}];",
                f"__builtin_memset(r, {POISON}, sizeof r);",
                *declarations,
                f"u32 frame = ptx_push_local({frame_bytes});" * bool(frame_bytes),
                *statements,
                f"leave: {'ptx_pop_local(frame)' * bool(frame_bytes)}; }}",
            ]
        )

    def _allocate(self, scopes: list[Scope]) -> tuple[list[str], int]:
        """Declare the arguments of calls, and place local variables in the function's frame."""
        declarations, frame_bytes = [], 0
        for scope in scopes:
            for variable in scope.variables.values():
                key = (variable.name, scope.number)
                if variable.space == "local":
                    frame_bytes = _aligned(frame_bytes, variable.alignment)
                    self._storage[key] = f"(frame + {frame_bytes})"
                    frame_bytes += variable.size
                elif variable.space == "param" and key not in self._storage:
                    self._storage[key] = f"parameter_{len(self._storage)}"
                    declarations.append(
                        f"_Alignas({PARAMETER_SLOT}) char {self._storage[key]}[{variable.size}];"
                    )
        return declarations, frame_bytes

    def register(self, name: str, scope: Scope) -> str | None:
        if (name, scope) not in self._registers:
            found, names = scope.find_register(name), self._register_names
            self._registers[name, scope] = (
                names.setdefault((name, found[0].number), f"r[{len(names)}]") if found else None
            )
        return self._registers[name, scope]

    def _variable(self, name: str, scope: Scope) -> tuple[Declaration | None, int]:
        for each in scope.outwards():
            if name in each.variables:
                return each.variables[name], each.number
        return self._translation.module.variables.get(name), -1

    def space(self, name: str, scope: Scope) -> str | None:
        variable, _ = self._variable(name, scope)
        return variable.space if variable else None

    def value(self, name: str, scope: Scope) -> str:
        translation = self._translation
        variable, owner = self._variable(name, scope)
        if variable and variable.space == "shared":
            translation.shared.setdefault(variable, 0)
            return f"SHARED_{list(translation.shared).index(variable)}"
        if storage := self._storage.get((name, owner)):
            return f"(u64){storage}"
        if name in translation.addresses:
            return f"{translation.addresses[name]}ull"
        if name in _SPECIAL_REGISTERS:
            return _SPECIAL_REGISTERS[name]
        raise NotTranslated(name)

    def _statement(self, instruction: Instruction) -> str:
        if instruction.name.endswith(":"):
            return f"{self._label(instruction.name[:-1], instruction.scope)}:;"
        sites = self._translation.sites
        op = Operation(instruction, self, sites.setdefault(instruction.lines, len(sites)))
        try:
            statement = self._translator(op)(op)
            if op.modifiers:
                raise NotTranslated
            guard = instruction.guard and op.read("".join(instruction.guard.split()), "pred")
        except NotTranslated as error:
            raise UnknownInstruction(instruction.name, str(error), instruction.lines) from None
        except (ValueError, IndexError):  # another number of operands than the known forms have
            raise UnknownInstruction(instruction.name, "", instruction.lines) from None
        return f"if ({guard}) {{ {statement} }}" if guard else statement

    def _translator(self, op: Operation) -> Translator:
        by_type = integers if _FLOAT_TYPES.isdisjoint(op.modifiers) else floats
        return _ANY_TYPE.get(op.opcode) or by_type.TRANSLATORS.get(op.opcode) or self._control

    def _label(self, name: str, scope: Scope) -> str:
        for each in scope.outwards():
            if name in each.labels:
                return f"label_{each.number}_{name.replace('%', '$')}"
        raise NotTranslated(name)

    def _control(self, op: Operation) -> str:
        op.take("uni")
        mark = f"ptx_site = {op.site};"
        match op.opcode:
            case "bra":
                return f"{mark} goto {self._label(op.operands[0], op.scope)};"
            case "brx":
                op.need("idx")
                index, table = op.operands
                labels = next(s.labels[table] for s in op.scope.outwards() if table in s.labels)
                cases = " ".join(
                    f"case {i}: goto {self._label(label, op.scope)};"
                    for i, label in enumerate(labels)
                )
                return f"{mark} switch ({op.read(index, 'u32')}) {{ {cases} }}"
            case "call":
                return f"{mark} {self._call(op)} if (exited) goto leave;"
            case "ret":
                return "goto leave;"
            case "exit":
                return "exited = 1; goto leave;"
            case "trap" | "brkpt":
                return f'ptx_report("trap", {op.site});'
        raise NotTranslated

    def _call(self, op: Operation) -> str:
        """`call (results), callee, (arguments)`, where either list may be absent."""
        translation, functions = self._translation, self._translation.module.functions
        callee = next(operand for operand in op.operands if not operand.startswith("("))
        names = [name for each in op.operands if each.startswith("(") for name in elements(each)]
        pointers = [f"(char*){self.value(name, op.scope)}" for name in names]
        if callee in _SYSTEM_CALLS:
            return _SYSTEM_CALLS[callee].format(*pointers, site=op.site)
        if callee in functions:
            return f"{translation.c_name(callee)}({', '.join(pointers)});"
        address = f"{op.register(callee)}.u64"
        translation.called |= {name: None for name in functions if not functions[name].is_kernel}
        form = f"void (*)({', '.join(['char*'] * len(pointers)) or 'void'})"
        return f"(({form})function_at({address}, {op.site}))({', '.join(pointers)});"
