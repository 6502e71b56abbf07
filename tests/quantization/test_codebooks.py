"""To meet a budget of flash, layers get codebooks of 2 to 6 bits."""

import itertools
import json

import numpy as np
import pytest

import graphrewrite
from graphrewrite.core.builder import Builder
from graphrewrite.core.errors import FlashError, RequestError
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import FLOAT32
from graphrewrite.ops.accumulation import Weighted
from graphrewrite.ops.activation import relu
from graphrewrite.ops.binary import add
from graphrewrite.ops.linear import fully_connected
from graphrewrite.ops.normalization import LayerNormParameters
from graphrewrite.quantization.mixed import RUINED_DB
from graphrewrite.quantization.narrowing import _cheapest
from graphrewrite.quantization.quantize import quantize
from tests.c_planning.test_codebooks import coded_layers
from tests.quantization.test_quantize import classifier, layer, parameters, samples_of, schemes_of, unseen_sqnr
from tests.support.c import compile_c
from tests.support.cli import attempt
from tests.support.tflite import assert_executor_matches


def largest_weights(graph):
    return max((graph.operands(n)[1].array for n in graph.layers() if isinstance(n, Weighted)), key=np.size)


def test_each_bit_of_a_codebook_takes_noise_away():
    build = Builder()
    graph = build.graph(layer(build, build.input(1, 8, 8, 8), 32, 3, name="middle"))
    samples, figures = samples_of(graph, 20), []
    for bits in range(2, 7):
        quantized = quantize(graph, samples, overrides={"middle": f"int16-codebook{bits}"}, scheme="int16x8").graph
        values = np.unique(largest_weights(quantized))
        assert 2 ** (bits - 1) < len(values) <= 2**bits and 0 in values
        figures.append(unseen_sqnr(graph, quantized))
    assert min(np.diff(figures)) > 4


def test_with_no_target_codebooks_come_only_after_four_bits(tmp_path):
    graph = classifier()
    samples = samples_of(graph, 20)
    four_bits = quantize(graph, samples, scheme="int4x8").report["weights_bytes"]
    assert set(schemes_of(quantize(graph, samples, max_flash=four_bits).report).values()) == {"int8", "int4x8"}
    quantized, report = quantize(graph, samples, max_flash=four_bits - 100)
    assert report["weights_bytes"] <= four_bits - 100 and schemes_of(report)["middle"].startswith("codebook")
    assert "Only generated C" in report["notes"][-1]
    with pytest.raises(RequestError, match=r"out of reach.*with the bits that fit the flash"):
        quantize(graph, samples, max_flash=four_bits - 100, min_sqnr=60)
    assert_executor_matches(quantized)
    graphrewrite.save(quantized, tmp_path / "model.grw")
    assert coded_layers(compile_c(graphrewrite.load(tmp_path / "model.grw")).report) >= 1


def test_the_linked_total_meets_the_budget(tmp_path):
    graph = classifier()
    samples = samples_of(graph, 20)
    with pytest.raises(FlashError, match="even with the fewest bits") as refusal:
        graphrewrite.quantize(graph, samples, target="cortex-m4", max_flash=1000)
    budget = refusal.value.footprint.total + 150
    graphrewrite.save(graph, tmp_path / "model.onnx")
    np.save(tmp_path / "samples.npy", np.concatenate([x for (x,) in samples]))
    data = tmp_path / "samples.npy"
    words = tmp_path / "model.onnx", "--calibration", data, "--target", "cortex-m4", "--max-flash", budget
    ended = attempt("run", *words, "--input", data, "--check")
    assert "matches the executor" in ended.out and "codebook" in ended.out + ended.err


