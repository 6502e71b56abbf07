"""x * scale + offset with constant coefficients: patterns that find it in any form, and its algebra."""

from collections.abc import Callable, Sequence

import numpy as np
from attrs import frozen

from graphrewrite.core.chains import Chain, Link
from graphrewrite.core.matcher import require
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.notation import WORDS
from graphrewrite.core.patterns import Kinds, Pattern
from graphrewrite.core.terminals import ConstantParameters, constant
from graphrewrite.core.types import FLOAT16, Array, DType, Shape
from graphrewrite.matchers.building import raised
from graphrewrite.ops.binary import AddParameters, AffineParameters, DivParameters, MulParameters, SubParameters
from graphrewrite.ops.normalization import BatchNormParameters

_ZERO, _ONE = np.zeros(()), np.ones(())


@frozen(eq=False)
class Affine:
    """x * scale + offset. Both are float64 arrays that broadcast against x without stretching it."""

    scale: Array = _ONE
    offset: Array = _ZERO

    @property
    def scales(self) -> bool:
        return bool(np.count_nonzero(self.scale != 1))

    @property
    def shifts(self) -> bool:
        return bool(np.count_nonzero(self.offset))

    @property
    def is_scalar(self) -> bool:
        return self.scale.size == self.offset.size == 1

    def then(self, outer: "Affine") -> "Affine":
        with np.errstate(all="ignore"):
            offset = self.offset * outer.scale + outer.offset if self.shifts else outer.offset
            return Affine(self.scale * outer.scale, offset)

    def merged(self, outer: "Affine", dtype: DType) -> "Affine":
        """`then`, for an affine that is to be computed in place of both."""
        self.check_offset_may_move(dtype, outer.scale)
        return self.then(outer)

    def check_offset_may_move(self, dtype: DType, gain: Array = _ONE) -> None:
        """Declines if adding the offset later, times this gain, could cost half of the type's digits.

        Both x - 101325 and a mask such as (1 - x) * -1e9 rely on a small difference being exact.
        """
        if self.shifts:
            reach = np.abs(self.offset).max() * max(np.abs(gain).max(), 1)
            require(reach <= 2 ** (digits(dtype) // 2), "the offset is so large that it would round small results away")

    def along(self, shape: Shape, axis: int) -> "Affine":
        """With a scale and an offset for each place along one axis. It declines if they vary along another."""
        return Affine(by_channel(self.scale, shape, axis), by_channel(self.offset, shape, axis))

    def each(self, change: Callable[[Array], Array]) -> "Affine":
        """With both coefficients rearranged. A single number needs no arranging."""
        return Affine(*(part.reshape(()) if part.size == 1 else change(part) for part in (self.scale, self.offset)))

    def __call__(self, x: Value) -> Value:
        """The one node that does the least work for it, or x itself."""
        check_no_underflow(self.scale, x.dtype)
        scale, offset = finite_constant(self.scale, x.dtype), finite_constant(self.offset, x.dtype)
        if (scale.array == 1).all():
            return AddParameters()(x, offset) if self.shifts else x
        if not self.shifts:
            return MulParameters()(x, scale)
        return SubParameters()(offset, x) if (scale.array == -1).all() else AffineParameters()(x, scale, offset)


def digits(dtype: DType) -> int:
    """The binary digits of a float type."""
    return int(np.finfo(dtype.numpy).nmant) + 1


def check_no_underflow(factors: Array, dtype: DType, summed: tuple[int, ...] = ()) -> None:
    """Float16 loses digits below 6e-5. Of factors whose products are `summed` along some axes, the largest counts."""
    if dtype is FLOAT16:
        peaks = np.abs(factors).max(summed)
        require(((peaks == 0) | (peaks >= np.finfo(np.float16).tiny)).all(), "a factor would be too small for float16")


def finite_constant(data: Array, dtype: DType) -> Value:
    with np.errstate(over="ignore"):
        value = constant(data, dtype)
    require(np.count_nonzero(np.isfinite(value.array)) == data.size, "a coefficient would not be finite")
    return value


def _batch_norm(link: Link, scale: Array, offset: Array, mean: Array, variance: Array) -> Affine:
    norm = link.node.attributes
    factor = scale / np.sqrt(variance + norm["epsilon"])
    if link.x.dtype is FLOAT16:  # A runtime computes in float32 here, but an affine's offset would be rounded.
        Affine(offset=mean * factor).check_offset_may_move(FLOAT16)
    return Affine(factor, offset - mean * factor).each(lambda v: v.reshape(-1, *[1] * (link.x.rank - 1 - norm["axis"])))


_FORMS: dict[type[Parameters], Callable[..., Affine]] = {
    AddParameters: lambda link, c: Affine(offset=c),
    SubParameters: lambda link, c: Affine(-_ONE, c) if link.port else Affine(offset=-c),
    MulParameters: lambda link, c: Affine(c),
    DivParameters: lambda link, c: Affine(1 / c),
    AffineParameters: lambda link, scale, offset: Affine(scale, offset),
    BatchNormParameters: _batch_norm,
}
AFFINE_KINDS = tuple(_FORMS)


class AffineOf(Chain):
    """Float arithmetic with constants on `start`, in `least` to `most` nodes. It captures one Affine for them all."""

    def __init__(
        self, start: Pattern | str, name: str, least: int = 1, most: int = 1, kinds: Kinds = AFFINE_KINDS
    ) -> None:
        super().__init__(kinds, start, name, least, most)

    def entry(self, result: Value, operands: tuple[Value, ...]) -> int | None:
        varying = [port for port, value in enumerate(operands) if value.data is None]
        either_side = result.node.commutative or isinstance(result.node, SubParameters)
        if not (varying == [0] or (varying == [1] and either_side)) or type(result.node) not in _FORMS:
            return None
        floats = result.dtype.is_float and all(value.dtype is result.dtype for value in operands)
        return varying[0] if floats and operands[varying[0]].shape == result.shape and result.size else None

    def entering(self, operands: Sequence[type[Parameters]]) -> Sequence[type[Parameters]]:
        varying = [source for source in operands if source is not ConstantParameters]
        return varying if len(varying) == 1 else ()

    def summary(self, links: Sequence[Link]) -> Affine:
        whole = None
        with np.errstate(all="ignore"):
            for link in links:
                arrays = (value.array.astype(np.float64) for value in link.operands if value is not link.x)
                step = _FORMS[type(link.node)](link, *arrays)
                whole = step.merged(whole, link.x.dtype) if whole else step
        return whole or Affine()

    def objection(self, node: Parameters) -> str:
        return f"{node} is not float arithmetic with a constant"


def MaybeAffineOf(start: Pattern | str, name: str) -> AffineOf:  # noqa: N802 (it stands among the pattern classes)
    """`start` itself, or up to two nodes of float arithmetic with constants on it."""
    return AffineOf(start, name, least=0, most=2)


WORDS.add("affine", AffineOf)
WORDS.add("maybe_affine", MaybeAffineOf)


def by_channel(coefficients: Array, shape: Shape, axis: int) -> Array:
    """Coefficients that broadcast against this shape, as one number for each place along the axis."""
    if coefficients.size == 1:
        return np.full(shape[axis], coefficients.item())
    if raised(coefficients.shape, len(shape))[axis] == coefficients.size:
        return coefficients.ravel()
    rows = np.moveaxis(coefficients.reshape(raised(coefficients.shape, len(shape))), axis, -1)
    rows = rows.reshape(-1, rows.shape[-1])
    require((rows == rows[0]).all(), "the coefficients vary within a channel")
    return np.broadcast_to(rows[0], shape[axis])
