"""The pages for plugin authors, from the code's signatures and docstrings. `make_reference` writes them."""

import ast
import enum
import inspect
import itertools
import re
import textwrap

import attrs

from graphrewrite import kernels, public, testing
from graphrewrite.core.node import OPERATORS, Parameters
from graphrewrite.core.patterns import Pattern
from graphrewrite.core.target import CompileOptions
from graphrewrite.core.vocabulary import fields_of
from graphrewrite.ops import builders
from graphrewrite.reports.describe import summary_of

GENERATED = "Generated from the code by `python -m docs.make_reference`."
RESULT_TYPE = ("qtype", "dtype")
OPERATORS_PREFACE = """\
Each operator's name is the one that [patterns](writing-matchers.md#patterns) use. Its builder, in `graphrewrite.ops`,
takes the operands in order and then the attributes, and its class there is `NAMEParameters`.

- An operand with `=None` may be absent. A builder makes constants of numbers and arrays.
- A builder takes one number for all axes of a window, an axis that counts from the end, and the name of a type or a
  layout. In a node, axes count from the front, and a window has an entry for each spatial axis.
- `pads` has a pair for each axis: before and after. `layout` is `NCHW` or `NHWC`, for any number of spatial axes.
- An operator with the trait `Arithmetic` also has `qtype` and `dtype`, which give the result another type than the
  first operand's."""


def table(headings, rows):
    def line(cells):
        return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"

    return "\n".join([line(headings), "|---" * len(headings) + "|", *map(line, rows)])


def prose(text):
    """A docstring as Markdown, in which a star outside code is a product."""
    return re.sub(r"(`[^`]*`)|\*", lambda found: found[1] or r"\*", inspect.cleandoc(text or ""))


def traits_of(cls):
    return [base for base in cls.__mro__ if (vars(base).get("__doc__") or "").startswith("Trait")]


def declared(cls):
    """The annotation and the docstring of each field, which only the source has."""
    found = {}
    for base in reversed([base for base in cls.__mro__ if base.__module__.startswith("graphrewrite")]):
        body = ast.parse(textwrap.dedent(inspect.getsource(base))).body[0].body
        for line, after in itertools.pairwise([*body, None]):
            if isinstance(line, ast.AnnAssign):
                said = after.value.value if isinstance(after, ast.Expr) else ""
                found[line.target.id] = ast.unparse(line.annotation), " ".join(prose(said).split())
    return found


def field_table(cls, names, heading):
    fields = declared(cls)
    rows = [(f"`{name}`", f"`{fields[name][0]}`", fields[name][1]) for name in names if name in fields]
    width = 3 if any(means for *_, means in rows) else 2
    return table([heading, "Type", "Means"][:width], [row[:width] for row in rows]) if rows else ""


class Shown(str):
    __repr__ = str.__str__


def call(name, function, without=()):
    """Its signature, without annotations."""

    def plain(parameter):
        default = parameter.default
        if isinstance(default, enum.Enum):
            default = Shown(f"{type(default).__name__}.{default.name}")
        elif default is not parameter.empty and re.search(r"[<({]\w|NOTHING", repr(default)):
            default = Shown("...")
        return parameter.replace(annotation=parameter.empty, default=default)

    kept = [plain(each) for each in inspect.signature(function).parameters.values() if each.name not in without]
    return f"`{name}({', '.join(_with_star(kept))})`"


def _with_star(parameters):
    kinds = [each.kind for each in parameters]
    for place, each in enumerate(parameters):
        if each.kind is each.KEYWORD_ONLY and not {each.KEYWORD_ONLY, each.VAR_POSITIONAL} & {*kinds[:place]}:
            yield "*"
        yield str(each)


