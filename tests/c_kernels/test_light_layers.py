"""The shortcuts of the layers that are left over once convolutions are fast, at the edges of what each relies on."""

import numpy as np
import pytest
from attrs import evolve

import graphrewrite
from graphrewrite.api import find_target
from graphrewrite.core.builder import Builder
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import FLOAT32, INT8, INT16, UINT8, Layout, QType
from graphrewrite.ops.binary import AddParameters, div, sub
from graphrewrite.ops.conversion import CastParameters, QuantizeParameters, dequantize
from graphrewrite.ops.convolution import conv
from graphrewrite.ops.hybrid import DynamicRoundParameters
from graphrewrite.ops.linear import MatMulParameters, fully_connected
from graphrewrite.ops.resize import ResizeParameters
from graphrewrite.ops.sigmoids import UNIT_8
from graphrewrite.ops.softmax import SoftmaxParameters
from tests.c_planning.test_codebooks import least_flash
from tests.support.c import (
    assert_matches_executor,
    assert_outputs_match,
    compile_c,
    random_samples,
    run_c,
    run_compiled,
)
from tests.support.layers import Layers

each_target = pytest.mark.parametrize("target", ["generic", "cortex-m4"])


def nearest(*arguments):
    return evolve(QType.of(*arguments), nearest=True)


@pytest.mark.parametrize("target", ["generic", "cortex-m4", "cortex-m55"])
def test_bilinear_ties_in_every_rounding(target):
    build, outputs = Builder(), []
    cases = [
        (QType.of(INT8, 0.1, 3), None, (1, 3, 4, 9), (1, 6, 8, 9)),
        (QType.of(UINT8, 0.1, 3), None, (2, 6, 8, 3), (2, 3, 4, 3)),
        (nearest(INT8, 0.1, -7), None, (1, 1, 2, 8), (1, 4, 7, 8)),
        (nearest(INT8, 0.1, -7), None, (1, 3, 4, 5, 2), (1, 3, 8, 10, 2)),
        (nearest(UINT8, 0.1, 128), None, (3, 4, 5), (3, 8, 10)),
        (nearest(INT8, 0.1, 4), nearest(INT8, 0.07, -9), (1, 8, 6, 11), (1, 4, 3, 11)),
        (QType.of(INT8, 0.1, 3), None, (1, 12, 18, 3), (1, 6, 9, 3)),
        (QType.of(INT8, 0.1, 3), None, (1, 9, 17, 1), (1, 7, 11, 1)),
        (QType.of(INT8, 0.1, 3), None, (1, 33, 35, 2), (1, 32, 32, 2)),
        (nearest(INT8, 0.1, -7), None, (1, 9, 13, 4), (1, 7, 10, 4)),
        (nearest(INT8, 0.1, -7), None, (1, 6, 8, 3), (1, 3, 4, 3)),
    ]
    for source, result, shape, resized in cases:
        op = ResizeParameters(resized, "linear", "half_pixel", fixed_point=not source.nearest, qtype=result)
        outputs.append(op(build.input(*shape, qtype=source)))
    assert_matches_executor(build.graph(*outputs), target)


@each_target
def test_softmax_finds_a_certain_element_anywhere(target):
    build, lengths = Builder(), (3, 4, 7, 18)
    op = SoftmaxParameters(1, qtype=QType.of(INT8, 1 / 256, -128))
    graph = build.graph(*(op(build.input(n, n, qtype=QType.of(INT8, 0.2))) for n in lengths))
    peaks = [[np.where(np.eye(n), top, -128).astype(np.int8) for n in lengths] for top in (127, -1, -128)]
    assert_matches_executor(graph, target, peaks + random_samples(graph))


@each_target
def test_softmax_in_other_types_and_along_other_axes(target):
    build = Builder()
    results = [
        QType.of(UINT8, 1 / 256),
        QType.of(INT8, 0.0013, -20),
        QType.of(INT16, 2**-16, -32768),
        QType.of(INT8, 1e-9),
    ]
    outputs = [
        SoftmaxParameters(axis, qtype=result)(build.input(8, 5, 9, qtype=QType.of(dtype, 0.05)))
        for result in results
        for axis, dtype in ((0, INT8), (2, UINT8))
    ]
    assert_matches_executor(build.graph(*outputs), target)


