"""The conformance cases of cast. A variant's dtype is the source, so each target has a case."""

from collections.abc import Iterator
from math import inf, nan

import ml_dtypes
import numpy as np

from ...core.cases import Case, Maker, values
from ...core.dtypes import (
    BFLOAT16,
    BOOL,
    FLOAT8S,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT32,
    INT64,
    INTEGERS,
    STANDARD_DTYPES,
    Array,
    DType,
    is_floating,
)

_WIDE = (FLOAT64, FLOAT32)
_UINT8: DType = np.dtype(np.uint8)


def cast() -> Iterator[Case]:
    for target in STANDARD_DTYPES:
        attrs: dict[str, object] = {"out_dtype": target}
        yield Case(f"to_{target}", {"X": _edge_values}, attrs, STANDARD_DTYPES, grad=False)
    for target in (*INTEGERS, FLOAT16):
        attrs = {"out_dtype": target, "saturate": True}
        yield Case(
            f"saturating_to_{target}", {"X": _edge_values}, attrs, STANDARD_DTYPES, grad=False
        )
    for target in FLOATS:
        attrs = {"out_dtype": target}
        yield Case(
            f"gradient_from_{target}", {"X": (3, 37)}, attrs, FLOATS, probed=target == FLOAT16
        )
    attrs = {"out_dtype": _UINT8, "saturate": True}
    yield Case("pixels", {"X": (3, 37)}, attrs, grad=False, probed=True)
    for name, shape in ("scalar", ()), ("empty", (2, 0, 3)):
        yield Case(name, {"X": shape}, {"out_dtype": FLOAT32})
    for half in (FLOAT16, BFLOAT16):
        widened, narrowed = {"out_dtype": FLOAT32}, {"out_dtype": half}
        yield Case(f"every_{half}", {"X": _every_value}, widened, (half,), grad=False)
        yield Case(f"every_{half}_tie", {"X": _ties(half)}, narrowed, _WIDE, grad=False)
    yield from _float8()
    yield from _known_answers()


def _float8() -> Iterator[Case]:
    """Each format from and to a few dtypes: the others share their code with one of these."""
    for target in (FLOAT64, BFLOAT16, _UINT8, BOOL, FLOAT8S[1]):
        attrs = {"out_dtype": target, "saturate": target == FLOAT8S[1]}
        yield Case(f"every_float8_to_{target}", {"X": _every_value}, attrs, FLOAT8S, grad=False)
    yield Case("from_float8", {"X": (3, 37)}, {"out_dtype": FLOAT32}, FLOAT8S, probed=True)
    for eight in FLOAT8S:
        attrs = {"out_dtype": eight}
        yield Case(f"every_{eight}_tie", {"X": _ties(eight)}, attrs, _WIDE, grad=False)
        yield Case(f"to_{eight}", {"X": _edge_values}, attrs, (FLOAT32, INT64), grad=False)
        attrs = {"out_dtype": eight, "saturate": True}
        yield Case(f"saturating_to_{eight}", {"X": _every_value}, attrs, (BFLOAT16,), grad=False)


def _known(
    name: str,
    source: DType,
    x: list[float],
    target: DType,
    out: list[float],
    saturate: bool = False,
) -> Case:
    attrs = {"out_dtype": target, "saturate": saturate}
    return Case(name, {"X": values(x)}, attrs, (source,), grad=False, expect={"Out": out})


def _known_answers() -> Iterator[Case]:
    yield _known("one_rounding", FLOAT64, [1 + 2**-11 + 2**-40], FLOAT16, [1.0009765625])
    yield _known("one_rounding_of_integers", INT64, [2**60 + 2**52 + 1], BFLOAT16, [2**60 + 2**53])
    yield _known("no_truncation", FLOAT32, [1 + 3 * 2**-12, 5e-8], FLOAT16, [1.0009765625, 2**-24])
    yield _known("overflow", FLOAT32, [65519, 65520, -1e9], FLOAT16, [65504, inf, -inf], True)
    e4m3, beyond = FLOAT8S[0], [464, 465, -inf, nan]
    yield _known("float8_overflows", FLOAT32, beyond, e4m3, [448, nan, nan, nan])
    yield _known("float8_saturates", FLOAT32, beyond, e4m3, [448, 448, -448, nan], True)
    awkward = [0.5, 1.5, 2.7, -1, 300, inf, nan]
    yield _known("truncates", FLOAT32, awkward, _UINT8, [0, 1, 2, 0, 255, 255, 0])
    yield _known("rounds_half_to_even", FLOAT32, awkward, _UINT8, [0, 2, 3, 0, 255, 255, 0], True)
    yield _known("wraps", INT32, [300, -1], _UINT8, [44, 255])
    yield _known("clamps", INT32, [300, -1], _UINT8, [255, 0], True)
    yield _known("nonzero", FLOAT32, [0, -0.0, 0.3, 1e-45, nan], BOOL, [0, 0, 1, 1, 1])

    numbers = np.arange(33).reshape(33, 1)

    def numbered_rows(_: np.random.Generator, dtype: DType) -> Array:
        return np.broadcast_to(numbers.astype(dtype), (33, 2**26)).copy()

    x, attrs = {"X": numbered_rows}, {"out_dtype": FLOAT16}
    yield Case("huge", x, attrs, (_UINT8,), grad=False, expect={"Out": numbers}, huge=True)


def _edge_values(rng: np.random.Generator, dtype: DType) -> Array:
    """Both sides of every integer dtype's limits, and of ties in every float's rounding."""
    if dtype == BOOL:
        return rng.integers(0, 2, 37).astype(BOOL)
    powers = [2**bits for bits in (0, 7, 8, 15, 16, 31, 32, 62, 63, 64)]
    ties = [n + odd * (n >> kept) for n in powers for kept in (8, 11, 24, 53) for odd in (1, 3)]
    sizes = sorted({n + step for n in (*powers, *ties, 65520) for step in (-1, 0, 1)})
    if not is_floating(dtype):
        limits = np.iinfo(dtype)
        signed = (sign * n for n in sizes for sign in (1, -1))
        return np.array([n for n in signed if limits.min <= n <= limits.max], dtype)
    extremes = [
        float(getattr(ml_dtypes.finfo(each), name))
        for each in FLOATS
        for name in ("max", "smallest_normal", "smallest_subnormal")
    ]
    halves = [n + 0.5 for n in (0, 1, 2, 126, 127, 128, 254, 255, 32767, 65535, 2**31 - 1)]
    with np.errstate(over="ignore"):
        x = np.array([*map(float, sizes), *extremes, *halves, 0.3, 2.7, inf, nan]).astype(dtype)
    x = np.concatenate([x, np.nextafter(x, np.zeros_like(x))])
    return np.concatenate([x, -x])


def _every_value(_: np.random.Generator, dtype: DType) -> Array:
    return np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype)


def _ties(target: DType) -> Maker:
    """Each midpoint between two positive values of `target`, and its neighbours in the source."""

    def make(rng: np.random.Generator, dtype: DType) -> Array:
        largest = np.array(ml_dtypes.finfo(target).max, target).view(f"u{target.itemsize}")
        finite = _every_value(rng, target)[: int(largest) + 1].astype(FLOAT64)
        steps = np.diff(finite)
        ties = (finite + np.append(steps, steps[-1]) / 2).astype(dtype)
        return np.stack([ties, np.nextafter(ties, 0), np.nextafter(ties, inf)])

    return make
