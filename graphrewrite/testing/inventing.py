"""Examples for a matcher that has none: random graphs in the shape of its pattern."""

import random
from collections.abc import Iterator, Sequence
from typing import Any, cast

import attrs

from graphrewrite import ops
from graphrewrite.core.builder import Builder, random_inputs
from graphrewrite.core.chains import Chain, Varying
from graphrewrite.core.errors import ModelError, check
from graphrewrite.core.executor import run
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.matcher import Matcher
from graphrewrite.core.nesting import Nested
from graphrewrite.core.node import OPERATORS, Parameters, Value
from graphrewrite.core.patterns import AnyOf, Capture, Const, Maybe, Number, Op, Pattern, Rest, may_take
from graphrewrite.core.surroundings import Siblings
from graphrewrite.core.terminals import OpaqueParameters, constant
from graphrewrite.core.terms import Terms
from graphrewrite.core.types import BOOL, Shape
from graphrewrite.ops.accumulation import Weighted
from graphrewrite.ops.builders import builder
from graphrewrite.ops.normalization import BatchNormParameters
from graphrewrite.ops.window import Window
from graphrewrite.testing.settings import attribute_fields, settings_for

SHAPES = ((2, 4, 6, 6), (1, 4, 5, 7), (4, 4, 4, 4), (2, 4, 3), (4, 4, 4), (3, 4), (4, 4))
TAKES_BOOLEANS = {"Not": (0,), "Where": (0,), "And": (0, 1), "Or": (0, 1), "Xor": (0, 1)}
MOST_GRAPHS = 400
TRIES_PER_NODE = 8
NODES_PER_GRAPH = 120
"""Tries multiply with a pattern's depth, so they are bounded for each graph too."""


def invented(rule: type[Matcher]) -> Iterator[NNGraph]:
    """Graphs that may fit. The rule's guards decide which do."""
    for seed in range(MOST_GRAPHS):
        inventor = _Inventor(seed)
        try:
            graph = inventor.build.graph(*(y for pattern in rule.patterns for y in inventor.outputs(pattern)))
            if all(node.evaluable for node in graph.layers()):
                run(graph, random_inputs(graph))
        except (ModelError, TypeError):  # Only evaluating tells that a shift has no floats, or an affine two factors.
            continue
        yield graph


