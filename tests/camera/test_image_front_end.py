"""From a camera's frame to a model's input."""

import itertools

import numpy as np
import onnx
import pytest
from PIL import Image

import graphrewrite
from graphrewrite import ops
from graphrewrite.core.builder import Builder, random_inputs
from graphrewrite.core.errors import GraphRewriteError
from graphrewrite.core.types import INT8, UINT8, QType
from graphrewrite.matchers.transforms.camera import add_image_front_end
from graphrewrite.ops.camera import FORMATS, CameraImageParameters, camera_behind
from tests.support.c import assert_matches_executor, compile_c
from tests.support.cli import succeed
from tests.support.onnx import parsed, run_onnx
from tests.support.tflite import assert_executor_matches

RANDOM = np.random.default_rng(0)
RAMPS = np.indices((60, 80)).transpose(1, 2, 0) @ [[4, 0, -1], [0, 3, -2]] + [0, 9, 250]
PICTURE = Image.fromarray(RAMPS.astype(np.uint8))


def passing_on(*shape, **keywords):
    build = Builder()
    return build.graph(build.input(*shape, **keywords))


def front_end(graph, format, frame, **options):
    graph = add_image_front_end(graph, format, frame.shape[1], frame.shape[0], **options)
    return graphrewrite.run(graph, [frame[None]])[0][0]


@pytest.mark.parametrize(("format", "mode"), [("rgb565", "BGR;16"), ("rgb", "RGB"), ("bgr", "BGR"), ("grey", "L")])
@pytest.mark.parametrize("channels", [1, 3])
def test_it_decodes_crops_and_enlarges_as_pillow_does(format, mode, channels):
    frame = RANDOM.integers(0, 256, (9, 12, FORMATS[format][0]), np.uint8)
    picture = Image.frombytes("L" if mode == "L" else "RGB", (12, 9), frame.tobytes(), "raw", mode)
    picture = picture.convert("L" if channels == 1 else "RGB").crop((2, 1, 9, 8))
    for resize in ("nearest", "bilinear"):
        found = front_end(passing_on(1, channels, 11, 15), format, frame, std=[1], crop=(2, 1, 7, 7), resize=resize)
        expected = np.atleast_3d(picture.resize((15, 11), Image.Resampling[resize.upper()]))
        np.testing.assert_allclose(found.transpose(1, 2, 0), expected, atol=2)


@pytest.mark.parametrize(("format", "step"), [("yuv422", 1), ("uyvy", -1)])
def test_yuv_is_jpegs(format, step):
    yuv = RANDOM.integers(0, 256, (6, 8, 3), np.uint8)
    yuv[:, 1::2, 1:] = yuv[:, ::2, 1:]
    frame = np.stack([yuv[..., 0], yuv[:, ::2, 1:].reshape(6, 8)][::step], -1)
    expected = np.asarray(Image.frombytes("YCbCr", (8, 6), yuv.tobytes()).convert("RGB"))[..., ::-1]
    found = front_end(passing_on(1, 6, 8, 3), format, frame, mean=[1, 2, 3], std=[2], colours="BGR")
    np.testing.assert_allclose(found * 2 + [1, 2, 3], expected, atol=1.5)


@pytest.mark.parametrize("format", FORMATS)
def test_a_picture_is_encoded_as_its_camera_would(format):
    graph = add_image_front_end(passing_on(1, 60, 80, 3), format, 80, 60, std=[1])
    (found,) = graphrewrite.run(graph, [camera_behind(graph, graph.inputs[0]).encoded(np.asarray(PICTURE))[None]])
    np.testing.assert_allclose(found[0], PICTURE.convert("L").convert("RGB") if format == "grey" else PICTURE, atol=9)


