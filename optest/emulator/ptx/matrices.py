"""Tensor-core instructions. runtime/ptx_matrices.h has their layouts and their arithmetic."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from . import memory
from .operation import Operation, Translator, elements
from .parse import NotTranslated

_FORMATS = ("f16", "bf16", "tf32", "f32", "f64", "s4", "u4", "s8", "u8", "s32")
_LAYOUTS = ("row", "col")
_SHAPE = re.compile(r"m(\d+)n(\d+)k(\d+)")


class _Fragment(NamedTuple):
    format: str
    rows: int
    columns: int
    is_accumulator: bool

    @classmethod
    def of(cls, matrix: str, form: str, shape: Sequence[int]) -> "_Fragment":
        m, n, k = shape
        rows, columns = {"a": (m, k), "b": (n, k)}.get(matrix, (m, n))
        return cls(form, rows, columns, matrix in "cd")

    @property
    def _register(self) -> tuple[str, str]:
        return ("pairs", "b64") if self.format == "f64" else ("words", "b32")

    def initializer(self, op: Operation, operand: str | None = None) -> str:
        member, kind = self._register
        values = ", ".join(op.read(each, kind) for each in elements(operand)) if operand else "0"
        shape = f"{self.format.upper()}, {self.rows}, {self.columns}, {self.is_accumulator:d}"
        return f"{{{shape}, .{member} = {{{values}}}}}"

    def results(self, op: Operation, name: str) -> str:
        member, kind = self._register
        targets = enumerate(elements(op.operands[0]))
        return " ".join(op.write(each, kind, f"{name}.{member}[{i}]") for i, each in targets)


def _take_shape(op: Operation) -> list[int]:
    op.need("sync"), op.need("aligned")
    shape = _SHAPE.fullmatch(op.need(*filter(_SHAPE.fullmatch, op.modifiers)))
    assert shape
    return [int(extent) for extent in shape.groups()]


def _multiply(op: Operation) -> str:
    shape = _take_shape(op)
    op.need(*_LAYOUTS), op.need(*_LAYOUTS), op.take("rn")  # wmma.load has applied the layouts
    formats = list(iter(lambda: op.take(*_FORMATS), ""))
    if op.opcode == "wmma" and len(formats) == 2:
        formats[1:1] = ["f16", "f16"]
    if len(formats) != 4 or (shape == [8, 8, 4] and formats[1] == "f16"):  # Volta's own layout
        raise NotTranslated
    saturates = formats[0] == "s32" and op.take("satfinite")
    d, *sources = (_Fragment.of(*pair, shape) for pair in zip("dabc", formats, strict=True))
    given = [
        each.initializer(op, operand)
        for each, operand in zip(sources, op.operands[1:], strict=True)
    ]
    fragments = ", ".join([d.initializer(op), *given])
    call = f"ptx_multiply(f, {'SATFINITE' if saturates else 0}, {op.site});"
    return f"{{ Fragment f[] = {{{fragments}}}; {call} {d.results(op, 'f[0]')} }}"


def _wmma(op: Operation) -> str:
    action = op.need("mma", "load", "store")
    if action == "mma":
        return _multiply(op)
    matrix, shape, space = op.need("a", "b", "c", "d"), _take_shape(op), memory.take_space(op)
    fragment = _Fragment.of(matrix, op.need(*set(_FORMATS) - {"s4", "u4"}), shape)
    transposed = (op.need(*_LAYOUTS) == "row") == (matrix == "b")
    stores = action == "store"
    where, values = op.operands[:2] if stores else op.operands[1::-1]
    dense_stride = str(fragment.rows if transposed else fragment.columns)
    stride = op.read([*op.operands, dense_stride][2], "u32")
    use = memory.use("WRITE" if stores else "READ", space)
    layout = f"{memory.address(op, where, space)}, {stride}, {transposed:d}"
    return (
        f"{{ Fragment f = {fragment.initializer(op, values if stores else None)};"
        f" ptx_move_fragment(&f, {use}, {layout}, {op.site});"
        f" {'' if stores else fragment.results(op, 'f')} }}"
    )


def _take_8_by_8(op: Operation) -> None:
    for modifier in ("sync", "aligned", "m8n8", "b16"):
        op.need(modifier)


def _load_matrices(op: Operation) -> str:
    _take_8_by_8(op)
    count, transposed = op.need("x1", "x2", "x4")[1], bool(op.take("trans"))
    row = memory.address(op, op.operands[1], memory.take_space(op))
    targets = enumerate(elements(op.operands[0]))
    writes = " ".join(op.write(each, "b32", f"words[{i}]") for i, each in targets)
    call = f"ptx_load_matrices(words, {count}, {transposed:d}, {row}, {op.site});"
    return f"{{ u32 words[4]; {call} {writes} }}"


def _transpose(op: Operation) -> str:
    _take_8_by_8(op)
    op.need("trans")
    return op.result("b32", f"ptx_transpose_matrix({op.sources('b32')[0]}, {op.site})")


TRANSLATORS: dict[str, Translator] = {
    "mma": _multiply,
    "wmma": _wmma,
    "ldmatrix": _load_matrices,
    "movmatrix": _transpose,
}
