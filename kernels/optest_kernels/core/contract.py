"""What a kernel promises that no checker can see."""

import math
import numbers
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypedDict

from .dtypes import DType, as_dtype, is_floating
from .errors import unknown_name

Interval: TypeAlias = tuple[float, float]
Domain: TypeAlias = Interval | Sequence[Interval | None]
NAN_POLICIES = ("propagate", "unspecified")
SUBNORMAL_POLICIES = ("keep", "flush")
OVERFLOW_RULES = ("saturate", "nonfinite")
ACCUMULATORS = ("nearest", "tensor_core", "tensor_core_fp8")
TF32 = "tf32"  # a compute_dtype that is no dtype: float32, of which a product reads 19 bits
LAYOUTS = ("contiguous",)
ALIGNMENTS = tuple(2**power for power in range(9))  # cudaMalloc promises no more than 256 bytes
GRAD_OUT = "grad_out"  # its name among `clobbers`


class ContractKeywords(TypedDict, total=False):
    """What `check`, `check_grad`, `register_kernel` and `register_grad` all take."""

    out_dtype: Any  # the output's dtype, or one per output, if it is not a floating input's
    compute_dtype: Any  # the precision of intermediates, if not float32 sums and a few roundings
    domain: Domain | None  # (low, high) of valid inputs, or a list of such pairs or None
    nan: str  # "unspecified" if NaN and infinity may give anything
    deterministic: bool  # repeated calls must be bit-equal
    slack: float  # a factor on the noise allowance; needs a reason
    skip_probes: str | Iterable[str] | None  # needs a reason
    reason: str | None
    clobbers: int | str | Iterable[int | str] | None  # inputs, or "grad_out", that it may destroy
    layout: str | None  # "contiguous" if it takes dense row-major arrays only
    align: int | None  # bytes to which every array must be aligned
    subnormals: str  # "flush" if it may take subnormal numbers for zero
    overflow: str | None  # "saturate" or "nonfinite", in a minifloat result; else either one
    accumulator: str | None  # "tensor_core" or "tensor_core_fp8" if its sums are truncated


