"""Cases for operators with weights, windows or state."""

import math

import numpy as np
from flatbuffers import flexbuffers

from graphrewrite.core.types import FLOAT32, INT8, INT16, INT32, UINT8, QType, TensorType
from graphrewrite.importers.tflite.model import Operator, Tensor
from tests.support.tflite_cases.drawing import ALL, Draw, maker, numbers


def _window(d, dilated=True):
    """An image's height and width, a kernel that fits in it, and options."""
    kernel, dilation = (d.number(1, 4), d.number(1, 4)), [d.pick(1, 1, 2, 3) if dilated else 1 for _ in "hw"]
    options = {"padding": d.number(0, 1), "stride_h": d.number(1, 3), "stride_w": d.number(1, 3)} | d.activation()
    if dilated:
        options |= {"dilation_h_factor": dilation[0], "dilation_w_factor": dilation[1]}
    least = [(k - 1) * gap + 1 if options["padding"] else 1 for k, gap in zip(kernel, dilation, strict=True)]
    return [n + d.number(0, 7) for n in least], kernel, options


@maker("CONV_2D", f"{ALL} int4", "uint8 hybrid")
def _conv(d):
    image, kernel, options = _window(d)
    groups = d.pick(1, 1, 2) if d.kind in f"{ALL} int4" else 1
    depth, channels = d.number(1, 9), d.number(1, 7) * groups
    x = d.input((d.number(1, 2), *image, depth * groups))
    weights = d.weights((channels, *kernel, depth), 0, math.prod(kernel) * depth)
    bias = d.bias(x, weights, channels, d.pick(None, INT32))
    return d.operator(
        [x, weights, *([bias] if d.kind not in ALL else d.pick([bias], [bias], []))], d.output(), **options
    )


@maker("DEPTHWISE_CONV_2D", f"{ALL} int4", "uint8 hybrid")
def _depthwise(d):
    image, kernel, options = _window(d)
    depth, multiplier = d.number(2, 9), d.pick(1, 1, 2, 3)
    x = d.input((d.number(1, 2), *image, depth))
    weights = d.weights((1, *kernel, depth * multiplier), 3, math.prod(kernel), True if d.kind == "hybrid" else None)
    bias = d.bias(x, weights, depth * multiplier)
    given = [bias] if d.kind not in ALL else d.pick([bias], [bias], [])
    return d.operator([x, weights, *given], d.output(), depth_multiplier=multiplier, **options)


@maker("CONV_3D", litert="float")
def _conv_3d(d):
    x, kernel = d.input((d.number(1, 2), 5, 6, 7, d.number(1, 4))), [d.number(1, 3) for _ in range(3)]
    weights = d.weights((*kernel, x.type.shape[4], 3), 4, math.prod(kernel))
    options = {name: d.number(1, 2) for axis in "dhw" for name in (f"stride_{axis}", f"dilation_{axis}_factor")}
    operands = [x, weights, *d.pick([d.bias(x, weights, 3)], [])]
    return d.operator(operands, d.output(), padding=d.number(0, 1), **options, **d.activation())


