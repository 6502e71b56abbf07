"""Armv6-M cores, such as the RP2040's: eight registers for arithmetic, no long products and no unaligned access."""

from graphrewrite.generators.c.cpu import Cpu
from graphrewrite.generators.c.kernels.general.hybrid import summing_hybrids_in_integers
from graphrewrite.generators.c.microkernels.table import Microkernels
from graphrewrite.generators.c.running.platforms import ARM_GCC, MPS2_AN386, Platform
from graphrewrite.generators.c.targets.cortex_m0plus.dense import paired_dense
from graphrewrite.generators.c.targets.cortex_m0plus.depthwise import spanning_depthwise
from graphrewrite.generators.c.targets.cortex_m0plus.timings import CYCLES

CPU = Cpu(
    "cortex-m0plus",
    "Cortex-M0+, M0 and M23, such as the RP2040",
    microkernels=Microkernels(dense=(paired_dense,), depthwise=(spanning_depthwise,)),
    copy_cost=1.5,
    kernels=summing_hybrids_in_integers(),
    platform=Platform(ARM_GCC, ("-mcpu=cortex-m0plus", "-mthumb"), MPS2_AN386, CYCLES),
)
