"""The pipeline of a Cortex-M7, with memory that has no wait states and branches that are predicted.

It has one multiplier, so SMLAD can do two MACs in a cycle at best. Beside it, the same cycle has room for a load or an
unpacking, if that comes first.
"""

from graphrewrite.generators.c.thumb.operations import BRANCH
from graphrewrite.generators.c.thumb.pipeline import Core, Timing

_ALU, _LOAD = "alu0|alu1", "load0|load1"

CORE = Core(
    [
        (r"v?(ldm|pop)|ldrd|vldr\S* d", Timing((_LOAD,), slot="alone")),
        (r"v?(stm|push)|strd|vstr\S* d", Timing(("store",), 2, "alone", last_operand=1)),
        (r"ldrs?[bh]", Timing((_LOAD,), 2)),
        (r"v?ldr", Timing((_LOAD,))),
        (r"v?str", Timing(("store",), 2, last_operand=1)),
        (r"ml[as]|[su]ml[as]|smml[as]", Timing(("multiplier",), 2, last_operand=1)),
        (r"mul|[su]mu|smmul", Timing(("multiplier",), 2)),
        (r"[su]div", Timing((_ALU,), 7, "alone")),
        (r"[su]sat", Timing(("simd", _ALU, "shifter"), 2, "first", last_operand=-1)),
        (r"pkh|[su]xta|[su]bfx|rev|rbit|bf[ic]", Timing(("simd", _ALU, "shifter"), 1, "first", last_operand=-1)),
        (r"u?q(add|sub)|usad", Timing(("simd", _ALU), 2, "first")),
        (r"[su]xt|[su]h?(add|sub|asx|sax)|sel|clz", Timing(("simd", _ALU), 1, "first")),
        (r"vdiv|vsqrt", Timing(("float",), 16)),
        (r"vn?ml[as]|vfn?m[as]", Timing(("float",), 3, "first")),
        (r"vcmp|vmrs", Timing(("float",))),
        (r"v", Timing(("float",), 3)),
        (r"lsl|lsr|asr|ror", Timing((_ALU, "shifter"))),
        (r".*, (lsl|lsr|asr|ror) ", Timing((_ALU, "shifter"), last_operand=-1)),
        (BRANCH.pattern.replace("$", r"\b"), Timing(("branch",), 2)),
        (r"it", Timing()),
        (r"", Timing((_ALU,))),
    ],
    address_lead=1,
)
