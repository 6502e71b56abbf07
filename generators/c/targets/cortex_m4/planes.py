"""Convolutions whose groups have few input channels: first layers, depthwise layers and small groups.

A band of a group's rows is widened to 16 bits once, between its padding. One output channel at a time then slides along
it, so a word of inputs serves SMLAD for every window that holds it, and the weights stay in the flash's cache.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from attrs import evolve, frozen

from graphrewrite.core.matcher import require
from graphrewrite.core.types import INT8, INT16
from graphrewrite.generators.c.emit.unit import runtime
from graphrewrite.generators.c.flash import Flash
from graphrewrite.generators.c.kernel import SCRATCH, TILE, WEIGHTS, Kernel, Layer, portable_kernels
from graphrewrite.generators.c.kernels.nests.folding import filters_of
from graphrewrite.generators.c.kernels.nests.geometry import Geometry
from graphrewrite.generators.c.microkernels.filters import Filters
from graphrewrite.generators.c.microkernels.interface import balanced
from graphrewrite.generators.c.microkernels.portable import c_types
from graphrewrite.generators.c.microkernels.records import BYTES, HALVES, Records
from graphrewrite.generators.c.targets.cortex_m4.common import (
    LARGEST_OFFSET,
    REGISTERS,
    SOURCES,
    assemble,
    longest_loop,
    quickest_epilogue,
    refetching,
)
from graphrewrite.generators.c.targets.cortex_m4.depthwise import Operand, operand_cells
from graphrewrite.generators.c.tiling import Overlap
from graphrewrite.ops.convolution import ConvParameters

_FREE = REGISTERS[2:]
"""The registers for inputs, weights and sums. r0 walks the band and r1 the record."""
_LONGEST_RUN = 48
"""The most weights in a row of the window. With more, the code for one row would overflow the cache."""
_LOW_BAND = 8
"""Rows of output. A higher band has more padding to fill than it may save in calls."""
_WINNING_SHARE = 0.96
"""Of the other kernel's cycles. A smaller gain is within the error of the estimates."""
_NEST_BYTES = 450
"""The code that runs between two bands, roughly."""
_TURN_COST, _SPAN_COST, _ROW_COST, _CALL_COST = 7, 15, 12, 45
_WIDENING_COST, _PADDING_COST, _BAND_ROW_COST = 2.8, 2.5, 22


class _Product(NamedTuple):
    pixel: int
    instruction: str
    operand: int


class _Segment(NamedTuple):
    """Weights that are in registers together, and what is done with each word of a row of the band."""

    operands: Sequence[Operand]
    words: dict[int, list[_Product]]


