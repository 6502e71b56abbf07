import configparser
import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import graphrewrite
from graphrewrite.core.builder import Builder
from graphrewrite.core.errors import ModelError
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.terminals import constant, placeholder
from graphrewrite.core.types import INT8, QType
from graphrewrite.files import write_folder
from graphrewrite.generators.c.running.harness import Settings, workshop
from graphrewrite.ops.binary import mul
from graphrewrite.ops.conversion import dequantize
from graphrewrite.ops.linear import fully_connected
from graphrewrite.reports.board_log import with_board_log
from tests.support.c import compile_c
from tests.support.cli import INT8_MODEL, fail, succeed
from tests.support.networks import Networks

PROJECT = Path(__file__).parents[2] / "examples" / "firmware"
QEMU = ["qemu-system-arm", "-M", "mps2-an386", "-icount", "shift=7,sleep=off", "-nic", "none", "-nographic"]


def run(*command, check=True):
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, stdin=subprocess.DEVNULL)
    assert not check or (done.returncode == 0 and "[-W" not in done.stderr), done.stdout + done.stderr
    return done.stdout


def test_a_bare_metal_cmake_project_runs_on_qemu(tmp_path):
    model, build = tmp_path / "my model", tmp_path / "build"
    compiled = compile_c(Networks().mobile_net(blocks=1, size=16), "cortex-m4", self_test=True, least_ram=True)
    write_folder(model, compiled.files)
    run("cmake", "-S", PROJECT, "-B", build, f"-DMODEL_DIR={model}", f"--toolchain={PROJECT / 'cortex-m4.cmake'}")
    run("cmake", "--build", build)
    printed = run(*QEMU, "-semihosting", "-kernel", build / "firmware")
    assert "The self-test passed." in printed
    timed = re.findall(r"[1-9]\d* cycles (.*)", printed)
    assert timed == [layer["name"] for layer in compiled.report["layers"]]
    placed = re.search(r"\.weights +(\d+) +(\d+)", run("arm-none-eabi-size", "-A", build / "firmware"))
    assert int(placed[1]) >= compiled.report["weights_bytes"]
    assert int(placed[2]) == 0x21000000


@pytest.mark.parametrize("target", ["generic", "cluster"])
def test_the_example_builds_with_make_and_its_self_test_notices_damage(tmp_path, target):
    build = Builder()
    graph = build.graph(fully_connected(build.input(1, 8), build.weights(4, 8)))
    write_folder(tmp_path, compile_c(graph, target, name="kws", self_test=True).files)
    example = tmp_path / "kws_example"
    run("make", "-C", example, "CFLAGS=-Wall -Wextra")
    assert re.fullmatch(r"The self-test passed.\nOutput 0:( \S+){4}\n", run(example / "kws_example"))

    weights = tmp_path / "kws_weights.c"
    weights.write_text(re.sub(r"(?<=[ ,])-(?=\d)", "", weights.read_text()))
    run("make", "-B", "-C", example, "CFLAGS=")
    assert run(example / "kws_example", check=False) == "The self-test failed.\n"


def test_the_example_builds_with_cmake(tmp_path):
    write_folder(tmp_path, compile_c(Networks().mobile_net(blocks=1, size=8)).files)
    run("cmake", "-S", tmp_path / "model_example", "-B", tmp_path / "build")
    run("cmake", "--build", tmp_path / "build")
    assert run(tmp_path / "build" / "model_example").startswith("Output 0:")


