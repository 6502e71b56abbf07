"""Spectrograms, and the banded matrices that filter banks are."""

from typing import Any

import numpy as np
from attrs import evolve

from graphrewrite.core.matcher import require
from graphrewrite.core.node import qrec_of
from graphrewrite.core.types import FLOAT32, INT16, Array, DType, QRec
from graphrewrite.generators.c.kernel import Kernel, Layer, kernel
from graphrewrite.generators.c.kernels.general.matrices import Workspace
from graphrewrite.generators.c.kernels.general.routine import function, routine
from graphrewrite.generators.c.kernels.general.scalars import stored
from graphrewrite.generators.c.kernels.signals.terms import Listing, WordListing
from graphrewrite.generators.c.kernels.signals.transforms import SOURCES, forward, has_float_kernel, over_frames
from graphrewrite.generators.c.source import c_type
from graphrewrite.ops.linear import FullyConnectedParameters
from graphrewrite.ops.micro_signals import FilterBankParameters
from graphrewrite.ops.spectrogram import Bands, SpectrogramParameters, log_table, root_table

SOURCES.environment.globals.update(stored=stored)
_DENSEST = 1 / 8
"""A matrix whose bands hold a larger share of it is faster on the dense microkernels."""
_COST_OF_A_WEIGHT, _COST_OF_A_BAND = 9, 70


def _band_tables(matrix: Array | None) -> dict[str, Any]:
    if matrix is None:
        return {}
    bands = Bands.of(matrix)
    index = DType.holding(0, matrix.shape[1]).numpy
    weights = bands.weights if bands.weights.size else np.zeros(1, matrix.dtype)
    return {"starts": bands.starts.astype(index), "widths": bands.widths.astype(index), "weights": weights}


def _has_kernel(op: SpectrogramParameters, qrec: QRec) -> bool:
    return has_float_kernel(op, qrec) or op.has_integer_form(qrec)


@kernel(SpectrogramParameters, takes=_has_kernel)
def spectrogram(layer: Layer[SpectrogramParameters]) -> Kernel:
    op, (y,), qrec, workspace = layer.op, layer.outputs, qrec_of(layer.inputs, layer.outputs), Workspace()
    require(_has_kernel(op, qrec), "it has no FFT of this length and type")
    fixed = op.fixed_point(qrec) if qrec.quantized else None
    numbers, sample, level = (WordListing(), INT16, "uint64_t") if fixed else (Listing(), FLOAT32, "float")
    values = {"op": op, "fixed": fixed, "level": level}
    body = SOURCES.render("level.c.j2", roots=root_table(), **values)
    parameters = [f"{numbers.element} re", f"{numbers.element} im"]
    level_of = function("level", parameters, body, returns=f"{'' if op.magnitudes else 'ALWAYS_INLINE '}{level}")
    result = {"level": level_of.name, "needs": [level_of]}
    transform = forward(numbers, workspace, op.length, (fixed or op).window, sample.numpy, "spare", **result)
    filters = fixed.filters if fixed else None if op.filters is None else op.filters.astype(np.float32)
    body = SOURCES.render(
        "spectrogram.c.j2", y=y, result=c_type(y.dtype.numpy), weight_type="uint16_t" if fixed else "float", **values
    )
    tables = _band_tables(filters) | ({"logarithms": log_table()} if fixed else {})
    parameters = [f"const {numbers.element} *restrict spare", f"{c_type(y.dtype.numpy)} *restrict y"]
    parameters += [f"const {c_type(table.dtype)} *{name}" for name, table in tables.items()]
    bands = function("bands", parameters, body, returns="NOINLINE void")
    transform = transform.followed_by(bands, ["spare", "y"], tables)
    finishing = _COST_OF_A_BAND * y.shape[-1] + _COST_OF_A_WEIGHT * np.size(tables.get("weights", ()))
    return over_frames(layer, workspace, evolve(transform, cost=transform.cost + finishing), y.shape[1], op.hop)


def _banded(layer: Layer[Any], matrix: Array, total: str, **offered: Any) -> Kernel:
    x, (y,), tables = layer.inputs[0], layer.outputs, _band_tables(matrix)
    rows = y.size // len(matrix)
    types = {"element": c_type(x.dtype.numpy), "weight_type": c_type(matrix.dtype)}
    body = SOURCES.render("banded.c.j2", rows=rows, shape=matrix.shape, total=total, biased="bias" in offered, **types)
    cost = rows * tables["weights"].size * _COST_OF_A_WEIGHT
    return routine(layer, body, {"x": x, "y": y, **tables, **offered}, cost=cost)


@kernel(FullyConnectedParameters, priority=1)
def banded_product(layer: Layer[FullyConnectedParameters]) -> Kernel:
    x, weights, *bias = layer.inputs
    require(x.dtype is weights.dtype is FLOAT32 and weights.data is not None, "it has no constant float weights")
    require(not (layer.tiled or layer.partial or layer.shared or layer.tied), "its weights are tiled or shared")
    most = _DENSEST * weights.size
    require(np.count_nonzero(weights.array) < most and Bands.of(weights.array).weights.size < most, "it is not banded")
    return _banded(layer, weights.array, "float", **dict(zip(["bias"], bias, strict=False)))


@kernel(FilterBankParameters)
def filter_bank(layer: Layer[FilterBankParameters]) -> Kernel:
    filters = layer.op.filters
    return _banded(layer, filters.astype(DType.holding(int(filters.min()), int(filters.max())).numpy), "uint64_t")
