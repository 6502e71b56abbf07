"""TensorFlow Lite Micro's signal operators, other than its transforms and its filter bank."""

from typing import Any

from graphrewrite.generators.c.kernel import Kernel, Layer, kernel
from graphrewrite.generators.c.kernels.general.routine import routine
from graphrewrite.generators.c.kernels.signals.transforms import SOURCES
from graphrewrite.ops import micro_signals as ops


def _by_rows(layer: Layer[Any], template: str, names: str, cost: int, **tables: Any) -> Kernel:
    """`names` are those of its operands and results, and `cost` is in instructions for each element."""
    x = layer.inputs[0]
    sizes = {"rows": x.size // x.shape[-1], "width": x.shape[-1], "ln_2": ops.LN_2}
    offered = dict(zip(names.split(), (*layer.inputs, *layer.outputs), strict=True)) | tables
    return routine(layer, SOURCES.render(f"{template}.c.j2", op=layer.op, **sizes), offered, cost=cost * x.size)


@kernel(ops.AutoScaleParameters)
def auto_scale(layer: Layer[ops.AutoScaleParameters]) -> Kernel:
    return _by_rows(layer, "auto_scale", "x y bits", 14)


@kernel(ops.RoundedRootParameters)
def rounded_root(layer: Layer[ops.RoundedRootParameters]) -> Kernel:
    return _by_rows(layer, "rounded_root", "x bits y", 200)


@kernel(ops.NoiseReductionParameters)
def noise_reduction(layer: Layer[ops.NoiseReductionParameters]) -> Kernel:
    return _by_rows(layer, "noise_reduction", "x before y estimates after", 30)


@kernel(ops.GainControlParameters)
def gain_control(layer: Layer[ops.GainControlParameters]) -> Kernel:
    return _by_rows(layer, "gain_control", "x noise y", 40, gains=layer.op.gains)


@kernel(ops.ScaledLogParameters)
def scaled_log(layer: Layer[ops.ScaledLogParameters]) -> Kernel:
    return _by_rows(layer, "scaled_log", "x y", 35, bows=ops.log_bows())