def test_a_boards_log_stands_beside_the_model(tmp_path):
    words = ["profile", INT8_MODEL, "--target", "cortex-m4", "--json", "--from", tmp_path / "log"]
    names = [layer["name"] for layer in compile_c(graphrewrite.load(INT8_MODEL), "cortex-m4").report["layers"]]
    lines = [
        f"[12:00:0{run}] \x1b[32mlayer {number} of {len(names)}: {1000 * (number + 1) + run} cycles {name}\x1b[0m"
        for run in (1, 0)
        for number, name in enumerate(names)
    ]
    (tmp_path / "log").write_bytes(b"\xff\x00 booting\r\n" + "\r\n".join(lines).encode())
    report = json.loads(succeed(*words))
    assert [layer["measured_cycles"] for layer in report["layers"]] == [1000 * (n + 1) for n in range(len(names))]
    assert report["measured_over_modelled"] == round(report["measured_cycles"] / report["modelled_cycles"], 3)
    (tmp_path / "log").write_text(lines[0].replace(names[0], "another"))
    assert "its layer 0 is 'another'" in fail(*words)


LOG = "layer 0 of 2: 120 cycles conv_1\nlayer 1 of 2: 34 cycles head/dense\n"
REPORT = {"layers": [{"name": "conv_1"}, {"name": "head/dense"}]}


@pytest.mark.parametrize(
    "saved",
    [
        pytest.param(LOG.replace("\n", "\r\n").encode("utf-16"), id="powershell"),
        pytest.param(LOG.replace("\n", "\r\0").encode(), id="telnet"),
        pytest.param(LOG.replace("\n", "<CR><LF>\n").encode(), id="spelled-ends"),
        pytest.param(LOG.replace("\n", "^M\n").replace(": ", ":\t").encode(), id="carets"),
        pytest.param(
            LOG.replace("layer", "uart:~$ \x1b[8D\x1b[Jlayer").replace("cycles ", "cycles \x1b[K").encode(), id="shell"
        ),
        pytest.param((LOG[7:] + LOG + LOG[:45]).encode(), id="joined-late-and-cut"),
    ],
)
def test_a_log_as_terminals_save_it(saved, tmp_path):
    (tmp_path / "log").write_bytes(saved)
    assert [layer["measured_cycles"] for layer in with_board_log(REPORT, tmp_path / "log")["layers"]] == [120, 34]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (re.sub(r"\d+ cycles", "0 cycles", LOG), "the counter wasn't running"),
        (LOG.replace("120", "9" * 5000), "no line for layer 0,"),
    ],
    ids=["stopped", "noise"],
)
def test_a_log_without_counts_is_refused(text, cause, tmp_path):
    (tmp_path / "log").write_text(text)
    with pytest.raises(ModelError, match=cause):
        with_board_log(REPORT, tmp_path / "log")


def dense(seed):
    build = Builder(seed)
    return build.graph(fully_connected(build.input(1, 8), build.weights(4, 8)))


