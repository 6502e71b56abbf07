"""An SVDF whose units are cut up. A record has the feature weights of a few units' filters."""

import math

import numpy as np

from graphrewrite.core.matcher import require
from graphrewrite.generators.c.kernel import SCRATCH, TILE, WEIGHTS, Argument, Kernel, Layer, kernel
from graphrewrite.generators.c.kernels.general.routine import SOURCES, function
from graphrewrite.generators.c.kernels.general.streaming import advancing, feature_filters
from graphrewrite.generators.c.kernels.tiled.views import View, Viewed
from graphrewrite.generators.c.plan.memory import round_up
from graphrewrite.generators.c.source import c_type
from graphrewrite.generators.c.tiling import Axis, Box
from graphrewrite.ops.streaming import SVDFParameters

_UNIT_COST, _FILTER_COST, _TAP_COST = 30, 20, 6


@kernel(SVDFParameters, priority=1, takes=lambda op, qrec: False)
def svdf(layer: Layer[SVDFParameters]) -> Kernel:
    op, (x, _, times, bias, history), (y, advanced) = layer.op, layer.inputs, layer.outputs
    require(layer.tiled and op.qtype, "it is not for a cluster")
    (batch, filters, memory), units = history.shape, bias.size
    micro = layer.cpu.microkernels.dense_for(feature_filters(layer), 1)
    granule = math.lcm(micro.channels, op.rank) // op.rank
    count = granule * op.rank // micro.channels
    records = np.pad(micro.records, ((0, -len(micro.records) % count), (0, 0))).reshape(-(-units // granule), -1)
    advance, newest_at = advancing(layer.qrec.in_q(4), times), round_up(micro.scratch, 4)
    body = SOURCES.render("tiled_svdf.c.j2", op=op, qrec=layer.qrec, micro=micro, advance=advance, newest_at=newest_at)
    tensors = {"x": x, "times": times, "bias": bias, "history": history, "y": y, "advanced": advanced}
    pointers = [f"{'const ' * (v not in layer.outputs)}{c_type(v.dtype.numpy)} *{name}" for name, v in tensors.items()]
    parameters = ["const tile_t *tile", *pointers, f"const {c_type(records.dtype)} *records", "void *scratch"]
    arguments: list[Argument] = [TILE, *tensors.values(), WEIGHTS, SCRATCH]

    def by_unit(length: int, per_image: bool = True) -> View:
        return View(Box(units, 1, length), (Axis.CHANNELS, None, None), per_image)

    row, taps = View(Box(1, 1, x.shape[1]), (None,) * 3), op.rank * memory
    operands = {0: row, 2: by_unit(taps, per_image=False), 3: by_unit(1, per_image=False), 4: by_unit(taps)}
    tiling = Viewed(row.size, Box(1, 1, units), channel_granule=granule, operands=operands, results={1: by_unit(taps)})
    cost = len(micro.records) * micro.cost + units * _UNIT_COST + filters * (_FILTER_COST + memory * _TAP_COST)
    return Kernel(
        function("svdf", parameters, body, [micro.function, advance]),
        arguments,
        scratch=newest_at + filters * history.dtype.numpy.itemsize,
        weights=lambda channels: records,
        tiling=tiling,
        overread=micro.overread,
        cost=batch * cost,
    )