@dataclass(frozen=True)
class Contract:
    """The contract keywords, validated. Build one from users' values with `Contract.of`."""

    out_dtype: DType | tuple[DType, ...] | None = None
    compute_dtype: DType | None = None
    domain: Interval | None = None  # of every floating input
    domains: tuple[Interval | None, ...] | None = None  # or one entry per input
    nan: str = "propagate"
    deterministic: bool = False
    slack: float = 1.0
    skip_probes: frozenset[str] = frozenset()
    reason: str | None = None
    clobbers: tuple[int | str, ...] = ()
    layout: str | None = None
    align: int | None = None
    subnormals: str = "keep"
    overflow: str | None = None
    accumulator: str | None = None  # None leaves it to the place
    tf32: bool = False  # declared as a compute_dtype
    on_gpu: bool = False  # no keyword: the checker sets it from the place

    @classmethod
    def of(
        cls,
        *,
        out_dtype: Any = None,
        compute_dtype: Any = None,
        domain: Domain | None = None,
        nan: str = "propagate",
        deterministic: bool = False,
        slack: float = 1.0,
        skip_probes: str | Iterable[str] | None = None,
        reason: str | None = None,
        clobbers: int | str | Iterable[int | str] | None = None,
        layout: str | None = None,
        align: int | None = None,
        subnormals: str = "keep",
        overflow: str | None = None,
        accumulator: str | None = None,
    ) -> "Contract":
        skipped = frozenset([skip_probes] if isinstance(skip_probes, str) else skip_probes or ())
        if nan not in NAN_POLICIES:
            raise ValueError(unknown_name("nan policy", nan, NAN_POLICIES))
        if not isinstance(deterministic, bool):
            raise TypeError(f"deterministic must be True or False, not {deterministic!r}")
        if not isinstance(slack, numbers.Real):
            raise TypeError(f"slack must be a number, not {slack!r}")
        if not 0 < slack < math.inf:
            raise ValueError(f"slack must be positive and finite, not {slack!r}")
        if (slack != 1 or skipped) and not (isinstance(reason, str) and reason.strip()):
            keyword = "slack" if slack != 1 else "skip_probes"
            raise ValueError(f"{keyword} loosens the check, so it needs reason='...'")
        if tf32 := isinstance(compute_dtype, str) and compute_dtype.lower() == TF32:
            compute_dtype = None
        if compute_dtype is not None:
            compute_dtype = as_dtype(compute_dtype)
            if not is_floating(compute_dtype):
                raise ValueError(f"compute_dtype must be a floating dtype, not {compute_dtype}")
        if isinstance(out_dtype, list | tuple):
            out_dtype = tuple(map(as_dtype, out_dtype))
        elif out_dtype is not None:
            out_dtype = as_dtype(out_dtype)
        shared, each = _parse_domain(domain)
        if layout is not None and layout not in LAYOUTS:
            raise ValueError(unknown_name("layout", layout, LAYOUTS))
        if subnormals not in SUBNORMAL_POLICIES:
            raise ValueError(unknown_name("subnormals policy", subnormals, SUBNORMAL_POLICIES))
        if overflow is not None and overflow not in OVERFLOW_RULES:
            raise ValueError(unknown_name("overflow rule", overflow, OVERFLOW_RULES))
        if accumulator is not None and accumulator not in ACCUMULATORS:
            raise ValueError(unknown_name("accumulator", accumulator, ACCUMULATORS))
        if align is not None and (isinstance(align, bool) or align not in ALIGNMENTS):
            raise ValueError(
                f"align is in bytes: a power of two up to {ALIGNMENTS[-1]}, not {align!r}"
            )
        return cls(
            out_dtype=out_dtype,
            compute_dtype=compute_dtype,
            domain=shared,
            domains=each,
            nan=nan,
            deterministic=deterministic,
            slack=float(slack),
            skip_probes=skipped,
            reason=reason,
            clobbers=_parse_clobbers(clobbers),
            layout=layout,
            align=None if align is None else int(align),
            subnormals=subnormals,
            overflow=overflow,
            accumulator=accumulator,
            tf32=tf32,
        )

    def keywords(self) -> dict[str, Any]:
        """The keywords that declare this contract."""
        defaults = vars(Contract())  # compared as text, since float64 == None
        declared = {k: v for k, v in vars(self).items() if repr(v) != repr(defaults[k])}
        if "domains" in declared:
            declared["domain"] = list(declared.pop("domains"))
        if declared.pop("tf32", False):
            declared["compute_dtype"] = TF32
        if "skip_probes" in declared:
            declared["skip_probes"] = sorted(self.skip_probes)
        return declared

    def declared(self) -> tuple[str, ...]:
        """What the kernel demands of its caller, as the report lists it."""
        declarations = [
            (self.clobbers, f"clobbers={','.join(map(str, self.clobbers))}"),
            (self.layout, f"layout={self.layout}"),
            (self.align, f"align={self.align}"),
            (self.subnormals != "keep", f"subnormals={self.subnormals}"),
            (self.overflow, f"overflow={self.overflow}"),
        ]
        return tuple(text for applies, text in declarations if applies)

    def domain_of(self, position: int) -> Interval | None:
        """The declared range of the input at `position`."""
        return self.domain if self.domains is None else self.domains[position]

    def loosened(self) -> tuple[str, ...]:
        """Each declaration that can weaken a check, as the report lists it."""
        why = f" ({self.reason})" if self.reason else ""
        narrow = self.compute_dtype is not None and self.compute_dtype.itemsize < 8
        declarations = [
            (narrow, f"compute_dtype={self.compute_dtype}"),
            (self.tf32, f"compute_dtype={TF32}"),
            (self.accumulator not in (None, "nearest"), f"accumulator={self.accumulator}"),
            (self.domain or self.domains, f"domain={self.domain or self.domains}"),
            (self.nan != "propagate", f"nan={self.nan}{why}"),
            (self.slack > 1, f"slack={self.slack:g}{why}"),
            (self.skip_probes, f"skip_probes={','.join(sorted(self.skip_probes))}{why}"),
        ]
        return tuple(text for applies, text in declarations if applies)


def _parse_domain(domain: Any) -> tuple[Interval | None, tuple[Interval | None, ...] | None]:
    if domain is None:
        return None, None
    if isinstance(domain, list | tuple) and not any(isinstance(x, numbers.Real) for x in domain):
        return None, tuple(None if entry is None else _interval(entry) for entry in domain)
    return _interval(domain), None


def _interval(pair: Any) -> Interval:
    is_pair = isinstance(pair, list | tuple) and len(pair) == 2
    if not is_pair or not all(isinstance(end, numbers.Real) for end in pair):
        raise TypeError(
            f"domain is (low, high), or a list with one such pair or None per input; got {pair!r}"
        )
    if not pair[0] <= pair[1]:
        raise ValueError(f"domain needs low <= high; got {pair!r}")
    return float(pair[0]), float(pair[1])


def _parse_clobbers(clobbers: Any) -> tuple[int | str, ...]:
    several = isinstance(clobbers, Iterable) and not isinstance(clobbers, str)
    names = tuple(clobbers) if several else () if clobbers is None else (clobbers,)
    if not all(isinstance(x, numbers.Integral | str) and not isinstance(x, bool) for x in names):
        raise TypeError(f"clobbers takes positions or names of inputs; got {clobbers!r}")
    return tuple(x if isinstance(x, str) else int(x) for x in names)
