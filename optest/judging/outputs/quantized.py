"""Presents a call with Quantized inputs or outputs as an ordinary one, for the judges.

Inputs are decoded. An output's scales are judged against the reference's. Its codes are judged
against the reference's values divided by the scales that the kernel itself returned, so a scale
that is rightly one step away does not make every code of its block wrong.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from optest.judging.noise import Precision
from optest.judging.oracle import Arrays, Oracle
from optest.model.arguments import decoded_inputs
from optest.model.case import Case
from optest.model.quantized import BYTE, Scheme
from optest.model.rounding import NDArray, format_of, ulp, value_range, widen
from optest.model.verdict import CheckFailure
from optest_kernels.core.dtypes import BFLOAT16, FLOAT4, FLOAT16, FLOAT32, FLOATS, DType

from .judging import Answer


class Reader:
    def __init__(self, case: Case, given: Answer) -> None:
        self._case, self._schemes = case, case.quantized_outputs
        self._given, self._read_given = given, dict[bytes, Answer]()  # by the kernel's scales
        self._decoded_given = decoded_inputs(case.arguments, given.arrays)
        self.told_from_zeros: set[int] = set()  # given outputs, by codes that the judges never see
        for k, scheme in self._schemes.items():  # a varied call may have shapes that it cannot take
            shape, *others = (y.shape for y in given.outputs[k : k + len(scheme.parts)])
            scheme.require_fit(shape, others)

    def read(self, answer: Answer, results: Arrays) -> tuple[Answer, Arrays]:
        if not self._schemes and len(self._decoded_given) == len(answer.arrays):
            return answer, results
        if answer is not self._given:
            return self._in_code_units(answer, results), self.unpacked(results)
        # The judges know the given inputs by identity, and remember what they measured there.
        key = b"".join(results[k].tobytes() for k in sorted(self._case.quantized_parts))
        if key not in self._read_given:
            self._read_given[key] = self._in_code_units(answer, results)
        return self._read_given[key], self.unpacked(results)

    def unpacked(self, results: Arrays) -> Arrays:
        """With codes and scales in their own dtypes, and one to an element."""
        found = list(results)
        for k, scheme in self._schemes.items():
            with self._blaming_the_kernel(k):
                if results[k].dtype in FLOATS:
                    raise ValueError(f"codes are {scheme.element}, not {results[k].dtype}")
                found[k], found[k + 1] = scheme.codes(results[k]), scheme.scales(results[k + 1])
        return tuple(found)

    def ranges(self, results: Arrays) -> tuple[DType, ...]:
        """By output: the dtype that the reference's answer must fit."""
        dtypes = (result.dtype for result in self.unpacked(results))
        return tuple(FLOAT32 if k in self._schemes else dtype for k, dtype in enumerate(dtypes))

    def precision(self, k: int, results: Arrays) -> Precision:
        case, dtypes = self._case, list(self._case.input_dtypes)
        if k not in case.quantized_parts:
            return Precision.of(dtypes, results[k].dtype, case.contract)
        # A quantiser may round its values to the inputs' dtype before it takes their scale, and
        # may divide by a scale that it has yet to round to 16 bits.
        dtypes += [results[at + 1].dtype for at in self._schemes if results[at + 1].itemsize == 2]
        return Precision.of(dtypes, FLOAT4, case.contract)

    def stand_ins(self, outputs: Arrays) -> Arrays:
        """The reference's outputs, with the shapes and the usual dtypes of the kernel's."""
        found = list(outputs)
        for k, scheme in self._schemes.items():
            shape = list(outputs[k].shape)
            shape[scheme.axis] //= 2 if scheme.packed else 1
            found[k] = np.empty(shape, BYTE if scheme.packed else scheme.element)
            for at in range(k + 1, k + len(scheme.parts)):
                prescribed = scheme.scale_dtype if at == k + 1 else None
                found[at] = np.empty(outputs[at].shape, prescribed or FLOAT32)
        return tuple(found)

    def decoded(self, results: Arrays) -> dict[int, NDArray]:
        """What each quantised result stands for, by the position of its codes."""
        found = {}
        for k, scheme in self._schemes.items():
            with self._blaming_the_kernel(k):
                found[k] = scheme.decoded(results[k : k + len(scheme.parts)])
        return found

    def _in_code_units(self, answer: Answer, results: Arrays) -> Answer:
        case, results = self._case, self.unpacked(results)
        # The judges tell by identity which inputs a probe has left alone.
        pairs = zip(decoded_inputs(case.arguments, answer.arrays), self._decoded_given, strict=True)
        arrays = tuple(old if np.array_equal(new, old) else new for new, old in pairs)
        if not self._schemes:
            return replace(answer, arrays=arrays)
        ignored, maps = list(answer.ignored), {}
        for k, scheme in self._schemes.items():
            shape, others = answer.outputs[k].shape, results[k + 1 : k + len(scheme.parts)]
            with self._blaming_the_kernel(k):
                scales, zero_points = scheme.affine(others, shape)
            vanishes = scheme.spread(_vanishes(others[0]), shape) | (scales == 0)
            is_free = (vanishes & np.isfinite(results[k])) | ~np.isfinite(scales)
            if others[0].dtype == FLOAT16 and case.contract.subnormals != "flush":
                # Its subnormals are everyday scales: coarse, but not too small to divide by.
                is_coarse = vanishes & (scales != 0)
                exact = _as_codes([answer.outputs[k]], {0: (scheme, scales, zero_points)})[0]
                is_free &= ~is_coarse | _fit_a_nearby_scale(results[k], exact, scales, zero_points)
                if answer is self._given:
                    zeros = np.zeros_like(results[k])
                    if (is_coarse & ~_fit_a_nearby_scale(zeros, exact, scales, zero_points)).any():
                        self.told_from_zeros.add(k)
                vanishes &= ~is_coarse
            ignored[k] = is_free | ignored[k]
            maps[k] = scheme, np.where(vanishes, np.inf, scales), zero_points

        def reference(*inputs: NDArray, **scalars: Any) -> Arrays:
            assert case.reference_function is not None
            return _as_codes(case.reference_function(*inputs, **scalars), maps)

        oracle = Oracle(replace(case, reference_function=reference))
        return Answer(arrays, _as_codes(answer.outputs, maps), ignored, oracle=oracle)

    @contextmanager
    def _blaming_the_kernel(self, k: int) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise CheckFailure(f"{self._case.output_name(k, 2)}: {error}") from None


