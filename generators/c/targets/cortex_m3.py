"""The Cortex-M3: the M4's pipeline with no DSP extension and a slower multiplier. It runs the portable kernels."""

import re
from collections.abc import Sequence

from attrs import evolve

from graphrewrite.generators.c.cpu import Cpu
from graphrewrite.generators.c.kernels.general.hybrid import summing_hybrids_in_integers
from graphrewrite.generators.c.running.cycles import Instruction
from graphrewrite.generators.c.running.platforms import ARM_GCC, MPS2_AN386, Platform
from graphrewrite.generators.c.targets.cortex_m4.timings import CYCLES

_SLOWER = ((re.compile(r"ml[as]"), 1), (re.compile(r"[su]mull"), 3), (re.compile(r"[su]mlal"), 4))
"""How many more cycles than on the M4. A long product ends early on small numbers, so this is its mean."""


def _block_cycles(block: Sequence[Instruction]) -> float:
    return CYCLES.block(block) + sum(
        more for each in block for pattern, more in _SLOWER if pattern.match(each.mnemonic)
    )


CPU = Cpu(
    "cortex-m3",
    "Cortex-M3, and M33 without the DSP extension",
    kernels=summing_hybrids_in_integers(),
    platform=Platform(ARM_GCC, ("-mcpu=cortex-m3", "-mthumb"), MPS2_AN386, evolve(CYCLES, block=_block_cycles)),
)
