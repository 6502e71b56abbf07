"""`validate` on each kind of output, against figures that are worked out by hand."""

import json

import numpy as np
import pytest

import graphrewrite
from graphrewrite.core.builder import Builder
from graphrewrite.ops.binary import mul
from graphrewrite.ops.convolution import conv
from graphrewrite.ops.linear import fully_connected
from tests.support.cli import fail, succeed


@pytest.fixture
def echoed(tmp_path):
    """The arguments that validate a model whose outputs are these arrays."""

    def arguments(labels, *outputs):
        build, outputs = Builder(), [np.float32(y) for y in outputs]
        graphrewrite.save(build.graph(*(mul(build.input(1, *y.shape[1:]), 1) for y in outputs)), tmp_path / "m.grw")
        np.savez(tmp_path / "d.npz", y=labels, **{f"x{port}": y for port, y in enumerate(outputs)})
        return "validate", tmp_path / "m.grw", "--input", tmp_path / "d.npz", "--json"

    return arguments


def figures(*arguments):
    return json.loads(succeed(*arguments))


def test_real_labels_are_judged_as_a_regression(echoed):
    expected = {"samples": 4, "mae": 0.5, "rmse": 1, "max_error": 2, "r2": 0.8}
    assert figures(*echoed([1, 3, 5, 7], [[1], [3], [5], [9]])) == expected
    assert figures(*echoed([[1.5, 2], [3, 4]], [[1.5, 2], [3, 5]]))["mae"] == 0.25
    assert "sample 1 are not finite" in fail(*echoed([2.5, np.nan], [[1], [3]]))
    assert "labels are [3]" in fail(*echoed([[1, 2, 3]] * 2, [[1, 2], [3, 4]]), "--task", "regression")


MASK = np.array([[[0, 0, 1, 1], [0, 0, 1, 1], [2, 2, 2, 255], [2, 2, 2, 255]]])
GUESS = np.array([[[0, 1, 1, 1], [0, 1, 1, 1], [2, 2, 2, 0], [2, 2, 2, 0]]])


@pytest.mark.parametrize("channels", [1, -1])
def test_masks_are_judged_by_pixel_and_by_class(echoed, channels):
    scores = np.moveaxis(np.eye(3)[GUESS], -1, channels)
    assert figures(*echoed(MASK, scores)) == {"samples": 1, "accuracy": 85.71, "mean_iou": 72.22}
    assert figures(*echoed(scores, scores))["mean_iou"] == 100
    assert "classes from 0 to 2" in fail(*echoed(MASK + 1, scores))
    assert "don't fit" in fail(*echoed(MASK[:, :2], scores))


def test_one_channel_is_a_probability_or_a_logit(echoed):
    for scores in (0.2 + 0.6 * (GUESS == 1), (GUESS == 1) * 3.3 - 3):
        assert figures(*echoed(255 * (MASK == 1), scores[:, None]))["accuracy"] == 87.5


def test_boxes_are_judged_by_their_mean_average_precision(echoed):
    """Class 0 has a hit, a false alarm and a hit, which gives 5/6. One of the two objects of class 1 is missed."""
    corners = np.array([[0, 0, 2, 2], [8, 8, 9, 9], [4, 4, 6, 6], [0, 4, 2, 6], [0, 0, 2, 2.2], *[[0, 0, 0, 0]] * 3])
    scores = np.array([[0.9, 0], [0.8, 0], [0.7, 0], [0, 0.6], [0.85, 0], *[[0, 0]] * 3])
    truth = np.array([[0, 0, 0, 2, 2], [0, 4, 4, 6, 6.5], [1, 0, 4, 2, 6], [1, 7, 0, 9, 2], [-1, 0, 0, 0, 0]])
    expected = {"samples": 1, "objects": 4, "found": 3, "map50": 66.67}
    assert figures(*echoed([truth], [corners], [scores])) == expected

    def centred(boxes):
        return np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]])

    rows = np.hstack([centred(corners), scores])
    assert figures(*echoed([np.hstack([truth[:, :1], centred(truth[:, 1:])])], [rows.T])) == expected
    labels = [np.hstack([truth[:, :1], centred(truth[:, 1:])])]
    with_objectness = np.hstack([centred(corners), scores.max(1, keepdims=True), scores > 0])
    assert figures(*echoed(labels, [with_objectness])) == expected
    assert figures(*echoed(labels, [np.hstack([rows, np.zeros((8, 1))])]), "--head", "v8") == expected
    listed = corners[:4], scores[:4].argmax(1), scores[:4].max(1)
    assert figures(*echoed([truth], *(y[None] for y in listed))) == expected
    assert "rows of a class and four" in fail(*echoed([truth[:, 1:]], [rows]), "--task", "detection")


@pytest.mark.parametrize(
    ("network", "task", "figure"),
    [
        (lambda b: fully_connected(b.input(1, 8), b.weights(4, 8)), (), "accuracy"),
        (lambda b: fully_connected(b.input(1, 8), b.weights(1, 8)), (), "r2"),
        (lambda b: conv(b.input(1, 2, 6, 6), b.weights(3, 2, 1, 1)), (), "mean_iou"),
        (lambda b: mul(x := b.input(1, 10, 7), x), ("--task", "detection", "--head", "v8"), "map50"),
    ],
)
def test_without_labels_a_quantized_model_is_judged_against_the_float_one(network, task, figure, tmp_path):
    build, model, data = Builder(), tmp_path / "m.onnx", tmp_path / "d.npy"
    graphrewrite.save(graph := build.graph(network(build)), model)
    np.save(data, build.random.uniform(-1, 1, (40, *graph.inputs[0].shape)).astype(np.float32))
    at_once = figures("validate", model, "--calibration", data, "--input", data, "--json", *task)
    assert at_once["sqnr_db"] > 30
    assert at_once[figure] > (0.99 if figure == "r2" else 75)
    succeed("quantize", model, "--calibration", data, "-o", tmp_path / "q.grw")
    assert figures("validate", tmp_path / "q.grw", "--against", model, "--input", data, "--json", *task) == at_once
    assert "no labels" in fail("validate", tmp_path / "q.grw", "--input", data)
    assert "name the file" in fail("validate", tmp_path / "q.grw", "--input", data, "--against", "float")


def test_one_score_is_a_probability_or_a_logit(echoed):
    for scores in ([-2], [0.3], [3]), ([0.2], [0.6], [1.001]):
        assert figures(*echoed([0, 1, 1], scores))["accuracy"] == 100


@pytest.mark.parametrize("channels", [1, -1])
def test_a_mask_may_have_more_classes_than_rows(echoed, channels):
    scores = np.moveaxis(np.eye(9)[GUESS], -1, channels)
    wrong = np.moveaxis(np.eye(9)[MASK % 255], -1, channels)
    assert figures(*echoed(wrong, scores), "--task", "segmentation")["accuracy"] == 87.5
