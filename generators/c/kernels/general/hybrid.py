"""The rounding of a hybrid layer's input: back to floats, or to integers for targets that sum those."""

import math

from graphrewrite.generators.c.kernel import Kernel, KernelTable, Layer, kernel
from graphrewrite.generators.c.kernels.general.lines import by_lines
from graphrewrite.generators.c.kernels.general.routine import SOURCES, routine
from graphrewrite.generators.c.tiling import Overlap
from graphrewrite.ops.hybrid import DynamicRoundParameters, DynamicStepsParameters


@kernel(DynamicRoundParameters)
def dynamic_round(layer: Layer[DynamicRoundParameters]) -> Kernel:
    return by_lines(layer, "dynamic_round.c.j2", range(layer.op.axis, layer.inputs[0].rank), cost=35)


def dynamic_steps(layer: Layer[DynamicStepsParameters]) -> Kernel:
    (x,), (y, scales) = layer.inputs, layer.outputs
    length = math.prod(x.shape[layer.op.axis :])
    body = SOURCES.render("dynamic_steps.c.j2", op=layer.op, grids=scales.size, length=length, y=y)
    return routine(layer, body, {"x": x, "y": y, "scales": scales}, overlap=Overlap(), cost=18 * x.size)


def summing_hybrids_in_integers() -> KernelTable:
    """A target's table, if its integer kernels are quicker than its float ones."""
    table = KernelTable()
    table.add(DynamicStepsParameters)(dynamic_steps)
    return table
