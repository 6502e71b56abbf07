"""Finds the way in which one layer is written."""

from collections.abc import Sequence

import numpy as np

from graphrewrite.core.dimensions import Undecided
from graphrewrite.core.errors import RequestError
from graphrewrite.core.node import Parameters, Value, qrec_of
from graphrewrite.core.registry import import_submodules
from graphrewrite.core.terminals import InputParameters
from graphrewrite.core.types import FLOAT32, FLOAT64, INT64, DType, Layout, QRec
from graphrewrite.generators.onnx.table import (
    Call,
    Context,
    Dialect,
    Input,
    Verbatim,
    Written,
    between_transposes,
    handlers_of,
)
from graphrewrite.importers.onnx.schemas import misfit, schema_of
from graphrewrite.ops.accumulation import Accumulating, with_scale_of_sums
from graphrewrite.ops.arithmetic import Arithmetic
from graphrewrite.ops.binary import WhereParameters
from graphrewrite.ops.conversion import dequantize, in_dtype, quantize
from graphrewrite.ops.spelling import spell_out
from graphrewrite.ops.window import Window

import_submodules("graphrewrite.generators.onnx.operators")


def translate(context: Context, node: Parameters, operands: Sequence[Value]) -> Call | Verbatim | Sequence[Value]:
    """Its own handler's nodes if the opset has them for these types, and else the same work in another form."""
    quantized = any(value.type.qtype for value in (*operands, *context.results))
    if isinstance(node, Window) and node.layout is Layout.NHWC:
        perm = Layout.NHWC.perm_to(Layout.NCHW, context.result.rank)
        return between_transposes(context, node, perm, *operands) or ()
    if isinstance(node, Arithmetic) and node.dtype and not quantized:
        return [node.but(dtype=None)(*(in_dtype(value, node.dtype) for value in operands))]
    wrong_types, undecided = False, None
    for handler in handlers_of(node, quantized):
        try:
            written: Written = handler(context, node, *operands)
        except Undecided as error:
            undecided = error
            continue
        if isinstance(written, Call) and not written.domain:
            if schema_of("", written.op_type, context.opset) is None:
                continue
            if misfit(written.op_type, context.opset, tuple([_dtype(each, context) for each in written.inputs])):
                wrong_types = True
                continue
        if written is not None:
            return [written] if isinstance(written, Value) else written
    if quantized:
        return _through_reals(node, operands, context.results)
    if wrong_types and not all(value.dtype is FLOAT32 for value in operands):
        return _through_floats(node, operands, context.results)
    if results := spell_out(node, operands):
        return results
    raise undecided or RequestError(f"ONNX opset {context.opset} has no operator for this {node.kind}")


def is_one_node(dialect: Dialect, node: Parameters, qrec: QRec) -> bool:
    """Whether it is written without being spelled out. Quantization doesn't count against it."""
    if qrec.quantized or not node.evaluable:
        return True
    operands, results = ([InputParameters(tensor)() for tensor in side] for side in (qrec.inputs, qrec.outputs))
    try:
        return isinstance(translate(Context(dialect, results), node, operands), Call | Verbatim)
    except (RequestError, Undecided):
        return False


def _dtype(given: Input, context: Context) -> DType | None:
    if given is None:
        return None
    if isinstance(given, np.ndarray):
        return INT64 if given.dtype == object else DType.of(given.dtype)
    return context.dialect.stored(given.dtype)


def _through_reals(node: Parameters, operands: Sequence[Value], results: Sequence[Value]) -> Sequence[Value]:
    """The float operator between DequantizeLinear and QuantizeLinear."""
    if isinstance(node, Accumulating) and node.has_integer_form(qrec := qrec_of(operands, results)):
        operands = [*operands[:2], *(with_scale_of_sums(bias, qrec.in_q(0), qrec.in_q(1)) for bias in operands[2:])]
    node = node.but(**{name: None for name in ("qtype", "fixed_point") if name in node.attributes})
    reals = node.apply(*(dequantize(value) if value.qtype else value for value in operands))
    return [quantize(real, old.qtype) if old.qtype else real for real, old in zip(reals, results, strict=True)]


def _through_floats(node: Parameters, operands: Sequence[Value], results: Sequence[Value]) -> Sequence[Value]:
    """For element types that the ONNX operator doesn't take."""
    narrow = isinstance(node, Window) or all(value.dtype.bits <= 16 for value in operands)
    wide = FLOAT32 if narrow or any(value.dtype.is_float for value in operands) else FLOAT64
    kept = isinstance(node, WhereParameters)
    widened = [*operands[:kept], *(in_dtype(value, wide) for value in operands[kept:])]
    if widened == list(operands):
        raise RequestError(f"ONNX has no {node.kind} on {', '.join(str(value.dtype) for value in operands)}")
    floats = node.apply(*widened)
    return [in_dtype(new, old.dtype) for new, old in zip(floats, results, strict=True)]
