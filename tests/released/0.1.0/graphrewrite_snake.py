"""A plugin with one operator, from ONNX to C, and one matcher that finds it in spelled-out form."""

import numpy as np

from graphrewrite import Const, Faithfulness, Matcher, Op, QRec, Value, operator, require
from graphrewrite.core.builder import Builder
from graphrewrite.core.matcher import Examples
from graphrewrite.core.types import Array
from graphrewrite.generators.c.kernels.general.formulas import expression
from graphrewrite.importers.onnx.table import twin
from graphrewrite.ops.arithmetic import Unary
from graphrewrite.ops.binary import AddParameters, MulParameters, add, mul
from graphrewrite.ops.unary import SinParameters


@operator
class SnakeParameters(Unary):
    """x + gain * sin(x) ** 2."""

    gain: float = 1.0

    def compute(self, x: Array) -> Array:
        return np.asarray(x + self.gain * np.sin(x) ** 2)

    def spelled_out(self, x: Value) -> Value:
        """For the formats and targets that lack it."""
        sine = SinParameters()(x)
        return add(x, mul(mul(sine, sine), self.gain))


twin("Snake", SnakeParameters, domain="org.example", gain=1.0)
expression(SnakeParameters, "{0} + {gain} * sin{f}({0}) * sin{f}({0})")


class FuseSnake(Matcher):
    """x + gain * sin(x) ** 2 is a Snake."""

    group = "fuse"
    faithfulness = Faithfulness.ROUNDING
    sine = Op(SinParameters, "x", name="sine")
    pattern = Op(AddParameters, "x", Op(MulParameters, Op(MulParameters, sine, sine), Const("gain")), result="y")

    def replace(self, x: Value, gain: Value, y: Value) -> Value:
        require(gain.size == 1 and y.type == x.type, "the gain isn't one number")
        snake = SnakeParameters(gain.array.item())
        require(self.needs.takes(snake, QRec((x.type,), (y.type,))), "the target has no Snake")
        return snake(x)

    def examples(self, build: Builder) -> Examples:
        yield SnakeParameters(0.5).spelled_out(build.input(2, 5))
