"""The Cortex-M7. It has the M4's instructions, so it takes the M4's kernels, and schedules them for dual issue."""

from attrs import evolve

from graphrewrite.generators.c.cpu import Cpu
from graphrewrite.generators.c.flash import Flash
from graphrewrite.generators.c.running.platforms import ARM_GCC, MPS2_AN386, Platform
from graphrewrite.generators.c.targets import cortex_m4
from graphrewrite.generators.c.targets.cortex_m7.dual_issue import dual_issue
from graphrewrite.generators.c.targets.cortex_m7.timings import CORE

_BOARD = evolve(MPS2_AN386, options=("-M", "mps2-an500", *MPS2_AN386.options[2:]), ram=(0x60000000, 16 << 20))


def _tuned_for(flash: Flash) -> Cpu:
    return evolve(
        cortex_m4.tuned_for(flash),
        name="cortex-m7",
        description="Cortex-M7, scheduled for dual issue",
        # A row at a time leaves no register to load ahead into, which only a stride of 2 makes up for.
        kernels=cortex_m4.kernels(least_row_stride=2),
        microkernels=cortex_m4.microkernels(flash, dual_issue=True),
        scheduler=dual_issue,
        platform=Platform(ARM_GCC, ("-mcpu=cortex-m7", "-mthumb", "-mfloat-abi=hard"), _BOARD, CORE.cycle_model),
        tuned_for=_tuned_for,
    )


CPU = _tuned_for(Flash())
