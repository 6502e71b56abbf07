"""Whole models, from their files to simulated C++."""

import json
import shutil
import subprocess

import numpy as np
import pytest

import graphrewrite
from graphrewrite.core.builder import Builder, random_inputs
from graphrewrite.core.errors import RequestError
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.types import FLOAT32, DType
from graphrewrite.generators.dataflow.simulation import DeadlockError
from graphrewrite.generators.hls.simulation import ap_types, compiler
from graphrewrite.generators.hls.target import HLS
from graphrewrite.importers.onnx.reader import from_model
from graphrewrite.matchers.transforms.interface import append_topk
from graphrewrite.ops.binary import add, mul
from graphrewrite.ops.conversion import cast, dequantize
from graphrewrite.ops.movement import reshape
from graphrewrite.ops.reduction import mean
from graphrewrite.ops.softmax import softmax
from graphrewrite.quantization.observe import as_inputs
from tests.support.cli import FLOAT_MODEL, INT8_MODEL, attempt
from tests.support.hls import assert_simulates, assert_synthesizable, keeps_schedule, kinds, project_of, randomly_folded
from tests.support.layers import Layers
from tests.support.models import model_path
from tests.support.qonnx import CLASSIFIERS, SUPER_RESOLUTION, cnv, qonnx_path, real_samples
from tests.support.random_qonnx import random_qonnx
from tests.support.tflite import run_micro


def host_kinds(project):
    return [node.kind for node in project.design.partition.reasons]


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_qonnx_model(name):
    project = project_of(
        graphrewrite.load(qonnx_path(name)), cycles=20_000 if "resnet" in name else 64 if "TFC" in name else None
    )
    assert set(host_kinds(project)) <= {"Cast", "Threshold", "Transpose", "Reshape", "Scaled"}
    assert_simulates(project, real_samples(name, 3))


def test_super_resolution_keeps_only_its_ends_on_the_host():
    project = project_of(graphrewrite.load(qonnx_path(SUPER_RESOLUTION)), cycles=2_000_000)
    assert host_kinds(project) == ["Threshold", "Transpose", "Transpose", "Scaled"]
    assert_synthesizable(project.sources(), project.name)


@pytest.mark.parametrize(("bits", "cycles", "lanes"), [(1, 33_020, 2_095), (2, 115_200, 533)])
def test_cnv(bits, cycles, lanes):
    project = project_of(cnv(bits), cycles=cycles)
    hardware = project.design.hardware
    assert hardware.timing.interval <= cycles and sum(option.mac_lanes for option in hardware.layers) <= lanes
    assert_simulates(project, frames=2)


@pytest.mark.parametrize(
    ("name", "data"), [("kws_ref_model", "kws_mfcc_test1000"), ("pretrainedResnet_quant", "cifar10_train1000")]
)
def test_int8_model_equals_tflite_micro(name, data):
    path = model_path(f"tflite/{name}.tflite")
    graph = graphrewrite.load(path)
    samples = [as_inputs(graph, [x[None].astype(np.float32)]) for x in np.load(model_path(f"data/{data}.npz"))["x"][:4]]
    project = project_of(graph)
    assert host_kinds(project) == ["Softmax"]
    np.testing.assert_array_equal(assert_simulates(project, samples), run_micro(path, samples))


def test_a_model_from_onnx_runtimes_quantizer():
    project = project_of(graphrewrite.load(model_path("onnx/micro_kws_m_static_qdq.onnx")))
    assert set(host_kinds(project)) == {"Quantize", "Softmax", "Dequantize"}
    assert_simulates(project)


@pytest.mark.parametrize("skip", [(), ("fold",)])
def test_forked_affines_end_as_a_pool_and_a_label_select(skip):
    build = Builder()
    x = add(cast(build.input(1, 16, 5, 5, dtype=DType.of("uint2")), FLOAT32), 0)
    scores = build.graph(reshape(mean(add(mul(add(x, 7), 2), mul(add(x, 8), 2)), [2, 3]), [1, -1]))
    project = project_of(append_topk(scores, 5), cycles=400, skip=skip)
    assert kinds(project) == ["duplicate", "add"] * len(skip) + ["sum pool", "label select"]
    assert not host_kinds(project)
    samples = [random_inputs(scores, seed) for seed in range(5)]
    for sample, (indices,) in zip(samples, assert_simulates(project, samples), strict=True):
        row = graphrewrite.run(scores, sample)[0][0]
        assert row[indices[0]].tolist() == sorted(row.tolist(), reverse=True)[:5]