@pytest.mark.parametrize("number_format", ["float32", "int8"])
def test_a_strided_softmax_overwrites_no_row_that_it_has_yet_to_read(number_format):
    """The floats are placed a little before their operand, and the integers are wider than theirs."""
    layers = Layers(0, number_format)
    x = layers.conv(layers.input(1, 7, 9, 3), 4, (3, 3))
    if number_format == "float32":
        y = layers.conv(SoftmaxParameters(1)(x), 7)
    else:
        y = SoftmaxParameters(1, qtype=QType.of(INT16, 2**-16, -32768))(x)
    assert_matches_executor(layers.build.graph(y), flags=("-O0",))


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55", "x86-avx2"])
def test_softmax_in_the_least_flash(target):
    build = Builder()
    graph = build.graph(SoftmaxParameters(1, qtype=UNIT_8)(build.input(5, 37, qtype=QType.of(INT8, 0.3))))
    assert_matches_executor(graph, target, max_flash=least_flash(graph, target), sanitizers="")


def test_large_tables_are_copied_to_spare_ram():
    build = Builder()
    x = build.input(40, 50, qtype=QType.of(INT8, 0.05))
    shares = SoftmaxParameters(1, qtype=QType.of(INT8, 1 / 256, -128))(x)
    graph = build.graph(shares, dequantize(x))
    spare = {"ram": 20_000, "max_flash": 20_000}
    tight, roomy = (graphrewrite.profile(graph, "cortex-m4", **budgets) for budgets in ({"ram": "min"}, spare))
    assert roomy["flash_stalls"] < tight["flash_stalls"] / 3
    assert_matches_executor(graph, "cortex-m4", **spare)


@each_target
@pytest.mark.parametrize(
    ("dtype", "steps", "zero_points"),
    [
        (INT8, np.arange(-257, 257), (3, -128, 127, 0)),
        (INT8, np.arange(-257, 257, 17), (3, -128, 127, 0)),
        (INT16, np.arange(-65539, 65539, 97), (3, -32768, 32767, 0)),
    ],
)
def test_quantizing_on_both_sides_of_every_tie(target, dtype, steps, zero_points):
    build, scales = Builder(), np.float32([0.3, 1 / 255, 7e-12, 1234.567])
    ties = ((steps + 0.5) * scales[:, None]).astype(np.float32)
    offsets = np.int32([-900, -40, -9, -5, -3, -2, -1, 0, 1, 2, 3, 5, 9, 40, 900])
    sample = list((ties.view(np.int32)[..., None] + offsets).view(np.float32))
    sample[0][0, :2] = np.uint32([0x7FC12345, 0xFFC12345]).view(np.float32)
    qtypes = [QType.of(dtype, float(scale), zero) for scale, zero in zip(scales, zero_points, strict=True)]
    graph = build.graph(*(QuantizeParameters(qtype=qtype)(build.input(*sample[0].shape)) for qtype in qtypes))
    assert_matches_executor(graph, target, [sample])


@pytest.mark.parametrize(("shape", "channels"), [((1, 32, 33, 3), (3,)), ((2, 3, 24, 24), (3, 1, 1))])
def test_normalized_pixels_are_looked_up(shape, channels):
    build = Builder()
    mean, deviation = (constant(np.float32(each).reshape(channels)) for each in ([124, 116, 104], [58, 57, 59]))
    reals = div(sub(CastParameters(FLOAT32)(build.input(*shape, dtype=UINT8)), mean), deviation)
    for y in reals, QuantizeParameters(qtype=QType.of(INT8, 0.0187, -14))(reals):
        graph = build.graph(y)
        assert "(float)" not in compile_c(graph).files["model_kernels.h"]
        assert_matches_executor(graph)


def test_an_offset_for_each_colour_joins_the_table():
    build, qtype = Builder(), QType.of(INT8, 0.02, -3)
    pixels = QuantizeParameters(qtype=qtype)(CastParameters(FLOAT32)(build.input(1, 32, 33, 3, dtype=UINT8)))
    graph = build.graph(AddParameters(qtype=qtype)(pixels, build.weights(3, qtype=qtype)))
    assert len(compile_c(graph).report["layers"]) == 1
    assert_matches_executor(graph)


