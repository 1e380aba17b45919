"""What an operator's cuda.py uses. The same calls serve CuPy arrays and emulated NumPy arrays."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias, cast

import numpy as np

from ...core.cuda_launch import Extent, Launch, launching_place
from ...core.cuda_program import Program
from ...core.cuda_signature import CPP_TYPES
from ...core.dtypes import Array, DType, Shape

INCLUDE_DIR = Path(__file__).with_name("include")

TemplateArgument: TypeAlias = DType | bool | int | str

_sources: list["Source"] = []


class Source:
    """A .cu file beside `module_file`, and the kernel instances that are launched from it."""

    def __init__(self, module_file: str, name: str) -> None:
        self.path = Path(module_file).parent / name
        self.instances: dict[str, str] = {}  # name expression -> its batch
        _sources.append(self)

    def kernel(self, name: str, instances: Iterable[Any] = ((),)) -> "Template":
        """Declare a kernel, with a tuple of template arguments for each instance."""
        declared = {}
        for key in instances:
            arguments = key if isinstance(key, tuple) else (key,)
            spelt = [_spell(argument) for argument in arguments]
            expression = f"{name}<{', '.join(spelt)}>" if spelt else name
            # A test of one dtype needs most of that dtype's instances, and none of the others'.
            self.instances[expression] = spelt[0] if spelt else ""
            declared[arguments] = Instance(self, expression)
        return Template(name, declared)

    def program(self, kernels: Iterable[str]) -> Program:
        code = self.path.read_text("utf-8")
        return Program(code, str(self.path), tuple(kernels), (self.path.parent, INCLUDE_DIR))


@dataclass(frozen=True)
class Instance:
    source: Source
    expression: str

    def __call__(self, grid: Extent, block: Extent, *values: Any, shared: int = 0) -> None:
        """Launch where the first array lives. Python numbers take their parameters' types."""
        place = launching_place(next(filter(_is_array, values)))
        launch = Launch.of(self.expression, grid, block, shared)
        program = _batch(self.source, self.source.instances[self.expression])
        function = place.function(program, self.expression)
        function(launch, function.signature.bind(values, place.is_array, convert=True))


@dataclass(frozen=True)
class Template:
    name: str
    instances: dict[tuple[TemplateArgument, ...], Instance] = field(repr=False)

    def __getitem__(self, key: Any) -> Instance:
        try:
            return self.instances[key if isinstance(key, tuple) else (key,)]
        except KeyError:
            raise KeyError(f"{self.name} has no declared instance for {key!r}") from None

    def __call__(self, grid: Extent, block: Extent, *values: Any, shared: int = 0) -> None:
        """Launch a kernel that is not a template."""
        self[()](grid, block, *values, shared=shared)


class Struct:
    """A C struct passed by value. A field is a dtype or a Struct, or (either, length)."""

    def __init__(self, **fields: Any) -> None:
        self._fields = {
            name: kind if isinstance(kind, tuple) else (kind, None) for name, kind in fields.items()
        }
        layout = [
            (name, kind.dtype if isinstance(kind, Struct) else kind, () if count is None else count)
            for name, (kind, count) in self._fields.items()
        ]
        self.dtype: DType = np.dtype(layout, align=True)

    def __call__(self, **values: Any) -> np.void:
        """A value of the struct. An array field may be given short; the rest of it is zero."""
        if values.keys() != self._fields.keys():
            raise TypeError(f"the struct's fields are {list(self._fields)}, not {list(values)}")
        packed = np.zeros((), self.dtype)
        with np.errstate(over="ignore"):  # too large a float is infinity; an integer still raises
            for name, value in values.items():
                kind, count = self._fields[name]
                if count is None:
                    packed[name] = value
                else:
                    packed[name][: len(value)] = np.array(value, getattr(kind, "dtype", kind))
        return cast(np.void, packed[()])


def sources() -> list[Source]:
    """Every .cu file of the kernel modules that have been imported."""
    return list(_sources)


def empty(like: Array, shape: Shape | int, dtype: DType) -> Array:
    return launching_place(like).empty(shape if isinstance(shape, tuple) else (shape,), dtype)


def clear(array: Array) -> None:
    launching_place(array).clear(array)


def upload(like: Array, host: np.ndarray[Any, Any]) -> Array:
    return launching_place(like).to_device(np.ascontiguousarray(host))


def download(array: Array) -> np.ndarray[Any, Any]:
    """A host copy, which waits for the stream."""
    return launching_place(array).to_host(array)


def address(array: Array) -> int:
    return launching_place(array).address(array)


def multiprocessors(like: Array) -> int:
    return launching_place(like).multiprocessors()


@cache
def _batch(source: Source, batch: str) -> Program:
    return source.program(name for name, own in source.instances.items() if own == batch)


def _is_array(value: Any) -> bool:
    return hasattr(value, "strides") and not isinstance(value, np.generic)


def _spell(argument: TemplateArgument) -> str:
    if isinstance(argument, np.dtype):
        return CPP_TYPES[argument.name]
    return str(argument).lower() if isinstance(argument, bool) else str(argument)
