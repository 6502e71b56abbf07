"""A long ONNX model of ten nodes a block, for which two a block and two transposes are enough."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper


def residual_chain(blocks, channels=8):
    random, nodes, constants = np.random.default_rng(0), [], []

    def constant(array):
        constants.append(numpy_helper.from_array(array, f"c{len(constants)}"))
        return constants[-1].name

    def vector(low, high):
        return constant(random.uniform(low, high, channels).astype(np.float32))

    def node(op_type, *inputs, **attributes):
        nodes.append(helper.make_node(op_type, inputs, [f"t{len(nodes)}"], f"n{len(nodes)}", **attributes))
        return nodes[-1].output[0]

    x = "x"
    for _ in range(blocks):
        filters = random.standard_normal((channels, channels, 3, 3), np.float32) / (9 * channels)
        y = node("Conv", node("Transpose", x, perm=[0, 3, 1, 2]), constant(filters), pads=[1, 1, 1, 1])
        y = node("BatchNormalization", y, vector(0.5, 1.5), vector(-1, 1), vector(-1, 1), vector(0.5, 1.5))
        y = node("Add", node("Mul", node("Transpose", y, perm=[0, 2, 3, 1]), vector(0.5, 1.5)), vector(-1, 1))
        y = node("Slice", y, *(constant(np.array([bound], np.int64)) for bound in (0, 2**31, 1)))
        x = node("Tanh", node("Add", node("Identity", y), x))
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 6, 6, channels])] for name in ("x", x)]
    graph = helper.make_graph(nodes, "residual chain", *ends, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
