"""ImageNet's preprocessing, beside the same steps in torch."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ...core.cases import Case, Workload, uniform
from ...core.dtypes import FLOAT16, FLOAT32, Array, DType
from ...peers import to_torch

_IMAGES = {"X": uniform((32, 256, 256, 3), 0, 256, np.dtype(np.uint8))}
_MEAN, _STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)  # ImageNet's, in bytes
_CROP, _MARGIN = 224, 16


def _torch_steps(x: Array, mirror: bool, planar: bool, dtype: DType) -> Callable[[], Any]:
    """Crop, flip and transpose as bytes, normalize in place, then narrow."""
    import torch

    images, shape = to_torch(x), (3, 1, 1) if planar else (3,)
    mean, factor = torch.tensor(_MEAN).view(shape), 1 / torch.tensor(_STD).view(shape)

    def steps() -> Any:
        window = images[:, _MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
        window = window.flip(2) if mirror else window
        window = window.permute(0, 3, 1, 2) if planar else window
        wide = window.to(torch.float32, memory_format=torch.contiguous_format)
        return wide.sub_(mean).mul_(factor).to(getattr(torch, dtype.name))

    return steps


def _torch_crop(
    x: Array, *, mirror: tuple[bool], output_layout: str, dtype: DType, **_: Any
) -> Callable[[], Any]:
    return _torch_steps(x, mirror[0], output_layout == "CHW", dtype)


def _torch_slice(x: Array, *, dtype: DType, **_: Any) -> Callable[[], Any]:
    return _torch_steps(x, False, True, dtype)


def crop_mirror_normalize() -> Iterator[Workload]:
    for layout in ("CHW", "HWC"):
        for mirror in (False, True):
            attrs = {
                "crop": _CROP,
                "mean": _MEAN,
                "std": _STD,
                "mirror": mirror,
                "output_layout": layout,
            }
            case = Case(f"32x256x256 to 224 {layout}{' mirrored' * mirror}", _IMAGES, attrs)
            yield Workload(case, {"torch": _torch_crop}, (FLOAT16,))


def slice_flip_normalize_permute_pad() -> Iterator[Workload]:
    attrs = {
        "anchor": (0, _MARGIN, _MARGIN, 0),
        "shape": (32, _CROP, _CROP, 3),
        "permuted_dims": (0, 3, 1, 2),
        "mean": _MEAN,
        "inv_stddev": [1 / std for std in _STD],
    }
    yield Workload(
        Case("32x256x256 to 224 NCHW", _IMAGES, attrs), {"torch": _torch_slice}, (FLOAT32,)
    )
