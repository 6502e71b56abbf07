"""The Cortex-M33 with the DSP extension. It takes the M4's kernels and the M4's timings."""

from attrs import evolve

from graphrewrite.generators.c.cpu import Cpu
from graphrewrite.generators.c.flash import Flash
from graphrewrite.generators.c.running.platforms import MPS3_AN547
from graphrewrite.generators.c.targets import cortex_m4


def _tuned_for(flash: Flash) -> Cpu:
    m4 = cortex_m4.tuned_for(flash)
    platform = evolve(m4.platform, flags=("-mcpu=cortex-m33", "-mthumb", "-mfloat-abi=hard"), board=MPS3_AN547)
    description = "Cortex-M33 with the DSP extension"
    return evolve(m4, name="cortex-m33", description=description, platform=platform, tuned_for=_tuned_for)


CPU = _tuned_for(Flash())
