import json
import subprocess
import sys

import numpy as np
import pytest

import graphrewrite
from graphrewrite.commands.command import COMMANDS
from graphrewrite.commands.scripting import split
from graphrewrite.core.transform import TRANSFORMS
from graphrewrite.ops.binary import add
from graphrewrite.testing import Builder
from tests.support.cli import DIGITS, FLOAT_MODEL, INT8_MODEL, fail, succeed
from tests.support.models import model_path


@pytest.mark.parametrize("name", sorted(COMMANDS))
def test_every_command_has_help_with_an_example_that_parses(name):
    command = COMMANDS[name]
    assert command.summary and command.example in succeed("help", name)
    command.parser().parse_intermixed_args(split(command.example)[1:])


def test_the_transform_example_names_a_transform():
    assert COMMANDS["transform"].example.split()[1] in TRANSFORMS


@pytest.mark.parametrize("words", [["--help"], ["compile", INT8_MODEL, "--target", "cortex-m4", "-o", "out"]])
def test_onnx_is_not_loaded_without_need(words, tmp_path):
    code = "import sys; from graphrewrite.cli import main; sys.exit(main() or 3 * ('onnx' in sys.modules))"
    subprocess.run([sys.executable, "-c", code, *words], cwd=tmp_path, check=True, capture_output=True)


def test_show_lists_filters_and_details():
    document = json.loads(succeed("show", INT8_MODEL, "--json"))
    assert document["inputs"][0]["shape"] == [1, 8, 8, 1] and document["inputs"][0]["dtype"] == "int8"
    assert document["macs"] == 8 * 8 * 8 * 9 + 128 * 24 + 24 * 10
    assert [
        node["kind"] for node in json.loads(succeed("show", FLOAT_MODEL, "--type", "window", "--json"))["nodes"]
    ] == ["Conv", "MaxPool"]
    assert "strides" in succeed("show", FLOAT_MODEL, "pool")
    assert "takes every layer" in succeed("show", INT8_MODEL, "--target", "cortex-m4")
    assert "\x1b" not in succeed("show", FLOAT_MODEL)


def test_cost_counts_by_operand_types_and_discounts_zeros():
    dense, sparse = (json.loads(succeed("cost", INT8_MODEL, "--json", *more)) for more in ([], ["--sparse"]))
    assert dense["macs int8 x int8"] == dense["macs"] > sparse["macs"]
    assert dense["weight_bytes"] > sparse["weight_bytes"]
    assert "scale" in succeed("qshow", INT8_MODEL)
    assert {"kind": "Transpose", "layers": 2}.items() <= json.loads(succeed("stats", FLOAT_MODEL, "--json"))["kinds"][
        0
    ].items()


