"""The pipeline of a Cortex-M55, with memory that has no wait states.

A vector instruction occupies one of three units for two cycles, and the next can start after one if it takes another
unit. Code is therefore fastest where loads, multiplications and other arithmetic take turns.
"""

import functools

from graphrewrite.generators.c.thumb.pipeline import Core, Timing
from graphrewrite.generators.c.thumb.scheduling import schedule


def _vector(unit: str, latency: int = 1, busy: int = 2) -> Timing:
    return Timing((unit,), latency, "alone", busy)


CORE = Core(
    [
        (r"vldr[bhwd]\S* \w+, \[(\w+, )?q", _vector("access", 2)._replace(last_operand=-4)),
        (r"v(ldr|str)[bhwd]|v(ld|st)[24]", _vector("access")),
        (r"v(ldr|ldm|pop)", _vector("access", 2, busy=1)),
        (r"v(str|stm|push)", _vector("access", busy=1)),
        (r"vctp|vps?t[te]*$|vpnot", _vector("control", busy=1)),
        (r"vq?movu?n|vq?r?shru?n|v(max|min)a?v|vabav", _vector("integer", 3)),
        (r"vmov\S* q\d\[", _vector("integer|multiplier")),
        (r"v(add|sub|abs|neg|maxnm|minnm)\w*\.f\d+ q|vpt|vcmp\S* \w\w, q", _vector("multiplier")),
        (r"v(q?r?d?(mul|ml[as])|fm[as]|addl?v|cvt|rint)\S* .*q\d|vmov\.\w+ q\d, #", _vector("multiplier", 2)),
        (r"v[qr]+shl|vrshr", _vector("integer", 2)),
        (r"v\S+ .*q\d", _vector("integer")),
        (r"vdiv|vsqrt", _vector("multiplier", 16, busy=1)),
        (r"vn?ml[as]", _vector("multiplier", 4, busy=1)),
        (r"vcmp|vmrs|vmsr|vmov\S* (r|ip|lr|s\d+, [s#])", _vector("multiplier", busy=1)),
        (r"v", _vector("multiplier", 2, busy=1)),
        (r"(add|sub)[sw]?(\.w)? .*#(?<!l #)(?<!r #)|mov[sw]?(\.w)? \w+, #?-?\w+$|[su]xt[bh]\b|it|nop", Timing()),
        (r"ldrd|strd|ml[as]|mul|[su]m[ulma]|[su](div|sat|bfx)|q|.*, (lsl|lsr|asr|ror) ", Timing(("alu",), 2, "alone")),
        (r"ld|pop", Timing(("alu",), 2)),
        (r"", Timing(("alu",))),
    ]
)

scheduled = functools.partial(schedule, CORE)
