"""Patterns as text, such as `Relu(Conv(x, const(w), ..., groups=1))`. It is parsed as Python, and never run."""

import ast
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias, TypeVar

from graphrewrite.core.bounds import Bounds
from graphrewrite.core.chains import Varying
from graphrewrite.core.errors import MatcherError, unknown
from graphrewrite.core.node import OPERATORS, Parameters
from graphrewrite.core.patterns import WIRING, AnyOf, Capture, Const, Maybe, Named, Number, Op, Pattern, Rest, Through
from graphrewrite.core.registry import Registry
from graphrewrite.core.surroundings import Analysed, Analysis, Siblings, UsedBy
from graphrewrite.core.terms import Terms
from graphrewrite.core.vocabulary import Kind, fields_of, kind_named

MAX_PATTERN_LENGTH = 400
MAX_PATTERN_NESTING = 40

Word: TypeAlias = Callable[[Pattern, str], Pattern]
AnyAnalysis = TypeVar("AnyAnalysis", bound=Analysis)

WORDS: Registry[Word] = Registry("analysis", "graphrewrite.matchers.builtin")
"""What `name := word(pattern)` makes of the pattern and the name."""
INFIX = {ast.Add: "Add", ast.Sub: "Sub", ast.Mult: "Mul", ast.Div: "Div", ast.Pow: "Pow", ast.MatMult: "MatMul"}
COMPARISONS = {
    ast.Lt: "Less", ast.LtE: "LessEqual", ast.Gt: "Greater", ast.GtE: "GreaterEqual", ast.Eq: "Equal",
    ast.NotEq: "NotEqual",
}  # fmt: skip


def analysis(function: AnyAnalysis) -> AnyAnalysis:
    """Lets patterns capture what a function of a graph and a value gives, as `name := function(x)`."""
    WORDS.add(function.__name__, partial(Analysed, function))
    return function


WORDS.add("bounds", partial(Analysed, lambda graph, value: Bounds(graph)[value]))
WORDS.add("users", partial(Analysed, lambda graph, value: graph.users(value)))
WORDS.add("varying", Varying)


def syntax_of(text: str) -> ast.expr:
    if len(text) > MAX_PATTERN_LENGTH:
        raise MatcherError(f"the pattern is past the limit of {MAX_PATTERN_LENGTH} characters")
    too_deep = MatcherError(f"the pattern is nested past the limit of {MAX_PATTERN_NESTING}")
    try:
        tree = ast.parse(f"({text.strip()}\n)", mode="eval").body
    except (SyntaxError, ValueError) as error:
        raise MatcherError(f"{text!r} is no pattern: {error.args[0]}") from error
    except (MemoryError, RecursionError):  # This is how Python's parser says that its stack is full.
        raise too_deep from None
    level: list[ast.AST] = [tree]
    for _ in range(MAX_PATTERN_NESTING):
        level = [child for parent in level for child in ast.iter_child_nodes(parent)]
    if level:
        raise too_deep
    return tree


def dotted(tree: ast.expr) -> str:
    """The name that a tree stands for, such as `com.microsoft.Attention`, or a string's text. Otherwise it is empty."""
    match tree:
        case ast.Name(id=name) | ast.Constant(value=str(name)):
            return name
        case ast.Attribute(value=owner, attr=name) if dotted(owner):
            return f"{dotted(owner)}.{name}"
    return ""


def parse(text: str, kinds: Callable[[str], Kind] = kind_named) -> tuple[Pattern, ...]:
    """The pattern that a text describes, or several if commas part them. `kinds` looks up the names of operators."""
    tree, reader = syntax_of(text), _Reader(kinds)
    return tuple(map(reader.pattern, tree.elts if isinstance(tree, ast.Tuple) and tree.elts else [tree]))


