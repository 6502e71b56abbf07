"""Which operators an affine commutes with, and how it looks on their other side."""

import numpy as np

from graphrewrite.core.chains import Link
from graphrewrite.core.matcher import require
from graphrewrite.core.node import Parameters
from graphrewrite.matchers.analysis.affine import Affine
from graphrewrite.matchers.building import raised
from graphrewrite.ops.arithmetic import Arithmetic, Unary
from graphrewrite.ops.axes import inverse
from graphrewrite.ops.linear import MatMulParameters
from graphrewrite.ops.movement import Rearrangement, ReshapeParameters, TransposeParameters
from graphrewrite.ops.pooling import Pool
from graphrewrite.ops.reduction import Reduction

CROSSABLE = (Rearrangement, Pool, Reduction, Unary)
"""The traits of operators that an affine may commute with. `check_commutes` asks the operator itself."""


def check_commutes(f: Affine, node: Parameters) -> None:
    """Declines unless node(f(x)) = f(node(x)), given that f is the same for all the elements that the node mixes."""
    if isinstance(node, Arithmetic):
        require(node.qtype is None and node.dtype is None, f"{node} changes the type")
    require(node.homogeneous, f"no scale crosses {node}")
    require(node.passes_offset or not isinstance(node, Reduction), f"{node} might overflow without the scale")
    require(not f.shifts or node.passes_offset, f"an offset doesn't cross {node}")
    require(node.odd or (f.scale > 0).all(), f"only a positive scale crosses {node}")


def pulled_back(f: Affine, link: Link) -> Affine:
    """The affine that does before a node what f does after it."""
    node, x = link.node, link.x
    if isinstance(node, MatMulParameters):
        require(node.qtype is None and node.dtype is None, f"{node} changes the type")
        require(not f.shifts and x.dtype is link.operands[1].dtype, "only a scale goes into one factor of a product")
        require(x is not link.operands[1], "the other factor needs the same value unscaled")
    else:
        check_commutes(f, node)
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
