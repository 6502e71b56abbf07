"""Makes a model that takes a window of a signal into one that takes only the newest steps."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from graphrewrite.core.engine import optimize
from graphrewrite.core.errors import RequestError, located
from graphrewrite.core.fixing import inputs_named, with_fixed_shapes
from graphrewrite.core.graph import NNGraph, State
from graphrewrite.core.matcher import select
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.progress import note
from graphrewrite.core.target import Needs
from graphrewrite.core.terminals import InputParameters, constant
from graphrewrite.core.transform import transform
from graphrewrite.core.types import Array, TensorType
from graphrewrite.core.walk import post_order
from graphrewrite.matchers.analysis.framing import SPECTRAL_RULES, with_edge_frames_apart
from graphrewrite.matchers.analysis.sliding import recurrence
from graphrewrite.matchers.analysis.streams import Signal, Streams
from graphrewrite.ops.axes import inverse, with_length
from graphrewrite.ops.composite import Subgraph
from graphrewrite.ops.fourier import Framed
from graphrewrite.ops.history import HistoryParameters
from graphrewrite.ops.movement import sliced, transpose
from graphrewrite.ops.window import Window

_MOST_STOPS = 5


@transform
def make_streaming(
    graph: NNGraph, axis: int, frames: int = 1, carry: bool = False, inputs: Sequence[str] = ()
) -> NNGraph:
    """Makes the model take the next `frames` steps along an input's axis, and keep what it needs of earlier ones.

    With `carry`, recurrent layers keep their state from run to run, and no longer start anew with each window.
    `inputs` names those that stream. By default it is the first, and any other that is as long on that axis.
    """
    graph = with_fixed_shapes(graph)
    named = list(inputs_named(graph, inputs).values())
    first = next(iter(named or graph.inputs), None)
    if first is None or not -first.rank <= axis < first.rank:
        raise RequestError(f"the model's first input, {first}, has no axis {axis}")
    if not all(x.type.static for x in graph.inputs):
        raise RequestError("a window needs a fixed length: give --input-shape")
    axis %= first.rank
    length = first.shape[axis]
    if not 1 <= frames < length:
        raise RequestError(f"frames must be at least 1, and fewer than the {length} steps on axis {axis} of {first}")
    if other := next((x for x in named if x.shape[axis : axis + 1] != (length,)), None):
        raise RequestError(f"{other} doesn't have the {length} steps that {first} has on axis {axis}")
    graph = _starting_anew(graph)
    rules = select(["cleanup", "spell-out", "padding-into-fft", *SPECTRAL_RULES])
    optimize(graph, rules, Needs(takes=lambda node, _: not isinstance(node, Subgraph)))
    moving = [x for x in inputs_named(graph, inputs or graph.input_names).values() if x.shape[axis:][:1] == (length,)]
    signal = Signal(axis, Fraction(frames), range(length))
    streams = Streams(graph, dict.fromkeys(moving, signal), carry)
    if centred := [node for node in streams.stops if isinstance(node, Framed) and any(node.margins)]:
        graph = with_edge_frames_apart(graph, centred)
        streams = Streams(graph, {graph.results(graph.node(x.node.name))[0]: signal for x in moving}, carry)
    streamed = _Builder(streams).graph()
    names = ", ".join(repr(x.name) for x in moving)
    note(f"{names}: {frames} of {length} steps in a run; results are valid from run {-(-length // frames)} on")
    _report(streams, frames)
    return streamed


def _starting_anew(graph: NNGraph) -> NNGraph:
    """A copy whose recurrent layers start each window from their first state, as TFLite's do after a reset.

    A state that was kept would see each step once for every window that holds it.
    """
    firsts = {
        graph.operands(node)[port] for node in graph.layers() if (ports := recurrence(node)) for port in ports.states
    }
    recurrent = set(post_order(firsts, lambda value: graph.operands(value.node) if value.node.selects else ()))
    if other := next((state.read for state in graph.states if state.read not in recurrent), None):
        raise RequestError(
            f"the model keeps the state {other.name!r} from run to run, so it is a stream already: "
            "feed it with run --stream, or make a stream of the model that takes a window"
        )
    if not graph.states:
        return graph.copy()
    initial = {state.read.node: constant(state.initial, qtype=state.read.qtype) for state in graph.states}
    drafts = graph.redraft(lambda node, _: initial.get(node))
    return graph.rebuilt(drafts, states=())


def _report(streams: Streams, frames: int) -> None:
    graph = streams.graph
    for name, value in graph.named_outputs.items():
        if columns := streams.given.get(value):
            signal = streams.signals[value]
            length = value.shape[signal.axis]
            delay = (length - columns.stop) * frames / signal.rate
            note(f"{name!r} gives steps {columns[0]} to {columns[-1]} of its {length}, with a delay of {delay} steps")
        else:
            note(f"{name!r} is that of the latest window")
    for node in filter(streams.carries, streams.streamed):
        (rate,) = (streams.signals[x].rate for x in graph.operands(node) if x in streams.signals)
        delay = -streams.streamed[node].offset * frames / rate
        note(f"{node} carries its state on, with a delay of {delay} steps")
    stops = streams.stops
    firsts = [
        node
        for node in graph.layers()
        if node in stops and all(stops.get(x.node) != stops[node] for x in graph.operands(node))
    ]
    for node in firsts[:_MOST_STOPS]:
        note(f"streaming stops at {node}, which keeps its window: {stops[node]}")


class _Builder:
    def __init__(self, streams: Streams) -> None:
        self._streams, self._old = streams, streams.graph
        self._drafts: dict[Value, Value] = {}
        self._pieces: dict[Value, list[tuple[range, Value]]] = {}
        """Of each streamed signal: its new columns with their draft, and then any history of it."""
        self._states: list[State] = []

    def graph(self) -> NNGraph:
        old, streams = self._old, self._streams
        inputs = list(map(self._input, old.inputs))
        for node in old.order():
            if (results := old.results(node)) and results[0] not in self._drafts:
                with located(f"layer {node.name!r}"):
                    self._add(node, old.operands(node), results)
        outputs = [self._columns(value, streams.given.get(value)) for value in old.outputs]
        named = dict(zip(old.output_names, outputs, strict=True))
        return NNGraph(inputs, named, self._states, name=old.name, metadata=old.metadata)

    def _input(self, value: Value) -> Value:
        if not (signal := self._streams.signals.get(value)):
            self._drafts[value] = value.node().named(value.label)
            return self._drafts[value]
        newest = signal.steady[-signal.rate.numerator :]
        new = value.node.but(type=value.type.with_shape(with_length(value.shape, signal.axis, len(newest))))()
        self._keep(value, new.named(value.label), newest)
        return new

    def _add(self, node: Parameters, operands: Sequence[Value], results: Sequence[Value]) -> None:
        streams = self._streams
        if not (sliding := streams.streamed.get(node)):
            drafts = node.apply(*[self._columns(x, None) for x in operands])
            self._drafts |= {old: new.named(old.label) for old, new in zip(results, drafts, strict=True)}
            return
        made = streams.made(node)
        given = [self._columns(x, sliding.read_by(made)) for x in operands]
        ports = carried.states if (carried := streams.carries(node)) else ()
        for port in ports:
            given[port] = InputParameters(operands[port].type, name=f"{node.name}_state")()
        new = sliding.apply(given, len(made))
        for port, write in zip(ports, (y for y in new if carried and y is not new[carried.output]), strict=False):
            self._states.append(State(given[port], write, operands[port].array))
        for old, draft in zip(results, new, strict=True):
            self._keep(old, draft.named(old.label), made)

    def _keep(self, value: Value, new: Value, made: range) -> None:
        """Takes a value's new columns, and puts the earlier ones before them as far back as they are read."""
        self._drafts[value] = new
        if not (signal := self._streams.signals.get(value)):
            return
        self._pieces[value] = [(made, new)]
        held = range(self._streams.read.get(value, made).start, made.stop)
        if (kept := len(held) - len(made)) > 0:
            perm = self._time_first(value, signal.axis)
            new = transpose(new, perm)
            tensor = new.type.with_shape(with_length(new.shape, 0, kept * signal.rate.denominator))
            earlier = InputParameters(tensor, name=f"{value.name}_history")()
            window, following = HistoryParameters(kept + len(made), name=f"{value.name}_window").apply(new, earlier)
            self._states.append(State(earlier, following, _silence(tensor)))
            self._pieces[value].append((held, transpose(window, inverse(perm))))

    def _time_first(self, value: Value, axis: int) -> tuple[int, ...]:
        """Channels go last, where C has them, so that a convolution can read the history in place."""
        layers = [node for node in (*self._old.users(value), value.node) if isinstance(node, Window)]
        last = layers[0].layout.channel_axis(value.rank) if layers else None
        return tuple(sorted(range(value.rank), key=lambda other: (other != axis, other == last)))

    def _columns(self, value: Value, wanted: range | None) -> Value:
        """The draft of some columns of a signal, by default all, or of any other value."""
        draft = self._drafts[value]
        if not (signal := self._streams.signals.get(value)):
            return draft
        whole = range(value.shape[signal.axis])
        wanted = wanted or whole
        held, draft = next(piece for piece in self._pieces.get(value, [(whole, draft)]) if wanted.start in piece[0])
        part = slice(wanted.start - held.start, wanted.stop - held.start)
        return draft if wanted == held else sliced(draft, *[slice(None)] * signal.axis, part)


def _silence(tensor: TensorType) -> Array:
    return np.full(tensor.shape, tensor.zero_point, tensor.dtype.numpy)
