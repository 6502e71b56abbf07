"""NNIR against ONNX Runtime and plain numpy, and through a write and a read."""

import itertools

import numpy as np
import pytest

import graphrewrite
from graphrewrite import ModelError, RequestError
from graphrewrite.core.builder import Builder, random_inputs
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.terminals import constant, placeholder
from graphrewrite.core.types import INT8, QType
from graphrewrite.importers.nnir.text import Declaration, parse
from graphrewrite.ops.activation import relu
from graphrewrite.ops.binary import add
from graphrewrite.ops.movement import transpose
from tests.support.c import assert_matches_executor
from tests.support.models import model_path
from tests.support.nnir import assert_fits_mivisionx, nnir_folder
from tests.support.onnx import assert_close, parsed, run_onnx
from tests.support.random_graphs import random_graph

RANDOM = np.random.default_rng(0)
X, V, W, M = (RANDOM.standard_normal(shape, np.float32) for shape in ((2, 4, 5, 6), 4, (4, 2, 3, 2), (3, 120)))
CHANNELS = V[:, None, None]
HEADER = """input|x;F032;2,4,5,6;NCHW
initializer|v;F032;1,4;NCHW
initializer|c;F032;4,1,1;NCHW
initializer|p;F032;1,4;NCHW
initializer|w;F032;4,2,3,2;NCHW
initializer|m;F032;3,120;NCHW
"""


def onnx_of(layer):
    model = parsed(f"(float[2, 4, 5, 6] x) => (float y) {{ {layer} }}", v=V, p=V * V, w=W, s=np.float32([1, 1, 2, 2]))
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return run_onnx(model, [X])[0]


def softmax(axis):
    return np.exp(X) / np.exp(X).sum(axis, keepdims=True)