def test_c_has_every_format():
    build, outputs = Builder(), []
    for format, colours, bilinear in itertools.product(FORMATS, ("rgb", "bgr", "grey"), (False, True)):
        table = RANDOM.integers(-128, 128, (256, 1 if colours == "grey" else 3), np.int8)
        size = tuple(RANDOM.integers(1, 9, 2).tolist())
        camera = CameraImageParameters(format, (1, 2, 7, 5), size, colours, table, bilinear=bilinear)
        outputs.append(camera(build.input(1, 8, 10, FORMATS[format][0], dtype=UINT8)))
    assert_matches_executor(build.graph(*outputs), flags=["-O0"])


@pytest.mark.parametrize("options", [{"keep_aspect": True}, {"resize": "bilinear", "crop": (3, 5, 150, 100)}])
def test_by_rows_no_frame_is_stored(options):
    build = Builder()
    x, weights = build.input(1, 48, 48, 3, qtype=QType.of(INT8, 1 / 128)), QType.of(INT8, 0.004)
    filters = build.weights(4, 3, 3, 3, qtype=weights)
    model = build.graph(ops.conv(x, filters, layout="NHWC", strides=4, pads=1, qtype=QType.of(INT8, 0.02)))
    graph = add_image_front_end(model, "rgb565", 160, 120, [128], [128], **options)
    settings = {"row_input": graph.input_names, "least_ram": True}
    compiled = compile_c(graph, **settings)
    assert compiled.report["arena_bytes"] < x.size * 0.6
    assert "raw RGB565 pixels, the low byte first" in compiled.files["model.h"]
    assert_matches_executor(graph, **settings)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"format": "jpeg"}, "pixel format"),
        ({"crop": (4, 0, 8, 8)}, "not inside a frame of 10x10"),
        ({"format": "yuv422", "width": 9}, "even width"),
        ({"std": [1]}, "saturates"),
        ({"mean": [1, 2]}, "don't fit the channels"),
    ],
)
def test_a_wrong_request_names_its_cause(options, cause):
    graph = passing_on(1, 8, 8, 3, qtype=QType.of(INT8, 1 / 128))
    with pytest.raises(GraphRewriteError, match=cause):
        add_image_front_end(graph, **{"format": "rgb", "width": 10, "height": 10} | options)


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "(float[1, 3, 12, 16] x) => (float[1, 4, 10, 14] y) { y = Conv(x, w) }"
    onnx.save(parsed(text, w=RANDOM.normal(size=(4, 3, 3, 3)).astype(np.float32)), "model.onnx")
    PICTURE.save("picture.png")
    return "model.onnx"


def test_a_float_model_is_calibrated_on_pictures_through_its_front_end(model):
    call = "add-image-front-end yuv422 80 60 mean=128 std=64"
    succeed("quantize", model, "--transform", call, "--calibration", "picture.png", "-o", "out.grw")
    graph = graphrewrite.load("out.grw")
    assert camera_behind(graph, graph.inputs[0]).quantization.dtype is INT8


def test_with_a_mean_and_uint8_the_input_is_raw_pixels(model):
    mean, std = np.float32([124, 116, 104]), np.float32([58, 50, 70])
    options = "--calibration", "picture.png", "--mean", "124,116,104", "--std", "58,50,70", "--io", "uint8"
    pixels = np.asarray(PICTURE.resize((16, 12), Image.Resampling.BILINEAR))[None]
    (expected,) = run_onnx(model, [((pixels - mean) / std).transpose(0, 3, 1, 2)])
    for file in ("out.grw", "out.tflite", "out.onnx"):
        succeed("quantize", model, *options, "-o", file)
        graph = graphrewrite.load(file)
        (found,) = graphrewrite.run(graph, [pixels.transpose(0, 3, 1, 2)])
        found = graphrewrite.load("out.grw").outputs[0].type.real(found)
        np.testing.assert_allclose(found, expected, atol=0.03 * np.abs(expected).max())
    graph = graphrewrite.load("out.grw")
    assert_executor_matches(graph, samples=[random_inputs(graph)])
    assert "raw red, green and blue from 0 to 255" in compile_c(graph).files["model.h"]
    succeed("run", model, *options, "--input", "picture.png", "--target", "generic", "--check")
