"""What the x86 microkernels share: the vector operations, and the way from a vector of sums to stored results."""

from typing import Any

import numpy as np

from graphrewrite.core.fixedpoint import Rounding
from graphrewrite.core.matcher import Declined, require
from graphrewrite.generators.c.definitions import Sources
from graphrewrite.generators.c.fixedpoint import CLAMP
from graphrewrite.generators.c.microkernels.epilogue import Epilogue, portable_epilogue
from graphrewrite.generators.c.microkernels.filters import Filters, Integers, Scaling
from graphrewrite.generators.c.source import Definition, c_type
from graphrewrite.generators.templating import literal

SOURCES = Sources(__file__)
RECORD_CHANNELS = 16
"""The channels of a record fill one vector of AVX-512, or two of AVX2."""
LANES = 8
"""The 32-bit lanes of AVX2, for which costs are estimated."""

NARROW_TYPES = {"int8", "uint8", "int16"}
"""The integers that can be widened to lanes and stored from them."""

VECTORS = Definition("vectors", SOURCES.render("vectors.h.j2"))


def _operation(name: str, *needs: Definition) -> Definition:
    macros = SOURCES.environment.get_template("operations.c.j2").module
    return Definition(name, str(getattr(macros, name)()), (VECTORS, *needs))


ADD_PRODUCT = _operation("add_product")
ADD_PAIRS = _operation("add_pairs")
ADD_QUADS = _operation("add_quads", ADD_PAIRS)
HIGH_WORDS = _operation("high_words")
REQUANTIZE_LANES = _operation("requantize_lanes", HIGH_WORDS)
_ONCE_LANES = _operation("requantize_once_lanes", REQUANTIZE_LANES)
REQUANTIZERS = {
    Rounding.TWICE: REQUANTIZE_LANES,
    Rounding.ONCE: _ONCE_LANES,
    Rounding.EVEN: _operation("requantize_even_lanes", _ONCE_LANES),
}
"""Each is named as its rounding's function, with `_lanes`, and needs `requantize_lanes`."""
WIDEN = _operation("widen")
PAIR = _operation("pair", WIDEN)
ANY_ZERO = _operation("any_zero")
WIDEN_TO_HALVES = _operation("widen_to_halves")
CONVERT = _operation("convert")
LOOK_UP = _operation("look_up")
EXPONENTIAL = _operation("exponential", CONVERT, ADD_PRODUCT)


def store(dtype: np.dtype[Any], low: float, high: float) -> Definition:
    """`void f(U *to, const vector *vectors, int first, int total, int count)`, where all the numbers are constants."""
    is_float, share = dtype.kind == "f", 4 // dtype.itemsize
    least, most = (-np.inf, np.inf) if is_float else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    number = np.float32 if is_float else int
    return SOURCES.define(
        "store.c.j2",
        "store",
        [VECTORS] if is_float else [VECTORS, CLAMP],
        dtype=dtype,
        result=c_type(dtype),
        limits=(number(max(low, least)), number(min(high, most))),
        low=number(low) if low > least else None,
        high=number(high) if high < most else None,
        order=lambda lanes: np.arange(lanes).reshape(-1, share, 4 // share).swapaxes(0, 1).ravel(),
    )


def vector_epilogue(filters: Filters) -> Epilogue:
    """Its function is `integers f(integers sums, const int32_t *words)`, and leaves clamping to `store`.

    Words that all channels share are in its text. Floats need no function.
    """
    if filters.rescale is None:
        return portable_epilogue(filters)
    if filters.rescale.rounding is not Rounding.EVEN:
        words = _words(filters.rescale, filters.rectified)
        least, greatest = filters.sum_range
        require((np.maximum(-least, greatest) < 2.0 ** (31 - words["boost"])).all(), "the scaled sums may overflow")
    elif filters.dyadic:
        integer, bits = filters.dyadic
        words = {"integer": integer, "offset": ((2 * filters.rescale.zero_point + 1) << (bits - 1)) - 1, "bits": bits}
    else:
        raise Declined("its ties go to even, and its factors are no short binary fractions")
    stored = [name for name, column in words.items() if np.ptp(column)]
    texts = {name: literal(np.int32(column[0])) for name, column in words.items()}
    texts |= {name: f"load_integers(words + {index * RECORD_CHANNELS})" for index, name in enumerate(stored)}
    function = SOURCES.define("epilogue.c.j2", "finish", [HIGH_WORDS], words=texts)
    columns = np.array([words[name] for name in stored], np.int64).reshape(len(stored), filters.channels)
    return Epilogue(function, columns.T, (2 * len(words) + 2) / LANES)


def _words(rescale: Scaling, rectified: bool) -> dict[str, Integers]:
    """The result is `(high_word((sum << boost) * multiplier) + offset + (if_negative if sum < 0 else 0)) >> bits`."""
    shift = rescale.shift
    if rescale.truncates:
        boost, multiplier = np.maximum(shift + 2, 0), rescale.kept_multiplier
        bits, twice = boost - shift - 1, np.zeros_like(shift)
    else:
        boost, multiplier = np.maximum(shift, 0) + 2, rescale.multiplier
        bits, twice = np.maximum(-shift, 0) + 1, (shift < 0).astype(np.int64)
    offset = twice + ((2 * rescale.zero_point + 1) << (bits - 1))
    require(bits.max() <= 30 and np.abs(offset).max() < 2**30 - 2, "a scale is too small")
    words = {"boost": boost, "multiplier": multiplier, "offset": offset, "bits": bits}
    return words if rectified or not twice.any() else words | {"if_negative": -2 * twice}
