"""The keywords that say how far a check searches, and where its kernel runs."""

import dataclasses
import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict, Unpack

from optest import rerun
from optest.model.case import Case, Depth
from optest.probes import require_known
from optest.probes.variation import VARIATIONS
from optest.running.bridge import numpy_dtype
from optest_kernels.core.contract import Contract, ContractKeywords
from optest_kernels.core.errors import unknown_name

from .axis_names import parse_axis_names, parse_sizes


class Settings(TypedDict, total=False):
    vary: bool | str | Iterable[str]  # True, or some of "shapes", "scalars" and "indices"
    shapes: str | None  # names for the axes of the array inputs, as in "m k, k n"
    sizes: Mapping[str, Sequence[int]] | None  # the sizes allowed, by axis name
    isolate: bool  # run the kernel in a child process
    timeout: float | None  # seconds for one call; implies `isolate`
    budget: float | None  # seconds for the whole check


def contract_of(keywords: ContractKeywords) -> Contract:
    _require_among(keywords, ContractKeywords)
    dtypes = {k: numpy_dtype(v) for k, v in keywords.items() if k in ("out_dtype", "compute_dtype")}
    merged: dict[str, Any] = {**keywords, **dtypes}
    skipped = merged.get("skip_probes")
    merged["skip_probes"] = [skipped] if isinstance(skipped, str) else list(skipped or ())
    require_known(merged["skip_probes"])
    return Contract.of(**merged)


def configured(case: Case, **settings: Unpack[Settings]) -> Case:
    """The case with these settings, and with those of the pytest run."""
    _require_among(settings, Settings)
    test = rerun.current()
    isolate = settings.get("isolate", False)
    if not isinstance(isolate, bool):
        raise TypeError(f"isolate must be True or False, not {isolate!r:.80}")
    timeout, budget = (_seconds(name, settings.get(name)) for name in ("timeout", "budget"))
    axis_names = parse_axis_names(settings.get("shapes"), case)
    sizes = parse_sizes(settings.get("sizes"), axis_names, case)
    vary = _vary(settings.get("vary") or bool(test and test.vary))
    search = dataclasses.replace(
        case.search,
        vary=vary | {"shapes"} if axis_names or sizes else vary,
        axis_names=axis_names,
        sizes=sizes,
        budget=budget,
    )
    isolate = isolate or timeout is not None or bool(test and test.isolate)
    return dataclasses.replace(case, search=search, isolate=isolate, timeout=timeout)


def saved_settings(case: Case) -> dict[str, Any]:
    """What a saved case needs, beyond its call and its contract, to fail in the same way."""
    # The declared sizes are not saved, and without them other shapes might be invalid.
    vary = case.search.vary - {"shapes"} if case.search.declares_shapes else case.search.vary
    settings = {
        "depth": case.depth.value,
        "positive_grad_out": case.gradient and case.gradient.positive,
        "vary": case.probed and sorted(vary),
        "isolate": case.isolate,
        "timeout": case.timeout,
    }
    return {name: value for name, value in settings.items() if value}


def restored(
    case: Case,
    depth: str = Depth.FULL.value,
    positive_grad_out: bool = False,
    **settings: Unpack[Settings],
) -> Case:
    """The case with what `saved_settings` gave."""
    gradient = case.gradient and dataclasses.replace(case.gradient, positive=positive_grad_out)
    return dataclasses.replace(configured(case, **settings), depth=Depth(depth), gradient=gradient)


def _require_among(keywords: Iterable[str], kind: type) -> None:
    for name in keywords:
        if name not in kind.__annotations__:
            known = {*Settings.__annotations__, *kind.__annotations__} - {name}
            raise TypeError(unknown_name("keyword", name, sorted(known)))


def _vary(vary: Any) -> frozenset[str]:
    if isinstance(vary, bool):
        return frozenset(VARIATIONS if vary else ())
    if not isinstance(vary, Iterable):
        raise TypeError(f"vary must be True, False or some of {list(VARIATIONS)}, not {vary!r:.80}")
    names = [vary] if isinstance(vary, str) else list(vary)
    for name in names:
        if not isinstance(name, str) or name not in VARIATIONS:
            raise ValueError(unknown_name("choice of vary", str(name), VARIATIONS))
    return frozenset(names)


def _seconds(name: str, value: Any) -> float | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} is a number of seconds, not {value!r:.80}")
    if not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be positive and finite, not {value!r}")
    return float(value)
