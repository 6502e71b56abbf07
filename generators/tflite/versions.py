"""The operator versions that tell an older runtime that it lacks a kernel, as TensorFlow's converter numbers them."""

from graphrewrite.importers.tflite.model import Operator, Tensor

_RULES = {
    "CONV_2D": "quantized_bias_type+int16=8 grouped=6 int8+int4_weights=7 int16=4 int8=3 hybrid+per_channel=5 hybrid=2",
    "DEPTHWISE_CONV_2D": "hybrid+per_channel=6 hybrid=4 int16=5 int8+int4_weights=7 int8=3 dilated=2",
    "FULLY_CONNECTED": "int16+int4_weights=13 hybrid+per_channel=12 quantized_bias_type+int16=11"
    " int8+int4_weights=10 int16=7 keep_num_dims=5 int8=4 hybrid+asymmetric_quantize_inputs=9 hybrid=3",
    "TRANSPOSE_CONV": "fused_activation_function=4 any=3",
    "BATCH_MATMUL": "int16=3 int8=2 hybrid+asymmetric_quantize_inputs=4",
    "SVDF": "int8=3 hybrid+asymmetric_quantize_inputs=4 hybrid=2",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "int16=5 hybrid+asymmetric_quantize_inputs=3 hybrid=2",
    "ADD": "int16+plain=5 int64=4 int16=3 int8=2",
    "SUB": "int16=5 int64=4 rank5+broadcast=3 int8=2",
    "MUL": "int16+plain=7 int64=5 int16=4 magnifying=3 int8=2",
    "DIV": "rank5+broadcast=2",
    "MAXIMUM MINIMUM": "int16=4 rank5+broadcast=3 int8=2",
    "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL SQUARED_DIFFERENCE SUM LOG_SOFTMAX L2_NORMALIZATION"
    " SPACE_TO_DEPTH DEPTH_TO_SPACE SPLIT_V": "int8=2",
    "AVERAGE_POOL_2D MAX_POOL_2D CONCATENATION LOGISTIC TANH SOFTMAX MEAN MIRROR_PAD REDUCE_MAX REDUCE_MIN RELU6"
    " RSQRT TOPK_V2": "int16=3 int8=2",
    "RELU": "int16=3 int8=2 uint8=2",
    "LEAKY_RELU": "int16=2",
    "ABS": "int32=5 int16+plain=4 int16=3 int8=2 uint8=2",
    "QUANTIZE": "to_int16=2",
    "DEQUANTIZE": "int16=3 float16=3 int8=2",
    "CAST": "float64=5 to_float64=5 float16=5 to_float16=5 uint16=4 to_uint16=4 int8=3 to_int8=3 uint32=2 to_uint32=2",
    "RESIZE_BILINEAR": "int16=4 half_pixel_centers=3 int8=2",
    "RESIZE_NEAREST_NEIGHBOR": "int16=4 half_pixel_centers=3 align_corners=3 int8=2",
    "TRANSPOSE": "int16=5 rank5=4 bool=3 int8=2",
    "PAD PADV2": "bool=5 rank5=4 int16=3 int8=2",
    "SLICE": "rank5=5 int16=4 int8=2",
    "STRIDED_SLICE": "uint32=7 rank5=4 bool=3 int8=2",
    "SPLIT": "int16=4 int32=3 int8=2",
    "GATHER": "int4=7 int16=4 bool=3 int8=2",
    "GATHER_ND": "bool=5 int16=3",
    "ARG_MAX ARG_MIN": "bool=3 int8=2",
    "BROADCAST_TO": "int8=3 int16=3 any=2",
}
"""For each group of operators, `features=version`. The first whose features are all there counts, or else 1."""
_BY_CODE = {code: [rule.split("=") for rule in _RULES[codes].split()] for codes in _RULES for code in codes.split()}


def version(operator: Operator) -> int:
    operands = [tensor for tensor in operator.inputs if tensor][operator.code == "SPLIT" :]
    if not (operator.code in _BY_CODE and operands and operator.outputs):
        return 1
    found = _features(operator, operands[0], operands[min(1, len(operands) - 1)], operator.outputs[0])
    return next((int(number) for needed, number in _BY_CODE[operator.code] if found >= set(needed.split("+"))), 1)


def _features(operator: Operator, *tensors: Tensor) -> set[str]:
    """The element types of its data, its weights and its result, the options that are set, and some other facts."""
    x, other, y = (tensor.type for tensor in tensors)
    scales = [tensor.qtype.scales[0] for tensor in (x, other, y) if tensor.qtype]
    facts = {
        "any": True,
        "plain": x.qtype is None,
        "rank5": max(x.rank, other.rank) > 4,
        "broadcast": x.shape != other.shape,
        "grouped": x.shape[-1:] != other.shape[-1:],
        "hybrid": x.dtype.is_float and other.qtype is not None,
        "per_channel": other.per_channel,
        "dilated": any(operator.options.get(f"dilation_{axis}_factor", 1) != 1 for axis in "hw"),
        "magnifying": len(scales) == 3 and scales[0] * scales[1] >= scales[2],
    }
    types = {x.dtype.name, f"{other.dtype.name}_weights", f"to_{y.dtype.name}"}
    return types | {name for name, holds in (operator.options | facts).items() if holds}