def test_halving_any_skip_fifo_stalls_or_deadlocks():
    name = "nn2fpga_resnet8_a4w4b32"
    project = project_of(graphrewrite.load(qonnx_path(name)), cycles=40_000)
    hardware, samples = project.design.hardware, real_samples(name, 4)
    forks = [option.layer for option in hardware.layers if option.layer.kind == "duplicate"]
    skips = [max(fork.outputs, key=hardware.timing.depths.get) for fork in forks]
    assert len(skips) == 3
    with HLS.simulator(project) as compiled:
        assert keeps_schedule(compiled.run(samples), hardware)
        for skip in skips:
            name, depth = project.stream_names[skip], hardware.timing.depths[skip]
            try:
                assert not keeps_schedule(compiled.run(samples, **{name: depth // 2}), hardware)
            except DeadlockError as deadlock:
                assert f"{name} is full" in str(deadlock)
        with pytest.raises(DeadlockError):
            compiled.run(samples, **{project.stream_names[skips[0]]: 2})


def test_the_heaviest_stretch_is_accelerated_and_values_pass_around_it():
    layers = Layers()
    x = layers.input(1, 6, 6, 4)
    early = softmax(layers.conv(x, 4))
    late = layers.conv(add(layers.conv(early, 4, (3, 3)), x), 8, (3, 3))
    last = layers.conv(softmax(late), 4)
    project = project_of(layers.build.graph(add(dequantize(last), dequantize(early)), late, x))
    parts = project.design.partition
    assert [node.kind for node in parts.before] == ["Conv", "Softmax"]
    assert [node.kind for node in parts.accelerator] == ["Conv", "Add", "Conv"]
    assert parts.reasons[parts.before[0]] == "it comes before a layer that stays on the host"
    assert_simulates(project)


SEQUENTIAL_STREAM = """#pragma once
#include <deque>
namespace hls {
template <class T> struct stream {
    std::deque<T> words;
    stream(const char * = "") {}
    T read() { T word = words.at(0); words.pop_front(); return word; }
    void write(const T &word) { words.push_back(word); }
};
}
"""
"""As in Vitis's C simulation, where the processes run one after another."""


def test_the_command_writes_a_project_whose_testbench_checks_itself(tmp_path):
    out = tmp_path / "my design"
    words = ("compile", qonnx_path("TFC_2W2A"), "--target", "hls", "--cycles", 64, "--name", "pool", "-o", out)
    assert attempt(*words).status == 0
    report = json.loads((out / "report.json").read_text())
    assert (report["interval_cycles"], report["mac_lanes"]) == (64, 922)
    assert [(layer["kind"], layer["side"]) for layer in report["host"]] == [
        ("Threshold", "before"),
        ("Scaled", "after"),
    ]
    assert (out / "host/before/pool_before.c").exists() and (out / "host/after/pool_after.c").exists()
    for script in ("build.tcl", "hls_config.cfg"):
        named = [word.split("=")[-1] for word in (out / script).read_text().split() if word.endswith((".cpp", ".txt"))]
        assert len(named) == 4 and all((out / path).exists() for path in named)

    (tmp_path / "hls_stream.h").write_text(SEQUENTIAL_STREAM)
    shutil.copy(out / "sim/ap_axi_sdata.h", tmp_path)
    flags = [
        "-std=c++14",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-Wno-unknown-pragmas",
        "-Wno-missing-braces",
        f"-I{tmp_path}",
    ]
    subprocess.run([compiler(), *flags, "-isystem", ap_types(), "pool.cpp", "pool_testbench.cpp"], cwd=out, check=True)
    assert subprocess.run(["./a.out", "vectors"], cwd=out, check=False).returncode == 0
    (out / "vectors/output0.txt").write_text("99 " + (out / "vectors/output0.txt").read_text().split(" ", 1)[1])
    assert subprocess.run(["./a.out", "vectors"], cwd=out, check=False).returncode == 1


def test_two_designs_link_into_one_program(tmp_path):
    """Their layers have the same names and word types, and other weights."""
    (tmp_path / "hls_stream.h").write_text(SEQUENTIAL_STREAM)
    main = ""
    for seed, name in enumerate(("ears", "eyes")):
        layers = Layers(seed)
        graph = layers.build.graph(layers.conv(layers.input(1, 2, 2, 3), 4))
        graphrewrite.compile(graph, "hls", tmp_path / name, name=name, cycles=10**6)
        shutil.copy(tmp_path / name / "sim/ap_axi_sdata.h", tmp_path)
        sources = [f"{name}/{name}.cpp", f"{name}/{name}_testbench.cpp"]
        subprocess.run(
            [compiler(), "-w", "-I.", f"-I{ap_types()}", f"-Dmain={name}", "-c", *sources], cwd=tmp_path, check=True
        )
        main += f'int {name}(int, char **); static char *{name}_words[] = {{0, (char *)"{name}/vectors"}};\n'
    (tmp_path / "main.cpp").write_text(main + "int main() { return ears(2, ears_words) + eyes(2, eyes_words); }\n")
    subprocess.run([compiler(), "main.cpp", *tmp_path.glob("*.o")], cwd=tmp_path, check=True)
    assert subprocess.run(["./a.out"], cwd=tmp_path, check=False).returncode == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "stream_types"}, "would hide the header"),
        ({"name": "ap_int"}, "would hide the header"),
        ({"cores": 2}, "for a cluster"),
        ({"ram": 16}, "no schedule fits in 16 bytes"),
    ],
)
def test_requests_that_cannot_be_met(options, message):
    with pytest.raises(RequestError, match=message):
        project_of(graphrewrite.load(qonnx_path("TFC_2W2A")), cycles=64, **options).build()


