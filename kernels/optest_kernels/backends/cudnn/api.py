"""The part of cuDNN's C interface that we use, by its own names. Tests hold it to the headers."""


class Constant:
    """Members of cuDNN's enums, each without the prefix CUDNN_."""

    STATUS_NOT_SUPPORTED = 3000
    STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDA_DRIVER = 3005
    STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDART = 3006
    STATUS_NOT_SUPPORTED_ARCH_MISMATCH = 3007
    STATUS_NOT_SUPPORTED_RUNTIME_PREREQUISITE_MISSING = 3008
    STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE = 3009
    DATA_FLOAT = 0
    DATA_DOUBLE = 1
    DATA_HALF = 2
    DATA_BFLOAT16 = 9
    TENSOR_NCHW = 0
    TENSOR_NHWC = 1
    TENSOR_OP_MATH = 1
    FMA_MATH = 3
    PROPAGATE_NAN = 1
    POOLING_AVERAGE_COUNT_INCLUDE_PADDING = 1
    POOLING_AVERAGE_COUNT_EXCLUDE_PADDING = 2
    POOLING_MAX_DETERMINISTIC = 3
    SOFTMAX_ACCURATE = 1
    SOFTMAX_MODE_CHANNEL = 1
    BATCHNORM_SPATIAL = 1
    CROSS_CORRELATION = 1
    CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM = 0
    CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM = 1
    CONVOLUTION_BWD_DATA_ALGO_1 = 1
    CONVOLUTION_BWD_FILTER_ALGO_1 = 1


# cudnn<name>(parameters), all returning a status. A parameter is a pointer unless it is marked as
# an int or enum (:i), a double (:d) or a size_t (:z).
FUNCTIONS = {
    "Create": "handle",
    "Destroy": "handle",
    "SetStream": "handle streamId",
    "CreateTensorDescriptor": "tensorDesc",
    "DestroyTensorDescriptor": "tensorDesc",
    "SetTensor4dDescriptor": "tensorDesc format:i dataType:i n:i c:i h:i w:i",
    "DeriveBNTensorDescriptor": "derivedBnDesc xDesc mode:i",
    "CreateFilterDescriptor": "filterDesc",
    "DestroyFilterDescriptor": "filterDesc",
    "SetFilter4dDescriptor": "filterDesc dataType:i format:i k:i c:i h:i w:i",
    "CreatePoolingDescriptor": "poolingDesc",
    "DestroyPoolingDescriptor": "poolingDesc",
    "SetPooling2dDescriptor": "poolingDesc mode:i maxpoolingNanOpt:i windowHeight:i windowWidth:i"
    " verticalPadding:i horizontalPadding:i verticalStride:i horizontalStride:i",
    "GetPooling2dForwardOutputDim": "poolingDesc inputTensorDesc n c h w",
    "PoolingForward": "handle poolingDesc alpha xDesc x beta yDesc y",
    "PoolingBackward": "handle poolingDesc alpha yDesc y dyDesc dy xDesc x beta dxDesc dx",
    "SoftmaxForward": "handle algo:i mode:i alpha xDesc x beta yDesc y",
    "SoftmaxBackward": "handle algo:i mode:i alpha yDesc y dyDesc dy beta dxDesc dx",
    "BatchNormalizationForwardInference": "handle mode:i alpha beta xDesc x yDesc y"
    " bnScaleBiasMeanVarDesc bnScale bnBias estimatedMean estimatedVariance epsilon:d",
    "BatchNormalizationForwardTraining": "handle mode:i alpha beta xDesc x yDesc y"
    " bnScaleBiasMeanVarDesc bnScale bnBias exponentialAverageFactor:d resultRunningMean"
    " resultRunningVariance epsilon:d resultSaveMean resultSaveInvVariance",
    "BatchNormalizationBackward": "handle mode:i alphaDataDiff betaDataDiff alphaParamDiff"
    " betaParamDiff xDesc x dyDesc dy dxDesc dx dBnScaleBiasDesc bnScale dBnScaleResult"
    " dBnBiasResult epsilon:d savedMean savedInvVariance",
    "CreateConvolutionDescriptor": "convDesc",
    "DestroyConvolutionDescriptor": "convDesc",
    "SetConvolution2dDescriptor": "convDesc pad_h:i pad_w:i u:i v:i dilation_h:i dilation_w:i"
    " mode:i computeType:i",
    "SetConvolutionGroupCount": "convDesc groupCount:i",
    "SetConvolutionMathType": "convDesc mathType:i",
    "GetConvolution2dForwardOutputDim": "convDesc inputTensorDesc filterDesc n c h w",
    "GetConvolutionForwardWorkspaceSize": "handle xDesc wDesc convDesc yDesc algo:i sizeInBytes",
    "GetConvolutionBackwardDataWorkspaceSize": "handle wDesc dyDesc convDesc dxDesc algo:i"
    " sizeInBytes",
    "GetConvolutionBackwardFilterWorkspaceSize": "handle xDesc dyDesc convDesc gradDesc algo:i"
    " sizeInBytes",
    "ConvolutionForward": "handle alpha xDesc x wDesc w convDesc algo:i workSpace"
    " workSpaceSizeInBytes:z beta yDesc y",
    "ConvolutionBackwardData": "handle alpha wDesc w dyDesc dy convDesc algo:i workSpace"
    " workSpaceSizeInBytes:z beta dxDesc dx",
    "ConvolutionBackwardFilter": "handle alpha xDesc x dyDesc dy convDesc algo:i workSpace"
    " workSpaceSizeInBytes:z beta dwDesc dw",
}


def is_result(name: str, parameter: str) -> bool:
    """Whether cudnn<name> leaves a result in this array."""
    if parameter == "y":
        return "Forward" in name
    return parameter in ("dx", "dw") or "result" in parameter.lower()