@pytest.mark.parametrize(
    ("query", "count"),
    [("bias", 2), ("Relu(Conv(x, const, ...))", 1), ("Add(const, MatMul)", 2), ("Relu | Softmax", 3), ("Add(x, x)", 0)],
)
def test_find(query, count):
    assert succeed("find", FLOAT_MODEL, query).endswith(f"{count} found\n")


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["shwo", FLOAT_MODEL], 2, "did you mean show"),
        (["show"], 2, "MODEL"),
        (["undo"], 2, "in the shell"),
        (["optimize", FLOAT_MODEL], 2, "-o"),
        (["compile", INT8_MODEL, "--target", "generic", "-o", "out", "--ram", "lots"], 2, "not a size"),
        (["quantize", FLOAT_MODEL, "-o", "out.tflite"], 2, "--calibration"),
        (["show", "absent.onnx"], 1, "absent.onnx: No such file"),
        (["show", DIGITS], 1, "model format"),
        (["show", FLOAT_MODEL, "poool"], 1, "did you mean pool"),
        (["find", FLOAT_MODEL, "Relu(__import__('os').getcwd())"], 1, "can't be part of a pattern"),
        (["expect", FLOAT_MODEL, "no", "Transpos"], 1, "did you mean Transpose"),
        (["match", FLOAT_MODEL, "remove-noop-slise", "-o", "out.onnx"], 1, "did you mean remove-noop-slice"),
        (["compile", INT8_MODEL, "--target", "cortexm4", "-o", "out"], 1, "did you mean cortex-m4"),
        (["compile", INT8_MODEL, "--target", "stm32", "-o", "out"], 1, "cortex-m4, "),
        (["show", INT8_MODEL, "--transform", "xyz"], 1, "append-nms, "),
        (["show", FLOAT_MODEL, "--outputs", "flaten"], 1, "did you mean flatten"),
        (["show", FLOAT_MODEL, "--bind", "imag=1"], 1, "did you mean image"),
        (["show", FLOAT_MODEL, "--input-shape", "image=1,9,9"], 1, "image"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(words, status, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert message in fail(*words, status=status)
    assert not list(tmp_path.iterdir())


def test_run_writes_each_output_with_the_samples_first(tmp_path):
    succeed("run", INT8_MODEL, "--input", DIGITS, "-o", tmp_path / "out.npz")
    scores = np.load(tmp_path / "out.npz")["scores"]
    assert (scores.shape, scores.dtype) == ((200, 1, 10), np.int8)
    assert np.mean(scores[:, 0].argmax(1) == np.load(DIGITS)["y"]) > 0.95


@pytest.mark.parametrize("target", [[], ["--target", "generic"]])
def test_state_is_reset_between_samples_unless_they_stream(target, tmp_path):
    build = Builder()
    total = add(build.input(2), build.input(2))
    graphrewrite.save(build.graph(total, total), tmp_path / "sum.grw")
    np.save(tmp_path / "ones.npy", np.ones((3, 2), np.float32))
    for stream, expected in (([], [1, 1, 1]), (["--stream"], [1, 2, 3])):
        succeed(
            "run",
            tmp_path / "sum.grw",
            "--state",
            "y1=x1",
            "--input",
            tmp_path / "ones.npy",
            "-o",
            tmp_path / "out.npz",
            *stream,
            *target,
        )
        assert np.load(tmp_path / "out.npz")["y0"][:, 0].tolist() == expected


def test_loading_options_change_the_interface():
    cut = json.loads(succeed("show", FLOAT_MODEL, "--outputs", "pool,conv", "--input-type", "image=uint5", "--json"))
    assert [output["name"] for output in cut["outputs"]] == ["pool", "conv"]
    assert cut["inputs"][0]["dtype"] == "uint5"
    bound = graphrewrite.load(FLOAT_MODEL, bind={"image": 3})
    expected = graphrewrite.run(graphrewrite.load(FLOAT_MODEL), [np.full((1, 8, 8, 1), 3)])
    np.testing.assert_array_equal(graphrewrite.run(bound, []), expected)


def test_extract_gives_the_middle_of_a_graph(tmp_path):
    succeed("extract", FLOAT_MODEL, "pool", "--from", "conv", "-o", tmp_path / "part.onnx")
    part = graphrewrite.load(tmp_path / "part.onnx")
    assert (part.input_names, [node.kind for node in part.layers()]) == (("conv",), ["Relu", "MaxPool"])


def test_dump_and_compare_follow_tensors_by_name(tmp_path):
    succeed("dump", FLOAT_MODEL, "--input", DIGITS, "--sample", 3, "-o", tmp_path / "run.npz")
    np.testing.assert_array_equal(np.load(tmp_path / "run.npz")["image"][0], np.load(DIGITS)["x"][3])
    for reference in (FLOAT_MODEL, tmp_path / "run.npz"):
        lines = succeed("compare", reference, INT8_MODEL, "--input", DIGITS, "--sample", 3).splitlines()
        assert 20 < float(next(line for line in lines if line.startswith("scores")).split()[-1]) < 100


def test_compile_quantizes_on_the_way(tmp_path):
    succeed("compile", FLOAT_MODEL, "--calibration", DIGITS, "--target", "generic", "--name", "digits", "-o", tmp_path)
    assert json.loads((tmp_path / "report.json").read_text())["arena_bytes"] < 1024
    assert "DIGITS_ARENA_BYTES" in (tmp_path / "digits.h").read_text()


def test_profile_prints_nothing_but_json():
    report = json.loads(succeed("profile", FLOAT_MODEL, "--calibration", DIGITS, "--target", "cortex-m4", "--json"))
    assert 0 < sum(layer["instructions"] for layer in report["layers"]) <= 1.1 * report["instructions"]


def test_cost_sees_through_simulated_quantization():
    dense, sparse = (
        json.loads(succeed("cost", model_path("qonnx/TFC_2W2A.onnx"), "--json", *more)) for more in ([], ["--sparse"])
    )
    assert dense["macs int2 x int2"] == 784 * 64 + 2 * 64 * 64 + 64 * 10 > 2 * sparse["macs int2 x int2"]
    assert dense["weight_bytes"] < 20_000


def test_the_program_sets_its_threads_before_numpy_loads():
    code = "import sys, graphrewrite.program; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
