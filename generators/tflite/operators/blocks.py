"""Operators that move blocks of pixels into channels, and back."""

from graphrewrite.core.node import Value
from graphrewrite.core.types import FLOAT32, INT8, Layout, TensorType
from graphrewrite.importers.tflite.spelling import emit
from graphrewrite.importers.tflite.table import writes
from graphrewrite.ops.blocks import BlockShuffle, DepthToSpaceParameters, SpaceToDepthParameters


@writes(DepthToSpaceParameters, SpaceToDepthParameters)
def write_shuffle(node: BlockShuffle, y: TensorType, x: Value) -> Value:
    if node.layout is Layout.NCHW or node.channels_outermost or x.dtype not in (FLOAT32, INT8):
        return node.spelled_out(x)
    code = "DEPTH_TO_SPACE" if isinstance(node, DepthToSpaceParameters) else "SPACE_TO_DEPTH"
    return emit(code, y, x, block_size=node.block)
