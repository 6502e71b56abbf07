"""Instructions in the layers that are left over once convolutions are fast: for each MAC, or else for each result.

    python -m benchmarks.light_layers [--targets cortex-m4,cortex-m55] [KIND...]

Each layer is built alone, and checked against the executor.
"""

import argparse

import numpy as np
from attrs import evolve

from graphrewrite.core.terminals import constant
from graphrewrite.core.types import FLOAT32, INT8, INT16, UINT8, Layout, QType
from graphrewrite.ops.binary import div, sub
from graphrewrite.ops.conversion import CastParameters, QuantizeParameters
from graphrewrite.ops.convolution import conv
from graphrewrite.ops.hybrid import DynamicRoundParameters
from graphrewrite.ops.linear import MatMulParameters, fully_connected
from graphrewrite.ops.resize import ResizeParameters
from graphrewrite.ops.softmax import SoftmaxParameters
from tests.support.c import assert_outputs_match, compile_c, random_samples, run_compiled
from tests.support.layers import Layers


def resize(layers, source, shape, *, nearest=False):
    qtype = evolve(layers.qtype(), nearest=True) if nearest else layers.qtype()
    op = ResizeParameters(shape, "linear", "half_pixel", fixed_point=not nearest)
    return op(layers.build.input(*source, qtype=qtype))


def softmax(layers, *shape):
    return SoftmaxParameters(1, qtype=QType.of(INT8, 1 / 256, -128))(layers.input(*shape, scale=0.06))


def quantize(layers):
    return QuantizeParameters(qtype=QType.of(INT8, 0.031, -5))(layers.build.input(1, 49, 40))


def normalize(layers):
    pixels = div(CastParameters(FLOAT32)(layers.build.input(1, 32, 32, 3, dtype=UINT8)), 255)
    mean, deviation = (constant(np.float32(each)) for each in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
    return QuantizeParameters(qtype=QType.of(INT8, 0.0187, -14))(div(sub(pixels, mean), deviation))


def wide_product(layers, height, depth, width):
    x, w = (layers.build.input(2, *shape, qtype=QType.of(INT16, 1e-4)) for shape in ((height, depth), (depth, width)))
    return MatMulParameters(qtype=QType.of(INT16, 1.7e-3))(x, w)


def hybrid(layers, make, source, shape, **window):
    x = DynamicRoundParameters(1, asymmetric=True)(layers.build.input(*source))
    weights = layers.build.weights(*shape, qtype=QType.of(INT8, 0.01))
    return make(x, weights, layers.build.weights(shape[0]), **window)


def depthwise(layers, length, channels, taps):
    return layers.conv(layers.input(1, length, 1, channels), channels, (taps, 1), groups=channels, bounds=(0, np.inf))


PADDED = {"pads": ((1, 1), (1, 1)), "layout": Layout.NHWC}
KINDS = {
    "resize-2x": lambda s: resize(s, (1, 8, 8, 16), (1, 16, 16, 16)),
    "resize-2x-onnx": lambda s: resize(s, (1, 8, 8, 16), (1, 16, 16, 16), nearest=True),
    "resize-image": lambda s: resize(s, (1, 45, 60, 3), (1, 32, 32, 3)),
    "resize-image-odd": lambda s: resize(s, (1, 48, 64, 3), (1, 35, 35, 3)),
    "resize-grey": lambda s: resize(s, (1, 48, 64, 1), (1, 35, 35, 1)),
    "softmax-10": lambda s: softmax(s, 16, 10),
    "softmax-64": lambda s: softmax(s, 16, 64),
    "softmax-1000": lambda s: softmax(s, 1, 1000),
    "quantize": quantize,
    "normalize": normalize,
    "int16-product": lambda s: wide_product(s, 24, 16, 24),
    "hybrid-fully-connected": lambda s: hybrid(s, fully_connected, (1, 256), (64, 256)),
    "hybrid-1x1": lambda s: hybrid(s, conv, (1, 8, 5, 64), (64, 1, 1, 64), layout=Layout.NHWC),
    "hybrid-3x3": lambda s: hybrid(s, conv, (1, 12, 12, 16), (32, 3, 3, 16), **PADDED),
    "hybrid-depthwise": lambda s: hybrid(s, conv, (1, 25, 5, 64), (64, 3, 3, 1), groups=64, **PADDED),
    "depthwise-3": lambda s: depthwise(s, 40, 32, 3),
    "depthwise-5": lambda s: depthwise(s, 40, 32, 5),
    "depthwise-9": lambda s: depthwise(s, 40, 32, 9),
}


def instructions(kind, target):
    layers = Layers()
    y = KINDS[kind](layers)
    graph = layers.build.graph(y)
    compiled, samples = compile_c(graph, target), random_samples(graph, 1)
    outcome = run_compiled(compiled, samples, per_layer=True)
    assert_outputs_match(graph, samples, outcome.outputs)
    return sum(outcome.layer_times) / (sum(node.macs(graph.qrec(node)) for node in graph.layers()) or y.size)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kinds", nargs="*", default=list(KINDS), metavar="KIND")
    parser.add_argument("--targets", default="cortex-m4")
    arguments = parser.parse_args()
    for kind in arguments.kinds:
        print(f"{kind:24}", *(f"{instructions(kind, target):7.2f}" for target in arguments.targets.split(",")))


if __name__ == "__main__":
    main()
