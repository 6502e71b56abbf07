"""The builtin operators on complex numbers."""

from graphrewrite.core.errors import check
from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.types import FLOAT32
from graphrewrite.importers.tflite.layer import OperatorView, integers
from graphrewrite.importers.tflite.table import reads
from graphrewrite.ops.binary import mul
from graphrewrite.ops.fourier import COMPLEX64, AsComplexParameters, AsPairsParameters, fft, part, resized, rfft
from graphrewrite.ops.movement import transpose
from graphrewrite.ops.reduction import ReduceSumParameters
from graphrewrite.ops.unary import SqrtParameters


@reads("RFFT2D")
def read_real_fft(layer: OperatorView, x: Value, lengths: Value) -> Value:
    rows, columns = integers(lengths, "lengths", 2)
    check(x.dtype is FLOAT32 and x.rank >= 2 and x.size and rows > 0, f"{x.type} has no transform of {rows} rows")
    spectra = rfft(resized(x, -2, rows), columns)
    if rows > 1:
        perm = (*range(x.rank - 2), x.rank - 1, x.rank - 2, x.rank)
        spectra = transpose(fft(transpose(spectra, perm), rows), perm)
    return layer.as_one([x, lengths], AsComplexParameters()(spectra))


@reads("REAL", "IMAG", "COMPLEX_ABS")
def read_part(layer: OperatorView, z: Value) -> Value:
    require(z.dtype is COMPLEX64, f"it is on {z.dtype}")
    pairs, code = AsPairsParameters()(z), layer.operator.code
    if code == "COMPLEX_ABS":
        return layer.as_one([z], SqrtParameters()(ReduceSumParameters((z.rank,), keep_dims=False)(mul(pairs, pairs))))
    return layer.as_one([z], part(pairs, int(code == "IMAG")))
