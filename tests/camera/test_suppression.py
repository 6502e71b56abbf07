"""Non-maximum suppression with a result of a fixed size."""

import json

import numpy as np
import pytest

import graphrewrite
from graphrewrite.cli import main
from graphrewrite.core.builder import Builder
from graphrewrite.core.errors import RequestError
from graphrewrite.core.types import FLOAT32, INT8, INT32, QType, TensorType
from graphrewrite.generators.tflite.serialize import serialize
from graphrewrite.importers.onnx.reader import from_model
from graphrewrite.importers.tflite.model import Model, Operator, Subgraph, Tensor
from graphrewrite.importers.tflite.reader import from_bytes
from graphrewrite.matchers.transforms.detection import append_nms, bound_detections
from graphrewrite.quantization.error import output_sqnr
from graphrewrite.quantization.quantize import quantize
from tests.support.c import assert_matches_executor
from tests.support.onnx import op_types, parsed, run_onnx, written
from tests.support.tflite import assert_executor_matches, run_litert

RANDOM = np.random.default_rng(0)


def uniform(*shape):
    return RANDOM.uniform(size=shape).astype(np.float32)


def onnx_model(operands="k, iou, least", centres=0, last="y = Gather<axis = 1>(b, picked)"):
    text = f"""(float[2, 30, 4] b, float[2, 3, 30] s) => (int64[n, 3] rows, float[?, ?, ?] y) {{
        [nms] rows = NonMaxSuppression<center_point_box = {centres}>(b, s, {operands})
        column = Gather<axis = 1>(rows, two)  picked = Squeeze(column, one)  {last} }}"""
    return parsed(text, k=[12], all=[2**63 - 1], iou=np.float32([0.3]), least=np.float32([0.5]), two=[2], one=[1])


@pytest.mark.parametrize(("operands", "centres"), [("k, iou, least", 0), ("all, iou", 1), ("k, , least", 0)])
def test_onnx(operands, centres):
    model, sample = onnx_model(operands, centres), [uniform(2, 30, 4), uniform(2, 3, 30).round(1)]
    graph, expected = from_model(model), run_onnx(model, sample)
    for target in (None, "generic"):
        rows, boxes, count = graphrewrite.run(graph, sample, target=target)
        np.testing.assert_array_equal(rows[:count], expected[0])
        np.testing.assert_array_equal(boxes[:, :count], expected[1])
        assert set(rows[count:].flat) == {-1}
    kept = written(graphrewrite.optimize(graph))
    assert "NonMaxSuppression" in op_types(kept)
    np.testing.assert_equal(run_onnx(kept, sample), expected)
    assert bound_detections(graph, per_class=2).outputs[0].shape == (12, 3)


@pytest.mark.parametrize(
    "last",
    [
        "g = Gather<axis = 1>(b, picked)  y = ReduceSum(g, one)",
        "n = Shape(picked)  f = Cast<to = 1>(n)  y = Mul(b, f)",
    ],
)
def test_spare_rows_never_reach_a_result(last):
    model = onnx_model(last=last)
    with pytest.raises(RequestError, match=r"depends on how many boxes 'nms' keeps.*--outputs rows"):
        bound_detections(from_model(model))


@pytest.mark.parametrize("version", [4, 5])
def test_tflite(version):
    def tensor(name, shape, dtype=FLOAT32, data=None):
        return Tensor(name, TensorType(shape, dtype), None if data is None else np.array(data, dtype.numpy))

    inputs = [tensor("boxes", (20, 4)), tensor("scores", (20,))]
    settings = [tensor("most", (), INT32, 15), tensor("iou", (), data=0.5), tensor("least", (), data=0.3)]
    settings += [tensor("sigma", (), data=0)] * (version == 5)
    outputs = [tensor("kept", (15,), INT32), *[tensor("best", (15,))] * (version == 5), tensor("count", (), INT32)]
    layer = Operator(f"NON_MAX_SUPPRESSION_V{version}", inputs + settings, outputs)
    data, sample = serialize(Model([Subgraph(inputs, outputs, [layer])])), [uniform(20, 4), uniform(20)]
    # These two overlap by exactly the threshold.
    sample[0][:2], sample[1][:2] = [[2, 2, 4, 4], [2, 2, 4, 3]], [3, 2]
    graph = from_bytes(data)
    assert_executor_matches(graph, data, run_litert, [sample])
    assert_executor_matches(graphrewrite.optimize(graph), None, run_litert, [sample])
    assert_matches_executor(graph, samples=[sample])


