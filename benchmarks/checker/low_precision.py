"""Faults of low-precision kernels: what optest catches, beside the criteria of public suites.

python -m benchmarks.checker.low_precision
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

import optest
from optest.explain import keeping

Array = np.ndarray[Any, Any]
Parts = tuple[Array, Array]

E4M3, E2M1, BFLOAT16 = ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn, ml_dtypes.bfloat16
BLOCK, MX_BLOCK = 128, 32
PRODUCT_FAULTS = {
    "large": "Every output 2% too large",
    "truncated": "Output truncated to bfloat16",
    "partial_sums": "Partial sums kept in bfloat16",
    "last_term": "Last term of each sum dropped",
    "zeroed": "32 outputs left at zero",
    "neighbour": "The next block's scale",
}
QUANTISER_FAULTS = {
    "truncates": "Codes truncated",
    "scale_rule": "Scale rounded up, where the rule rounds down",
    "nibbles": "Nibbles swapped",
}


def block_maxima(x: Array, block: int) -> Array:
    return np.asarray(np.abs(x).reshape(len(x), -1, block).max(-1))


def fp8_blocks(x: Array) -> optest.Quantized:
    scales = (block_maxima(x, BLOCK) / 448).astype(np.float32)
    codes = (x / scales.repeat(BLOCK, -1)).astype(E4M3)
    return optest.Quantized(codes, scales, "float8_e4m3fn", block=BLOCK)


def product(a: Parts, b: Parts, fault: str | None = None) -> Array:
    """a @ b.T from fp8 blocks, summed in float32 and returned as bfloat16."""
    (x, x_scales), (y, y_scales) = ((codes.astype(np.float32), s) for codes, s in (a, b))
    if fault == "last_term":
        x[:, -1] = 0
    if fault == "neighbour":
        x_scales = np.roll(x_scales, -1, 1)
    total = np.zeros((len(x), len(y)), np.float32)
    for block in range(x_scales.shape[1]):
        terms = slice(block * BLOCK, (block + 1) * BLOCK)
        total += x[:, terms] @ y[:, terms].T * x_scales[:, block, None] * y_scales[:, block]
        if fault == "partial_sums":
            total = total.astype(BFLOAT16).astype(np.float32)
    if fault == "large":
        total *= np.float32(1.02)
    if fault == "truncated":
        total = (total.view(np.uint32) & np.uint32(0xFFFF_0000)).view(np.float32)
    if fault == "zeroed":
        total.flat[-32:] = 0
    return total.astype(BFLOAT16)


def check_product(a: optest.Quantized, b: optest.Quantized, fault: str | None) -> Any:
    kernel = partial(product, fault=fault)
    return optest.check(kernel, lambda a, b: a @ b.T, a, b, out_dtype="bfloat16")


def mx_scales(x: Array, element: Any) -> Array:
    """The OCP rule: the largest value's exponent, less the largest that a code can have."""
    exponents = np.frexp(np.maximum(block_maxima(x, MX_BLOCK), 2.0**-100))[1]
    return np.asarray(np.ldexp(1.0, exponents - ml_dtypes.finfo(element).maxexp))


def quantise(x: Array, element: Any, fault: str | None = None) -> Parts:
    """To MXFP8, or to MXFP4 with two codes in a byte."""
    x, largest = x.astype(np.float32), float(ml_dtypes.finfo(element).max)
    scales = mx_scales(x, element)
    if fault == "scale_rule":
        scales = np.where(block_maxima(x, MX_BLOCK) > largest * scales, 2 * scales, scales)
    scaled = np.clip(x / scales.repeat(MX_BLOCK, -1).astype(np.float32), -largest, largest)
    codes = scaled.astype(element)
    if fault == "truncates":
        codes = (codes.view(np.uint8) - (abs(codes.astype(np.float32)) > abs(scaled))).view(element)
    if element is E2M1:
        low, high = codes.view(np.uint8)[:, ::2], codes.view(np.uint8)[:, 1::2]
        codes = high | low << 4 if fault == "nibbles" else low | high << 4
    return codes, scales.astype(ml_dtypes.float8_e8m0fnu)


def check_quantiser(x: Array, element: Any, fault: str | None) -> Any:
    def reference(x: Array) -> optest.Quantized:
        name = "mxfp4" if element is E2M1 else "mxfp8"
        return optest.Quantized.of(x, mx_scales(x, element), name, packed=element is E2M1)

    kernel = partial(quantise, element=element, fault=fault)
    return optest.check(kernel, reference, x, nan="unspecified")


class Row(NamedTuple):
    fault: str
    passes: dict[str, bool]  # by criterion


def _passes(check: Callable[[], Any]) -> bool:
    try:
        with keeping.paused():
            check()
    except AssertionError:
        return False
    return True


def product_rows(size: int = 256, terms: int = 4096) -> Iterator[Row]:
    x, y = np.random.default_rng(0).standard_normal((2, size, terms))
    a, b = fp8_blocks(x), fp8_blocks(y)
    left, right = (q.codes.astype(float) * q.scales.repeat(BLOCK, -1) for q in (a, b))
    unquantised, decoded = x @ y.T, (left @ right.T).astype(BFLOAT16).astype(float)
    for fault, text in {None: "None", **PRODUCT_FAULTS}.items():
        result = product((a.codes, a.scales), (b.codes, b.scales), fault).astype(float)
        lost = np.sum((result - unquantised) ** 2)
        passes = {
            "DeepGEMM": lost / np.sum(result**2 + unquantised**2) < 0.001,
            "25 dB": 10 * np.log10(np.sum(unquantised**2) / lost) >= 25,
            "`rtol` 0.5": np.allclose(result, decoded, rtol=0.5, atol=0.15),
            "Mean error 0.1%": np.abs(result - decoded).mean() < 0.001 * np.abs(decoded).mean(),
            "optest": _passes(partial(check_product, a, b, fault)),
        }
        yield Row(text, passes)


def quantiser_rows() -> Iterator[Row]:
    x = np.random.default_rng(0).standard_normal((64, 1024)).astype(BFLOAT16)
    for fault, text in {None: "None", **QUANTISER_FAULTS}.items():
        element, rtol = (E2M1, 0.25) if fault == "nibbles" else (E4M3, 0.125)
        result, right = (_decoded(*quantise(x, element, each)) for each in (fault, None))
        passes = {
            "`rtol` 0.15": np.allclose(result, right, rtol=0.15, atol=1e-4),
            "`rtol` 0.125, or 0.25 in fp4": np.allclose(result, right, rtol=rtol, atol=1e-4),
            "Bit-equal": np.array_equal(result, right),
            "optest": _passes(partial(check_quantiser, x, element, fault)),
        }
        yield Row(text, passes)


def _decoded(codes: Array, scales: Array) -> Array:
    if codes.dtype == np.uint8:
        codes = np.stack([codes & 15, codes >> 4], -1).reshape(len(codes), -1).view(E2M1)
    return np.asarray(codes.astype(float) * scales.astype(float).repeat(MX_BLOCK, -1))


def main() -> None:
    for rows in list(product_rows()), list(quantiser_rows()):
        print("\n| Fault |", " | ".join(rows[0].passes), "|")
        print("|---" * (1 + len(rows[0].passes)) + "|")
        for fault, passes in rows:
            cells = ("Passes" if passed else "**Fails**" for passed in passes.values())
            print(f"| {fault} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
