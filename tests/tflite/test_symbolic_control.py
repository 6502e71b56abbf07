"""IF and WHILE keep a symbolic length, rules work in their bodies, and LiteRT agrees at several sizes."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import graphrewrite
from graphrewrite.core.dimensions import symbol
from graphrewrite.core.types import BOOL, INT32
from graphrewrite.generators.tflite.serialize import serialize
from graphrewrite.generators.tflite.writer import to_bytes
from graphrewrite.importers.tflite.model import Model, Operator, Subgraph
from graphrewrite.importers.tflite.parse import parse
from graphrewrite.importers.tflite.reader import from_bytes
from tests.support.onnx import assert_close
from tests.support.tflite_cases import numbers
from tests.tflite.test_loops import Body, tensor

N = symbol("n")


def centred(op, x):
    """Takes the mean over the symbolic axis off x, after two transposes that cancel."""
    turned = op("TRANSPOSE", x, numbers([1, 0]), like=tensor(N, 4))
    back = op("TRANSPOSE", turned, numbers([1, 0]), like=x)
    return op("TANH", op("SUB", back, op("MEAN", back, numbers([1]), like=tensor(4, 1), keep_dims=True)))


def reshaped(op, x):
    """Goes through a flat tensor, and gets its shape back from x."""
    flat = op("NEG", op("RESHAPE", x, numbers([-1]), like=tensor(4 * N)))
    return op("RESHAPE", flat, op("SHAPE", x, like=tensor(2, dtype=INT32), out_type=2), like=x)


def subgraph(step):
    op, x = Body(), tensor(4, N)
    return Subgraph([x], [step(op, x)], op.operators)


def branches():
    op, x, y = Body(), tensor(4, N), tensor(4, N)
    chosen = op("GREATER", op("SUM", x, numbers([0, 1]), like=tensor()), tensor(data=0), like=tensor(dtype=BOOL))
    branch = Operator("IF", [chosen, x], [y], "IfOptions", {"then_subgraph_index": 1, "else_subgraph_index": 2})
    return Model([Subgraph([x], [y], [*op.operators, branch]), subgraph(centred), subgraph(reshaped)])


def loop(gcolumns=False):
    """It takes a step for each column, and may double the columns in each."""

    def carried():
        return [tensor(dtype=INT32), tensor(4, N)]

    test, asked = Body(), carried()
    condition = Subgraph(asked, [test("GREATER", asked[0], numbers(0), like=tensor(dtype=BOOL))], test.operators)
    op, (left, columns) = Body(), carried()
    after = op("CONCATENATION", columns, columns, axis=1) if gcolumns else reshaped(op, centred(op, columns))
    body = Subgraph([left, columns], [op("SUB", left, numbers(1)), after], op.operators)
    main, x, ends = Body(), tensor(4, N), carried()
    count = main("GATHER", main("SHAPE", x, like=tensor(2, dtype=INT32), out_type=2), numbers(1), like=left)
    steps = Operator("WHILE", [count, x], ends, "WhileOptions", {"cond_subgraph_index": 1, "body_subgraph_index": 2})
    return Model([Subgraph([x], ends[1:], [*main.operators, steps]), condition, body])


def run_resized(data, x):
    runtime = Interpreter(model_content=data, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    runtime.resize_tensor_input(index := runtime.get_input_details()[0]["index"], x.shape, strict=True)
    runtime.allocate_tensors()
    runtime.set_tensor(index, x)
    runtime.invoke()
    return [runtime.get_tensor(output["index"]) for output in runtime.get_output_details()]


def samples():
    for columns in (1, 2, 5):
        x = np.random.default_rng(columns).standard_normal((4, columns), np.float32)
        yield from (x, -x)


@pytest.mark.parametrize("make", [branches, loop])
def test_bodies_take_any_size(make):
    source = serialize(make())
    graph = graphrewrite.optimize(from_bytes(source))
    result = to_bytes(graph)
    assert "TRANSPOSE" not in [op.code for each in parse(result).subgraphs for op in each.operators]
    for x in samples():
        assert_close(graphrewrite.run(graph, [x]), run_resized(source, x))
        assert_close(run_resized(result, x), run_resized(source, x))


def test_a_loop_whose_tensor_gcolumns_is_kept():
    source = serialize(loop(gcolumns=True))
    result = to_bytes(graphrewrite.optimize(from_bytes(source)))
    for x in samples():
        assert_close(run_resized(result, x), run_resized(source, x))
