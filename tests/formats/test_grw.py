import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

import graphrewrite
from graphrewrite import Executor, ModelError, NNGraph, placeholder
from graphrewrite.core.graph import State
from graphrewrite.core.matcher import GROUPS, MATCHERS
from graphrewrite.core.node import OPERATORS
from graphrewrite.importers.grw.codec import VERSION
from graphrewrite.ops.activation import relu
from graphrewrite.ops.composite import Subgraph
from graphrewrite.ops.detection import DetectionPostProcessParameters
from graphrewrite.testing import Builder
from tests.support.c import assert_matches_executor
from tests.support.cli import FLOAT_MODEL
from tests.support.models import model_path, models_in
from tests.support.onnx import FIXED_SHAPES, op_types, run_written, written

HERE = Path(__file__).parent


def described(graph):
    def about(node):
        values = [(value.name, value.type) for value in graph.operands(node) + graph.results(node)]
        return node.name, node.signature(), node.origin.layers, node.origin.matchers, values

    states = [(state.read.name, state.write.name, state.initial.tobytes()) for state in graph.states]
    return graph.name, json.dumps(graph.metadata), states, list(map(about, graph.order()))


def assert_survives(graph, folder):
    graphrewrite.save(graph, folder / "first.grw")
    again = graphrewrite.load(folder / "first.grw")
    assert described(again) == described(graph)


@pytest.mark.parametrize("name", [name for folder in ("tflite", "onnx", "qonnx") for name in models_in(folder)])
def test_every_model_survives_with_its_history(name, tmp_path):
    graph = graphrewrite.load(model_path(name), input_shapes=FIXED_SHAPES.get(Path(name).name))
    assert_survives(graphrewrite.optimize(graph, ["cleanup"]), tmp_path)


@pytest.mark.parametrize("group", GROUPS)
def test_what_the_matchers_make_survives(group, tmp_path):
    for rule in (rule for rule in MATCHERS.values() if rule.group == group):
        build = Builder()
        outputs = next(rule(rule.example_needs).examples(build))
        graph = build.graph(*outputs) if isinstance(outputs, tuple | list) else build.graph(outputs)
        assert_survives(graphrewrite.optimize(graph, [rule], needs=rule.example_needs), tmp_path)


def test_a_version_1_file_opens_whole():
    graph = graphrewrite.load(HERE / "version_1.grw")
    stored = np.load(HERE / "version_1.npz")
    executor = Executor(graph)
    for seed, expected in enumerate(stored["outputs"]):
        np.testing.assert_array_equal(executor.run([stored["inputs"][seed]])[0], expected)
    assert graph.states and "affine-into-producer" in graph.node("hidden").origin.matchers


@pytest.mark.parametrize(
    ("name", "kinds"),
    [
        ("lowered", ["Conv+Relu", "Conv+Relu+Add+Relu", "Dequantize+Silu+Mul", "Slice+Transpose"]),
        ("composite", ["Loop"]),
    ],
)
def test_the_nested_nodes_of_version_1_get_bodies(name, kinds, tmp_path):
    graph, stored = graphrewrite.load(HERE / f"version_1_{name}.grw"), np.load(HERE / "version_1_nested.npz")
    assert [node.kind for node in graph.layers()] == kinds
    inputs = [stored[f"{name}_input"]]
    for port, ours in enumerate(graphrewrite.run(graph, inputs)):
        np.testing.assert_allclose(ours, stored[f"{name}_{port}"], rtol=1e-6)
    assert_survives(graph, tmp_path)
    if name == "composite":
        assert op_types(written(graph)) == kinds
    else:
        assert_matches_executor(graph)


def test_the_opaque_control_flow_of_version_1_is_written_back():
    graph, x = graphrewrite.load(HERE / "version_1_opaque.grw"), np.array([1, -2], np.float32)
    assert op_types(written(graph)) == ["If", "Loop"]
    np.testing.assert_array_equal(run_written(graph, [x, np.array(False), np.array(3)]), [abs(x) + 3 * x])


def test_no_operator_or_field_of_version_1_is_gone_without_a_migration():
    migrated = {"activation", "inner", "join", "results", "steps"}
    for name, fields in json.loads((HERE / "version_1_operators.json").read_text()).items():
        gone = set(fields) - {field.name for field in OPERATORS[name].__attrs_attrs__}
        assert gone <= (migrated if issubclass(OPERATORS[name], Subgraph) else set())


def edited(old, new, folder):
    graphrewrite.save(graphrewrite.load(FLOAT_MODEL), folder / "good.grw")
    with zipfile.ZipFile(folder / "good.grw") as good, zipfile.ZipFile(folder / "bad.grw", "w") as bad:
        assert old.encode() in good.read("graph.json")
        for name in good.namelist():
            bad.writestr(name, good.read(name).replace(old.encode(), new.encode()))
    return graphrewrite.load(folder / "bad.grw")


def test_a_missing_field_has_its_default(tmp_path):
    assert edited(',"beta":1.0', "", tmp_path).node("softmax").beta == 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (f'"version":{VERSION}', '"version":99', "format version 99"),
        ('"Softmax"', '"os.system"', "no operator 'os.system'"),
        ('"beta":1.0', '"beta":"1); abort("', "layer 'softmax': .* is no float"),
        ('"operands":[0]', '"operands":[99]', "damaged"),
    ],
)
def test_a_file_can_say_only_what_the_format_allows(old, new, message, tmp_path):
    with pytest.raises(ModelError, match=f"bad.grw: .*{message}"):
        edited(old, new, tmp_path)


def test_a_detection_layer_needs_a_scale_for_each_encoding():
    layer = DetectionPostProcessParameters(1, 1, 0.5, 0.4, (9.0, 5.0, 6.0))
    with pytest.raises(ModelError, match="3 scales for the four encodings"):
        layer.apply(placeholder("boxes", [1, 8, 4]), placeholder("scores", [1, 8, 1]), placeholder("anchors", [8, 4]))


def test_an_archive_bomb_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "bomb.grw", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("graph.json", bytes(10**7))
    with pytest.raises(ModelError, match="would unpack"):
        graphrewrite.load(tmp_path / "bomb.grw")


def test_a_state_must_have_one_type(tmp_path):
    x, read = placeholder("x", (2,)), placeholder("memory", (2,))
    graphrewrite.save(NNGraph([x], [x], [State(read, x, np.zeros(3, np.float32))]), tmp_path / "bad.grw")
    with pytest.raises(ModelError, match="state 'memory' differ"):
        graphrewrite.load(tmp_path / "bad.grw")


@pytest.mark.parametrize("suffix", ["onnx", "tflite"])
@pytest.mark.parametrize("damage", [None, 1.5, [None], {"doc_string": [1]}])
def test_metadata_of_the_wrong_type_is_refused(suffix, damage, tmp_path):
    build = Builder()
    x = build.input(3)
    graphrewrite.save(NNGraph([x], {"y": relu(x)}), tmp_path / f"model.{suffix}")
    graph = graphrewrite.load(tmp_path / f"model.{suffix}")
    kept = graph.metadata[suffix]
    for key in kept:
        graph.metadata[suffix] = kept | {key: damage}
        graphrewrite.save(graph, tmp_path / "model.grw")
        with pytest.raises(ModelError, match=f"damaged: its metadata.*{key}"):
            graphrewrite.load(tmp_path / "model.grw")