@pytest.mark.parametrize("qtype", [None, QType.of(INT8, 1 / 255, -128)])
@pytest.mark.parametrize("first", [4, 5])
def test_a_yolo_head(first, qtype):
    head, build = uniform(60, first + 3), Builder()
    stored = qtype.quantize(head) if qtype else head
    head, sample = qtype.dequantize(stored) if qtype else head, [(stored.T if first == 4 else stored)[None].copy()]
    graph = append_nms(build.graph(build.input(*sample[0].shape, qtype=qtype)), score=0.3, iou=0.3, most=50)
    labels, best = head[:, first:].argmax(1), head[:, first:].max(1) * (head[:, 4] if first == 5 else 1)
    text = """(float[1, 60, 4] b, float[1, 3, 60] s) => (int64[n, 3] y)
              { y = NonMaxSuppression<center_point_box = 1>(b, s, k, t, t) }"""
    by_class = np.where(labels == np.arange(3)[:, None], best, np.float32(0))
    (rows,) = run_onnx(parsed(text, k=[60], t=np.float32([0.3])), [head[None, :, :4], by_class[None]])
    kept = sorted(rows[:, 2], key=lambda box: (-best[box], box))
    *fields, count = assert_matches_executor(graph, samples=[sample]).outputs[0]
    assert 5 < count == len(kept) < 50
    for y, found, expected in zip(graph.outputs, fields, (head[:, :4], best, labels), strict=False):
        np.testing.assert_allclose(y.type.real(found)[0, :count], expected[kept], rtol=1e-6)


def test_the_order_of_like_boxes_is_no_quantization_error():
    text = """(float[1, 4, 200] b, float[1, 2, 200] s) => (float[1, 6, 200] y)
              { boxes = Mul(b, k)  scores = Sigmoid(s)  y = Concat<axis = 1>(boxes, scores) }"""
    graph, other = (append_nms(from_model(parsed(text, k=np.float32(k))), most=10) for k in (300, 200))
    samples = [[uniform(1, 4, 200), uniform(1, 2, 200)] for _ in range(4)]
    quantized, report = quantize(graph, samples)
    assert report["sqnr_db"] > 35
    assert {y.dtype for y in quantized.outputs} == {INT8, INT32}
    assert "int16x8_layers" not in report
    assert output_sqnr(graph, other, samples) < 10


def test_validate_judges_the_counted_boxes(tmp_path, capsys):
    """The spare entries repeat the last box, which must not count as more objects."""
    head, build = np.zeros((1, 5, 8), np.float32), Builder()
    head[0, :, 0], head[0, :, -1] = [50, 50, 10, 10, 0.5], [20, 20, 10, 10, 0.9]
    graphrewrite.save(append_nms(build.graph(build.input(1, 5, 8)), most=4), tmp_path / "m.grw")
    np.savez(tmp_path / "d.npz", x=head, y=np.float32([[[0, 51, 50, 10, 10], [0, 20, 21, 10, 10]]]))
    for against in [], ["--against", str(tmp_path / "m.grw")]:
        main(["validate", str(tmp_path / "m.grw"), "--input", str(tmp_path / "d.npz"), "--json", *against])
        assert json.loads(capsys.readouterr().out) == {"samples": 1, "objects": 2, "found": 2, "map50": 100}
