"""Float models with labelled samples, split into those for calibration and those that it doesn't see."""

import string
from functools import cache
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import graphrewrite
from graphrewrite.core.executor import Executor
from graphrewrite.core.fixing import with_fixed_shapes
from graphrewrite.quantization.observe import as_inputs
from tests.support.models import model_path

CALIBRATION_SAMPLES = 200
CLASSIFIERS = {
    "resnet8": ("onnx/espdl_tvm_example.onnx", "cifar10_train1000", 1),
    "pretrainedResnet": ("tflite/pretrainedResnet.tflite", "cifar10_train1000", 1),
    "kws_saved_model": ("tflite/kws_saved_model.tflite", "kws_mfcc_test1000", 1),
    "mnist-8": ("onnx/mnist-8.onnx", "mnist_test1500", 255),
    "mobilenet_v3": ("onnx/ch_ppocr_mobile_v2.0_cls_infer.onnx", None, 1),
}


class Case(NamedTuple):
    path: object
    graph: object
    calibration: list
    unseen: list
    labels: np.ndarray
    """Of the unseen samples."""

    def top1(self, scores):
        return 100 * np.mean(scores.argmax(1) == self.labels[: len(scores)])


@cache
def case(name):
    model, data, divisor = CLASSIFIERS[name]
    if data:
        graph, arrays = with_fixed_shapes(graphrewrite.load(model_path(model))), np.load(model_path(f"data/{data}.npz"))
    else:
        graph, arrays = graphrewrite.load(model_path(model), input_shapes={"x": (1, 3, 48, 192)}), text_lines(500)
    samples = [[x.reshape(graph.inputs[0].shape).astype(np.float32) / divisor] for x in arrays["x"]]
    split = CALIBRATION_SAMPLES
    return Case(model_path(model), graph, samples[:split], samples[split:], arrays["y"][split:])


def text_lines(count):
    """Random words in random sizes and colours, half of them upside down (label 1), as NCHW from -1 to 1."""
    random = np.random.default_rng(0)
    images, labels = [], random.integers(0, 2, count)
    for upside_down in labels:
        paper, ink = (tuple(random.integers(low, low + 100, 3).tolist()) for low in random.permutation([0, 156]))
        image = Image.new("RGB", (192, 48), paper)
        words = ("".join(random.choice(list(string.ascii_lowercase), random.integers(2, 8))) for _ in range(4))
        font = ImageFont.load_default(int(random.integers(22, 40)))
        ImageDraw.Draw(image).text((4, 24), " ".join(words).capitalize(), ink, font, anchor="lm")
        pixels = np.asarray(image.rotate(180 * upside_down)) + random.normal(0, 3, (48, 192, 3))
        images.append(np.rint(pixels).clip(0, 255).transpose(2, 0, 1).astype(np.float32) / 127.5 - 1)
    return {"x": images, "y": labels}


def real_outputs(graph, samples, index=0):
    """One output of the executor as real numbers, a row for each sample. State carries over."""
    executor, tensor = Executor(graph), graph.outputs[index].type
    return np.array([tensor.real(executor.run(as_inputs(graph, sample))[index]).ravel() for sample in samples])