POOL = "kernel_shape = [3, 2], strides = [2, 3], pads = [1, 0, 0, 1]"
NNIR_POOL = "kernel_shape=3,2;strides=2,3;pads=1,0,0,1"
LAYERS = {
    "conv|x,w,v|y|group=2;strides=2,1;pads=1,0,2,1;dilations=1,2;kernel_shape=3,2;mode=1;alpha=0.5": lambda: onnx_of(
        "t = Conv<group = 2, strides = [2, 1], pads = [1, 0, 2, 1], dilations = [1, 2]>(x, w, v) "
        "y = LeakyRelu<alpha = 0.5>(t)"
    ),
    "conv|x,w|y|group=2;strides=1,2;kernel_shape=2,3": lambda: onnx_of("y = Conv<group = 2, strides = [2, 1]>(x, w)"),
    "conv_transpose|x,w|y|strides=2,1;pads=1,0,0,1": lambda: onnx_of(
        "y = ConvTranspose<strides = [2, 1], pads = [1, 0, 0, 1]>(x, w)"
    ),
    f"max_pool|x|y|{NNIR_POOL};mode=1": lambda: onnx_of(f"t = MaxPool<{POOL}>(x)  y = Relu(t)"),
    f"avg_pool|x|y|{NNIR_POOL}": lambda: onnx_of(f"y = AveragePool<{POOL}, count_include_pad = 1>(x)"),
    f"avg_pool|x|y|{NNIR_POOL};border_mode=discard": lambda: onnx_of(f"y = AveragePool<{POOL}>(x)"),
    "avg_pool|x|y|kernel_shape=2,3;strides=2,2;dim_round_mode=ceil": lambda: onnx_of(
        "y = AveragePool<kernel_shape = [2, 3], strides = [2, 2], ceil_mode = 1>(x)"
    ),
    "batch_norm|x,v,v,v,p|y|epsilon=0.1": lambda: onnx_of("y = BatchNormalization<epsilon = 0.1>(x, v, v, v, p)"),
    "lrn|x|y|size=3;alpha=0.5;mode=1": lambda: onnx_of("y = LRN<size = 3, alpha = 0.5, beta = 1.0>(x)"),
    "lrn|x|y|size=3": lambda: (
        X
        / (
            1
            + onnx_of(
                "t = Mul(x, x) y = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], count_include_pad = 1>(t)"
            )
        )
    ),
    "global_avg_pool|x|y|": lambda: X.mean((2, 3), keepdims=True),
    "relu|x|y|": lambda: np.maximum(X, 0),
    "leaky_relu|x|y|alpha=0.25": lambda: np.maximum(X, X / 4),
    "sigmoid|x|y|": lambda: 1 / (1 + np.exp(-X)),
    "clamp|x|y|min=-0.5;max=1": lambda: X.clip(-0.5, 1),
    "clamp|x,v,p|y|": lambda: np.minimum(np.maximum(X, CHANNELS), CHANNELS**2),
    "sum|x,x,v|y|": lambda: X + X + CHANNELS,
    "add|x,v|y|": lambda: X + CHANNELS,
    "sub|v,x|y|": lambda: CHANNELS - X,
    "mul|x,v|y|": lambda: X * CHANNELS,
    "div|x,v|y|": lambda: X / CHANNELS,
    "min|x,v|y|": lambda: np.minimum(X, CHANNELS),
    "max|x,v|y|": lambda: np.maximum(X, CHANNELS),
    "muladd|x,v,p|y|": lambda: X * CHANNELS + CHANNELS**2,
    "exp|x|t|\nnode|log|t|y|": lambda: X,
    "gemm|x,m|y|transB=1;alpha=2": lambda: (2 * X.reshape(2, -1) @ M.T)[..., None, None],
    "permute|m|t|order=1,0\nnode|matmul|x,t|y|": lambda: (X.reshape(2, -1) @ M.T)[..., None, None],
    "softmax|x|y|": lambda: softmax(1),
    "softmax|x|y|axis=-1": lambda: softmax(1),
    "reshape|x,undeclared|y|shape=2,-1": lambda: X.reshape(2, 120, 1, 1),
    "mul|x,c|y|": lambda: X * CHANNELS,
    "div|v,x|y|": lambda: CHANNELS / X,
    "gemm|x,m|y|transb=1": lambda: (X.reshape(2, -1) @ M.T)[..., None, None],
    "upsample|x|y|factor=3": lambda: X.repeat(3, 2).repeat(3, 3),
    "argmax|x|y|axis=2": lambda: X.argmax(2, keepdims=True),
    "concat|x,x,x,x,x,x,x,x,x|y|axis=3": lambda: np.tile(X, 9),
    "softmax|x|y|axis=3": lambda: softmax(3),
    "slice|x|a,b|\nnode|concat|b,a|y|axis=2": lambda: np.concatenate([X[:, 2:], X[:, :2]], 2),
    "reshape|x|y|shape=0,-1,3": lambda: X.reshape(2, 40, 3, 1),
    "reshape|x|y|shape=-1;axis=1;count=2": lambda: X.reshape(2, 20, 6, 1),
    "flatten|x|y|axis=2": lambda: X.reshape(8, 30, 1, 1),
    "unsqueeze|x|t|axes=0,2\nnode|squeeze|t|y|axes=0": lambda: X[:, None],
    "shape|x|y|": lambda: np.array(X.shape),
    "transpose|x|t|axes=0,2,3,1\nnode|copy|t|y|": lambda: X.transpose(0, 2, 3, 1),
    "cast|x|y|to=6": lambda: X.astype(np.int32),
    "argmax|x|y|axis=1": lambda: X.argmax(1, keepdims=True),
    "upsample|x|y|factor=2": lambda: X.repeat(2, 2).repeat(2, 3),
    "crop|x,w|y|axis=2;offset=0,0,1,3": lambda: X[..., 1:4, 3:5],
    "crop_and_resize|x|y|coord=2,1;shape=4,3;scale=2": lambda: X[..., 1:4, 2:6].repeat(2, 2).repeat(2, 3),
    "crop_and_resize|x|y|shape=6,5;scale=2;mode=1": lambda: onnx_of('y = Resize<mode = "linear">(x, "", s)'),
}


def rewritten(graph, folder):
    graphrewrite.save(graph, folder / "copy.nnir")
    assert_fits_mivisionx(folder / "copy.nnir")
    return graphrewrite.load(folder / "copy.nnir")


def one_layer(folder, line, expected):
    output = Declaration("output", "y", constant(expected).type)
    return nnir_folder(folder / "layer.nnir", f"{HEADER}{output}\nnode|{line}\n", v=V, c=V, p=V * V, w=W, m=M)


@pytest.mark.parametrize("line", LAYERS)
def test_each_operator_is_read_and_written(line, tmp_path):
    expected = LAYERS[line]()
    graph = graphrewrite.load(one_layer(tmp_path, line, expected))
    assert_close(graphrewrite.run(graph, [X]), [expected])
    assert_close(graphrewrite.run(rewritten(graph, tmp_path), [X]), [expected])