def test_with_no_ram_for_decoding_weights_get_four_bits():
    build = Builder()
    graph = build.graph(fully_connected(build.input(1, 256), *parameters(build, 48, 256)))
    options = {"target": "cortex-m4", "max_flash": 11_000}
    roomy, tight = (graphrewrite.quantize(graph, samples_of(graph, 4), ram=ram, **options) for ram in (8000, 400))
    assert len(np.unique(largest_weights(roomy))) > 16 and np.abs(largest_weights(tight)).max() == 7
    with pytest.raises(RequestError, match=r"takes \d+ bytes of flash.*and with codebooks no schedule fits in 400"):
        graphrewrite.quantize(graph, samples_of(graph, 4), ram=400, target="cortex-m4", max_flash=100)


def test_external_weights_keep_their_bits(tmp_path):
    graph, target = classifier(), tmp_path / "chip.toml"
    target.write_text('blocks = "cortex-m4"\n[external]')
    samples = samples_of(graph, 8)
    whole = graphrewrite.quantize(graph, samples)
    budget = graphrewrite.compile(whole, target, tmp_path / "out", max_flash=1 << 20)["flash_bytes"]
    graphrewrite.save(graph, tmp_path / "model.onnx")
    np.save(tmp_path / "samples.npy", np.concatenate([x for (x,) in samples]))
    words = "--calibration", tmp_path / "samples.npy", "--target", target, "--max-flash", budget + 64
    assert attempt("compile", tmp_path / "model.onnx", *words, "-o", tmp_path / "out").status == 0
    assert json.loads((tmp_path / "out/report.json").read_text())["external_bytes"] > 3000


def test_a_refusal_names_the_least_flash_even_where_fewer_bits_take_more(tmp_path):
    build, target = Builder(), tmp_path / "chip.toml"
    target.write_text('blocks = "cortex-m4"\n[external]')
    graph = build.graph(fully_connected(build.input(1, 256), *parameters(build, 48, 256)))
    with pytest.raises(FlashError) as refusal:
        graphrewrite.quantize(graph, samples_of(graph, 4), target=target, max_flash=100)
    with pytest.raises(FlashError):
        graphrewrite.quantize(graph, samples_of(graph, 4), target=target, max_flash=refusal.value.footprint.total - 1)


@pytest.mark.parametrize("seed", range(5))
def test_the_knapsack_finds_what_trying_everything_does(seed):
    random = np.random.default_rng(seed)
    savings = [[0, *np.sort(random.integers(1, 500, 3)).tolist()] for _ in range(4)]
    costs, wanted = np.sort(random.random((4, 4))).tolist(), sum(row[-1] for row in savings) // 2

    def total(rows, picks):
        return sum(row[pick] for row, pick in zip(rows, picks, strict=True))

    enough = [picks for picks in itertools.product(range(4), repeat=4) if total(savings, picks) >= wanted]
    assert tuple(_cheapest(savings, costs, wanted)) == min(enough, key=lambda picks: total(costs, picks))


def test_the_noise_of_narrow_weights_gives_no_layer_16_bits():
    build = Builder()
    x = build.input(4, 32)
    for _ in range(3):
        x = relu(fully_connected(x, *parameters(build, 32, 32)))
    x = LayerNormParameters((1,))(add(x, build.input(4, 1)))
    graph = build.graph(fully_connected(x, *parameters(build, 32, 32)))
    samples = [[x, 2 * y] for x, y in samples_of(graph, 16)]
    assert quantize(graph, samples).report["sqnr_db"] > RUINED_DB
    tight = quantize(graph, samples, max_flash=3660).report
    assert tight["sqnr_db"] < RUINED_DB and "int16x8" not in schemes_of(tight).values()


def test_weights_that_are_clustered_already_need_no_ram_for_decoding():
    build = Builder()
    weights = constant(build.random.choice([-0.1, 0, 0.1], (16, 2000)), FLOAT32)
    graph = build.graph(fully_connected(build.input(1, 2000), weights))
    quantized = graphrewrite.quantize(graph, samples_of(graph, 4), target="cortex-m4", ram=2500, max_flash=1 << 20)
    assert np.unique(largest_weights(quantized)).tolist() == [-127, 0, 127]
