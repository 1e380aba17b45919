"""Stands in for `paddle.base.core`: places, dtype codes and questions about the hardware."""

import contextlib
import enum
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from optest.adapters import support, xpu
from optest_kernels.core import registry

from . import operators, translate
from .absent import NeedsPaddle

_cuda_place = ContextVar("cuda_place", default="cuda")
_OLDEST_CUDNN = 90000  # 9.0.0, in cuDNN's own numbering
_EMULATED_CAPABILITY = (8, 0)  # the first with bfloat16, which is what Paddle's files ask about


class _Place:
    name: str

    def __init__(self, device_id: int = 0) -> None:
        self.device_id = device_id

    def get_device_id(self) -> int:
        return self.device_id

    def __eq__(self, other: object) -> bool:
        return repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        return f"Place({self.name}:{self.device_id})"


class CPUPlace(_Place):
    name = "cpu"


class CUDAPlace(_Place):
    name = "cuda"


class XPUPlace(_Place):
    name = "xpu"


class Scope:
    """Holds nothing: `create_op` and `get_numeric_gradient` only need one to be passed."""

    def __getattr__(self, name: str) -> Any:
        return getattr(NeedsPaddle("Scope"), name)


class VarDesc:
    class VarType(enum.IntEnum):
        BOOL = 0
        INT16 = 1
        INT32 = 2
        INT64 = 3
        FP16 = 4
        FP32 = 5
        FP64 = 6
        UINT8 = 20
        INT8 = 21
        BF16 = 22
        COMPLEX64 = 23
        COMPLEX128 = 24


class XPUVersion(enum.IntEnum):
    XPU1 = 0
    XPU2 = 1
    XPU3 = 2


def place_name(place: Any) -> str:
    """optest's name for one of these places, one of real Paddle's, or a string such as "gpu:0"."""
    text = str(getattr(place, "name", place)).removeprefix("Place(").removesuffix(")")
    kind = text.partition(":")[0]
    return registry.place(_cuda_place.get() if kind in ("gpu", "cuda") else kind).name


@contextlib.contextmanager
def emulating_cuda() -> Iterator[None]:
    """Inside the block, what a test says or asks about a GPU is about the emulator."""
    token = _cuda_place.set("cuda_emulated")
    try:
        yield
    finally:
        _cuda_place.reset(token)


def is_cuda_emulated() -> bool:
    return registry.place(_cuda_place.get()).emulated


def is_compiled_with_cuda() -> bool:
    """Whether a GPU is usable. The emulator counts only inside `emulating_cuda`."""
    return registry.place(_cuda_place.get()).missing() is None


def cudnn_version() -> int:
    """The oldest that optest takes. Where there is none, a class that needs it skips anyway."""
    return _OLDEST_CUDNN


def get_device_capability(device: Any = None) -> tuple[int, int]:
    generation = registry.place(_cuda_place.get()).generation()
    return divmod(int(generation.removeprefix("sm_")), 10) if generation else _EMULATED_CAPABILITY


def is_compiled_with_xpu() -> bool:
    return registry.place("xpu").missing() is None


def _never(*_: object) -> bool:
    return False


is_compiled_with_rocm = is_compiled_with_cinn = is_compiled_with_custom_device = _never
is_compiled_with_npu = is_compiled_with_mlu = is_compiled_with_ipu = _never


def is_compiled_with_onednn() -> bool:
    ops = registry.ops()
    found = ((op, each) for op in ops for each in registry.variants(op) if each.library == "onednn")
    return any(registry.why_unavailable(op, variant) is None for op, variant in found)


is_compiled_with_mkldnn = is_compiled_with_onednn


def is_float16_supported(place: Any) -> bool:
    return support.is_float16_supported(place_name(place))


def is_bfloat16_supported(place: Any) -> bool:
    return support.is_bfloat16_supported(place_name(place))


def supports_bfloat16() -> bool:
    return support.is_bfloat16_supported("cpu")


supports_int8 = supports_vnni = _never  # no kernel of ours is quantized


def op_support_gpu(op_type: str) -> bool:
    return any(each.place == "cuda" for each in registry.variants(operators.operator(op_type)))


def get_xpu_device_version(device_id: int = 0) -> XPUVersion:
    """With no card, the newest generation, so that every class is collected and visibly skips."""
    generation = registry.place("xpu").generation() or xpu.GENERATIONS[-1]
    return XPUVersion(xpu.GENERATIONS.index(generation))


def get_xpu_device_op_support_types(op: str, version: XPUVersion) -> list[VarDesc.VarType]:
    name = operators.our_name(op.removesuffix("_grad"))
    offered = xpu.supported_dtypes(name, xpu.GENERATIONS[version])
    real = (code for code in VarDesc.VarType if not translate.is_foreign(code))
    return [code for code in real if translate.dtype(code) in offered]


def get_xpu_device_op_list(version: XPUVersion) -> dict[str, list[VarDesc.VarType]]:
    offers = {op.name: get_xpu_device_op_support_types(op.name, version) for op in registry.ops()}
    return {op: codes for op, codes in offers.items() if codes}


def __getattr__(name: str) -> Any:
    return getattr(NeedsPaddle("core"), name)
