"""The values of oneDNN 3's dnnl_types.h and dnnl_common_types.h that the kernels use."""

from enum import IntEnum, IntFlag

from ...core.dtypes import BFLOAT16, FLOAT16, FLOAT32

MAX_AXES = 12  # DNNL_MAX_NDIMS
CPU_ENGINE = 1  # dnnl_cpu
IN_ORDER_STREAM = 1  # dnnl_stream_in_order
ANY_FORMAT = 1  # dnnl_format_tag_any
USER_SCRATCHPAD = 1  # dnnl_scratchpad_mode_user
STRICT_MATH = 0  # dnnl_fpmath_mode_strict
QUERY_IMPLEMENTATION = 8  # dnnl_query_impl_info_str
QUERY_ARGUMENT = 255  # dnnl_query_exec_arg_md
DATA_TYPES = {FLOAT16: 1, BFLOAT16: 2, FLOAT32: 3}  # dnnl_data_type_t


class Status(IntEnum):
    """dnnl_status_t."""

    SUCCESS = 0
    OUT_OF_MEMORY = 1
    INVALID_ARGUMENTS = 2
    UNIMPLEMENTED = 3


class Prop(IntEnum):
    """dnnl_prop_kind_t."""

    TRAINING = 64
    INFERENCE = 96
    BACKWARD = 128


class Algorithm(IntEnum):
    """dnnl_alg_kind_t."""

    CONVOLUTION_DIRECT = 0x1
    POOLING_MAX = 0x1FF
    POOLING_AVG_INCLUDE_PADDING = 0x2FF
    POOLING_AVG_EXCLUDE_PADDING = 0x3FF
    BINARY_ADD = 0x1FFF0
    REDUCTION_SUM = 0x2FFF4
    SOFTMAX = 0x30000


class Normalization(IntFlag):
    """dnnl_normalization_flags_t."""

    USE_GLOBAL_STATS = 1
    USE_SCALE = 2
    USE_SHIFT = 4


class Arg(IntEnum):
    """DNNL_ARG_*: the role of an array in a call."""

    SRC = 1
    SRC_1 = 2
    DST = 17
    WEIGHTS = 33
    MEAN = 49
    VARIANCE = 50
    SCALE = 51
    SHIFT = 52
    WORKSPACE = 64
    SCRATCHPAD = 80
    DIFF_SRC = 129
    DIFF_DST = 145
    DIFF_WEIGHTS = 161
    DIFF_SCALE = 255
    DIFF_SHIFT = 256