@each_target
def test_int16_products_at_their_extremes(target):
    build, qtype = Builder(), QType.of(INT16, 2**-12)
    cases = [(3, 5, 2**-8), (16, 4, 1.7e-2), (21, 7, 3e-7), (9, 2, 2**-6)]
    products = [
        MatMulParameters(qtype=QType.of(INT16, scale))(
            build.input(2, 3, depth, qtype=qtype), build.input(2, depth, width, qtype=qtype)
        )
        for depth, width, scale in cases
    ]
    graph = build.graph(*products)
    samples = random_samples(graph)
    samples += [
        [np.full_like(x, (-32768, other)[i % 2]) for i, x in enumerate(samples[0])] for other in (-32768, 32767)
    ]
    assert_matches_executor(graph, target, samples)


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m3"])
def test_hybrid_layers_sum_integers(target):
    build, outputs = Builder(), []
    cases = [((1, 37), 9, 1), ((3, 2), 4, 1), ((2, 3, 3, 18), 31, 1), ((1, 2, 2, 16), 6, 1), ((5, 8), 8, 0)]
    for number, (shape, channels, axis) in enumerate(cases):
        x = DynamicRoundParameters(axis, asymmetric=number % 2 == 0)(build.input(*shape))
        qtype = QType.of(INT8, build.positive(channels).array / 100, axis=0)
        weights = build.weights(channels, *[1] * (len(shape) - 2), shape[-1], qtype=qtype)
        bias = build.weights(channels) if number else None
        outputs.append(conv(x, weights, bias, layout=Layout.NHWC) if x.rank == 4 else fully_connected(x, weights, bias))
    windows = [((6, 3, 3, 5), 1), ((5, 3, 3, 1), 5), ((10, 2, 3, 1), 5), ((5, 4, 1, 1), 5)]
    for number, (shape, groups) in enumerate(windows):
        x = DynamicRoundParameters(1, asymmetric=number != 2)(build.input(2, 9, shape[2], 5))
        weights = build.weights(*shape, qtype=QType.of(INT8, build.positive(shape[0]).array / 100, axis=0))
        pads = ((1, 1), (shape[2] // 2,) * 2)
        outputs.append(conv(x, weights, build.weights(shape[0]), pads=pads, groups=groups, layout=Layout.NHWC))
    graph = build.graph(*outputs)
    compiled, samples = compile_c(graph, target), random_samples(graph, 2)
    assert [layer["kind"] for layer in compiled.report["layers"]].count("DynamicSteps") == len(outputs)
    samples += [[0 * x for x in samples[0]], [-abs(x) for x in samples[0]], [abs(x) for x in samples[0]]]
    # The zero point is a tie, which puts one end of the range off the grid.
    samples += [[np.where(x < 0, low, low + 255).astype(np.float32) for x in samples[0]] for low in (-99.5, -200.5)]
    assert_outputs_match(graph, samples, run_compiled(compiled, samples).outputs)


def test_hybrid_layers_that_share_an_input_sum_integers():
    build = Builder()
    x = DynamicRoundParameters(1, asymmetric=True)(build.input(2, 9))
    graph = build.graph(*(fully_connected(x, build.weights(4, 9, qtype=QType.of(INT8, 0.01))) for _ in range(3)))
    kinds = [layer["kind"] for layer in compile_c(graph, "cortex-m3").report["layers"]]
    assert (kinds.count("DynamicSteps"), kinds.count("DynamicRound")) == (1, 0)
    assert_matches_executor(graph, "cortex-m3")


@pytest.mark.parametrize("asymmetric", [False, True])
def test_rounding_keeps_a_tiny_input_tiny(asymmetric):
    build = Builder()
    graph = build.graph(DynamicRoundParameters(1, asymmetric)(build.input(1, 3)))
    assert np.abs(graphrewrite.run(graph, [np.float32([[1e-38, -5e-39, 0]])])[0]).max() < 2e-38


def test_a_hybrid_layer_passes_on_what_is_no_number():
    build = Builder()
    weights = build.weights(3, 4, qtype=QType.of(INT8, 0.01))
    rounded = [DynamicRoundParameters(1, asymmetric)(build.input(4, 4)) for asymmetric in (False, True)]
    graph = build.graph(*(fully_connected(x, weights) for x in rounded))
    x = np.float32([[1, 2, np.nan, 3], [1, -np.nan, 2, 3], [np.inf, 1, 2, 3], [1, 2, 3, 4]])
    for y in run_c(graph, [[x, x]], "cortex-m4").outputs[0]:
        assert np.isnan(y[:3]).all()
        assert np.isfinite(y[3]).all()


@pytest.mark.parametrize(("format", "flags"), [("int8", ()), ("int16x8", ()), ("int8", ("-DGRAPHREWRITE_PORTABLE",))])
def test_sequences_of_every_kind_of_depthwise_window(format, flags):
    layers, outputs = Layers(3, format), []
    cases = [(50, 7, 3, 1, 1), (41, 4, 4, 1, 1), (60, 300, 5, 2, 1), (45, 2, 9, 1, 1), (30, 5, 2, 3, 1)]
    cases += [
        (43, 6, 3, 1, 4),
        (64, 3, 5, 1, 2),
        (33, 4, 5, 1, 1),
        (40, 8, 2, 1, 3),
        (38, 8, 4, 1, 2),
        (38, 8, 4, 1, 2),
    ]
    for number, (length, channels, taps, stride, dilation) in enumerate(cases):
        window = {"strides": (stride, 1), "dilations": (dilation, 1), "groups": channels}
        pads = ((dilation * (taps - 1), 0), (0, 0)) if number % 2 else "same"
        stage = {"bounds": [None, (0, np.inf), (-1, 1), (0.5, np.inf)][number % 4], "per_channel": number != 1}
        x = layers.input(1, length, 1, channels)
        outputs.append(layers.conv(x, channels, (taps, 1), pads=pads, **window, **stage))
    assert_matches_executor(layers.build.graph(*outputs), "cortex-m4", flags=("-O2", *flags))


@each_target
def test_a_sequence_with_a_window_too_long_to_unroll(target):
    layers = Layers()
    y = layers.conv(layers.input(1, 70, 1, 9), 9, (64, 1), dilations=(4, 1), pads=((252, 0), (0, 0)), groups=9)
    assert_matches_executor(layers.build.graph(y), target)


@pytest.mark.parametrize("after", [1, 7])
def test_a_batch_of_dilated_sequences_that_change_their_length(after):
    layers = Layers()
    y = layers.conv(layers.input(2, 49, 1, 1), 20)
    y = layers.conv(y, 20, (3, 1), dilations=(4, 1), pads=((4, after), (0, 0)), groups=20)
    assert_matches_executor(layers.build.graph(layers.conv(y, 1)), "cortex-m4")


@each_target
@pytest.mark.parametrize("ram", [None, 2500])
def test_depthwise_windows_slide_along_a_sequence(target, ram):
    layers = Layers()
    y = layers.conv(layers.input(1, 61, 1, 4), 50)
    for taps, stride, dilation in (3, 1, 1), (5, 1, 2), (9, 2, 1):
        y = layers.conv(y, 50, (taps, 1), strides=(stride, 1), dilations=(dilation, 1), groups=50)
    assert_matches_executor(layers.build.graph(layers.conv(y, 3)), target, ram=ram)


@pytest.mark.parametrize("flags", [(), ("-DGRAPHREWRITE_PORTABLE",)])
def test_helium_leaves_out_the_padded_columns_of_narrow_images(flags):
    layers, outputs = Layers(1), []
    for width, window, gain in (5, (3, 3), 1), (2, (3, 3), 0.05), (1, (2, 3), 8), (4, (5, 5), 1), (3, (4, 2), 1):
        x = layers.input(1, 3, width, 11)
        outputs.append(layers.conv(x, 11, window, groups=11, bounds=(0, np.inf), gain=gain))
    assert_matches_executor(layers.build.graph(*outputs), "cortex-m55", flags=("-O2", *flags))


def test_tiles_of_a_sequence_are_read_in_place_by_the_target_s_microkernel(tmp_path):
    (tmp_path / "chip.toml").write_text('blocks = "cortex-m4"\n[cluster]\nl1 = "2K"\n')
    target = find_target(str(tmp_path / "chip.toml"))
    layers = Layers()
    x = layers.input(1, 30, 1, 70)
    padded = layers.conv(x, 70, (5, 1), dilations=(2, 1), groups=70)
    graph = layers.build.graph(padded, layers.conv(x, 70, (3, 1), strides=(2, 1), pads=((0, 0), (0, 0)), groups=70))
    assert compile_c(graph, target).files["model_kernels.h"].count("in a tile of one column") == 2
    assert_matches_executor(graph, target)
