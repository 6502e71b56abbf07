"""What a file tells of a tensor's type by the way in which it uses it."""

from collections.abc import Mapping

from onnx import GraphProto, TypeProto

from graphrewrite.importers.onnx.tensors import is_fixed

_KEEP_THE_TYPE = {
    *("Identity", "Abs", "Neg", "Sqrt", "Exp", "Log", "Erf", "Clip", "Softmax", "LogSoftmax", "LayerNormalization"),
    *("Relu", "LeakyRelu", "Elu", "Gelu", "Sigmoid", "Tanh", "HardSigmoid", "HardSwish", "BatchNormalization"),
}


def stated_types(graph: GraphProto) -> Mapping[str, TypeProto]:
    """The types that it states, and those that follow backwards from them for the results of unknown operators.

    Stated lengths may be those of one example run. If an input is symbolic, only the rank is passed on.
    """
    types = {entry.name: entry.type for entry in (*graph.value_info, *graph.output)}
    if not any(node.domain for node in graph.node):
        return types
    trusted = all(is_fixed(d) for entry in graph.input for d in entry.type.tensor_type.shape.dim)
    for node in reversed(graph.node):
        if node.domain or not (node.input and node.output) or node.input[0] in types or node.output[0] not in types:
            continue
        result = types[node.output[0]].tensor_type
        axes = list(range(len(result.shape.dim)))
        if node.op_type == "Transpose":
            perm = next((list(a.ints) for a in node.attribute if a.name == "perm"), axes[::-1])
            axes = [perm.index(axis) for axis in axes] if sorted(perm) == axes else []
        if axes and node.op_type in ("Transpose", *_KEEP_THE_TYPE):
            operand = types[node.input[0]] = TypeProto()
            operand.tensor_type.elem_type = result.elem_type
            for dimension in (result.shape.dim[axis] for axis in axes):
                operand.tensor_type.shape.dim.add(
                    dim_value=dimension.dim_value if trusted and is_fixed(dimension) else None
                )
    return types
