"""The graph."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from attrs import frozen

from graphrewrite.core.dimensions import shapes_differ
from graphrewrite.core.errors import ModelError, RequestError, check, located, unknown
from graphrewrite.core.node import NO_ORIGIN, Draft, Origin, Parameters, Value, drafts_behind
from graphrewrite.core.registry import Registry
from graphrewrite.core.terminals import ConstantParameters, InputParameters, OpaqueParameters, OutputParameters
from graphrewrite.core.types import Array
from graphrewrite.core.walk import post_order
from graphrewrite.core.wiring import Wiring

Outputs: TypeAlias = Mapping[str, Value] | Sequence[Value]
Translate: TypeAlias = Callable[[Parameters, tuple[Value, ...]], Value | Sequence[Value] | None]


@frozen(eq=False)
class State:
    """A value that outlives a run: `read` is what the last run left in `write`, or `initial` after a reset."""

    read: Value
    write: Value
    initial: Array


class Edit(NamedTuple):
    """What one replacement did."""

    added: list[Parameters]
    rewired: list[Parameters]
    """Nodes that got another operand."""
    relieved: list[Parameters]
    """Nodes that lost a user and live on."""
    before: list[Draft]
    """The layers that were removed, with the operands that they had."""
    after: list[Draft]
    """The layers that were added."""


class NNGraph(Wiring):
    """A DAG of named nodes.

    `inputs` and `outputs` are the model's interface; states have input and output nodes of their own, outside it.
    """

    def __init__(
        self,
        inputs: Sequence[Value],
        outputs: Outputs,
        states: Sequence[State] = (),
        *,
        name: str = "model",
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        """Takes in the drafts that the outputs need. Outputs in a sequence are named after their values."""
        super().__init__()
        self.name = name
        self.metadata = dict(metadata or {})
        """What a reader keeps for a writer, under the format's name, as JSON would hold it."""
        self.inputs = tuple(inputs)
        self._named: dict[str, Parameters] = {}
        self._suffixes: Counter[str] = Counter()

        values = list(outputs.values() if isinstance(outputs, Mapping) else outputs)
        sources = [*inputs, *(state.read for state in states)]
        drafts = drafts_behind([*sources, *values, *(state.write for state in states)])
        declared = {value.node for value in sources}
        for draft in drafts:
            if isinstance(draft.node, InputParameters) and draft.node not in declared:
                raise ModelError(f"{draft.node.name!r} is used, but is not among the inputs")
        self._insert(drafts)
        for draft in drafts:
            self._christen(draft.node, draft.node.name or draft.results[0].label or draft.node.kind.lower())
            if draft.node.origin is NO_ORIGIN:
                object.__setattr__(draft.node, "origin", Origin((draft.node.name,)))

        names = list(outputs) if isinstance(outputs, Mapping) else distinct(value.name for value in values)
        self.output_nodes = tuple(map(self._add_output, names, values))
        self._states = tuple((s.read, self._add_output(f"{s.read.name}_next", s.write), s.initial) for s in states)

    # The interface

    @property
    def outputs(self) -> tuple[Value, ...]:
        return tuple(self.operands(node)[0] for node in self.output_nodes)

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(value.node.name for value in self.inputs)

    @property
    def output_names(self) -> tuple[str, ...]:
        return tuple(node.name for node in self.output_nodes)

    @property
    def named_outputs(self) -> dict[str, Value]:
        return {node.name: self.operands(node)[0] for node in self.output_nodes}

    @property
    def states(self) -> tuple[State, ...]:
        """What lasts from run to run: the value that is read, the one that is written, and the first contents."""
        return tuple(State(read, self.operands(write)[0], initial) for read, write, initial in self._states)

    # The structure

    def order(self) -> list[Parameters]:
        """Every node, each after its operands: inputs first, then depth first from the outputs."""
        sources = [value.node for value in self.inputs] + [read.node for read, _, _ in self._states]
        sinks = [*self.output_nodes, *(write for _, write, _ in self._states)]
        return post_order(sources + sinks, lambda node: [value.node for value in self.operands(node)])

    def layers(self) -> list[Parameters]:
        """The nodes that compute, in order: all but inputs, outputs and constants."""
        return [node for node in self.order() if is_layer(node)]

    def is_output(self, value: Value) -> bool:
        return any(isinstance(use.node, OutputParameters) for use in self.uses(value))

    def node(self, name: str) -> Parameters:
        """The node of this name, or an error that offers the nearest names."""
        if name not in self._named:
            raise unknown("node", name, self._named)
        return self._named[name]

    def values(self) -> dict[str, Value]:
        """Each value under every name that it answers to: as an output, as a tensor, or by its node."""
        results = [value for node in self for value in self.results(node)]
        by_node = {value.node.name: value for value in results if value.port == 0}
        return by_node | {v.name: v for v in results} | self.named_outputs

    def value(self, name: str) -> Value:
        """The value of this name, or an error that offers the nearest names."""
        if name not in (values := self.values()):
            raise unknown("tensor", name, values)
        return values[name]

    # New graphs from this one

    def copy(self) -> "NNGraph":
        """A snapshot. It shares the nodes and their arrays, which never change."""
        twin = object.__new__(NNGraph)
        twin.__dict__.update(self.__dict__)
        twin._wire_like(self)
        twin.metadata, twin._named, twin._suffixes = dict(self.metadata), dict(self._named), self._suffixes.copy()
        return twin

    def redraft(self, translate: Translate | None = None) -> dict[Value, Value]:
        """A new draft for every value, for changes that no matcher may make, such as to types or the interface.

        `translate` gets each node, inputs too, with its new operands. It returns new results, or None to keep it.
        """
        drafts: dict[Value, Value] = {}
        for node in self.order():
            if old := self.results(node):
                operands = tuple([drafts[value] for value in self.operands(node)])
                with located(f"layer {node.name!r}"):
                    new = (translate and translate(node, operands)) or node.apply(*operands)
                for before, after in zip(old, [new] if isinstance(new, Value) else new, strict=True):
                    drafts[before] = after.named(before.label)
        return drafts

    def rebuilt(
        self,
        drafts: Mapping[Value, Value],
        inputs: Sequence[Value] | None = None,
        outputs: Outputs | None = None,
        states: Sequence[State] | None = None,
    ) -> "NNGraph":
        """The graph of `redraft`'s values, with this one's interface unless other drafts are given for it."""
        inputs = [drafts[value] for value in self.inputs] if inputs is None else inputs
        outputs = self.outputs_among(drafts) if outputs is None else outputs
        states = self.states_among(drafts) if states is None else states
        return NNGraph(inputs, outputs, states, name=self.name, metadata=self.metadata)

    def outputs_among(self, drafts: Mapping[Value, Value]) -> dict[str, Value]:
        """Its outputs by name, on `redraft`'s values."""
        return {name: drafts[value] for name, value in self.named_outputs.items()}

    def states_among(self, drafts: Mapping[Value, Value]) -> list[State]:
        """Its states, on `redraft`'s values."""
        return [State(drafts[state.read], drafts[state.write], state.initial) for state in self.states]

    # The one door for edits

    def replace(self, replacements: Mapping[Value, Value], matcher: str = "") -> Edit:
        """Gives the users of each value its replacement, takes in the drafts, and drops the nodes that fall dead."""
        for old, new in replacements.items():
            if old.type != new.type and not self.may_retype(old, new):
                raise RequestError(f"{old.name!r} is {_full_type(old)}, but its replacement is {_full_type(new)}")
        moves = [(old, new, self.uses(old)) for old, new in replacements.items() if old is not new]
        drafts = drafts_behind([new for _, new, uses in moves if uses])
        for old, new, _ in moves:
            new.named(old.label)
        self._insert(drafts)
        for old, new, uses in moves:
            for user, port in uses:
                self._disconnect(old, user, port)
                self._connect(new, user, port)
        dead, relieved = self._drop_dead([old.node for old, _, _ in moves])
        if added := [draft.node for draft in drafts]:
            self._credit(added, dead, {new.node: old.node for old, new, _ in moves}, matcher)
        rewired = [use.node for _, _, uses in moves for use in uses]
        return Edit(added, rewired, relieved, dead, [draft for draft in drafts if is_layer(draft.node)])

    def may_retype(self, old: Value, new: Value) -> bool:
        """Whether a replacement only tells what was unknown: an opaque result's type, or its lengths as an output."""
        if not isinstance(old.node, OpaqueParameters):
            return False
        fits = (
            old.type.symbolic
            and (old.dtype, old.qtype) == (new.dtype, new.qtype)
            and not shapes_differ(old.shape, new.shape)
        )
        return not old.type.static or (fits and all(isinstance(user, OutputParameters) for user in self.users(old)))

    def _insert(self, drafts: Sequence[Draft]) -> None:
        for draft in drafts:
            for value in draft.operands:
                if value.draft is None and value.node not in self:
                    raise RequestError(f"{value.name!r} belongs to another graph")
        for draft in drafts:
            self._add(draft.node, draft.operands, draft.results)
            for value in draft.results:
                value.draft = None

    def _add_output(self, name: str, value: Value) -> OutputParameters:
        check(value.node in self, f"output {name!r} belongs to another graph")
        node = OutputParameters(name=name)
        self._add(node, (value,), ())
        return node

    def _drop_dead(self, suspects: list[Parameters]) -> tuple[list[Draft], list[Parameters]]:
        removed, survivors = [], []
        while suspects:
            node = suspects.pop()
            if (users := self._out_of.get(node)) is None:
                continue
            if users or isinstance(node, InputParameters):
                survivors.append(node)
                continue
            if not isinstance(node, ConstantParameters):
                removed.append(Draft(node, self.operands(node), self.results(node)))
            suspects += self._remove(node)
            del self._named[node.name]
        return removed, [node for node in survivors if node in self]

    def _credit(
        self, added: list[Parameters], removed: list[Draft], replaced: dict[Parameters, Parameters], matcher: str
    ) -> None:
        """Names the new nodes, and hands them the origins of the layers whose work they took over."""
        kept_names = {node.name for node in added}
        gone = [draft.node for draft in removed if draft.node.name not in kept_names]
        shared = Origin(matcher=matcher, parents=tuple([node.origin for node in gone or replaced.values()]))
        stem = next(iter(replaced.values())).name if replaced else ""
        for node in sorted(added, key=lambda node: not node.name):
            before = replaced.get(node)
            heir = before.name if before and before.name not in self._named else f"{stem[:80]}_{node.kind.lower()}"
            self._christen(node, node.name or heir)
            own = node.origin
            parents = (own, shared) if gone and len(replaced) == 1 else (own,)
            object.__setattr__(node, "origin", shared if own is NO_ORIGIN else Origin((), matcher, parents))

    def _christen(self, node: Parameters, wanted: str) -> None:
        """Gives a node that has just come in a name that no other has."""
        name = wanted
        while name in self._named:
            self._suffixes[wanted] += 1
            name = f"{wanted}_{self._suffixes[wanted]}"
        self._named[name] = node
        object.__setattr__(node, "name", name)

    def _repr_svg_(self) -> str:
        """How Jupyter shows a graph."""
        return PAINTERS["svg"](self)

    def __repr__(self) -> str:
        return f"<NNGraph {self.name!r}: {sum(map(is_layer, self))} layers>"


PAINTERS: Registry[Callable[[NNGraph], str]] = Registry("picture format", "graphrewrite.reports.drawing")


def is_layer(node: Parameters) -> bool:
    return not isinstance(node, (ConstantParameters, InputParameters, OutputParameters))


def distinct(names: Iterable[str]) -> list[str]:
    """The names, with a number after each that has come before."""
    taken: dict[str, None] = {}
    repeats: Counter[str] = Counter()
    for wanted in names:
        name = wanted
        while name in taken:
            repeats[wanted] += 1
            name = f"{wanted}_{repeats[wanted]}"
        taken[name] = None
    return list(taken)


def _full_type(value: Value) -> str:
    return f"{value.type} {value.qtype}" if value.qtype else str(value.type)
