"""Refuses an allocation that Linux would grant and then kill the process for touching."""

import math
import re
import sys
from pathlib import Path

from .dtypes import Shape, Spec

WORTH_CHECKING = 256 * 2**20  # below this, reading the limits costs more than it protects
_MEMINFO = Path("/proc/meminfo")
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def available_bytes() -> int:
    """Memory that can still be had; unbounded on systems whose allocator fails honestly."""
    limits = [sys.maxsize]
    if _MEMINFO.exists():
        free = re.findall(r"(?:MemAvailable|SwapFree):\s*(\d+) kB", _MEMINFO.read_text())
        limits.append(1024 * sum(map(int, free)))
    if _CONTAINER_LIMIT.exists() and (limit := _CONTAINER_LIMIT.read_text().strip()) != "max":
        limits.append(int(limit))
    return min(limits)


def require_host_memory(nbytes: int, shape: Shape) -> None:
    if nbytes >= WORTH_CHECKING and nbytes > (available := available_bytes()):
        raise MemoryError(
            f"an array of shape {shape} is too large to allocate: it needs"
            f" {nbytes / 2**30:.4g} GiB of memory, and {available / 2**30:.3g} GiB is available"
        )


def require_describable(spec: Spec) -> None:
    """An empty array takes no memory, but NumPy and CuPy must still compute its strides."""
    span = math.prod(size for size in spec.shape if size) * spec.dtype.itemsize
    if spec.size == 0 and span > sys.maxsize:
        raise ValueError(
            f"the result would have shape {spec.shape}, which is too large for an array,"
            " even an empty one"
        )
