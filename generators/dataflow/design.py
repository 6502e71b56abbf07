"""From a model to a folded design with sized FIFOs."""

import math
from bisect import bisect_left
from functools import cache, cached_property

from attrs import frozen

from graphrewrite.core import engine
from graphrewrite.core.errors import RequestError
from graphrewrite.core.graph import NNGraph, distinct
from graphrewrite.core.matcher import DEFAULT_GROUPS, select
from graphrewrite.core.target import CompileOptions, Needs
from graphrewrite.core.unsupported import refuse_opaque
from graphrewrite.generators.dataflow.folding import MAX_CYCLES, Choices, Estimator, Option, lanes_then_area
from graphrewrite.generators.dataflow.layers.base import Stream
from graphrewrite.generators.dataflow.layers.movement import PORT_BITS, PortConverter
from graphrewrite.generators.dataflow.netlist import Netlist
from graphrewrite.generators.dataflow.partition import Partition, partition
from graphrewrite.generators.dataflow.resources import Part, Resources, total
from graphrewrite.generators.dataflow.timing import Timing, timing
from graphrewrite.generators.dataflow.translation.nodes import netlist_of

USABLE_LUTS = 0.7
"""The share of a part that a design may fill. The rest is for routing, and for the logic around the accelerator."""


@frozen(slots=False)
class Hardware:
    """Folded layers, in the order in which data flows through them."""

    layers: list[Option]
    estimator: Estimator

    @cached_property
    def timing(self) -> Timing:
        return timing(self.layers)

    @cached_property
    def lanes(self) -> dict[Stream, int]:
        sides = (zip((o.layer.inputs, o.layer.outputs), o.lanes, strict=True) for o in self.layers)
        return {stream: lanes for side in sides for streams, lanes in side for stream in streams}

    def fifo_cost(self, stream: Stream) -> Resources:
        return self.estimator.fifo(self.timing.depths[stream], self.lanes[stream] * stream.wire.bits)

    @property
    def layer_cost(self) -> Resources:
        return total(option.cost for option in self.layers)

    @property
    def cost(self) -> Resources:
        return self.layer_cost + total(map(self.fifo_cost, self.timing.depths))


@frozen
class Design:
    partition: Partition
    netlist: Netlist
    hardware: Hardware
    part: Part
    options: CompileOptions


def streamlined(graph: NNGraph, needs: Needs, options: CompileOptions) -> NNGraph:
    """A copy with integer layers wherever the model allows them, in the layout that is needed."""
    graph = graph.copy()
    rules = select([*DEFAULT_GROUPS, "integer", "streamline"], options.skip)
    # Transposes are placed by the bytes that they move, so the integers come first.
    for asked in (Needs(), needs):
        engine.optimize(graph, rules, asked, verify=options.verify)
    return graph


def design(graph: NNGraph, options: CompileOptions, part: Part, estimator: Estimator) -> Design:
    """The design for a streamlined graph."""
    refuse_opaque(graph)
    if graph.states:
        raise RequestError("an FPGA design takes no model that keeps state between runs")
    if options.l1 is not None or options.cores is not None:
        raise RequestError("--l1 and --cores are for a cluster, and not for an FPGA")
    if options.port_bits not in (None, *PORT_BITS):
        raise RequestError(f"--port-bits must be a power of two from 8 to 1024, not {options.port_bits}")
    cycles = _cycles_asked(options)
    parts = partition(graph)
    netlist = netlist_of(parts.graph, parts.accelerator)
    for layer, name in zip(netlist.layers, distinct(layer.name for layer in netlist.layers), strict=True):
        layer.name = name
        if isinstance(layer, PortConverter):
            layer.bits = options.port_bits
    choices = Choices(netlist.layers, options.folding, estimator)
    hardware = Hardware(choices.best(cycles, lanes_then_area), estimator) if cycles else _fastest_fitting(choices, part)
    if options.part and not fits(hardware, part):
        which = "this design" if cycles else "even the smallest design"
        raise RequestError(f"{which} needs an estimated {hardware.cost}, but {part.name} has room for {usable(part)}")
    return Design(parts, netlist, hardware, part, options)


def usable(part: Part) -> Resources:
    if part.capacity is None:
        raise RequestError(f"the size of {part.name} is not built in: give --cycles or --fps with it")
    return Resources(int(part.capacity.luts * USABLE_LUTS), part.capacity.brams, part.capacity.dsps)


def fits(hardware: Hardware, part: Part) -> bool:
    """A part of unknown size is taken on trust."""
    return part.capacity is None or (hardware.layer_cost.within(usable(part)) and hardware.cost.within(usable(part)))


def _cycles_asked(options: CompileOptions) -> int | None:
    for flag, number in (("--cycles", options.cycles), ("--fps", options.fps), ("--clock", options.clock_mhz)):
        if number is not None and not 0 < number < math.inf:
            raise RequestError(f"{flag} must be a positive number, not {number}")
    if options.fps is None:
        return options.cycles
    return max(1, int(min(options.clock_mhz * 1e6 / options.fps, options.cycles or MAX_CYCLES)))


def _fastest_fitting(choices: Choices, part: Part) -> Hardware:
    """Or the slowest design, if none fits. Each resource is priced by the share of the part that it takes."""
    room, intervals = usable(part), choices.intervals

    def share(cost: Resources, mac_lanes: int) -> float:
        return cost.luts / room.luts + cost.brams / room.brams + cost.dsps / max(room.dsps, 1)

    @cache
    def at(cycles: int) -> Hardware:
        return Hardware(choices.best(cycles, share), choices.estimator)

    # FIFOs are slow to size and seldom decide, so they are left out until the layers alone fit.
    last = len(intervals) - 1
    index = bisect_left(intervals, True, 0, last, key=lambda cycles: at(cycles).layer_cost.within(room))
    if not fits(at(intervals[index]), part):
        index = bisect_left(intervals, True, index, last, key=lambda cycles: fits(at(cycles), part))
    return at(intervals[index])
