"""Jinja2 templates for generated sources, and the escapes that keep a model's text from becoming code."""

import functools
import hashlib
import math
import re
from pathlib import Path

import jinja2
import numpy as np

_LONGEST_IDENTIFIER = 40
_LONGEST_COMMENT = 200


def identifier(text: str) -> str:
    """`text` reduced to lower-case letters, digits and single underscores, starting with a letter.

    The result may be a keyword or collide with another, so give it a prefix or suffix that is yours and unique.
    """
    words = re.sub(r"[^a-z0-9]+", "_", text.lower())[-_LONGEST_IDENTIFIER:].strip("_")
    return words if words[:1].isalpha() else f"n{words}"


def comment(text: object) -> str:
    """`text` on one printable line that can't end or extend a C, C++, CMake, Make or Tcl comment."""
    return re.sub(r"[^A-Za-z0-9 _.,:;/=+()<>'|@-]", "_", str(text))[:_LONGEST_COMMENT]


def string_literal(text: str) -> str:
    """A C string literal that holds `text` as UTF-8."""
    plain = re.compile(rb"[A-Za-z0-9 _.,:;/=+()-]")
    encoded = text.encode(errors="replace")
    return '"' + "".join(chr(byte) if plain.match(bytes([byte])) else f"\\{byte:03o}" for byte in encoded) + '"'


def literal(number: float | np.generic) -> str:
    """A C expression for an integer, or for a float rounded to single precision (double if it is a `np.float64`).

    Infinities and NaN use the macros of <math.h>.
    """
    if isinstance(number, int | np.integer | np.bool_):
        value = int(number)
        if value in (-(2**31), -(2**63)):  # C has no negative literals, and the positive one is of a wider type.
            return f"({value + 1} - 1)"
        return f"{value}u" if value >= 2**63 else str(value)
    with np.errstate(over="ignore"):
        real = number if isinstance(number, np.float64) else np.float32(number)
    if not math.isfinite(real):
        return "NAN" if math.isnan(real) else "INFINITY" if real > 0 else "-INFINITY"
    return str(real) if isinstance(real, np.float64) else f"{real!s}f"


def digest(text: str) -> str:
    """A number that stands for `text`, and that C's preprocessor can compare."""
    return f"0x{hashlib.sha256(text.encode()).hexdigest()[:15]}"


class Templates:
    """The templates of one folder. They may use the functions above as filters."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @functools.cached_property
    def environment(self) -> jinja2.Environment:
        environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(self._folder),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
            auto_reload=False,
        )
        filters = (identifier, comment, string_literal, literal, digest)
        environment.filters.update({function.__name__: function for function in filters})
        return environment

    def render(self, template: str, /, **variables: object) -> str:
        return self.environment.get_template(template).render(variables)