def _vanishes(scales: NDArray) -> NDArray:
    """Where a scale is too small to divide by, so that any finite code will do."""
    least = format_of(scales.dtype).smallest_normal if scales.dtype in FLOATS else 0.0
    return np.asarray(np.abs(scales.astype(np.float64)) < least)


def _fit_a_nearby_scale(
    codes: NDArray, exact: NDArray, scales: NDArray, zero_points: NDArray
) -> NDArray:
    """Where a code is right for some scale within a step of the subnormal float16 one, which the
    kernel may have divided by before rounding it. `exact` are the unrounded codes for that one."""
    step, values = format_of(FLOAT16).smallest, widen(codes)
    relative = step / (np.abs(scales) - step / 2) + 2 * format_of(BFLOAT16).roundoff
    rounding = ulp(np.maximum(np.abs(values), np.abs(exact)), codes.dtype) / 2
    return np.asarray(np.abs(values - exact) <= relative * np.abs(exact - zero_points) + rounding)


def _as_codes(
    outputs: Sequence[NDArray], maps: Mapping[int, tuple[Scheme, NDArray, NDArray]]
) -> Arrays:
    """Each quantised output's values as unrounded codes. A quantiser always saturates."""
    found = list(outputs)
    for k, (scheme, scales, zero_points) in maps.items():
        found[k] = np.clip(outputs[k] / scales + zero_points, *value_range(scheme.element))
    return tuple(found)
