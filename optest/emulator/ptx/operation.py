"""One instruction as a translator of its opcode sees it: modifiers to take, operands as C.

A translator takes each modifier that it gives a meaning to. One left over makes the instruction
unsupported, so no modifier is ever ignored by oversight.
"""

import re
import struct
from collections.abc import Callable
from typing import Protocol

from .parse import Instruction, NotTranslated, Scope, type_bits

SIGNED = ("s8", "s16", "s32", "s64")
UNSIGNED = ("u8", "u16", "u32", "u64")
INTEGERS = (*SIGNED, *UNSIGNED)
BITS = ("b8", "b16", "b32", "b64")
PAIRS = ("f16x2", "bf16x2")
FLOATS = ("f16", "bf16", "f32", "f64", *PAIRS)

_INTEGER = re.compile(r"(-?)(0[xX][\da-fA-F]+|0[bB][01]+|\d+)U?")
_FLOAT_BITS = re.compile(r"(-?)0([fFdD])([\da-fA-F]+)")
_DECIMAL = re.compile(r"-?(\d+\.\d*|\.\d+|\d+)([eE][-+]?\d+)?")
_PACKINGS = {32: ("f", "I"), 64: ("d", "Q")}  # struct's codes for a float and for its bits


class Names(Protocol):
    """What the names in a function stand for, as C."""

    def register(self, name: str, scope: Scope) -> str | None: ...

    def value(self, name: str, scope: Scope) -> str:
        """The value of a special register, or the address of a variable in its own space."""

    def space(self, name: str, scope: Scope) -> str | None:
        """The state space of a variable."""


class Operation:
    def __init__(self, instruction: Instruction, names: Names, site: int) -> None:
        self.opcode, *self.modifiers = instruction.name.split(".")
        self.operands, self.scope = instruction.operands, instruction.scope
        self.lines, self.names, self.site = instruction.lines, names, site

    def take(self, *choices: str) -> str:
        """Remove and return the first modifier that is among `choices`, or "" if none is."""
        for position, modifier in enumerate(self.modifiers):
            if modifier in choices:
                return self.modifiers.pop(position)
        return ""

    def need(self, *choices: str) -> str:
        if modifier := self.take(*choices):
            return modifier
        raise NotTranslated

    def register(self, operand: str) -> str:
        if register := self.names.register(operand, self.scope):
            return register
        raise NotTranslated(operand)

    def read(self, operand: str, kind: str) -> str:
        """An operand's value in the C type for `kind`; for a 16-bit float or a pair, its bits."""
        member = c_type(kind)
        if operand.startswith("!"):
            return f"!{self.read(operand[1:], kind)}"
        if register := self.names.register(operand, self.scope):
            return f"{register}.{member}"
        if (bits := literal_bits(operand, kind)) is None:
            name, offset = split_offset(operand)
            return f"(({member})({self.names.value(name, self.scope)} + {offset}))"
        if kind == "pred":
            return str(int(bits != 0))
        if member.startswith("f"):
            return f"((Register){{.u64 = {bits:#x}}}).{member}"
        return f"(({member}){bits:#x})"

    def sources(self, kind: str) -> list[str]:
        return [self.read(operand, kind) for operand in self.operands[1:]]

    def write(self, operand: str, kind: str, value: str) -> str:
        """Integers fill the register, which may be wider than the instruction's type."""
        if operand == "_":
            return f"(void)({value});"
        member, register = c_type(kind), self.register(operand)
        if member.startswith("f"):
            return f"{register}.{member} = {value};"
        return f"{register}.u64 = ({member})({value});"

    def result(self, kind: str, value: str) -> str:
        return self.write(self.operands[0], kind, value)


Translator = Callable[[Operation], str]


def c_type(kind: str) -> str:
    """The member of Register, in runtime/ptx_abi.h, that holds a PTX type."""
    return kind if kind in INTEGERS or kind in ("f32", "f64") else f"u{type_bits(kind)}"


def elements(operand: str) -> list[str]:
    """The parts of `{a,b}` or `(a,b)`; any other operand is its own one part."""
    return operand.strip("{}()").split(",") if operand != "()" else []


def split_offset(expression: str) -> tuple[str, int]:
    """`name+8` as a name and a number."""
    name, *terms = re.split(r"\+|(?<=\w)(?=-)", expression)
    offsets = [literal_bits(term, "s64") for term in terms]
    if None in offsets:
        raise NotTranslated(expression)
    return name, (sum(filter(None, offsets)) + 2**63) % 2**64 - 2**63


def literal_bits(text: str, kind: str) -> int | None:
    """A constant as the bits of a `kind`, or None if the text is no constant."""
    width = type_bits(kind) if kind != "pred" else 64
    is_float = kind in ("f32", "f64")
    if not is_float and (integer := _INTEGER.fullmatch(text)):
        digits = integer[2]
        value = int(digits, 8) if re.fullmatch(r"0\d+", digits) else int(digits, 0)
        return (-value if integer[1] else value) % (1 << width)
    if exact := _FLOAT_BITS.fullmatch(text):
        own_width = 32 if exact[2] in "fF" else 64
        bits = int(exact[3], 16) ^ bool(exact[1]) << own_width - 1
        if own_width == width:
            return bits
        (number,) = struct.unpack(_PACKINGS[own_width][0], bits.to_bytes(own_width // 8, "little"))
    elif _DECIMAL.fullmatch(text):
        number = float(text)
    else:
        return None
    if not is_float:
        raise NotTranslated(text)
    as_float, as_bits = _PACKINGS[width]
    return int(struct.unpack(as_bits, struct.pack(as_float, number))[0])
