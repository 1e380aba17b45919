"""What a passing check gives back."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Result:
    share: float  # of the bound used on the given inputs, from 0 to 1
    probes: tuple[str, ...] = ()  # those that reached the kernel
