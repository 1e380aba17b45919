"""Whether a device computes in a 16-bit dtype: one question for GPUs, XPUs and any other place."""

from optest_kernels.core import registry
from optest_kernels.core.dtypes import BFLOAT16, FLOAT16, DType
from optest_kernels.core.place import Place


def is_float16_supported(place: str | Place) -> bool:
    """Whether the place, given by name or as a Place, is present and its generation has float16."""
    return _supports(place, FLOAT16)


def is_bfloat16_supported(place: str | Place) -> bool:
    """Whether the place is present and its generation has bfloat16."""
    return _supports(place, BFLOAT16)


def _supports(place: str | Place, dtype: DType) -> bool:
    if not isinstance(place, str | Place):
        raise TypeError(f"place must be a name such as 'cuda', or a Place, not {place!r}")
    found = registry.place(place) if isinstance(place, str) else place
    return not (found.missing() or found.unsupported(None, dtype))