def test_random_graphs_are_written_or_refused(tmp_path):
    done = 0
    for seed in range(150):
        graph = random_graph(seed, size=6)
        try:
            copy = rewritten(graph, tmp_path)
        except RequestError as error:
            assert "NNIR has no operator" in str(error)
            continue
        inputs, done = random_inputs(graph), done + 1
        assert_close(graphrewrite.run(copy, inputs), graphrewrite.run(graph, inputs))
    assert done >= 40


def test_every_permutation_is_written_as_changes_of_layout(tmp_path):
    build = Builder()
    x = build.input(2, 3, 1, 4, 5)
    graph = NNGraph([x], [transpose(x, perm) for perm in itertools.permutations(range(5))])
    inputs = random_inputs(graph)
    assert_close(graphrewrite.run(rewritten(graph, tmp_path), inputs), graphrewrite.run(graph, inputs), 0)


def test_names_and_shapes_come_back_and_the_folder_opens_without_them(tmp_path):
    x = placeholder("input.1", (2, 3))
    copy = rewritten(NNGraph([x], {"0/y": relu(x)}), tmp_path)
    assert (copy.input_names, copy.output_names, copy.outputs[0].shape) == (("input.1",), ("0/y",), (2, 3))
    (tmp_path / "copy.nnir" / "interface.json").write_text("[1]")
    with pytest.raises(ModelError, match=r"interface\.json is damaged"):
        graphrewrite.load(tmp_path / "copy.nnir")
    (tmp_path / "copy.nnir" / "interface.json").unlink()
    bare = graphrewrite.load(tmp_path / "copy.nnir")
    assert (bare.input_names, bare.outputs[0].shape) == (("input_1",), (2, 3, 1, 1))


def test_mobilenet_ssd_has_its_declared_shapes_and_survives(tmp_path):
    text = model_path("nnir/graph.nnir").read_text().replace("confidence_threshold=0.25", "confidence_threshold=0")
    graph = graphrewrite.load(nnir_folder(tmp_path / "ssd", text))
    values = graph.values()
    declared = [line for line in parse(text) if isinstance(line, Declaration) and line.role == "local"]
    assert all(values[tensor.name].shape == tensor.type.shape for tensor in declared if tensor.name in values)
    inputs = random_inputs(graph)
    (rows,) = graphrewrite.run(graph, inputs)
    assert rows.shape == (1, 1, 100, 7) and (rows[..., 1] > 0).all()
    assert_close(graphrewrite.run(rewritten(graph, tmp_path), inputs), [rows])
    assert "node|relu" not in (tmp_path / "copy.nnir" / "graph.nnir").read_text()


def caffe_detections(offsets, scores, priors, coding):
    """With top_k 9, keep_top_k 20, thresholds of 0.3 and 0.4, and class 0 as the background."""
    offsets, size = offsets * [0.1, 0.1, 0.2, 0.2], priors[..., 2:] - priors[..., :2]
    centre, half = priors[..., :2] + size * (0.5 + offsets[..., :2]), size * np.exp(offsets[..., 2:]) / 2
    decoded = [
        priors + offsets,
        np.concatenate([centre - half, centre + half], -1),
        priors + offsets * np.tile(size, 2),
    ]

    def overlap(a, b):
        shared = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0).prod()
        return shared and shared / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - shared)

    rows = []
    for label in (1, 2, 3):
        boxes, kept = decoded[coding - 1][:, label % offsets.shape[1]], []
        for box in np.argsort(-scores[:, label])[:9]:
            if scores[box, label] > 0.3 and all(overlap(boxes[box], boxes[other]) <= 0.4 for other in kept):
                kept.append(box)
        rows += [[label, scores[box, label], *boxes[box]] for box in kept]
    return sorted(sorted(rows, key=lambda row: -row[1])[:20], key=lambda row: row[0])


