"""A CUDA kernel's parameters, and the check of launch arguments against them."""

import enum
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from .dtypes import BFLOAT16, Array, DType

HEADER = Path(__file__).with_suffix(".cuh")
POINTER_BYTES = 8
MAX_PARAMETER_BYTES = 32764  # CUDA's limit since 12.1

# The layout of a code, as the header writes it.
_KIND_MASK, _POINTER, _CONST, _SIZE_SHIFT = 0xF, 1 << 4, 1 << 5, 8
_Kind = enum.IntEnum("_Kind", "OTHER BOOL SIGNED UNSIGNED FLOAT HALF BFLOAT16 CHAR", start=0)
_NUMPY_KINDS = {"BOOL": "b", "SIGNED": "i", "CHAR": "i", "UNSIGNED": "u", "FLOAT": "f", "HALF": "f"}

CPP_TYPES = {
    "float64": "double",
    "float32": "float",
    "float16": "__half",
    "bfloat16": "__nv_bfloat16",
    "bool": "bool",
    "int8": "signed char",
    "int16": "short",
    "int32": "int",
    "int64": "long long",
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "uint32": "unsigned int",
    "uint64": "unsigned long long",
}

Argument: TypeAlias = Any  # checked: an array for a pointer, else the bytes of the value


@dataclass(frozen=True)
class Parameter:
    dtype: DType | None  # of the value or the pointer's target; None for void and structs
    size: int  # of the parameter itself
    is_pointer: bool
    is_const: bool

    def __str__(self) -> str:
        if not self.is_pointer:
            return (
                f"a struct of {self.size} bytes"
                if self.dtype is None
                else CPP_TYPES[self.dtype.name]
            )
        target = "void" if self.dtype is None else CPP_TYPES[self.dtype.name]
        return f"{'const ' * self.is_const}{target}*"

    @cached_property
    def python_types(self) -> tuple[type, ...]:
        """The Python numbers that convert to this parameter without changing kind."""
        kind = "" if self.dtype is None else self.dtype.kind
        return {"": (), "b": (bool,), "i": (int, bool), "u": (int, bool)}.get(kind, (float, int))


@dataclass(frozen=True)
class Signature:
    kernel: str
    parameters: tuple[Parameter, ...]

    @classmethod
    def decode(cls, kernel: str, mangled: str) -> "Signature":
        """Read the `Codes<...>` in a mangled name, where each code is spelt Lj<number>E."""
        parameters = tuple(_parameter(int(code)) for code in re.findall(r"Lj(\d+)E", mangled))
        if (size := sum(parameter.size for parameter in parameters)) > MAX_PARAMETER_BYTES:
            raise ValueError(
                f"{kernel}: its parameters take {size} bytes; CUDA allows {MAX_PARAMETER_BYTES}"
            )
        return cls(kernel, parameters)

    def __str__(self) -> str:
        return f"{self.kernel}({', '.join(map(str, self.parameters))})"

    def bind(
        self, values: Sequence[Any], is_array: Callable[[Any], bool], *, convert: bool
    ) -> list[Argument]:
        """Check `values`. Python numbers take the parameter's type if `convert`, else CuPy's."""
        if len(values) != len(self.parameters):
            raise TypeError(f"{self} takes {len(self.parameters)} arguments, not {len(values)}")
        bound: list[Argument] = []
        try:
            for parameter, value in zip(self.parameters, values, strict=True):
                if parameter.is_pointer:
                    bound.append(_pointer(parameter, value, is_array))
                else:
                    bound.append(_by_value(parameter, value, convert))
        except (TypeError, ValueError) as error:
            raise type(error)(f"{self}: args[{len(bound)}] {error}") from None
        return bound


def _parameter(code: int) -> Parameter:
    kind, size, is_pointer = _Kind(code & _KIND_MASK).name, code >> _SIZE_SHIFT, code & _POINTER
    dtype: DType | None
    if kind == "OTHER" or (kind == "CHAR" and is_pointer):  # char* is C's pointer to raw bytes
        dtype = None
    else:
        dtype = BFLOAT16 if kind == "BFLOAT16" else np.dtype(f"{_NUMPY_KINDS[kind]}{size}")
    return Parameter(
        dtype, POINTER_BYTES if is_pointer else size, bool(is_pointer), bool(code & _CONST)
    )


def _pointer(parameter: Parameter, array: Array, is_array: Callable[[Any], bool]) -> Argument:
    if array is None:
        return bytes(POINTER_BYTES)
    if not is_array(array):
        raise TypeError(f"is {_describe(array)}, but {parameter} needs an array on this device")
    wanted, given, flags = parameter.dtype, array.dtype, array.flags
    if given.hasobject or not given.isnative:
        raise TypeError(f"is an array of {given}, which no GPU can hold")
    if wanted is not None and given != wanted and not (given.kind == "b" and wanted.itemsize == 1):
        raise TypeError(f"is an array of {given}, but {parameter} needs one of {wanted}")
    if not (flags.c_contiguous or flags.f_contiguous):
        raise ValueError(
            f"is not contiguous (shape {array.shape}, strides {array.strides}), and a kernel gets"
            " only its address; pass a contiguous copy, or the whole array and the strides"
        )
    return array


def _by_value(parameter: Parameter, value: Any, convert: bool) -> bytes:
    wanted = parameter.dtype
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and value.size == 1):
        scalar = value
    elif convert and type(value) in parameter.python_types:
        return _converted(value, parameter)
    elif isinstance(value, int | float | complex):
        scalar = np.asarray(value)  # as CuPy passes them: 64 bits wide
    else:
        raise TypeError(f"is {_describe(value)}, but the parameter is {parameter}")

    given = scalar.dtype
    if wanted is None:
        if given.itemsize != parameter.size or given.hasobject:
            raise TypeError(
                f"is {_describe(value)} of {given.itemsize} bytes, but the parameter is"
                f" {parameter}; pass a structured scalar with the same fields and padding"
            )
    elif given != wanted:
        if {given.kind, wanted.kind} == {"i", "u"} and given.itemsize == wanted.itemsize:
            return _converted(scalar.item(), parameter)  # the same bits, if the value fits
        spelling = "ml_dtypes" if wanted == BFLOAT16 else "np"
        raise TypeError(
            f"is {_describe(value)}, passed as {given}, but the parameter is {parameter};"
            f" pass {spelling}.{wanted.name}(...)"
        )
    return scalar.tobytes()


def _converted(number: float, parameter: Parameter) -> bytes:
    try:
        with np.errstate(over="ignore"):  # a float that is too large becomes infinity, as in C
            return np.array(number, parameter.dtype).tobytes()
    except OverflowError:
        raise TypeError(f"is {number}, which does not fit in {parameter}") from None


def _describe(value: Any) -> str:
    if isinstance(value, np.generic):
        return f"a NumPy {value.dtype} scalar"
    library = type(value).__module__.partition(".")[0]
    return f"a {'Python' if library == 'builtins' else library} {type(value).__name__}"