def operator_entry(kind, cls, offered):
    name = builders.builder_name(kind)
    traits = traits_of(cls)
    usual = RESULT_TYPE if any(base.__name__ == "Arithmetic" for base in cls.__mro__) else ()
    links = [f"[{trait.__name__}](#the-trait-{trait.__name__.lower()})" for trait in traits] + ["Arithmetic"] * bool(
        usual
    )
    signature = call(f"ops.{name}", offered[name], usual) if name in offered else ""
    if "*shapes" in signature:  # Broadcasting takes any number of operands, so only `compute` names them.
        signature = signature.replace("*shapes", ", ".join(list(inspect.signature(cls.compute).parameters)[1:]))
    return [
        f"### {kind}",
        signature,
        prose(inspect.getdoc(cls)) + (f"\n\nTraits: {', '.join(links)}." if links else ""),
        field_table(cls, [field.name for field in fields_of(cls) if field.name not in usual], "Attribute"),
    ]


def operators():
    offered = builders.exports()
    traits = sorted({trait for cls in OPERATORS.values() for trait in traits_of(cls)}, key=lambda cls: cls.__name__)
    own = {builders.builder_name(kind) for kind in OPERATORS}
    others = [name for name, found in sorted(offered.items()) if inspect.isfunction(found) and name not in own]
    meanings = {trait.__name__: prose(trait.__doc__).removeprefix("Trait: ") for trait in traits}
    return page(
        "# Operators",
        GENERATED,
        OPERATORS_PREFACE,
        "## The operators",
        *(part for kind, cls in sorted(OPERATORS.items()) for part in operator_entry(kind, cls, offered)),
        "## Other builders",
        *(part for name in others for part in entry(f"ops.{name}", offered[name])),
        "## Traits",
        "A trait is what a family of operators has in common. A pattern may name it in an operator's place.",
        *(f"### The trait {name}\n\n{text[0].upper()}{text[1:]}" for name, text in meanings.items()),
    )


def members(cls):
    bases = [base for base in cls.__mro__ if base.__module__.startswith("graphrewrite")]
    own = [base for base in bases if base is cls or not issubclass(base, Parameters)]
    for name, member in {name: member for base in reversed(own) for name, member in vars(base).items()}.items():
        if name.startswith("_"):
            continue
        if isinstance(member, property):
            yield f"`{name}`", prose(summary_of(member))
        elif inspect.isfunction(member) or isinstance(member, classmethod | staticmethod):
            yield call(name, getattr(cls, name), ["self"]), prose(summary_of(getattr(cls, name)))


def entry(name, found):
    if inspect.isroutine(found):
        return [f"### {name}", call(name, found), prose(found.__doc__)]
    if not inspect.isclass(found):
        return []
    if issubclass(found, enum.Enum):
        return [f"### {name}", prose(found.__doc__), ", ".join(f"`{member.name}`" for member in found)]
    is_made = attrs.has(found) or "__init__" in vars(found) or issubclass(found, tuple)
    if issubclass(found, Pattern):  # A rule only builds patterns. Their members are the engine's.
        return [f"### {name}", call(name, found), prose(found.__doc__)]
    methods = list(members(found))
    return [
        f"### {name}",
        call(name, found) if is_made else "",
        prose(found.__doc__),
        field_table(found, [field for field in declared(found) if not field.startswith("_")], "Field"),
        table(["Member", "Does"], methods) if methods else "",
    ]


def api():
    sections = [
        part
        for title, module in {"": public, ".kernels": kernels, ".testing": testing}.items()
        for part in (
            f"## graphrewrite{title}",
            prose(module.__doc__),
            *(text for name in sorted(module.__all__, key=str.swapcase) for text in entry(name, getattr(module, name))),
        )
    ]
    return page(
        "# The Python API",
        f"{GENERATED} `graphrewrite.ops` has [a page of its own](operators.md).",
        *sections,
        "## CompileOptions",
        "The keyword arguments of `compile` and `profile`. `graphrewrite compile --help` has them as options.",
        field_table(CompileOptions, declared(CompileOptions), "Option"),
    )


def page(*sections):
    return "\n\n".join(filter(None, sections)) + "\n"
