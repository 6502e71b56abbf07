"""32-bit RISC-V with multiplication. Its 28 free registers hold larger tiles than `generic` asks for."""

from functools import partial

from graphrewrite.generators.c.cpu import Cpu
from graphrewrite.generators.c.kernels.general.hybrid import summing_hybrids_in_integers
from graphrewrite.generators.c.microkernels.portable import portable_depthwise
from graphrewrite.generators.c.microkernels.table import Microkernels
from graphrewrite.generators.c.running.platforms import RISCV_GCC, RISCV_VIRT, Platform
from graphrewrite.generators.c.targets.rv32imc.dense import paired_dense

_FLAGS = ("-march=rv32imc", "-mabi=ilp32", "-mcmodel=medany", "--specs=picolibc.specs")

CPU = Cpu(
    "rv32imc",
    "32-bit RISC-V with the M and C extensions",
    microkernels=Microkernels(dense=(paired_dense,), depthwise=(partial(portable_depthwise, most_pixels=8),)),
    copy_cost=1,
    kernels=summing_hybrids_in_integers(),
    platform=Platform(RISCV_GCC, _FLAGS, RISCV_VIRT),
)
