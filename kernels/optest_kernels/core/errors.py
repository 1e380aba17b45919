"""Errors that the kernels raise, and the wording they share."""

import difflib
from collections.abc import Iterable


class UnsupportedError(NotImplementedError):
    """The requested variant does not exist, cannot run here, or cannot express the case."""


class UnknownKeywordError(TypeError, ValueError):
    """A misspelt attribute or slot: a TypeError as a keyword, a ValueError as a dict key."""


def unknown_name(kind: str, name: object, known: Iterable[str]) -> str:
    """Say that `name` is no `kind`, with the nearest known name and the whole list."""
    choices = sorted(set(known))
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1, cutoff=0.5)
    hint = f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""
    return f"unknown {kind} {name!r}.{hint} Known: {', '.join(choices) or 'none'}"
