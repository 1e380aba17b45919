"""The shape of a tile of sums, and the two formats that panels hold."""

import numpy as np

from ...core.contract import Contract
from ...core.dtypes import BFLOAT16, FLOAT32, DType
from ..cpu import NATIVE
from ..cpu.formats import has_features

STRIP = 6  # rows
PANEL = NATIVE * (4 if NATIVE == 16 else 2)  # so that sums take 24 of 32 registers, or 12 of 16
WORD = 4  # bytes
LINE = 16  # words in a cache line
PAIRS: DType = np.dtype(np.int16)  # bfloat16 as bare bits, which loads and stores leave as they are

MULTIPLIES_PAIRS = has_features("avx512bf16")


def packed_dtype(dtype: DType) -> DType:
    """What data of this dtype is multiplied as: PAIRS if the CPU can, and otherwise float32."""
    return PAIRS if dtype == BFLOAT16 and MULTIPLIES_PAIRS else FLOAT32


def contract(dtype: DType) -> Contract:
    """Of a kernel that is built on panels. The instruction for pairs takes subnormals as zero."""
    return Contract(subnormals="flush") if packed_dtype(dtype) == PAIRS else Contract()
