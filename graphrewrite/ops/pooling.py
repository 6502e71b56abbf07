"""Pools. A global pool is a reduction, and a ceil mode is extra padding at the end."""

import math
from collections.abc import Sequence

import numpy as np

from graphrewrite.core.fixedpoint import INT32_MAX, Rescale, centred, converted, rounding_divide, stored
from graphrewrite.core.intervals import Interval, hull
from graphrewrite.core.node import Noise, Value, operator
from graphrewrite.core.types import Array, Layout, QRec, Shape
from graphrewrite.ops.long_sums import summable
from graphrewrite.ops.movement import Pads
from graphrewrite.ops.window import Window, pads_per_axis, per_axis


@operator
class Pool(Window):
    """Trait: it reduces each window of each channel by itself."""

    kernel: Shape

    @property
    def taps(self) -> tuple[int, ...]:
        """The axes of `patches` that run over one window."""
        return tuple(range(-len(self.kernel), 0))

    @property
    def windows_hold_data(self) -> bool:
        """Whether it is certain that no window has only padding."""
        narrow = all(max(sides) < size for sides, size in zip(self.pads, self.kernel, strict=True))
        return not self.padded or (narrow and max(self.dilations) == 1)

    def is_noop(self, qrec: QRec) -> bool:
        return max(*self.kernel, *self.strides) == 1 and not self.padded and self.homogeneous and self.passes_offset

    def reduced(self, combine: np.ufunc, x: Array, fill: float = 0) -> Array:
        """Each window as one number, channels last. numpy is slow over short strided axes, so those go tap by tap."""
        patches = self.patches(x, self.kernel, fill)
        if patches.size <= math.prod(self.kernel) ** 2:
            return np.asarray(combine.reduce(patches, self.taps))
        taps = (patches[..., *tap] for tap in np.ndindex(*self.kernel))
        # A reduction of the first tap alone copies it, in the type that sums are taken in.
        results = np.asarray(combine.reduce(next(taps)[None]))
        for tap in taps:
            combine(results, tap, out=results)
        return results

    def result_shape(self, x: Shape) -> Shape:
        positions = self.positions(x, self.kernel)
        return self.shape_of(x[0], positions, self.channels(x))

    def axis_after(self, axis: int, qrec: QRec) -> int | None:
        return axis if axis == self.layout.channel_axis(qrec.output.rank) else None

    def rescale(self, qrec: QRec) -> Rescale | None:
        """What a window's centred maximum or sum is multiplied by, if the quantization changes."""
        return None if qrec.in_q() == qrec.out_q() else Rescale.between(qrec.in_q(), qrec.out_q())


@operator
class MaxPoolParameters(Pool):
    """The greatest element of each window. Padding takes no part."""

    noise = Noise.LOST
    selects = monotone = homogeneous = passes_offset = True

    def bounds(self, qrec: QRec, *operands: Interval) -> Interval | None:
        """A window of only padding gives the type's least number."""
        channel = np.zeros(self.shape_of(1, self.spatial(qrec.inputs[0].shape), 1), np.int8)
        return None if self.padded and self.compute(channel).any() else hull(*operands)

    def compute(self, x: Array) -> Array:
        lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
        return self.from_last(self.reduced(np.maximum, x, lowest))

    def compute_quantized(self, qrec: QRec, x: Array) -> Array:
        return converted(self.compute(x), qrec.in_q(), qrec.out_q())


@operator
class AveragePoolParameters(Pool):
    """The mean of each window. Padding counts as zeros only as far as `counted_pads` reach, if there are any."""

    counted_pads: Pads | None = None

    keeps_scale = monotone = homogeneous = odd = True

    @property
    def passes_offset(self) -> bool:
        return not self.padded or (self.windows_hold_data and not any(map(any, self.counted_pads or ())))

    def bounds(self, qrec: QRec, *operands: Interval) -> Interval:
        return hull(*operands).including(0) if self.padded else hull(*operands)

    def counts(self, x: Shape) -> Array:
        """How many elements each window averages, shaped (*positions, 1)."""
        counted = self.counted_pads or ((0, 0),) * len(self.pads)
        inside = np.ones(
            self.shape_of(1, [n + sum(pad) for n, pad in zip(self.spatial(x), counted, strict=True)], 1), int
        )
        rest = tuple((pad[0] - part[0], pad[1] - part[1]) for pad, part in zip(self.pads, counted, strict=True))
        return np.asarray(self.but(pads=rest).reduced(np.add, inside)[0])

    def compute(self, x: Array) -> Array:
        sums = self.reduced(np.add, summable(x, math.prod(self.kernel)))
        return self.from_last(sums / np.maximum(self.counts(x.shape), 1))

    def common_count(self, qrec: QRec) -> int | None:
        """To round once, each sum is multiplied up to this count, and `rescale` divides by it.

        With None the sums are rescaled and then divided, as in TFLite, or as they must be if they would pass 32 bits.
        """
        if not qrec.out_q().nearest:
            return None
        x = qrec.inputs[0]
        common = math.lcm(*np.unique(np.maximum(self.counts(x.shape), 1)).tolist())
        return common if common << x.dtype.bits <= INT32_MAX else None

    def rescale(self, qrec: QRec) -> Rescale | None:
        if common := self.common_count(qrec):
            return Rescale.of(qrec.in_q().scale / (common * qrec.out_q().scale), nearest=True)
        return super().rescale(qrec)

    def compute_quantized(self, qrec: QRec, x: Array) -> Array:
        counts = np.maximum(self.counts(x.shape), 1)
        sums = self.reduced(np.add, centred(x, qrec.in_q()))
        if rescale := self.rescale(qrec):
            common = self.common_count(qrec)
            steps = rescale(sums * (common // counts)) if common else rounding_divide(rescale(sums), counts)
            return self.from_last(stored(steps, qrec.out_q()))
        # TFLite averages the integers as they are stored, so its ties go away from 0, not from the zero point.
        return self.from_last(rounding_divide(sums + counts * qrec.in_q().zero_point, counts))


def pool(
    kind: type[Pool],
    x: Value,
    kernel: int | Sequence[int],
    *,
    layout: Layout = Layout.NCHW,
    strides: int | Sequence[int] = 1,
    pads: int | Pads = 0,
) -> Value:
    rank = x.rank - 2
    return kind(
        per_axis(kernel, rank),
        layout=layout,
        strides=per_axis(strides, rank),
        dilations=(1,) * rank,
        pads=pads_per_axis(pads, rank),
    )(x)
