"""Defects of real kernels, each reproduced without the checker."""


def explanation(name: str) -> str | None:
    return None
