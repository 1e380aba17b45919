"""cast between any two dtypes."""

import numpy as np

from optest_kernels import UnsupportedError

from .place import DTYPES, empty, launch, type_code


def forward(x, *, out_dtype, saturate, **_):
    if out_dtype.name not in DTYPES:
        raise UnsupportedError(f"cast.cl has no {out_dtype}")
    limits = np.iinfo(out_dtype if out_dtype.kind in "iu" else np.int64)
    out = empty(x.shape, out_dtype)
    options = np.int64(limits.min), np.uint64(limits.max), np.int32(saturate)
    return launch("cast", out, type_code(out), x, type_code(x), *options)


def backward(grad_out, x, **_):
    return forward(grad_out, out_dtype=x.dtype, saturate=False)
