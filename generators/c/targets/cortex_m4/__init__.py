"""Arm cores with the DSP extension. The integer microkernels are assembly on SMLAD, which does two 16-bit MACs."""

from functools import partial

from graphrewrite.generators.c.cpu import Cpu
from graphrewrite.generators.c.flash import STM32L4, Flash
from graphrewrite.generators.c.kernel import KernelTable
from graphrewrite.generators.c.kernels.general.bilinear import bilinear
from graphrewrite.generators.c.kernels.general.hybrid import summing_hybrids_in_integers
from graphrewrite.generators.c.kernels.nests.winograd import add_winograd
from graphrewrite.generators.c.microkernels.table import Microkernels
from graphrewrite.generators.c.running.platforms import ARM_GCC, MPS2_AN386, Platform
from graphrewrite.generators.c.targets.cortex_m4.add import linear_add
from graphrewrite.generators.c.targets.cortex_m4.dense import dual_mac_dense, float_dense
from graphrewrite.generators.c.targets.cortex_m4.depthwise import sliding_depthwise
from graphrewrite.generators.c.targets.cortex_m4.depthwise_column import column_depthwise
from graphrewrite.generators.c.targets.cortex_m4.depthwise_rows import depthwise_rows
from graphrewrite.generators.c.targets.cortex_m4.multiply import packed_multiply
from graphrewrite.generators.c.targets.cortex_m4.parts import dual_mac_partial
from graphrewrite.generators.c.targets.cortex_m4.planes import planar_convolution
from graphrewrite.generators.c.targets.cortex_m4.pool import packed_pool
from graphrewrite.generators.c.targets.cortex_m4.resize import paired_row
from graphrewrite.generators.c.targets.cortex_m4.timings import CYCLES
from graphrewrite.generators.c.targets.cortex_m4.winograd import winograd_convolution
from graphrewrite.ops.convolution import ConvParameters
from graphrewrite.ops.resize import ResizeParameters


def kernels(least_row_stride: int = 1) -> KernelTable:
    """Depthwise layers go a row at a time only if their stride is at least `least_row_stride`."""
    table = summing_hybrids_in_integers()
    table.add(ConvParameters, fused=True)(partial(depthwise_rows, least_stride=least_row_stride))
    table.add(ResizeParameters)(partial(bilinear, tuned=paired_row))
    add_winograd(table, winograd_convolution, spends_flash=True)
    table.add(ConvParameters, fused=True)(planar_convolution)
    return table


def microkernels(flash: Flash, dual_issue: bool = False) -> Microkernels:
    """With `dual_issue`, as on the M7, SMLALD is slower than SMLAD, and VFMA is no slower than its parts."""
    return Microkernels(
        dense=tuple(partial(make, flash, dual_issue=dual_issue) for make in (dual_mac_dense, float_dense)),
        depthwise=(partial(column_depthwise, flash), partial(sliding_depthwise, flash)),
        pool=(packed_pool,),
        partial=(dual_mac_partial,),
        add=(linear_add,),
        multiply=(packed_multiply,),
        bare_sums=True,
    )


def tuned_for(flash: Flash) -> Cpu:
    return Cpu(
        "cortex-m4",
        "Cortex-M4, with the DSP extension",
        microkernels=microkernels(flash),
        kernels=kernels(),
        flash=flash,
        platform=Platform(ARM_GCC, ("-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard"), MPS2_AN386, CYCLES),
        tuned_for=tuned_for,
    )


CPU = tuned_for(STM32L4)