@frozen(slots=False)
class _Span:
    """Neighbouring outputs of one channel. A row of each window is `length` halfwords, `step` after the one before."""

    pixels: int
    length: int
    step: int
    most_operands: int

    @property
    def inputs(self) -> Sequence[str]:
        return _FREE[: -self.most_operands - self.pixels]

    @property
    def operands(self) -> Sequence[str]:
        return _FREE[len(self.inputs) : -self.pixels]

    @property
    def sums(self) -> list[str]:
        return list(_FREE[-self.pixels :])

    @functools.cached_property
    def segments(self) -> list[_Segment]:
        """Pairs of weights that lie whole steps apart meet the same words, so they go together."""
        starts = range(self.length - 1) if self.step % 2 else range(0, self.length, 2)
        pairs = [tuple(range(self.length)[t : t + 2]) for t in sorted(starts, key=lambda t: t % self.step)]
        count = self.most_operands
        segments = [_Segment(pairs[i : i + count], defaultdict(list)) for i in range(0, len(pairs), count)]
        for pixel in range(self.pixels):
            first = pixel * self.step
            for word in range(first // 2, (first + self.length + 1) // 2):
                taps = tuple(t for t in (2 * word - first, 2 * word + 1 - first) if 0 <= t < self.length)
                index = next(index for index, pair in enumerate(pairs) if set(taps) <= set(pair))
                halves = "bt"[(first + taps[0]) % 2] + "bt"[pairs[index].index(taps[0])]
                product = _Product(pixel, "smlad" if len(taps) == 2 else f"smla{halves}", index % count)
                segments[index // count].words[word].append(product)
        return segments

    @functools.cached_property
    def row(self) -> tuple[int, int]:
        """The instructions for a row of the windows, and the chains of loads among them, which add a cycle each."""
        counts = [(len(operands), len(words), sum(map(len, words.values()))) for operands, words in self.segments]
        instructions = sum((operands + 1) // 2 + operands + words + products for operands, words, products in counts)
        return instructions, sum(-(-words // len(self.inputs)) for _, words, _ in counts)


@functools.cache
def _spans(columns: int, length: int, step: int) -> list[_Span]:
    """The quickest for each count of pixels. The next span of a row must start at a whole word."""
    counts = [count for count in range(2, min(columns, 9) + 1) if count * step % 2 == 0 or count == columns]
    return [
        min((_Span(count, length, step, most) for most in range(2, len(_FREE) - count)), key=lambda span: sum(span.row))
        for count in counts
    ]


@frozen
class _Plan:
    geometry: Geometry
    groups: int
    span: _Span
    height: int
    """The rows of output that a band gives."""
    body: int = 0
    """If not 0, a loop does so many rows of the window in each turn, after those of the `head`."""
    widened: bool = False
    """Whether the input is the band."""

    @property
    def depth(self) -> int:
        return self.geometry.in_channels // self.groups

    @property
    def spans(self) -> int:
        return -(-self.geometry.columns.outputs // self.span.pixels)

    @property
    def pitch(self) -> int:
        """The halfwords of a row of the band."""
        return self.geometry.columns.inputs * self.depth if self.widened else self.row_reach

    @property
    def row_reach(self) -> int:
        """The halfwords that the spans of a row load."""
        return ((self.spans * self.span.pixels - 1) * self.span.step + self.span.length + 1) // 2 * 2

    @property
    def band_rows(self) -> int:
        return (self.height - 1) * self.geometry.rows.stride + self.geometry.rows.extent

    @property
    def kept_rows(self) -> int:
        """Those that the next band has too."""
        return max(self.geometry.rows.extent - self.geometry.rows.stride, 0)

    @property
    def turns(self) -> int:
        return self.geometry.rows.taps // self.body if self.body else 0

    @property
    def head(self) -> int:
        return self.geometry.rows.taps - self.turns * self.body

    def code_bytes(self, finishing: float) -> float:
        return 3.8 * ((self.head + self.body) * self.span.row[0] + self.span.pixels * finishing + 30)

    def cost(self, flash: Flash, finishing: float, copy_cost: float) -> float:
        rows, channels, span = self.geometry.rows, self.geometry.channels, self.span
        bands, code = -(-rows.outputs // self.height), self.code_bytes(finishing)
        record = 12 + rows.taps * sum(4 * -(-len(segment.operands) // 2) for segment in span.segments)
        each = rows.taps * sum(span.row) + self.turns * _TURN_COST + span.pixels * finishing + _SPAN_COST
        each += 0 if self.head else span.pixels - 1
        each += flash.rereading(record) + (refetching(flash, code) if code > longest_loop(flash) else 0)
        first_reads = record * flash.streaming if flash.rereading(record * channels // self.groups) else 0
        summing = rows.outputs * (self.spans * each + _ROW_COST) + bands * (_CALL_COST + first_reads)
        widening = rows.inputs * (self.geometry.columns.inputs * self.depth * _WIDENING_COST + _BAND_ROW_COST)
        moving = (bands - 1) * (40 + self.kept_rows * 2 * self.pitch * copy_cost * 1.4)
        if self.widened:
            widening = moving = 0
        evicted = refetching(flash, code + _NEST_BYTES) if code + _NEST_BYTES > longest_loop(flash) else 0
        banding = self.band_rows * self.pitch * _PADDING_COST + self.groups * (widening + moving + bands * evicted)
        return channels * (summing + record * flash.streaming) + banding


def planar_convolution(layer: Layer[ConvParameters]) -> Kernel:
    """The band takes spare RAM. Without enough, or where they are faster, the shared loop nests get the layer."""
    geometry, groups = Geometry.of_window(layer, layer.inputs[1].shape[1:-1]), layer.op.groups
    columns, depth = geometry.columns, geometry.in_channels // groups
    require(not (layer.tiled or layer.partial or layer.shared), "it doesn't run whole")
    require(
        not layer.striped or (groups == 1 and not layer.small_code), "in stripes, it has groups or needs small code"
    )
    require(not layer.lean, "it stores some weights twice")
    require(columns.dilation == 1 and columns.padding < columns.taps > 1, "its windows don't slide along a row")
    require(columns.taps * depth <= _LONGEST_RUN, "a row of its window is too long")
    require(
        all(each.dtype in (INT8, INT16) for each in (layer.inputs[0], *layer.outputs)), "it is not of int8 or int16"
    )
    has_room = layer.spare_ram or layer.widened
    # To take a layer of one group now would part it from its residual add. Its own nest asks for spare RAM anyway.
    require(has_room or groups > 1, "it has no room for a band")
    usual = portable_kernels().select(layer)
    if not has_room:
        return evolve(usual, can_spend=True)
    filters = filters_of(layer)
    filters = evolve(filters, weights=filters.weights.reshape(filters.channels, geometry.rows.taps, -1))
    filters, epilogue = quickest_epilogue(filters)
    costs = {plan: plan.cost(layer.cpu.flash, epilogue.cost, layer.cpu.copy_cost) for plan in _plans(layer, geometry)}
    plan = min(costs, key=costs.__getitem__, default=None)
    if plan is None or costs[plan] >= _WINNING_SHARE * (usual.cost or 0):
        return usual
    encoding = HALVES if filters.weight_bits == 16 else BYTES
    cells = operand_cells([segment.operands for segment in plan.span.segments], encoding is BYTES)
    return _kernel(layer, plan, Records(filters, epilogue, 1, filters.length, encoding, lambda *_: cells), costs[plan])


def _plans(layer: Layer[ConvParameters], geometry: Geometry) -> Iterator[_Plan]:
    """Their bands fit the spare RAM, and their offsets are within the reach of a load."""
    rows, columns, depth = geometry.rows, geometry.columns, geometry.in_channels // layer.op.groups
    pixel_bytes = geometry.channels * layer.outputs[0].dtype.numpy.itemsize
    for span in _spans(columns.outputs, columns.taps * depth, columns.stride * depth):
        plan = _Plan(geometry, layer.op.groups, span, 1, widened=layer.widened)
        row_bytes = 2 * plan.pitch
        height = min((layer.spare_ram // row_bytes - rows.extent) // rows.stride + 1, rows.outputs)
        height = 1 if layer.widened else min(height, max(layer.stripe_rows, 1)) if layer.striped else height
        if height >= 1 and max(rows.extent * row_bytes, span.pixels * pixel_bytes) <= LARGEST_OFFSET:
            heights = {balanced(rows.outputs, most) for most in (height, min(height, _LOW_BAND))}
            for height, body in itertools.product(sorted(heights), range(rows.taps // 2 + 1)):
                yield evolve(plan, height=height, body=body)


def _kernel(layer: Layer[ConvParameters], plan: _Plan, records: Records, cost: float) -> Kernel:
    geometry, filters, packed = plan.geometry, records.filters, records.pack()
    values: dict[str, Any] = {"plan": plan, "records": records, **c_types(records)}
    pointers = "const int16_t *band", f"{values['result']} *out", f"const {values['word']} *record"
    parameters = [*pointers, "int32_t rows"]
    twin = SOURCES.define("plane.c.j2", "plane", records.needs, parameters=parameters, **values)
    micro = assemble("plane.S.j2", twin, parameters, **values)
    if plan.widened:
        return Kernel(
            SOURCES.define("planes_widened.c.j2", "planar_convolution", [micro], micro=micro, **values),
            [TILE, layer.inputs[0], layer.outputs[0], WEIGHTS],
            weights=lambda channels: packed,
            tiling=geometry.tiling(),
            overread=2 * max(plan.row_reach - plan.pitch, 0),
            cost=cost,
            widened=True,
        )
    needs = [micro, *([runtime("slide")] if plan.kept_rows else [])]
    return Kernel(
        SOURCES.define("planes.c.j2", "planar_convolution", needs, micro=micro, **values),
        [TILE, layer.inputs[0], layer.outputs[0], WEIGHTS, SCRATCH],
        scratch=2 * plan.pitch * plan.band_rows,
        weights=lambda channels: packed,
        tiling=geometry.tiling(),
        overlap=_overlap(plan, filters),
        cost=cost,
        # Each call pads its band, and widens the rows that a later band would have kept.
        call_cost=plan.band_rows * plan.pitch + plan.kept_rows * (plan.pitch * _WIDENING_COST + _BAND_ROW_COST),
    )


def _overlap(plan: _Plan, filters: Filters) -> Overlap | None:
    if plan.groups == 1:
        return Overlap()
    same_size = plan.geometry.in_channels * filters.element.itemsize == filters.channels * filters.result.itemsize
    return Overlap(1, per_channel=True) if same_size else None
