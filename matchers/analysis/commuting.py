"""Which operators an affine commutes with, and how it looks on their other side."""

import numpy as np

from graphrewrite.core.chains import Link
from graphrewrite.core.matcher import require
from graphrewrite.core.node import Parameters
from graphrewrite.matchers.analysis.affine import Affine
from graphrewrite.matchers.analysis.padding import check_windows_hold_data
from graphrewrite.matchers.building import raised
from graphrewrite.ops.arithmetic import Arithmetic, Unary
from graphrewrite.ops.axes import inverse
from graphrewrite.ops.linear import MatMulParameters
from graphrewrite.ops.movement import Rearrangement, ReshapeParameters, TransposeParameters
from graphrewrite.ops.pooling import AveragePoolParameters, Pool
from graphrewrite.ops.reduction import ReduceMeanParameters, Reduction

CROSSABLE = (Rearrangement, Pool, Reduction, Unary)
"""The traits of operators that an affine may commute with. `check_commutes` asks the operator itself."""


def check_commutes(f: Affine, node: Parameters) -> None:
    """Declines unless node(f(x)) = f(node(x)), given that f is the same for all the elements that the node mixes."""
    if isinstance(node, Arithmetic):
        require(node.qtype is None and node.dtype is None, f"{node} changes the type")
    if isinstance(node, CROSSABLE):
        require(node.homogeneous, f"no scale crosses {node}")
    if isinstance(node, Reduction):
        require(node.selects or isinstance(node, ReduceMeanParameters), f"{node} might overflow without the scale")
    if isinstance(node, Unary):
        require(not f.shifts, f"an offset doesn't cross {node}")
    if isinstance(node, Unary) or (node.selects and not isinstance(node, Rearrangement)):
        require((f.scale > 0).all(), f"only a positive scale crosses {node}")
    if isinstance(node, AveragePoolParameters) and f.shifts and node.padded:
        check_windows_hold_data(node)
        require(not any(map(any, node.counted_pads or ())), "the padding would take on the offset")


def pulled_back(f: Affine, link: Link) -> Affine:
    """The affine that does before a node what f does after it."""
    node, x = link.node, link.x
    check_commutes(f, node)
    if isinstance(node, MatMulParameters):
        require(not f.shifts and x.dtype is link.operands[1].dtype, "only a scale goes into one factor of a product")
        require(x is not link.operands[1], "the other factor needs the same value unscaled")
    if f.is_scalar:
        return f.each(np.asarray)
    if isinstance(node, TransposeParameters):
        return f.each(lambda part: part.reshape(raised(part.shape, x.rank)).transpose(inverse(node.perm)))
    if isinstance(node, ReshapeParameters):
        return f.each(lambda part: np.broadcast_to(part, node.shape).reshape(x.shape))
    if isinstance(node, Pool):
        spatial = {length for part in (f.scale, f.offset) for length in node.spatial(raised(part.shape, x.rank))}
        require(spatial == {1}, "the coefficients vary within a channel")
    else:
        require(isinstance(node, Unary) or node.attributes.get("keep_dims"), f"only a scalar affine crosses {node}")
    return f