class _Reader:
    def __init__(self, kinds: Callable[[str], Kind]) -> None:
        self.kinds = kinds

    def pattern(self, tree: ast.expr, result: str = "_") -> Pattern:
        """`result` is the name before `:=`."""
        match tree:
            case ast.NamedExpr(target=ast.Name(id=name), value=inner):
                found = self.pattern(inner, name)
            case ast.Call(func=ast.Name(id=word), args=[inner], keywords=[]) if self._is_word(word, result):
                return WORDS[word](self.pattern(inner), result)
            case ast.Call(func=ast.Name(id=word), args=arguments, keywords=[]) if word in _FORMS:
                found = self._form(word, arguments, tree)
            case ast.Call(func=kind, args=operands, keywords=keywords):
                return self._op(self.kind(kind), operands, keywords, result)
            case ast.Subscript(value=ast.Call() as call, slice=ast.Constant(value=int(port))):
                return self._op(self.kind(call.func), call.args, call.keywords, result, port)
            case ast.BinOp(left=left, op=sign, right=right) if type(sign) in INFIX and not _is_chain(tree):
                return self._op(self.kinds(INFIX[type(sign)]), [left, right], [], result)
            case ast.UnaryOp(op=ast.USub(), operand=inner) if not isinstance(inner, ast.Constant):
                return self._op(self.kinds("Neg"), [inner], [], result)
            case ast.Name() | ast.Attribute() if "." in dotted(tree) or dotted(tree)[:1].isupper():
                return self._op(self.kind(tree), [], [], result)
            case _:
                found = self._other(tree)
        return found if result == "_" else Named(found, result)

    def _operand(self, tree: ast.expr) -> Pattern:
        if isinstance(tree, ast.Starred):
            return Rest(self.pattern(tree.value))
        return Rest() if _is_rest(tree) else self.pattern(tree)

    def _other(self, tree: ast.expr) -> Pattern:
        """What is not a single node."""
        match tree:
            case ast.BinOp(left=left, op=ast.BitOr(), right=right):
                return AnyOf(self.pattern(left), self.pattern(right))
            case ast.BinOp(op=sign) if _is_chain(tree):
                return Terms(OPERATORS[INFIX[type(sign)]], *map(self._operand, _terms(tree, type(sign))))
            case ast.Compare(left=left, ops=[sign], comparators=[right]) if type(sign) in COMPARISONS:
                return self._op(self.kinds(COMPARISONS[type(sign)]), [left, right], [], "_")
            case _ if _is_rest(tree):
                raise MatcherError(f"{ast.unparse(tree)!r} can stand only for the rest of some operands")
            case ast.Name(id=name) if name != "inf":
                return Const() if name == "const" else Capture(name)
        return Number(_literal(tree))

    def _is_word(self, word: str, result: str) -> bool:
        return word[0].islower() and word not in _FORMS and (result != "_" or word == "varying") and word in WORDS

    def _form(self, word: str, arguments: Sequence[ast.expr], tree: ast.expr) -> Pattern:
        match word, arguments:
            case "const", [ast.Name(id=name)]:
                return Const(name)
            case "maybe", [inner]:
                return Maybe(self.pattern(inner))
            case "through", [inner] if isinstance(op := self.pattern(inner), Op):
                return Through(op)
            case "sum" | "product", [_, *_]:
                return Terms(OPERATORS["Add" if word == "sum" else "Mul"], *map(self._operand, arguments))
            case "siblings", [each, *common]:
                return Siblings(self.pattern(each), *map(dotted, common))
            case "used_only_by" | "not_used_by", [inner, kind]:
                return UsedBy(self.pattern(inner), self.kind(kind), only=word == "used_only_by")
        raise MatcherError(f"{ast.unparse(tree)!r} should be {word}({_FORMS[word]})")

    def kind(self, tree: ast.expr) -> Kind:
        if isinstance(tree, ast.BinOp) and isinstance(tree.op, ast.BitOr):
            return self.kind(tree.left).either(self.kind(tree.right))
        if not (name := dotted(tree)):
            raise _misplaced(tree)
        if WORDS.loaded(name):
            raise MatcherError(f"{name} needs a name for what it finds, as in (found := {name}(x))")
        return self.kinds(name)

    def _op(
        self,
        kind: Kind,
        operands: Sequence[ast.expr],
        keywords: Sequence[ast.keyword],
        result: str,
        port: int | None = None,
    ) -> Op:
        settings = {keyword.arg or "**": _setting(keyword.value) for keyword in keywords}
        node, shared = settings.pop("node", Capture("_")), settings.pop("shared", False)
        if not isinstance(node, Capture):
            raise MatcherError(f"node= takes a name, not {node!r}")
        for name in settings.keys() - WIRING.keys():
            _check_attribute(kind, name)
        return Op(
            kind.classes,
            *map(self._operand, operands),
            name=node.name,
            result=result,
            where=kind.test,
            shared=bool(shared),
            attributes=settings,
            port=port,
            label=kind.label,
        )


_FORMS = {
    "const": "NAME",
    "maybe": "PATTERN",
    "through": "OPERATOR(PATTERN)",
    "sum": "PATTERN, ...",
    "product": "PATTERN, ...",
    "siblings": "PATTERN, NAME, ...",
    "used_only_by": "PATTERN, OPERATOR",
    "not_used_by": "PATTERN, OPERATOR",
}


def _is_rest(tree: ast.expr) -> bool:
    return isinstance(tree, ast.Starred) or (isinstance(tree, ast.Constant) and tree.value is ...)


def _is_chain(tree: ast.BinOp) -> bool:
    """Whether it is a sum or a product of more than two."""
    return isinstance(tree.op, ast.Add | ast.Mult) and len(_terms(tree, type(tree.op))) > 2


def _terms(tree: ast.expr, sign: type[ast.operator]) -> list[ast.expr]:
    if isinstance(tree, ast.BinOp) and isinstance(tree.op, sign):
        return _terms(tree.left, sign) + _terms(tree.right, sign)
    return [tree]


def _setting(tree: ast.expr) -> Any:
    if isinstance(tree, ast.List | ast.Tuple):
        return tuple(map(_setting, tree.elts))
    return Capture(tree.id) if isinstance(tree, ast.Name) and tree.id != "inf" else _literal(tree)


def _literal(tree: ast.expr) -> Any:
    match tree:
        case ast.Constant(value=bool() | int() | float() | str() | None as setting):
            return setting
        case ast.Name(id="inf"):
            return float("inf")
        case ast.UnaryOp(op=ast.USub(), operand=inner) if isinstance(number := _literal(inner), int | float):
            return -number
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return tuple(map(_literal, items))
    raise _misplaced(tree)


def _misplaced(tree: ast.expr) -> MatcherError:
    return MatcherError(f"{ast.unparse(tree)!r} can't be part of a pattern")


def _check_attribute(kind: Kind, name: str) -> None:
    """A misspelt attribute would never match. Only a file knows which ones a foreign operator has."""
    own: list[type[Parameters]] = [cls for cls in kind.classes if cls.__name__.endswith("Parameters")]
    fields = {field.name for cls in own for field in fields_of(cls)}
    unchecked = "payload" in fields or len(own) < len(kind.classes) or Parameters in own
    if name.startswith(("_", "*")) or not (unchecked or name in fields or any(hasattr(cls, name) for cls in own)):
        raise MatcherError(f"{kind.label} has {unknown('attribute', name, sorted(fields))}")
