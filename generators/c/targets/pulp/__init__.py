"""The cores of a PULP cluster: RV32IMC with packed SIMD, post-increment loads and stores, and hardware loops."""

from graphrewrite.generators.c.cpu import Cpu
from graphrewrite.generators.c.microkernels.table import Microkernels
from graphrewrite.generators.c.targets.pulp.dense import dense
from graphrewrite.generators.c.targets.pulp.depthwise import KERNELS
from graphrewrite.generators.c.targets.pulp.streams import add, pool

CPU = Cpu(
    "pulp",
    "A PULP cluster, as on GAP8 and GAP9, with SIMD kernels for CORE-V and Xpulp",
    microkernels=Microkernels(dense=(dense,), pool=(pool,), add=(add,)),
    kernels=KERNELS,
    copy_cost=1,
)