@maker("TRANSPOSE_CONV", ALL, "uint8 hybrid")
def _transposed(d):
    image, kernel, options = _window(d, dilated=False)
    strides = options["stride_h"], options["stride_w"]
    axes = zip(image, kernel, strides, strict=True)
    places = [(n - k) // s + 1 if options["padding"] else -(-n // s) for n, k, s in axes]
    x, channels = d.input((d.number(1, 2), *places, d.number(1, 7))), d.number(1, 7)
    weights = d.weights((channels, *kernel, x.type.shape[3]), 0, math.prod(kernel) * x.type.shape[3])
    shape, bias = numbers([x.type.shape[0], *image, channels]), d.bias(x, weights, channels)
    return d.operator([shape, weights, x, *d.pick([bias], [])], d.output(), **options)


@maker("FULLY_CONNECTED", f"{ALL} int4", "uint8 hybrid")
def _fully_connected(d):
    depth, channels = d.number(1, 70), d.number(1, 19)
    x = d.input((*d.shape(1, 2), depth))
    weights = d.weights((channels, depth), 0, depth, False if d.kind == "int4" else None)
    bias = d.pick(None, *(d.bias(x, weights, channels, dtype) for dtype in (None, INT32)))
    options = {"keep_num_dims": d.flag(), "asymmetric_quantize_inputs": d.kind == "hybrid" and d.flag()}
    return d.operator([x, weights, bias], d.output(), **options, **d.activation())


@maker("BATCH_MATMUL", ALL, "hybrid")
def _matmul(d):
    batch, (rows, depth, columns), flags = (
        d.shape(0, 1 if d.kind == "hybrid" else 2),
        d.shape(3, 3),
        {"adj_x": d.flag(), "adj_y": d.flag()},
    )
    left = d.input((*batch, *(rows, depth)[:: -1 if flags["adj_x"] else 1]))
    right = d.input((*(d.pick(1, n) for n in batch), *(depth, columns)[:: -1 if flags["adj_y"] else 1]))
    if d.kind == "hybrid":
        right, flags["asymmetric_quantize_inputs"] = d.weights(right.type.shape, 0, depth, per_channel=False), d.flag()
    return d.operator([left, right], d.output(reach=20), **flags)


@maker("AVERAGE_POOL_2D MAX_POOL_2D", ALL, "uint8")
@maker("L2_POOL_2D", "float")
def _pool(d):
    image, (height, width), options = _window(d, dilated=False)
    x = d.input((d.number(1, 2), *image, d.number(1, 9)))
    return d.moving([x], filter_height=height, filter_width=width, **options)


@maker("UNIDIRECTIONAL_SEQUENCE_LSTM", ALL, "hybrid")
def _lstm(d):
    (steps, batch), depth, units, time_major = d.shape(2, 2), d.number(1, 19), d.number(1, 13), d.flag()
    x = d.input((steps, batch, depth) if time_major else (batch, steps, depth))
    weights = [d.weights((units, n), 0, n / 8, per_channel=False) for n in (depth, units) for _ in range(4)]
    hidden = d.state((batch, units), qtype=d.qtype(1))
    cell_qtype = QType.of(INT16, 2.0 ** d.number(-14, -9)) if d.quantized else None
    cell = d.state((batch, units), INT16 if d.quantized else None, cell_qtype)
    biases = [d.bias(x, gate, units) for gate in weights[:4]]
    inputs = [x, *weights, None, None, None, *biases, None, None, hidden, cell, None, None, None, None]
    options = {"fused_activation_function": 4, "cell_clip": d.pick(0.0, 0.7, 10.0), "time_major": time_major}
    options["asymmetric_quantize_inputs"] = d.kind == "hybrid" and d.flag()
    return d.operator(inputs, d.output(hidden.type.qtype), **options)


@maker("SVDF", "float int8", "hybrid")
def _svdf(d):
    (batch, rank, memory), depth, units = d.shape(3, 3), d.number(1, 19), d.number(1, 9)
    x, features = d.input((batch, depth)), d.weights((units * rank, depth), 0, depth, per_channel=False)
    kept = Draw(d.code, d.pick("int8", "int16") if d.quantized else "float", d.number(0, 999))
    # tflite-micro lets an int8 history with a zero point wrap round, so that one is kept from saturating.
    qtypes = {INT16: kept.qtype(30), INT8: d.pick(QType.of(INT8, 0.02), QType.of(INT8, 0.6, 11)), FLOAT32: None}
    history = kept.state((batch, units * rank * memory), qtype=qtypes[kept.dtype])
    times = kept.constant(
        (units * rank, memory), kept.dtype, (kept.quantized and QType.of(kept.dtype, 0.3 / kept.dtype.max)) or None
    )
    if d.kind == "hybrid":
        times = d.weights(times.type.shape, 0, memory, per_channel=False)
    operands = [x, features, times, d.bias(history, times, units), history]
    return d.operator(operands, d.output(), rank=rank, fused_activation_function=d.number(0, 1))


@maker("TFLite_Detection_PostProcess", litert="float uint8")
def _detection(d):
    count, classes = d.number(20, 60), d.number(1, 4)
    anchors = d.random.uniform(0.2, 0.8, (count, 4)).astype(np.float32)
    grid = QType.of(UINT8, 1 / 255) if d.quantized else None
    anchors = Tensor("anchors", TensorType(anchors.shape, d.dtype, grid), grid.quantize(anchors) if grid else anchors)
    scores = d.input((1, count, classes + d.flag()), grid and QType.of(UINT8, 1 / 64, 128))
    options = {"max_detections": d.number(1, 12), "max_classes_per_detection": 1, "num_classes": classes}
    options |= {"use_regular_nms": d.flag(), "detections_per_class": d.number(1, 6), "nms_iou_threshold": 0.4}
    options |= {
        "nms_score_threshold": d.pick(0.1, 1.9),
        "y_scale": 10.0,
        "x_scale": 9.0,
        "h_scale": 5.0,
        "w_scale": 6.0,
    }
    boxes = d.input((1, count, 4))
    outputs = [d.output(dtype=FLOAT32) for _ in range(4)]
    return Operator(d.code, [boxes, scores, anchors], outputs, custom_options=bytes(flexbuffers.Dumps(options)))
