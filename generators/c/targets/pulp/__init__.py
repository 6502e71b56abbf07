"""The cores of a PULP cluster: RV32IMC with packed SIMD, post-increment loads and stores, and hardware loops."""

from graphrewrite.core.node import Parameters
from graphrewrite.generators.c.cpu import Cpu
from graphrewrite.generators.c.kernel import KernelTable
from graphrewrite.generators.c.microkernels.table import Microkernels
from graphrewrite.generators.c.targets.pulp.dense import dense
from graphrewrite.generators.c.targets.pulp.depthwise import depthwise
from graphrewrite.generators.c.targets.pulp.products import product
from graphrewrite.generators.c.targets.pulp.streams import add, pool
from graphrewrite.generators.c.targets.pulp.timings import retimed
from graphrewrite.ops.convolution import ConvParameters
from graphrewrite.ops.linear import FullyConnectedParameters, MatMulParameters

_KERNELS = KernelTable()
_KERNELS.add(ConvParameters, fused=True, takes=lambda op, qrec: False)(depthwise)
_KERNELS.add(MatMulParameters, FullyConnectedParameters, takes=lambda op, qrec: False)(product)
_KERNELS.add(Parameters, fused=True, priority=-1, takes=lambda op, qrec: False)(retimed)

CPU = Cpu(
    "pulp",
    microkernels=Microkernels(dense=(dense,), pool=(pool,), add=(add,)),
    kernels=_KERNELS,
)
