"""What audio front ends cost on microcontrollers, and how much of mel_cnn's signal its default quantization keeps.

python -m benchmarks.audio
"""

import numpy as np

import graphrewrite
from graphrewrite.core.builder import Builder
from graphrewrite.core.types import INT16, QType
from graphrewrite.matchers.transforms.streaming import make_streaming
from graphrewrite.ops.fourier import InverseRealFFTParameters, RealFFTParameters
from graphrewrite.ops.micro_signals import FixedFFTParameters
from graphrewrite.reports.terminal import Terminal
from tests.support.models import MODELS
from tests.support.signals import as_pcm, chirps


def transforms():
    for length in (256, 400, 512, 1024):
        yield f"float FFT of {length}", RealFFTParameters(length, np.hanning(length), length), (1, length), None
    yield "float inverse of 512", InverseRealFFTParameters(512), (257, 2), None
    yield "tflite-micro's Q15 FFT of 512", FixedFFTParameters(512), (512,), INT16


def cost(name, graph, target="cortex-m4"):
    report = graphrewrite.profile(graph, target)
    row = {"model": name, "target": target} | {key: report[key] for key in ("instructions", "flash_bytes")}
    stalled = report.get("modelled_cycles")
    return row | ({"cycles": stalled - report["flash_stalls"], "with_stalls": stalled} if stalled else {})


def sqnr(model, quantized, sounds):
    assert quantized.inputs[0].qtype == QType.of(INT16, 2**-15)
    expected = np.array([graphrewrite.run(model, [x[None]])[0] for x in sounds])
    found = np.array([graphrewrite.run(quantized, [as_pcm(x[None])])[0] for x in sounds])
    return 10 * np.log10(np.square(expected).sum() / np.square(quantized.outputs[0].type.real(found) - expected).sum())


def main():
    rows = []
    for name, node, shape, dtype in transforms():
        build = Builder()
        rows.append(cost(name, build.graph(node(build.input(*shape, dtype=dtype) if dtype else build.input(*shape)))))
    model = graphrewrite.load(MODELS / "pytorch/mel_cnn.onnx")
    quantized = graphrewrite.quantize(model, [[x[None]] for x in chirps(64, 16000, seed=1)])
    rows.append(cost("mel_cnn in floats", model))
    rows += [cost("mel_cnn quantized", quantized, target) for target in ("cortex-m4", "rv32imc")]
    rows.append(cost("mel_cnn quantized, streamed by 320 samples", make_streaming(quantized, 1, 320)))
    Terminal().table(rows)
    print(f"mel_cnn quantized, on other chirps: {sqnr(model, quantized, chirps(64, 16000, seed=2)):.1f} dB")


if __name__ == "__main__":
    main()
