"""The planner's estimates of cycles on a Cortex-M4, as shares of the modelled cycles that `profile` gives.

python -m benchmarks.estimates [--formats int8,int16x8,float32] [--count 3] [KIND...]
"""

import argparse
import statistics
from functools import partial

from benchmarks import layer_sweep
from benchmarks.layer_sweep import image
from benchmarks.microcontrollers import modelled
from graphrewrite.core.target import TARGETS
from graphrewrite.ops import activation, binary, unary
from graphrewrite.ops.conversion import dequantize, quantize
from graphrewrite.ops.indexing import ArgMaxParameters
from graphrewrite.ops.linear import MatMulParameters
from graphrewrite.ops.movement import concat, transpose
from graphrewrite.ops.reduction import ReduceMaxParameters, ReduceMeanParameters
from tests.support.layers import Layers


def rows(layers):
    return layers.input(layers.between(10, 40), layers.between(16, 80))


def of_one(kind, layers):
    return kind(qtype=layers.qtype(2**-7))(rows(layers))


def by_row(kind, layers):
    x = rows(layers)
    return kind(qtype=layers.qtype())(x, layers.input(x.shape[0], 1))


def product(heights, layers):
    depth = layers.between(8, 40)
    operands = layers.input(2, layers.between(*heights), depth), layers.input(2, depth, layers.between(8, 40))
    return MatMulParameters(qtype=layers.qtype(2))(*operands)


def joined(layers):
    x = image(layers, 8, 32)
    return transpose(concat([x, layers.build.input(*x.shape, qtype=x.qtype)], 3), (0, 2, 1, 3))


def converted(layers):
    return quantize(rows(layers), layers.qtype()) if layers.qtype() else quantize(rows(layers), Layers().qtype())


KINDS = layer_sweep.KINDS | {
    "mean of rows": lambda s: ReduceMeanParameters((1,), qtype=s.qtype())(rows(s)),
    "max of rows": lambda s: ReduceMaxParameters((1,))(rows(s)),
    "arg max": lambda s: ArgMaxParameters(1)(rows(s)),
    "sub by row": partial(by_row, binary.SubParameters),
    "mul by row": partial(by_row, binary.MulParameters),
    "maximum": partial(by_row, binary.MaximumParameters),
    "sigmoid": partial(of_one, activation.SigmoidParameters),
    "tanh": partial(of_one, activation.TanhParameters),
    "exp": partial(of_one, unary.ExpParameters),
    "abs": partial(of_one, unary.AbsParameters),
    "quantize": converted,
    "dequantize": lambda s: dequantize(rows(s if s.qtype() else Layers(s.between(0, 99)))),
    "product": partial(product, (8, 40)),
    "product of few rows": partial(product, (1, 3)),
    "transpose": lambda s: transpose(rows(s), (1, 0)),
    "concat and transpose": joined,
}


def shares(kind, number_format, count):
    """For each layer that keeps its first kernel, which spends nothing."""
    layers, target = Layers(1, number_format), TARGETS.find("cortex-m4")
    graph = layers.build.graph(*(KINDS[kind](layers) for _ in range(count)))
    calls = {call.name: call for call in target.select(graph).program().calls}
    compiled, _, cycles = modelled(graph, target.cpu)
    for layer, taken in zip(compiled.report["layers"], cycles, strict=True):
        if (call := calls.get(layer["name"])) and call.kernel.function.name == layer["kernel"]:
            yield call.cost / taken


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kinds", nargs="*", default=list(KINDS), metavar="KIND")
    parser.add_argument("--formats", default="int8,int16x8,float32")
    parser.add_argument("--count", type=int, default=3, help="layers of each kind")
    arguments = parser.parse_args()
    for number_format in arguments.formats.split(","):
        errors = []
        for kind in arguments.kinds:
            found = sorted(shares(kind, number_format, arguments.count))
            print(f"{number_format:8} {kind:22}", *(f"{share:5.2f}" for share in found))
            errors += [max(share, 1 / share) - 1 for share in found]
        print(f"{number_format}: off by {statistics.median(errors):.0%} at the median, and {max(errors):.0%} at most")


if __name__ == "__main__":
    main()