@pytest.mark.parametrize("coding, shared", [(1, 1), (2, 1), (3, 1), (2, 0)])
def test_priors_and_detections_are_caffes(coding, shared, tmp_path):
    sets = 1 if shared else 4
    text = f"""input|offsets;F032;2,{96 * sets},1,1;NCHW
        input|scores;F032;2,96,1,1;NCHW
        initializer|features;F032;1,1,2,3;NCHW
        initializer|image;F032;1,1,20,30;NCHW
        output|rows;F032;1,1,5,7;NCHW
        node|prior_box|features,image|priors|min_size=12;max_size=27;aspect_ratio=4;flip=1;prior_offset=0.5;variance=.1,.1,.2,.2
        node|detection_output|offsets,scores,priors|rows|num_classes=4;code_type={coding};share_location={shared};top_k=9;keep_top_k=20;nms_threshold=0.4;confidence_threshold=0.3"""
    graph = graphrewrite.load(nnir_folder(tmp_path / "ssd.nnir", text))
    places = itertools.product((5, 15), (5, 15, 25), ((6, 6), (9, 9), (12, 3), (3, 12)))
    priors = np.array([[x - w, y - h, x + w, y + h] for y, x, (w, h) in places])[:, None] / [30, 20, 30, 20]
    offsets, scores = inputs = random_inputs(graph)
    expected = np.full((2, 20, 7), -1, np.float32)
    for image in range(2):
        rows = caffe_detections(offsets[image].reshape(24, sets, 4), scores[image].reshape(24, 4), priors, coding)
        expected[image, : len(rows)] = [[image, *row] for row in rows]
    assert_close(graphrewrite.run(rewritten(graph, tmp_path), inputs), [expected.reshape(1, 1, 40, 7)])
    if coding == 2:
        assert_matches_executor(graph, samples=[inputs])


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "\n" + text.replace("\n", " \n\n").replace("|", " | ").strip(),
        lambda text: text.replace("node|add", "NODE|Add").replace("F032", "f032"),
    ],
)
def test_text_as_users_save_it(resave, tmp_path):
    folder = one_layer(tmp_path, "add|x,v|y|", X)
    (folder / "graph.nnir").write_bytes(resave((folder / "graph.nnir").read_text()).encode())
    assert_close(graphrewrite.run(graphrewrite.load(folder / "graph.nnir"), [X]), [X + CHANNELS])


@pytest.mark.parametrize(
    "line, message",
    [
        ("add|x,../../secret|y|\ninitializer|../../secret;F032;1,4;NCHW", "outside the model's folder"),
        ("add|x,link|y|\ninitializer|link;F032;1,4;NCHW", "outside the model's folder"),
        ("add|x,absent|y|\ninitializer|absent;F032;1,4;NCHW", "is missing"),
        ("add|x,v|y|\ninitializer|v;F032;1,5;NCHW", "has 16 bytes"),
        ("add|x,y|y|", "nothing before it computes"),
        ("relu|x,x|y|", "can't have 2 inputs"),
        ("global_avg_pool|x|y|", "is declared as"),
        ("leaky_relu|x|y|alpha=steep", "can't be 'steep'"),
        ("relu|x|y|\nlocal|t;F032;65536,65536;NCHW", "line 9: .*past the limit"),
    ],
)
def test_a_malformed_folder_is_refused(line, message, tmp_path):
    folder = one_layer(tmp_path, "copy|x|y|", X)
    V.tofile(tmp_path / "secret.raw")
    (folder / "binary" / "link.raw").symlink_to(tmp_path / "secret.raw")
    (folder / "graph.nnir").write_text((folder / "graph.nnir").read_text().replace("copy|x|y|", line))
    with pytest.raises(ModelError, match=message):
        graphrewrite.load(folder)


def test_an_unknown_operator_is_written_back(tmp_path):
    rewritten(graphrewrite.optimize(graphrewrite.load(one_layer(tmp_path, "erf|x|y|fast=1", X))), tmp_path)
    assert "node|erf|x|y|fast=1" in (tmp_path / "copy.nnir" / "graph.nnir").read_text()


def test_no_name_leads_outside_the_folder_or_breaks_a_line(tmp_path):
    x = y = Builder().input(1, 2, 3, 4)
    for index, name in enumerate(["../../up", "/root", "a|b;c,d\ne", "Twin", "twin", "x" * 400]):
        y = add(y, constant(np.float32(index), name=name))
    graph = NNGraph([x], {"../y|z": y})
    inputs = random_inputs(graph)
    assert_close(graphrewrite.run(rewritten(graph, tmp_path), inputs), graphrewrite.run(graph, inputs))
    assert len({file.name.lower() for file in (tmp_path / "copy.nnir" / "binary").iterdir()}) == 6


def test_a_quantized_graph_is_refused(tmp_path):
    build = Builder()
    with pytest.raises(RequestError, match="quantized"):
        rewritten(build.graph(relu(build.input(4, qtype=QType.of(INT8, 0.5)))), tmp_path)
