"""The error model: how much noise the contract grants to each output element."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from optest.model.rounding import NDArray, format_of
from optest_kernels.core.contract import Contract
from optest_kernels.core.dtypes import (
    BFLOAT16,
    FLOAT32,
    FLOAT64,
    FLOATS,
    MINIFLOATS,
    DType,
    is_floating,
)

from .statistics import sample

# One rounding has a deviation of about 0.3 u, so 0.5 u is what three of them come to.
DEVIATION = 0.5
# Roundings granted before any sum: libm, index arithmetic, FFTs. Bilinear resizes fail at 4.
BASE_GROWTH = 32.0
ELEMENT_LIMIT = 8.0  # deviations for one value: never reached by chance
RMS_LIMIT = 1.5  # deviations for the root mean square of many
PROBE_LENIENCY = 4.0  # probes look for gross faults, on inputs that strain the model
PROBE_LIMIT = PROBE_LENIENCY * ELEMENT_LIMIT
# Roundoffs by which every call may err the same way: a rounded constant, and a little more.
PERSISTENT_BIAS = 1.25
# On the reference's own rounding errors: a kernel's functions may be a few ulps worse than libm's.
OWN_ROUNDING_MARGIN = 6.0
CHANCE_COHERENCE = 12.0  # times its mean, which random phases exceed once in e**12 samples
TF32_ROUNDOFF = 2.0**-10  # it keeps 10 bits of the fraction, by truncation unless the kernel rounds
# By accumulator: half a unit in the last place that it keeps, and the fewest terms that it adds
# at once. Both are those of the coarsest hardware that has one, as MMA-Sim models it.
TRUNCATING_ACCUMULATORS = {"tensor_core": (2.0**-24, 4), "tensor_core_fp8": (2.0**-14, 32)}
# A tensor core that is not declared is taken to sum no more terms than this before the sum is
# split. Its allowance grows with their number, and would hide a tenth of a mean over a million.
LONGEST_UNDECLARED_SUM = 2**16


@dataclass(frozen=True)
class Precision:
    """Unit roundoffs, slack included."""

    intermediate: float  # a few values may be rounded this coarsely
    arithmetic: float  # every step may be
    summation: float  # every step of a sum may be; coarser only if the contract says so
    underflow: float  # below this, an intermediate may vanish
    smallest_normal: float = 0.0  # below this, a kernel that flushes subnormals stores zero
    flushes: bool = False  # the contract says that it does
    truncation: float = 0.0  # what a tensor core typically drops from each term of a sum
    step: int = 1  # the terms that it adds before it truncates the sum as well
    longest: float = math.inf  # the terms that it adds before the sum moves to rounded arithmetic

    @classmethod
    def of(cls, inputs: Iterable[DType], output: DType, contract: Contract) -> "Precision":
        """By default, sums are in float32 or better and a few intermediates in the storage dtype.

        That is the finer of the coarsest input's and the output's: a float16 product that is
        returned as float32 has no reason to pass through float16.
        """
        given = [_computed_in(dtype) for dtype in inputs if is_floating(dtype)]
        stored = [max(given)] if given else []
        stored += [_computed_in(output)] if is_floating(output) else []
        single, declared = format_of(FLOAT32).roundoff, contract.compute_dtype
        if declared is not None:
            intermediate = format_of(declared).roundoff
            summation = single if declared in MINIFLOATS else intermediate  # nothing sums in those
        else:
            summation = min(max(stored, default=single), single)
            intermediate = max(min(stored, default=single), summation)
        underflow = format_of(declared or (FLOAT64 if summation < single else FLOAT32)).smallest
        slack, arithmetic = contract.slack, min(summation, single)
        held = [dtype for dtype in (output, declared) if dtype is not None and dtype in FLOATS]
        normal = max((format_of(dtype).smallest_normal for dtype in held), default=0.0)
        # A tensor core takes no float32 operands.
        is_narrow = max([intermediate, *given]) > single
        is_implied = contract.tf32 or (contract.on_gpu and is_narrow)
        accumulator = contract.accumulator or ("tensor_core" if is_implied else "nearest")
        longest = math.inf if contract.accumulator else LONGEST_UNDECLARED_SUM
        truncation, step = TRUNCATING_ACCUMULATORS.get(accumulator, (0.0, 1))
        truncation *= summation >= single  # float64 is rounded even there
        intermediate = max(intermediate, truncation, TF32_ROUNDOFF * contract.tf32)
        roundoffs = slack * intermediate, slack * arithmetic, slack * summation
        flushes = contract.subnormals == "flush"
        return cls(*roundoffs, underflow, normal, flushes, slack * truncation, step, longest)

    @property
    def coarsest(self) -> float:
        """The relative error that any one intermediate may carry."""
        return max(self.intermediate, self.accumulated())

    def is_full_for(self, dtype: DType) -> bool:
        """Whether intermediates are as precise as `dtype`, so that a result should use all of its
        mantissa."""
        return is_floating(dtype) and self.intermediate <= format_of(dtype).roundoff

    def accumulated(self, growth: float = 1.0) -> float:
        """The relative error of the arithmetic, given the `growth_of` its sums."""
        return self.arithmetic * BASE_GROWTH + self.summation * growth

    def truncated(self, terms: float, alignment: NDArray | float = 1.0) -> NDArray | float:
        """The further relative error of a sum on a tensor core.

        It cuts each term toward zero, at the last place of the running sum. Those losses cancel as
        far as the terms' signs do: `alignment` is the size of the sum over the root of the sum of
        the squared terms, from 1 for random signs to sqrt(terms) for one sign. The running sum is
        cut at each step too, and since it seldom changes sign, those losses add up.
        """
        unsplit = self.truncation * (math.sqrt(terms) * alignment + terms / (2 * self.step))
        return unsplit * self.longest / terms if terms > self.longest else unsplit


def _computed_in(dtype: DType) -> float:
    """The roundoff of intermediates. A minifloat is only stored, and widened to 16 bits or more."""
    return format_of(BFLOAT16 if dtype in MINIFLOATS else dtype).roundoff


def growth_of(terms: float, addends: NDArray, precision: Precision) -> float:
    """The roundings' worth of error in a serial sum of `terms` values like `addends`.

    Independent roundings grow as the square root. Addends that fall at the same phase of the
    running sum's grid all round the same way, and their errors grow in proportion.
    """
    values = sample(addends)
    values = values[np.isfinite(values) & (values != 0)]
    alike = 1.0
    if terms > 1 and values.size > 1:
        spacing = 2 * precision.summation * terms * np.abs(values).mean()  # of the sum's grid
        coherence = abs(np.exp(2j * np.pi * (values / spacing)).sum()) ** 2
        is_chance = coherence < min(CHANCE_COHERENCE, values.size / 2) * values.size
        alike = 0.0 if is_chance else (coherence - values.size) / (values.size * (values.size - 1))
    return float(np.sqrt(terms * (1 + terms * alike / 4)))


@dataclass(frozen=True)
class Scale:
    """What the rounding errors of an output are proportional to, by element."""

    local: NDArray  # the size of the few values that may be rounded to the storage dtype
    total: NDArray  # that, or the size of the partial sums
    growth: float = 1.0  # see growth_of
    own: NDArray | float = 0.0  # what the reference's own algorithm loses, in roundoffs
    terms: float = 1.0  # of its sums
    alignment: NDArray | float = 1.0  # see Precision.truncated


@dataclass(frozen=True)
class Noise:
    """Standard deviations by element, before the result is rounded to its dtype."""

    arithmetic: NDArray
    total: NDArray  # that, and the rounding of intermediates
    precision: Precision

    @classmethod
    def of(cls, scale: Scale, precision: Precision) -> "Noise":
        truncated = precision.truncated(scale.terms, scale.alignment)
        summed = (precision.accumulated(scale.growth) + truncated) * scale.total
        mirrored = OWN_ROUNDING_MARGIN * precision.arithmetic * scale.own
        arithmetic = DEVIATION * np.maximum(summed, mirrored) + precision.underflow
        rounding = DEVIATION * precision.intermediate * scale.local
        return cls(arithmetic, np.hypot(rounding, arithmetic), precision)

    def without(self, exact: NDArray | bool) -> "Noise":
        """With none at the `exact` elements, such as integers that saturate."""
        if not np.any(exact):
            return self
        return Noise(
            self.arithmetic * ~np.asarray(exact), self.total * ~np.asarray(exact), self.precision
        )
