"""Attention and rotary embeddings. Opsets before 23 get their decompositions."""

import numpy as np

from graphrewrite.core.node import Value
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import FLOAT16, FLOAT32, Shape
from graphrewrite.generators.onnx.table import Context, Written, call, writes
from graphrewrite.importers.onnx.tensors import CODES
from graphrewrite.ops.attention import AttentionParameters, RotaryEmbeddingParameters
from graphrewrite.ops.binary import mul
from graphrewrite.ops.movement import ExpandParameters, ReshapeParameters

_ALMOST_ONE = {dtype: constant(1 - np.finfo(dtype.numpy).epsneg, dtype) for dtype in (FLOAT16, FLOAT32)}
"""One value for all layers, so that they share their mask's product with it."""


def _spread(x: Value, shape: Shape) -> Value:
    return x if x.shape == shape else ExpandParameters(shape)(x)


@writes(AttentionParameters)
def attention(
    context: Context, node: AttentionParameters, queries: Value, keys: Value, values: Value, mask: Value | None = None
) -> Written:
    # A scale of 0 means the default, and the standard takes the root of any other.
    if queries.dtype not in _ALMOST_ONE or node.scale <= 0:
        return None
    if mask:
        # ONNX Runtime gives zeros for a row that the lowest float masks throughout, where the formula gives a mean.
        mask = _spread(mul(mask, _ALMOST_ONE[mask.dtype]), (*mask.shape[:-2], queries.shape[-2], keys.shape[-2]))
    heads = {"q_num_heads": node.heads, "kv_num_heads": node.heads}
    precision = CODES[FLOAT32] if queries.dtype is FLOAT16 else None
    return call("Attention", queries, keys, values, mask, scale=float(node.scale), softmax_precision=precision, **heads)


@writes(RotaryEmbeddingParameters)
def rotary_embedding(context: Context, node: RotaryEmbeddingParameters, x: Value, *angles: Value) -> Written:
    batch, _, steps, width = x.shape
    rows = [ReshapeParameters((each.shape[0], *each.shape[2:]))(each) for each in angles]
    caches = [_spread(each, (batch, steps, width // 2)) for each in rows]
    return call("RotaryEmbedding", x, *caches, interleaved=int(node.interleaved) or None)