def test_any_positive_frame_rate_is_taken():
    assert project_of(graphrewrite.load(INT8_MODEL), fps=1e-320).design.hardware.timing.interval > 1


@pytest.mark.parametrize("seed", [2, 5, 7, 21])
def test_random_qonnx_networks_simulate(seed):
    assert_simulates(randomly_folded(from_model(random_qonnx(seed)), seed), frames=2)


def test_layer_names_stay_text():
    layers = Layers()
    graph = layers.build.graph(layers.conv(layers.conv(layers.input(1, 4, 4, 2), 3, (2, 2)), 2))
    nasty = 'a */ "\\\n#error [exec x] ??/'
    drafts = graph.redraft(lambda node, operands: node.but(name=nasty, origin=type(node.origin)((nasty,)))(*operands))
    renamed = NNGraph([drafts[graph.inputs[0]]], {nasty + "\\": drafts[graph.outputs[0]]})
    project = project_of(renamed)
    assert not any(
        "#error" in text or "[exec" in text for path, text in project.build().files.items() if path != "report.json"
    )
    assert_simulates(project, frames=1)


def test_the_same_bytes_every_time():
    assert project_of(graphrewrite.load(INT8_MODEL)).build() == project_of(graphrewrite.load(INT8_MODEL)).build()


def test_a_float_model_is_refused_with_the_remedy():
    with pytest.raises(RequestError, match=r"no layer can run on the FPGA.*float32.*--calibration"):
        project_of(graphrewrite.load(FLOAT_MODEL))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("aggregate variable=from0 compact=bit", "data_pack variable=from0"),
        ("variable=from0 depth", "variable=other depth"),
        ("(input0, from0);", "(input0, from0); int *p = new int;"),
        ("(input0, from0);", "(input0, from1);"),
        ("#pragma HLS dataflow", "#pragma HLS dataflow\n    if (1) {}"),
        ("#pragma HLS dataflow", '#pragma HLS dataflow\nhls::stream<Word<ap_int<8>, 129>> wide("wide");'),
    ],
)
def test_the_synthesis_check_sees_faults(old, new):
    sources = project_of(graphrewrite.load(INT8_MODEL), cycles=10**6).sources()
    assert old in sources["model.cpp"]
    with pytest.raises(AssertionError):
        assert_synthesizable(sources | {"model.cpp": sources["model.cpp"].replace(old, new)}, "model")
