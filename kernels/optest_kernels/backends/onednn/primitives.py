"""Creates, caches and runs oneDNN primitives."""

import contextlib
import ctypes
import functools
from collections.abc import Hashable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any

from ...core.dtypes import Array
from . import library
from .constants import (
    IN_ORDER_STREAM,
    QUERY_ARGUMENT,
    QUERY_IMPLEMENTATION,
    STRICT_MATH,
    USER_SCRATCHPAD,
    Arg,
)
from .layout import Layout, Tensor, dims

CACHE_CAPACITY = 1024  # as oneDNN's own cache; ResNet-50 trains on fewer than 200

_record: ContextVar[list["Primitive"] | None] = ContextVar("onednn_record", default=None)


class _Argument(ctypes.Structure):
    """dnnl_exec_arg_t."""

    _fields_ = (("role", ctypes.c_int), ("memory", ctypes.c_void_p))


class Primitive:
    """One compiled computation. It holds no data, so it cannot serve stale weights."""

    def __init__(self, kind: str, descriptor: library.Handle) -> None:
        self.kind = kind
        self.descriptor = descriptor
        self._handle = library.create("primitive", "primitive_create", descriptor)
        self._layouts: dict[Arg, Layout] = {}
        self._takes: dict[tuple[Arg, Tensor], bool] = {}
        # Each call in flight takes a binding for itself, so threads never share one.
        self._idle: dict[tuple[Arg, ...], list[_Binding]] = {}

    @property
    def implementation(self) -> str:
        """oneDNN's name for the kernel that it chose, such as "jit:avx2"."""
        name = ctypes.c_char_p()
        query = (QUERY_IMPLEMENTATION, 0, ctypes.byref(name))
        library.call("primitive_desc_query", self.descriptor, *query)
        return (name.value or b"").decode()

    def layout(self, role: Arg) -> Layout:
        """How the primitive wants one of its arrays laid out."""
        if role not in self._layouts:
            query = library.dnnl().dnnl_primitive_desc_query_md
            found = query(self.descriptor, QUERY_ARGUMENT, role)
            self._layouts[role] = Layout(ctypes.c_void_p(found))
        return self._layouts[role]

    def takes(self, role: Arg, tensor: Tensor) -> bool:
        """Whether an array laid out as `tensor` can play this role without a reorder."""
        if (role, tensor) not in self._takes:
            self._takes[role, tensor] = self.layout(role) == Layout(tensor.describe())
        return self._takes[role, tensor]

    def run(self, arrays: Mapping[Arg, Array]) -> None:
        """Compute, with the GIL released. Each array must be laid out as it was described."""
        # A scratchpad of the call's own is what makes a primitive safe to share between threads.
        if (scratchpad := self.layout(Arg.SCRATCHPAD)).nbytes:
            arrays = {**arrays, Arg.SCRATCHPAD: scratchpad.empty()}
        idle = self._idle.setdefault(tuple(arrays), [])
        try:
            binding = idle.pop()
        except IndexError:
            binding = _Binding({role: self.layout(role) for role in arrays})
        binding.execute(self._handle, arrays)
        idle.append(binding)
        if (record := _record.get()) is not None:
            record.append(self)


class _Binding:
    """The stream and memory objects for one call at a time. Re-aiming them beats making more."""

    def __init__(self, layouts: Mapping[Arg, Layout]) -> None:
        engine = library.engine()
        self._stream = library.create("stream", "stream_create", engine, IN_ORDER_STREAM)
        self._memories = [
            library.create("memory", "memory_create", layout.describe(), engine, None)
            for layout in layouts.values()
        ]
        self._arguments = (_Argument * len(layouts))(*map(_Argument, layouts, self._memories))

    def execute(self, handle: library.Handle, arrays: Mapping[Arg, Array]) -> None:
        for memory, array in zip(self._memories, arrays.values(), strict=True):
            library.call("memory_set_data_handle", memory, ctypes.c_void_p(array.ctypes.data))
        # A CPU stream on OpenMP is synchronous, so there is nothing to wait for afterwards.
        library.call("primitive_execute", handle, self._stream, len(arrays), self._arguments)


def primitive(kind: str, *parameters: Hashable) -> Primitive:
    """The primitive of dnnl_KIND_primitive_desc_create; UnsupportedError if oneDNN has none.

    `parameters` are that function's, between the engine and the attributes: a Tensor or Layout
    for a memory descriptor, a tuple for dnnl_dims_t, the forward Primitive for a hint, and None
    for a null pointer. They are also the cache key, so nothing that matters can be left out.
    Ask again for each call: a primitive suits only the thread count that it was made for.
    """
    return _cached_primitive(library.thread_count(), kind, *parameters)


def reorder(array: Array, source: Tensor | Layout, target: Tensor | Layout, out: Array) -> Array:
    """Copy `array` to `out`, from one layout to another."""
    primitive("reorder", source, target).run({Arg.SRC: array, Arg.DST: out})
    return out


@contextlib.contextmanager
def recording() -> Iterator[list[Primitive]]:
    """Collects the primitives that this thread runs, so that a test can prove that oneDNN ran."""
    record: list[Primitive] = []
    token = _record.set(record)
    try:
        yield record
    finally:
        _record.reset(token)


@functools.lru_cache(maxsize=CACHE_CAPACITY, typed=True)
def _cached_primitive(threads: int, kind: str, *parameters: Hashable) -> Primitive:
    engine = library.engine()
    native = [_to_native(parameter) for parameter in parameters]
    # A reorder alone names an engine for each side.
    arguments = [native[0], engine, native[1], engine] if kind == "reorder" else [engine, *native]
    function = f"{kind}_primitive_desc_create"
    return Primitive(kind, library.create("primitive_desc", function, *arguments, _attributes()))


def _to_native(parameter: Hashable) -> Any:
    match parameter:
        case Tensor() | Layout():
            return parameter.describe()
        case Primitive():
            return parameter.descriptor
        case tuple():
            return dims(parameter)
        case float():
            return ctypes.c_float(parameter)
        case _:
            return parameter


@functools.cache
def _attributes() -> library.Handle:
    attributes = library.create("primitive_attr", "primitive_attr_create")
    library.call("primitive_attr_set_scratchpad_mode", attributes, USER_SCRATCHPAD)
    # Said outright, or ONEDNN_DEFAULT_FPMATH_MODE could turn float32 into TF32 or bfloat16.
    library.call("primitive_attr_set_fpmath_mode", attributes, STRICT_MATH)
    return attributes