class _Inventor:
    def __init__(self, seed: int) -> None:
        self.build, self.random = Builder(seed), random.Random(seed)
        self.shape: Shape = SHAPES[seed % len(SHAPES)]
        self.named: dict[str, Any] = {}
        self.nodes_left = NODES_PER_GRAPH

    def outputs(self, pattern: Pattern) -> Sequence[Value]:
        if isinstance(pattern, Siblings):
            return self._several(pattern.inner, 3, pattern.names.difference(pattern.common))
        value = self.value(pattern, self.shape)
        return value.draft.results if value.draft else [value]

    def _several(self, pattern: Pattern, count: int, own: frozenset[str]) -> list[Value]:
        values = []
        for _ in range(count):
            values.append(self.value(pattern, self.shape))
            self.named = {name: found for name, found in self.named.items() if name not in own}
        return values

    def value(self, pattern: Pattern, shape: Shape) -> Value:
        """`shape` is what a new input or constant gets."""
        if isinstance(pattern, Number):
            return constant(pattern.numbers.tolist())
        if isinstance(pattern, Capture):
            make = self.random.choice([self.build.weights, self.build.positive])
            new = make(*shape) if isinstance(pattern, Const) else self.build.input(*shape)
            value: Value = new if pattern.name == "_" else self.named.setdefault(pattern.name, new)
            return value
        if isinstance(pattern, AnyOf):
            return self.value(self.random.choice(pattern.choices), shape)
        if not isinstance(pattern, Op):
            raise ModelError("nothing is known of this pattern")
        for _ in range(TRIES_PER_NODE):
            check(self.nodes_left > 0, "it takes too many tries")
            self.nodes_left -= 1
            before = dict(self.named)
            try:
                value = self._op(pattern, shape)
            except (ModelError, ValueError, TypeError, IndexError):  # Random attributes needn't fit at all.
                self.named = before
                continue
            self.named[pattern.result.name] = value
            return value
        raise ModelError("no operands and attributes fit")

    def _op(self, op: Op, shape: Shape) -> Value:
        known = [cls for cls in OPERATORS.values() if op.admits(cls) and cls.evaluable and not issubclass(cls, Nested)]
        known.sort(key=lambda cls: cls.__name__)  # The registry's own order depends on what was imported first.
        cls = self.random.choice(known) if known else OpaqueParameters
        operands = self._operands(op, cls, shape)
        if isinstance(op, Terms):
            while len(operands) > 1:
                self.random.shuffle(operands)
                operands.append(cls()(operands.pop(), operands.pop()))
            return operands[0]
        given = {name: self._setting(each) for name, each in op.attributes.items() if not isinstance(each, Capture)}
        if not known:
            prefix, _, op_type = (name := op.label.split(" or ")[0]).rpartition(".")
            emit = ops.tflite_op if prefix == "tflite" else ops.onnx_op
            results = emit(op_type if prefix in ("tflite", "onnx") else name, *operands, **given)
        else:
            results = builder(cls)(*operands, **self._attributes(op, cls, operands[0].shape, given))
        value: Value = results if isinstance(results, Value) else results[op.port or 0]
        check(op.where is None or op.where(value.node), "it has other attributes")
        return value

    def _setting(self, wanted: Any) -> Any:
        """With a small number for each name in a list."""
        if isinstance(wanted, Capture):
            number = self.random.choice([0, 1, 1, 2])
            return number if wanted.name == "_" else self.named.setdefault(wanted.name, number)
        return tuple(map(self._setting, wanted)) if isinstance(wanted, tuple) else wanted

    def _operands(self, op: Op, cls: type[Parameters], shape: Shape) -> list[Value]:
        patterns, tail = list(op.operands), op.tail
        if isinstance(tail, Maybe) and self.random.random() < 0.7:
            patterns.append(tail)
        elif isinstance(tail, Rest):
            counts = [n for n in (1, 2, 3, 5) if n >= len(patterns) and (isinstance(op, Terms) or may_take(cls, n))]
            more = self.random.choice(counts) - len(patterns)
            if isinstance(op, Chain) or isinstance(tail, Varying):
                patterns += [tail.each] * (not patterns)
                patterns += [Const()] * (more - isinstance(tail, Varying))
            elif type(tail.each) is not Capture or tail.names:
                values = [self.value(pattern, shape) for pattern in patterns]
                return values + self._several(tail.each, more, tail.names - self.named.keys())
            else:
                patterns += [tail.each] * more
        operands: list[Value] = []
        for port, pattern in enumerate(patterns):
            wanted = self._shape_beside(cls, operands) if operands else shape
            is_condition = port in TAKES_BOOLEANS.get(cls.__name__.removesuffix("Parameters"), ())
            if (is_condition or port in cls.index_ports) and type(pattern) in (Capture, Const):
                operands.append(self._whole_numbers(cast(Capture, pattern), wanted if is_condition else None))
            else:
                operands.append(self.value(pattern, wanted))
            check(not is_condition or operands[-1].dtype is BOOL, "a condition is no boolean")
        return operands

    def _whole_numbers(self, leaf: Capture, shape: Shape | None) -> Value:
        """Booleans of this shape, or else a few indices."""
        if shape is None:
            new = constant(self.build.random.integers(0, 2, self.random.choice([(), (1,), (3,)])))
        else:
            new = (self.build.weights if isinstance(leaf, Const) else self.build.input)(*shape, dtype=BOOL)
        value: Value = new if leaf.name == "_" else self.named.setdefault(leaf.name, new)
        return value

    def _shape_beside(self, cls: type[Parameters], earlier: Sequence[Value]) -> Shape:
        first = earlier[0].shape
        if issubclass(cls, Weighted) and len(earlier) == 1:
            kernel = (self.random.choice([1, 3]),) * (len(first) - 2)
            return (4, first[1], *kernel) if issubclass(cls, Window) else (4, *first[-1:])
        if issubclass(cls, Weighted | BatchNormParameters):
            return (4,)
        return self.random.choice(
            [first, first, first[-1:], (), (*first[-1:], 4), (4,) + (1,) * (len(first) - 2), (4,)]
        )

    def _attributes(self, op: Op, cls: type[Parameters], shape: Shape, given: dict[str, Any]) -> dict[str, Any]:
        chosen = {}
        for field in attribute_fields(cls):
            name = getattr(op.attributes.get(field.name), "name", "_")
            choices = list(settings_for(cls, field, shape))
            if field.default is not attrs.NOTHING:
                choices += [field.default] * max(1, len(choices) * (name == "_"))
            elif issubclass(cls, Window):
                choices += choices[:1] * 3
            if field.name in given or (name != "_" and name in self.named):
                chosen[field.name] = given[field.name] if field.name in given else self.named[name]
            else:
                chosen[field.name] = self.named[name] = self.random.choice(choices)
        return chosen
