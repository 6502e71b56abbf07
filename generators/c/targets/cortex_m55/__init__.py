"""Arm cores with Helium. The microkernels are assembly, so they are the same with any compiler and at any -O."""

from graphrewrite.generators.c.cpu import Cpu
from graphrewrite.generators.c.microkernels.table import Microkernels
from graphrewrite.generators.c.running.platforms import ARM_GCC, MPS3_AN547, Platform
from graphrewrite.generators.c.targets.cortex_m55.arithmetic import vector_add, vector_multiply
from graphrewrite.generators.c.targets.cortex_m55.dense import dot_product_dense
from graphrewrite.generators.c.targets.cortex_m55.dense_float import float_dense
from graphrewrite.generators.c.targets.cortex_m55.dense_long import long_dense
from graphrewrite.generators.c.targets.cortex_m55.depthwise import vector_depthwise
from graphrewrite.generators.c.targets.cortex_m55.kernels import KERNELS
from graphrewrite.generators.c.targets.cortex_m55.parts import vector_partial
from graphrewrite.generators.c.targets.cortex_m55.pool import vector_pool
from graphrewrite.generators.c.targets.cortex_m55.timings import CORE, scheduled

CPU = Cpu(
    "cortex-m55",
    "Cortex-M55, with Helium",
    microkernels=Microkernels(
        dense=(dot_product_dense, float_dense, long_dense),
        depthwise=(vector_depthwise,),
        partial=(vector_partial,),
        pool=(vector_pool,),
        add=(vector_add,),
        multiply=(vector_multiply,),
    ),
    kernels=KERNELS,
    scheduler=scheduled,
    platform=Platform(ARM_GCC, ("-mcpu=cortex-m55", "-mthumb", "-mfloat-abi=hard"), MPS3_AN547, CORE.cycle_model),
)
