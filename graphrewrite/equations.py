"""Equations such as `Pow(x, 2) => x * x`. The right side is parsed as Python, and never run."""

import ast
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np

from graphrewrite import ops
from graphrewrite.core.errors import MatcherError, unknown
from graphrewrite.core.infix import as_operand
from graphrewrite.core.node import Value
from graphrewrite.core.notation import COMPARISONS, dotted, parse, syntax_of
from graphrewrite.core.patterns import Named, Pattern
from graphrewrite.core.vocabulary import kind_named
from graphrewrite.ops.builders import builder_name, exports
from graphrewrite.ops.movement import concat

Formula: TypeAlias = Callable[[Mapping[str, Any]], Any]
"""What a part of the right side comes to, given the captures."""

_SIGNS: dict[type[ast.operator], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
}
_MATCHED = "matched_"


def read_equation(text: str) -> tuple[tuple[Pattern, ...], Callable[..., Any], list[str]]:
    """The patterns on its left, the function that its right side describes, and the captures which that takes."""
    left, arrow, right = text.partition("=>")
    if not (arrow and right.strip()):
        raise MatcherError(f"{text!r} is not of the form pattern => replacement")
    patterns, tree = parse(left), syntax_of(right)
    names = frozenset[str]().union(*(pattern.names for pattern in patterns))
    formula = _formula(tree, names)
    used = sorted(names & {part.id for part in ast.walk(tree) if isinstance(part, ast.Name)})
    if not used:
        patterns, used = (Named(patterns[0], _MATCHED), *patterns[1:]), [_MATCHED]

    def replace(**captures: Any) -> Any:
        new, matched = formula(captures), captures.get(_MATCHED)
        return as_operand(np.full(matched.shape, new), matched) if matched and not isinstance(new, Value) else new

    return patterns, replace, used


def _formula(tree: ast.expr, names: frozenset[str]) -> Formula:
    def listed(trees: list[ast.expr]) -> Formula:
        parts = [
            (isinstance(t, ast.Starred), _formula(t.value if isinstance(t, ast.Starred) else t, names)) for t in trees
        ]
        return lambda found: [item for many, part in parts for item in (part(found) if many else [part(found)])]

    match tree:
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return listed(items)
        case ast.Attribute(value=owner, attr="shape" | "rank" | "size" | "dtype" as field):
            whole = _formula(owner, names)
            return lambda found: getattr(whole(found), field)
        case ast.Subscript(value=owner, slice=index):
            whole, place = _formula(owner, names), _formula(index, names)
            return lambda found: whole(found)[place(found)]
        case ast.Slice(lower=start, upper=stop, step=step):
            bounds = listed([part or ast.Constant(None) for part in (start, stop, step)])
            return lambda found: slice(*bounds(found))
        case ast.Compare(left=left, ops=[test], comparators=[right]) if type(test) in COMPARISONS:
            compare, sides = _builder(COMPARISONS[type(test)], names), listed([left, right])
            return lambda found: compare(found)(*sides(found))
        case ast.UnaryOp(op=ast.USub(), operand=inner):
            whole = _formula(inner, names)
            return lambda found: -whole(found)
        case ast.BinOp(left=left, op=sign, right=right) if type(sign) in _SIGNS:
            both = listed([left, right])
            return lambda found: _combined(_SIGNS[type(sign)], *both(found))
        case ast.Call(func=callee, args=operands, keywords=keywords) if dotted(callee) and all(k.arg for k in keywords):
            build, arguments = _builder(dotted(callee), names), listed(operands)
            settings = {str(keyword.arg): _formula(keyword.value, names) for keyword in keywords}
            return lambda found: build(found)(*arguments(found), **{key: of(found) for key, of in settings.items()})
    return _leaf(tree, names)


def _leaf(tree: ast.expr, names: frozenset[str]) -> Formula:
    match tree:
        case ast.Constant(value=bool() | int() | float() | str() | None as setting):
            return lambda _: setting
        case ast.Name(id=name) if name in names:
            return operator.itemgetter(name)
        case ast.Name(id="inf"):
            return lambda _: math.inf
        case ast.Name(id=name):
            raise MatcherError(str(unknown("capture", name, sorted(names))))
    raise MatcherError(f"{ast.unparse(tree)!r} can't be part of a replacement")


def _combined(sign: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    """Lists count as arrays, and a power of whole numbers is taken in floats, so that nothing grows without limit."""
    left, right = (np.asarray(side) if isinstance(side, list | tuple | str) else side for side in (left, right))
    return sign(float(left) if sign is operator.pow and isinstance(left, int) else left, right)


def _flat(operands: Sequence[Any]) -> list[Any]:
    """A capture of several values stands for all of them, with or without a star."""
    return [x for each in operands for x in (each if isinstance(each, list | tuple) else [each])]


def _concat(*operands: Any, axis: int | None = None) -> Value:
    parts, along = (operands[:-1], operands[-1]) if axis is None else (operands, axis)
    return concat(_flat(parts), along)


_OF_MANY: dict[str, Callable[..., Any]] = {
    "sum": lambda *terms: reduce(operator.add, _flat(terms)),
    "product": lambda *factors: reduce(operator.mul, _flat(factors)),
    "Concat": _concat,
}


def _called(name: str, found: Mapping[str, Any]) -> Any:
    if not callable(found[name]):
        raise MatcherError(f"{name!r} is no operator, so it can't be called: node={name} would capture one")
    return found[name]


def _builder(name: str, names: frozenset[str]) -> Formula:
    """A captured node, one of our operators, or a format's."""
    if name in names:
        return partial(_called, name)
    if name in _OF_MANY:
        return lambda _: _OF_MANY[name]
    prefix, _, op_type = name.rpartition(".")
    if prefix == "tflite":
        return lambda _: partial(ops.tflite_op, op_type)
    if prefix:
        return lambda _: partial(ops.onnx_op, name.removeprefix("onnx."))
    known = exports()
    if not (build := known.get(builder_name(name)) or known.get(builder_name(kind_named(name).label))):
        raise MatcherError(f"{name} is no single operator that a replacement can call")
    return lambda _: build
