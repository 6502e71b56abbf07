"""Brings a graph into the operators that C has, and picks a kernel for each."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np
from attrs import evolve

from graphrewrite.core import limits
from graphrewrite.core.engine import optimize
from graphrewrite.core.errors import ModelError, located
from graphrewrite.core.graph import NNGraph, is_layer
from graphrewrite.core.matcher import DEFAULT_GROUPS, Declined, select
from graphrewrite.core.nesting import nodes_within
from graphrewrite.core.node import Parameters, Singularity, Value
from graphrewrite.core.target import CompileOptions, Needs
from graphrewrite.core.terminals import OpaqueParameters
from graphrewrite.core.types import Array, Layout
from graphrewrite.core.unsupported import opaque_refusals, refuse_opaque
from graphrewrite.generators.c.cpu import Cpu
from graphrewrite.generators.c.emit.rings import ring
from graphrewrite.generators.c.kernel import Kernel, Layer, portable_kernels
from graphrewrite.generators.c.plan.program import Call, Port, Program, Ring, State, Tensor, copy_call
from graphrewrite.generators.c.plan.subviews import subviews_of
from graphrewrite.ops.activation import FusedParameters
from graphrewrite.ops.composite import Subgraph
from graphrewrite.ops.conversion import QuantizeParameters, ReinterpretParameters
from graphrewrite.ops.convolution import ConvParameters
from graphrewrite.ops.history import HistoryParameters
from graphrewrite.ops.movement import IdentityParameters, PadParameters, ReshapeParameters
from graphrewrite.ops.residual import ResidualParameters, unfused

_RENAMINGS = (ReshapeParameters, IdentityParameters, ReinterpretParameters)
_MOST_NAMES = 5


def needs_of(cpu: Cpu, tiled: bool = False) -> Needs:
    tables = cpu.kernels, portable_kernels()
    return Needs(
        Layout.NHWC,
        window_rank=2,
        takes=lambda node, qrec: isinstance(node, _RENAMINGS) or any(table.takes(node, qrec) for table in tables),
        keeps_apart=cpu.kernels.keeps_apart,
        rolls=tiled,
    )


def lower(graph: NNGraph, options: CompileOptions, cpu: Cpu, tiled: bool = False) -> NNGraph:
    lowered = graph.copy()
    groups = [*DEFAULT_GROUPS, "integer"]
    for wanted in (groups, [*groups, "lower"]):
        optimize(lowered, select(wanted, options.skip), needs_of(cpu, tiled), verify=options.verify)
    return lowered


class Selection:
    """The calls for a lowered graph's layers, and the layers that no kernel takes."""

    def __init__(self, graph: NNGraph, cpu: Cpu, tiled: bool) -> None:
        self._graph, self._cpu, self._tiled = graph, cpu, tiled
        self._tensors: dict[Value, Tensor] = {}
        self._calls: list[Call] = []
        self._states = {state.read: state for state in graph.states}
        self._rings: dict[Tensor, Ring] = {}
        self._ring_states: list[State] = []
        self.refusals: list[tuple[Parameters, str]] = opaque_refusals(graph)
        for node in graph.layers():
            operands, results = graph.operands(node), graph.results(node)
            known = not any(isinstance(inner, OpaqueParameters) for inner in nodes_within([node]))
            if known and all(value.type.static for value in results):
                try:
                    self._add(node, operands, results)
                except Declined as declined:
                    self.refusals.append((node, str(declined)))

    def kernels(self) -> list[dict[str, str]]:
        """A row for each layer that a kernel took. A reshape needs none."""
        return [{"name": call.name, "kind": call.kind, "kernel": call.kernel.function.name} for call in self._calls]

    def program(self) -> Program:
        """Raises one error that lists every refused layer."""
        graph = self._graph
        refuse_opaque(graph)
        if self.refusals:
            raise ModelError(f"unsupported layers: {_listed(self.refusals)}")
        old = {*map(self._tensor, self._states), *self._rings}
        outputs = [self._in_own_buffer(self._tensor(value), old) for value in graph.outputs]
        states = list(self._ring_states)
        for state in self._states.values():
            read, write = self._tensor(state.read), self._tensor(state.write)
            initial = np.broadcast_to(np.asarray(state.initial, read.dtype), state.read.shape)
            states.append(State(read, write if write is read else self._in_own_buffer(write, old), initial))
        inputs = [self._tensor(value) for value in graph.inputs]
        widest = max((tensor.dtype.itemsize for tensor in self._tensors.values()), default=1)
        alignment = max(self._cpu.alignment, 4, widest)
        return Program(self._calls, inputs, outputs, states, alignment, _rounds_floats(graph), self._rings)

    def _in_own_buffer(self, tensor: Tensor, old_states: set[Tensor]) -> Tensor:
        """A constant is not in the arena, and an old state is gone by the end of the run."""
        if tensor.data is None and tensor not in old_states:
            return tensor
        copy = evolve(tensor, data=None)
        self._calls.append(copy_call(tensor, copy))
        return copy

    def _tensor(self, value: Value) -> Tensor:
        if value not in self._tensors:
            if value.type.nbytes > limits.MAX_C_TENSOR_BYTES:
                raise ModelError(
                    f"{value.name!r} is {value.type}, past the limit of {limits.MAX_C_TENSOR_BYTES} bytes for C"
                )
            self._tensors[value] = Tensor(value.name, value.shape, value.dtype.numpy, value.data)
        return self._tensors[value]

    def _add(self, node: Parameters, operands: Sequence[Value], results: Sequence[Value]) -> None:
        if not any(value.size for value in results):
            for value in results:
                self._tensors[value] = evolve(self._tensor(value), data=np.zeros(value.shape, value.dtype.numpy))
        elif isinstance(node, _RENAMINGS) and operands[0].dtype.numpy == results[0].dtype.numpy:
            self._tensors[results[0]] = self._tensor(operands[0])
        elif isinstance(node, HistoryParameters) and self._owns_state(operands[1], results[1]):
            self._add_ring(node, operands[0], self._states.pop(operands[1]).initial, results[0])
        elif isinstance(node, FusedParameters | ResidualParameters):
            self._add_fused(node, operands, results)
        else:
            self._calls.append(self._call(node, self._layer(node, operands, results)))

    def _add_fused(self, node: Subgraph, operands: Sequence[Value], results: Sequence[Value]) -> None:
        """Its two layers run apart if no kernel takes both, or if the target's own takes only the first."""
        first, second = node.body.layers()
        count, own = len(node.body.operands(first)), self._cpu.kernels
        inner, whole = first.but(name=node.name)(*operands[:count]), self._layer(node, operands, results)
        alone = self._layer(inner.node, operands[:count], [inner])
        with located(f"layer {node.name!r}"):
            kernel = own.offer(whole)
            if not (kernel or own.offer(alone) or (alone.activation and own.offer(evolve(alone, activation=None)))):
                kernel = portable_kernels().offer(whole)
        if kernel:
            self._calls.append(self._call(node, whole, kernel))
        else:
            self._add(inner.node, operands[:count], [inner])
            self._add(second.but(name=f"{node.name}_{second.kind.lower()}"), [inner, *operands[count:]], results)

    def _layer(self, node: Parameters, operands: Sequence[Value], results: Sequence[Value]) -> Layer[Parameters]:
        op, clip = unfused(node)
        return Layer(op, operands, results, self._cpu, clip, self._tiled)

    def _owns_state(self, read: Value, write: Value) -> bool:
        """Whether one layer has a state to itself, and so may store it in any way. DMA takes only fixed places."""
        state, uses = self._states.get(read), self._graph.uses
        if self._tiled or state is None or state.write is not write or len(uses(read)) + len(uses(write)) > 2:
            return False
        return len(np.unique(state.initial)) == 1

    def _add_ring(self, node: Parameters, new: Value, initial: Array, window: Value) -> None:
        view = self._tensor(window)
        initial = np.broadcast_to(np.asarray(initial, view.dtype), self._graph.operands(node)[1].shape)
        call, self._rings[view], states = ring(node.name, self._tensor(new), view, initial, self._cpu.copy_cost)
        self._calls.append(call)
        self._ring_states += states
        if (new.type.nbytes | view.size) % 4:  # Kernels need their operands at whole words.
            self._tensors[window] = self._in_own_buffer(view, {view})

    def _try(self, node: Parameters, layer: Layer[Parameters]) -> Call | None:
        try:
            return self._call(node, layer)
        except Declined:
            return None

    def _call(self, node: Parameters, layer: Layer[Parameters], kernel: Kernel | None = None) -> Call:
        with located(f"layer {node.name!r}"):
            inputs, outputs = ([self._tensor(value) for value in values] for values in (layer.inputs, layer.outputs))
            kernel = kernel or self._cpu.kernels.offer(layer) or portable_kernels().select(layer)
        ports: dict[Value, list[Port]] = {}
        for written, values in enumerate((layer.inputs, layer.outputs)):
            for index, value in enumerate(values):
                ports.setdefault(value, []).append(Port(self._tensor(value), index, bool(written)))
        return Call(
            node.name,
            node.kind,
            inputs,
            outputs,
            kernel,
            [_next_port(ports[each]) if isinstance(each, Value) else each for each in kernel.arguments],
            node.macs(layer.qrec),
            subviews_of(layer, inputs, outputs),
            functools.cache(lambda **flags: self._try(node, evolve(layer, **flags))),
            lambda widened: self._bordered(node, evolve(layer, striped=True, widened=widened)),
        )

    def _bordered(self, node: Parameters, layer: Layer[Parameters]) -> tuple[Call, Call] | None:
        op, x = layer.op, layer.inputs[0]
        if not (isinstance(op, ConvParameters) and op.padded):
            return None
        rows, (left, right) = op.pads
        # Widened rows are read in whole words.
        right += layer.widened and (left + x.shape[2] + right) * x.shape[3] % 2
        padded = PadParameters(((0, 0), rows, (left, right), (0, 0)), name=f"{node.name}_border")(x)
        if layer.widened:
            self._tensors[padded] = evolve(self._tensor(padded), dtype=np.dtype(np.int16))
        border = self._try(padded.node, evolve(layer, op=padded.node, inputs=[x], outputs=[padded], activation=None))
        rest = self._try(node, evolve(layer, op=op.but(pads=((0, 0), (0, 0))), inputs=[padded, *layer.inputs[1:]]))
        return (
            (border, rest)
            if border and rest and border.kernel.widened == rest.kernel.widened == layer.widened
            else None
        )


def _rounds_floats(graph: NNGraph) -> bool:
    return any(
        isinstance(inner, QuantizeParameters) or inner.singularity is Singularity.GRID
        for node in graph.layers()
        if not isinstance(node, QuantizeParameters)
        or any(x.dtype.is_float and is_layer(x.node) for x in graph.operands(node))
        for inner in nodes_within([node])
    )


def _next_port(ports: list[Port]) -> Port:
    """A value that is several operands of a layer is passed as each of them in turn."""
    return ports.pop(0) if len(ports) > 1 else ports[0]


def _listed(refusals: Sequence[tuple[Parameters, str]]) -> str:
    layers: dict[str, list[str]] = {}
    for node, reason in refusals:
        layers.setdefault(f"{node.kind} ({reason})", []).append(repr(node.name))
    return "; ".join(
        f"{cause} in {', '.join(names[:_MOST_NAMES])}" + (f" and {more} more" if more > 0 else "")
        for cause, names in layers.items()
        for more in [len(names) - _MOST_NAMES]
    )
