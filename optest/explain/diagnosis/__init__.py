"""Says where the wrong elements lie, what they look like and, given evidence, why."""

import dataclasses

import numpy as np

from optest.model.rounding import round_to
from optest.model.verdict import Mismatch

from .appearance import appearance
from .evidence import Evidence, Finding
from .location import location
from .text_map import text_map


def describe(mismatch: Mismatch) -> list[str]:
    """Lines to follow a failure's summary. Trouble here never hides the failure itself."""
    try:
        with np.errstate(all="ignore"):
            return _describe(mismatch) if np.any(mismatch.wrong) else _describe_bias(mismatch)
    except Exception as error:
        return [f"The errors could not be described: {error!r}"]


def _describe(mismatch: Mismatch) -> list[str]:
    evidence = Evidence.of(mismatch)
    where = location(evidence.wrong)
    if where and not np.isfinite(evidence.expected).any():
        where = Finding(where.text)  # the place is only where the inputs held NaN or infinity
    return [*_lines(where, appearance(evidence)), *text_map(evidence.wrong)]


def _describe_bias(mismatch: Mismatch) -> list[str]:
    """No element is wrong by itself, so there is no place to show, but there may be a pattern."""
    misrounded = mismatch.actual != round_to(mismatch.expected, mismatch.dtype)
    misrounded &= np.isfinite(mismatch.expected)
    if not np.any(misrounded):
        return []
    return _lines(None, appearance(Evidence.of(dataclasses.replace(mismatch, wrong=misrounded))))


def _lines(where: Finding | None, look: Finding | None) -> list[str]:
    # Errors confined to a tail or a border point there, whatever their values.
    causes = [finding.cause for finding in (where, look) if finding and finding.cause]
    return [
        *([f"Where: {where.text}"] if where else []),
        *([f"Pattern: {look.text}"] if look else []),
        *([f"Likely cause: {causes[0]}"] if causes else []),
    ]