def test_weights_from_another_compile_do_not_link(tmp_path):
    own, other = (compile_c(dense(seed)).files for seed in (0, 1))
    write_folder(tmp_path, own | {name: text for name, text in other.items() if name == "model_weights.c"})
    for header in (own, other):
        (tmp_path / "model_weights.h").write_text(header["model_weights.h"])
        flags = ["-O2", "-flto", "-DMODEL_EXAMPLE", "-ffunction-sections", "-Wl,--gc-sections", f"-I{tmp_path}"]
        command = ["cc", *flags, *tmp_path.rglob("*.c"), "-o", tmp_path / "program"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode and re.search("model_weights_[0-9a-f]{16}", done.stderr)


def test_a_header_with_other_scales_does_not_compile(tmp_path):
    def files(scale):
        x = placeholder("x", [8], INT8, QType(INT8, (scale,), (0,)))
        return compile_c(NNGraph([x], [mul(dequantize(x), constant(np.float32(scale)))])).files

    write_folder(tmp_path, {**files(0.5), "model.h": files(0.3)["model.h"]})
    done = subprocess.run(["cc", "-fsyntax-only", tmp_path / "model.c"], capture_output=True, text=True)
    assert done.returncode and "model.h is from another compile" in done.stderr


def test_an_int_of_16_bits_is_refused(tmp_path):
    write_folder(tmp_path, compile_c(dense(0)).files | {"string.h": ""})
    command = ["clang-19", "--target=msp430", "-ffreestanding", "-fsyntax-only", f"-I{tmp_path}", tmp_path / "model.c"]
    assert "model_needs_an_int_of_32_bits" in subprocess.run(command, capture_output=True, text=True).stderr


def test_weights_stay_aligned_under_a_users_attribute(tmp_path):
    write_folder(tmp_path, compile_c(dense(0)).files)
    place = '-DMODEL_WEIGHTS_ATTRIBUTE=__attribute__((section(".far")))'
    listing = run("cc", "-S", "-Os", place, tmp_path / "model_weights.c", "-o", "-")
    assert ".far" in listing and listing.count(".align 64") == listing.count("@object")


USER = """#include "model.h"
static model_arena_t arena;
int main(void) { return model_self_test(&arena); }
"""
PEDANTIC_CLANG = Settings(compiler="clang-19", flags=("-std=c99", "-pedantic", "-Werror"))
NO_GNU = ["-include", "stdint.h", "-include", "string.h", "-include", "math.h", "-include", "no_gnu.h"]


@pytest.mark.parametrize(
    ("target", "compiler"),
    [
        ("generic", ["g++", "-x", "c++", "-std=c++11"]),
        ("x86-avx2", ["g++", "-x", "c++", "-mavx2", "-mfma"]),
        ("generic", ["clang-19", "-Wcast-align", "-Wpedantic", "-std=c99"]),
        ("cortex-m4", ["cc", "-std=c99", "-pedantic", *NO_GNU]),
    ],
)
def test_every_source_in_the_folder_builds_into_a_users_program(target, compiler, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    compiled = compile_c(Networks().mobile_net(blocks=1, size=16), target, self_test=True, least_ram=True)
    no_gnu = "#include <stdio.h>\n#undef __GNUC__\n#pragma GCC poison __attribute__ __asm__\n"
    write_folder(tmp_path, {**compiled.files, "user.c": USER, "no_gnu.h": no_gnu})
    run(*compiler, "-Wall", "-Wextra", "-I.", *tmp_path.rglob("*.c"), "-lm", "-o", "program")
    run("./program")


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55"])
def test_assembly_kernels_compile_as_cpp(target, tmp_path):
    compiled = compile_c(Networks().mobile_net(blocks=1, size=16), target)
    write_folder(tmp_path, compiled.files)
    flags = [*compiled.platform.flags, "-x", "c++", "-O1", "-Wall", "-Wextra", "-Wcast-align"]
    run("arm-none-eabi-gcc", *flags, "-c", tmp_path / "model.c", "-o", tmp_path / "model.o")


@pytest.mark.parametrize("target", ["cortex-m7", "cortex-m55"])
def test_long_assembly_passes_a_pedantic_clang(target):
    with workshop(compile_c(Networks().mobile_net(blocks=1, size=16), target), PEDANTIC_CLANG) as shop:
        run(*shop.model_compiler(), "-fsyntax-only", shop.folder / "model.c")


def test_the_threads_port_serves_an_rtos(tmp_path):
    write_folder(tmp_path, compile_c(dense(0), "cluster").files)
    command = ["cc", "-E", "-U__unix__", tmp_path / "ports/pthreads.c"]
    assert "run_team" not in subprocess.check_output(command, text=True)
    assert "run_team" in subprocess.check_output([*command, "-D_POSIX_THREADS=200809L"], text=True)


def test_the_folder_is_a_package_and_keeps_a_users_own_files(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text("mine")
    for name in ("kws", "vww", "kws"):
        graphrewrite.compile(dense(0), "generic", tmp_path, name=name)
    assert (tmp_path / "CMakeLists.txt").read_text() == "mine"
    assert json.loads((tmp_path / "library.json").read_text())["name"] == "kws"
    properties = configparser.ConfigParser()
    properties.read_string("[library]\n" + (tmp_path / "library.properties").read_text())
    assert (tmp_path / properties["library"]["includes"]).exists()
    assert (tmp_path / "zephyr" / "module.yml").exists() and (tmp_path / "idf_component.yml").exists()
