"""Desktop CPUs. The microkernels are C on a few vector operations, each of which has a twin in plain C."""

from graphrewrite.generators.c.cpu import Cpu, Extension
from graphrewrite.generators.c.kernel import KernelTable
from graphrewrite.generators.c.kernels.nests.winograd import add_winograd
from graphrewrite.generators.c.microkernels.table import Microkernels
from graphrewrite.generators.c.running.platforms import HOST_CC, Platform
from graphrewrite.generators.c.targets.x86_avx2 import conversions, softmax, winograd
from graphrewrite.generators.c.targets.x86_avx2.add import vector_add
from graphrewrite.generators.c.targets.x86_avx2.dense import vector_dense
from graphrewrite.generators.c.targets.x86_avx2.depthwise import vector_depthwise
from graphrewrite.generators.c.targets.x86_avx2.pool import vector_pool
from graphrewrite.ops.conversion import DequantizeParameters, QuantizeParameters
from graphrewrite.ops.softmax import SoftmaxParameters

_KERNELS = KernelTable()
add_winograd(_KERNELS, winograd.convolution, spends_flash=False)
_KERNELS.add(QuantizeParameters, merges=True)(conversions.quantize)
_KERNELS.add(DequantizeParameters, merges=True)(conversions.dequantize)
_KERNELS.add(SoftmaxParameters)(softmax.softmax)

CPU = Cpu(
    "x86-avx2",
    "x86-64 with AVX2 and FMA",
    microkernels=Microkernels(
        dense=(vector_dense,), depthwise=(vector_depthwise,), pool=(vector_pool,), add=(vector_add,)
    ),
    kernels=_KERNELS,
    alignment=16,
    copy_cost=0.1,
    platform=Platform(HOST_CC, ("-mavx2", "-mfma")),
    extension=Extension(
        "avx512",
        ("avx512vl", "avx512vbmi", "avx512vnni"),
        "defined(__GNUC__) && (__GNUC__ >= 9 || defined(__clang__)) && defined(__AVX2__) && defined(__FMA__)",
        "immintrin.h",
    ),
)
