"""Writes the reference pages from the code. Run it as `python -m docs.make_reference`."""

from pathlib import Path

from docs import api_reference
from graphrewrite.commands.command import COMMANDS, Scope
from graphrewrite.commands.transform_calls import usage
from graphrewrite.core.matcher import GROUPS, select
from graphrewrite.core.node import OPERATORS
from graphrewrite.core.transform import TRANSFORMS
from graphrewrite.importers.onnx.table import HANDLERS
from graphrewrite.importers.tflite.table import CODES
from graphrewrite.reports.describe import summary_of


def table(headings, rows):
    return api_reference.table(headings, [[cell.replace("*", r"\*") for cell in row] for row in rows])


def commands():
    rows = [
        (f"`{name}`", command.summary + " (Shell only.)" * (command.scope is Scope.SESSION), f"`{command.example}`")
        for name, command in sorted(COMMANDS.items())
    ]
    return table(["Command", "Does", "In the shell"], rows)


def matchers(group):
    rows = [
        (f"`{rule.name}`", summary_of(rule), rule.faithfulness.name.lower().replace("_", " "))
        for rule in select([group])
    ]
    return f"### {group}\n\n" + table(["Matcher", "Rule", "Faithfulness"], rows)


def operators():
    def traits(cls):
        return ", ".join(base.__name__ for base in api_reference.traits_of(cls))

    rows = [
        (name, summary_of(cls), traits(cls), f"`{cls.__module__.rpartition('.')[2]}`")
        for name, cls in sorted(OPERATORS.items())
    ]
    return table(["Operator", "Computes", "Traits", "Module"], rows)


def reference():
    sections = [
        "# Reference",
        "Generated from the code by `python -m docs.make_reference`.",
        "## Commands",
        "`graphrewrite COMMAND --help` gives each one's options.",
        commands(),
        "## Matchers",
        *map(matchers, GROUPS),
        "## Transforms",
        table(
            ["`transform ...`", "Does"],
            [(f"`{usage(name)}`", summary_of(TRANSFORMS[name])) for name in sorted(TRANSFORMS)],
        ),
        "## Operators",
        "Each is the class `...Parameters`, in a module of `graphrewrite.ops` or in `graphrewrite.core.terminals`.",
        operators(),
        "## ONNX operators that are read",
        ", ".join(sorted({name.rpartition("::")[2] for name in HANDLERS})),
        "## TFLite operators that are read",
        ", ".join(f"`{code}`" for code in sorted(CODES)),
    ]
    return "\n\n".join(sections) + "\n"


def pages():
    return {"reference.md": reference(), "operators.md": api_reference.operators(), "api.md": api_reference.api()}


if __name__ == "__main__":
    for name, text in pages().items():
        Path(__file__).with_name(name).write_text(text, encoding="utf-8")
