"""What a check is given. Every way in builds one of these."""

import dataclasses
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np

from optest_kernels.core.contract import Contract
from optest_kernels.core.dtypes import BFLOAT16, DType

from .arguments import Argument, Role, Scalar
from .quantized import Scheme
from .rounding import NDArray

Function: TypeAlias = Callable[..., Any]
AxisNames: TypeAlias = tuple[tuple[str | None, ...], ...]  # by argument; None for a fixed axis


@dataclass(frozen=True)
class HandSet:
    """A ported test's own tolerance. It replaces the derived bound."""

    atol: float = 0.0
    rtol: float = 0.0
    max_relative_error: float | None = None

    @property
    def relative(self) -> float:
        return max(self.rtol, self.max_relative_error or 0.0)


class Depth(Enum):
    FULL = "full"  # the given inputs, then the probes
    GIVEN = "given"  # the given inputs alone, in as few calls as is sound
    VARIED = "varied"  # inputs that optest chose, which are judged as leniently as a probe's


@dataclass(frozen=True, eq=False)
class Gradient:
    """What is asked of a backward kernel."""

    wrt: tuple[int, ...]  # positions among the arguments; the kernel returns a gradient for each
    grad_out: tuple[NDArray, ...] | None = None  # one per output; drawn at random if None
    dtypes: tuple[DType, ...] | None = None  # of grad_out, where the operator fixes them
    positive: bool = False  # draw a positive grad_out, so that the kernel's sums have one sign
    # (grad_outs, *arrays, **scalars) -> the reference's own gradients, or None if it has none.
    autograd: Callable[..., tuple[NDArray, ...] | None] | None = None


@dataclass(frozen=True, eq=False)
class Stated:
    """Results that are written down, to be used in place of the reference's."""

    results: tuple[NDArray | None, ...]  # None leaves one out
    known: bool = False  # true values that broadcast, not a test's own rounded computation


@dataclass(frozen=True)
class Search:
    """Which other calls are tried, beyond other values in the given arrays."""

    vary: frozenset[str] = frozenset()  # of "shapes", "scalars" and "indices"
    every_shape: bool = False  # the kernel must take, or formally refuse, what the reference takes
    axis_names: AxisNames | None = None
    sizes: Mapping[str, Sequence[int]] = field(default_factory=dict)  # allowed, by axis name
    budget: float | None = None  # seconds for the whole check

    @property
    def declares_shapes(self) -> bool:
        return bool(self.axis_names or self.sizes)


@dataclass(frozen=True, eq=False)
class Case:
    """A kernel, its reference and one call of them, all on NumPy arrays.

    Both functions take the arrays by position and the scalars by name. The kernel may also take
    `out`, and a backward kernel takes grad_out first. The reference is always the forward
    function. It gets floats as float64, and returns its outputs and then its IN_OUT arguments.
    """

    kernel_function: Function
    reference_function: Function | None
    arguments: tuple[Argument, ...]
    scalars: tuple[Scalar, ...] = ()
    contract: Contract = field(default_factory=Contract)
    gradient: Gradient | None = None  # None for a forward kernel
    stated: Stated | None = None
    takes_out: bool = False
    output_names: tuple[str, ...] | None = None
    quantized_outputs: Mapping[int, Scheme] = field(default_factory=dict)  # by the codes' position
    exact: bool = False  # outputs are bit-equal to the reference rounded once
    unchecked_outputs: frozenset[int] = frozenset()
    tolerance: HandSet | None = None
    require_finite: bool = False  # a reference that is not finite on finite inputs is misuse
    # An operator's own rules: (arrays, scalars, with_values) -> whether the call is valid.
    is_valid: Callable[[Sequence[NDArray], Mapping[str, Any], bool], bool] | None = None
    search: Search = field(default_factory=Search)
    depth: Depth = Depth.FULL
    seed: int = 0
    device: str = "cpu"  # the place on which the kernel runs, after any library: "torch cuda"
    isolate: bool = False  # the kernel runs in a child process
    timeout: float | None = None  # seconds for one call there

    @cached_property
    def inputs(self) -> tuple[NDArray, ...]:
        return tuple(argument.values for argument in self.arguments)

    @property
    def input_dtypes(self) -> list[DType]:
        """For the error model. A kernel may decode a Quantized to 16 bits before it computes."""
        kept = (each for each in self.arguments if each.role is not Role.SCALES)
        return [BFLOAT16 if each.scheme else each.dtype for each in kept]

    @cached_property
    def quantized_parts(self) -> frozenset[int]:
        """Positions of the outputs that are a quantiser's codes, scales and so on."""
        schemes = self.quantized_outputs.items()
        return frozenset(k + n for k, scheme in schemes for n in range(len(scheme.parts)))

    @property
    def plain_floats(self) -> list[DType]:
        """The dtypes that a result has by default. Those of codes and scales say nothing of it."""
        return [each.dtype for each in self.arguments if each.format and not each.is_quantized]

    @cached_property
    def scalar_values(self) -> dict[str, Any]:
        return {scalar.name: scalar.value for scalar in self.scalars}

    @property
    def reference(self) -> Function | None:
        """The reference as a function of the arrays alone."""
        function = self.reference_function
        return None if function is None else partial(function, **self.scalar_values)

    @cached_property
    def updated(self) -> tuple[int, ...]:
        """Positions of the arguments whose new contents are the last results."""
        return tuple(i for i, each in enumerate(self.arguments) if each.role is Role.IN_OUT)

    @property
    def probed(self) -> bool:
        return self.depth is Depth.FULL

    @property
    def as_probe(self) -> bool:
        return self.depth is Depth.VARIED

    def rng_for(self, purpose: str) -> np.random.Generator:
        """Each probe has a stream of its own, so that skipping one changes no other."""
        return np.random.default_rng([self.seed % 2**64, zlib.crc32(purpose.encode())])

    def with_inputs(self, inputs: Sequence[NDArray]) -> "Case":
        pairs = zip(self.arguments, inputs, strict=True)
        arguments = tuple(old if x is old.values else old.holding(x) for old, x in pairs)
        return dataclasses.replace(self, arguments=arguments)

    def with_scalars(self, values: Mapping[str, Any]) -> "Case":
        scalars = (dataclasses.replace(s, value=values.get(s.name, s.value)) for s in self.scalars)
        return dataclasses.replace(self, scalars=tuple(scalars))

    def input_name(self, position: int) -> str:
        return self.arguments[position].name

    def output_name(self, position: int, count: int) -> str:
        if self.output_names:
            return self.output_names[position]
        return "output" if count == 1 else f"output {position}"

    def describe_shapes(self) -> str:
        return ", ".join(f"{each.name} {each.values.shape}" for each in self.arguments)
