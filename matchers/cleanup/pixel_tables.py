"""What is done to each pixel after a camera's front end goes into that layer's table."""

import numpy as np

from graphrewrite.core.builder import Builder
from graphrewrite.core.executor import evaluate_on_constants
from graphrewrite.core.matcher import Examples, Matcher, require
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import INT8, UINT8, QType
from graphrewrite.ops.camera import CameraImageParameters
from graphrewrite.ops.conversion import quantize


class IntoPixelTable(Matcher):
    """A conversion of a camera's image, or arithmetic with a number for each channel, is done to its table."""

    group = "cleanup"
    pattern = "(Quantize | Cast | Reinterpret | Add | Sub | Mul | Div)(CameraImage(x, node=camera), *others, node=node)"

    def replace(self, node: Parameters, camera: CameraImageParameters, x: Value, others: tuple[Value, ...]) -> Value:
        per_channel = ((1,), camera.table.shape[1:])
        fits = all(v.data is not None and v.rank <= 4 and (v.size,) in per_channel for v in others)
        require(fits and all(v.size == 1 or v.shape[-1] == v.size for v in others), "it differs from pixel to pixel")
        operands = [constant(camera.table[None, None], qtype=camera.quantization), *others]
        result = node(*operands)
        require(result.dtype.bits >= 8 and not result.per_channel, "no table holds it")
        (table,) = evaluate_on_constants(result.node, operands, [result])
        return camera.but(table=table[0, 0], quantization=result.qtype)(x)

    def examples(self, build: Builder) -> Examples:
        table = np.linspace([-1, -2, 0], [1, 2, 3], 256, dtype=np.float32)
        camera = CameraImageParameters("rgb565", (1, 0, 5, 4), (3, 4), "rgb", table)
        yield quantize(camera(build.input(1, 4, 6, 2, dtype=UINT8)), QType.of(INT8, 0.02, 5))
        yield camera(build.input(1, 4, 6, 2, dtype=UINT8)) * build.weights(3)
