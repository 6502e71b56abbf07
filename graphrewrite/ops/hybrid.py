"""The rounding that TFLite's hybrid layers apply to their float input."""

from collections.abc import Sequence

import numpy as np
from attrs import field

from graphrewrite.core.errors import check
from graphrewrite.core.fixedpoint import round_half_away
from graphrewrite.core.nesting import Body
from graphrewrite.core.node import Noise, Parameters, Singularity, Value, operator
from graphrewrite.core.types import FLOAT32, Array, DType, QRec, Shape, TensorType
from graphrewrite.ops.activation import clip
from graphrewrite.ops.arithmetic import Arithmetic
from graphrewrite.ops.binary import add, div, mul, sub
from graphrewrite.ops.composite import CompositeParameters
from graphrewrite.ops.reduction import ReduceMaxParameters, ReduceMinParameters
from graphrewrite.ops.unary import AbsParameters, RoundParameters


def _on_grid(x: Array, axis: int, asymmetric: bool) -> tuple[Array, Array]:
    """How many steps of its grid each element is from 0, and the length of each grid's step."""
    axes = tuple(range(axis, x.ndim))
    low, high = x.min(axes, keepdims=True, initial=0), x.max(axes, keepdims=True, initial=0)
    if not asymmetric:
        reach = np.where(low == high, 1, np.maximum(-low, high))
        return np.clip(round_half_away(x * (127 / reach)), -127, 127).astype(x.dtype), reach / 127
    exact_scale = np.where(low == high, 1, (high.astype(float) - low) / 255)
    zero_point, scale = round_half_away(-128 - low / exact_scale).astype(x.dtype), exact_scale.astype(x.dtype)
    return np.clip(round_half_away(zero_point + x * (1 / scale)), -128, 127).astype(x.dtype) - zero_point, scale


@operator
class DynamicRoundParameters(Arithmetic):
    """Floats rounded to an int8 grid that spans them, and 0. The elements from `axis` on share one grid.

    A hybrid layer is this, and then a layer with float input and quantized weights.
    """

    axis: int
    asymmetric: bool = False
    """Whether the grid runs from the least element to the greatest, or evenly to both sides of 0."""
    singularity = Singularity.GRID
    noise = Noise.LOST

    def result_shape(self, x: Shape) -> Shape:
        check(0 <= self.axis < len(x), f"axis {self.axis} is outside rank {len(x)}")
        return x

    def compute(self, x: Array) -> Array:
        steps, scale = _on_grid(x, self.axis, self.asymmetric)
        return np.asarray(steps * scale)

    def spelled_out(self, x: Value) -> Value:
        """The decomposition differs only at ties, which it rounds to even."""
        axes, rounded, tiny = tuple(range(self.axis, x.rank)), RoundParameters(), 1e-30
        if not self.asymmetric:
            scale = clip(div(ReduceMaxParameters(axes)(AbsParameters()(x)), 127), tiny)
            return mul(rounded(div(x, scale)), scale)
        low, high = clip(ReduceMinParameters(axes)(x), high=0), clip(ReduceMaxParameters(axes)(x), 0)
        scale = clip(div(sub(high, low), 255), tiny)
        first = rounded(div(low, scale))
        return mul(add(clip(sub(rounded(div(x, scale)), first), 0, 255), first), scale)


@operator
class DynamicStepsParameters(Parameters):
    """A DynamicRound as two results whose product it is: whole steps from 0, and each grid's scale.

    Only `lower` makes these. A grid that is not finite has steps of 0.
    """

    axis: int
    asymmetric: bool = False
    singularity = Singularity.GRID

    def infer(self, x: TensorType) -> tuple[TensorType, TensorType]:
        check(0 <= self.axis < x.rank and x.dtype is FLOAT32, f"{x} has no grids of float32 from axis {self.axis} on")
        grids = x.shape[: self.axis] + (1,) * (x.rank - self.axis)
        return TensorType(x.shape, DType.integer(8 + self.asymmetric)), x.with_shape(grids)

    def evaluate(self, qrec: QRec, x: Array) -> tuple[Array, Array]:
        steps, scale = _on_grid(x, self.axis, self.asymmetric)
        return np.where(np.isfinite(steps), steps, 0).astype(qrec.outputs[0].dtype.numpy), scale


@operator
class HybridLoopParameters(CompositeParameters):
    """All steps of a recurrent layer that rounds its input and its state anew at each."""

    unrounded: Body = field(kw_only=True)
    """The one float layer that it stands for, which is what the quantizer takes."""


def hybrid_loop(
    kind: str, operands: Sequence[Value], results: Sequence[Value], unrounded: Sequence[Value]
) -> HybridLoopParameters:
    """The node for the drafts between the operands and the results."""
    return HybridLoopParameters(Body.between(operands, results), "", kind, unrounded=Body.between(operands, unrounded))
