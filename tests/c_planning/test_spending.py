"""Spare RAM and flash go into speed, and never past their budgets."""

import json

import pytest

import graphrewrite
from graphrewrite.core.errors import RequestError
from graphrewrite.generators.c.cluster.chip import CORE_FLAGS
from graphrewrite.generators.c.running.harness import workshop
from graphrewrite.generators.tools import run_tool
from tests.c_planning.test_shared_weights import unrolled
from tests.c_planning.test_target_files import target_of
from tests.support.c import assert_matches_executor, compile_c
from tests.support.cli import EXAMPLES, INT8_MODEL, attempt, fail, succeed
from tests.support.layers import Layers


def two_convolutions():
    layers = Layers(1)
    return layers.build.graph(layers.conv(layers.conv(layers.input(1, 12, 12, 16), 16, (3, 3)), 32, (3, 3)))


def test_spare_ram_saves_the_wait_for_flash():
    graph = two_convolutions()
    tight, roomy = (graphrewrite.profile(graph, "cortex-m4", **ram) for ram in ({}, {"ram": 16000}))
    assert tight["arena_bytes"] < roomy["arena_bytes"] <= 16000
    assert roomy["flash_stalls"] < tight["flash_stalls"] / 3
    assert roomy["modelled_cycles"] < 0.9 * tight["modelled_cycles"]


def test_flash_is_spent_as_far_as_it_goes():
    graph, sizes = two_convolutions(), []
    for budget in (16_000, 40_000, 80_000):
        compiled = compile_c(graph, "cortex-m4", ram=1 << 17, max_flash=budget)
        assert compiled.report["flash_bytes"] <= budget
        sizes.append(compiled.report["weights_bytes"])
    assert sizes[0] < sizes[1] < sizes[2]
    assert assert_matches_executor(graph, "cortex-m4", ram=1 << 17, max_flash=80_000).flash_bytes == pytest.approx(
        compiled.report["flash_bytes"], abs=16
    )


def test_spare_flash_gives_each_step_its_own_weights():
    graph, weights_bytes = unrolled("int8")
    assert compile_c(graph, "cortex-m4", max_flash=1 << 20).report["weights_bytes"] > 3 * weights_bytes
    assert_matches_executor(graph, "cortex-m4", max_flash=1 << 20)


@pytest.mark.parametrize("target", ["cortex-m4", "generic", "cluster"])
def test_a_model_past_the_budget_is_refused(target):
    with pytest.raises(RequestError, match=r"takes \d+ bytes of flash, \d+ of them for constants.*more than 7500"):
        compile_c(two_convolutions(), target, max_flash=7500)


def test_the_flash_of_pulp_is_that_of_its_cores_code():
    compiled = compile_c(two_convolutions(), "pulp", max_flash=1 << 20)
    with workshop(compiled) as shop:
        compiler = ["riscv64-unknown-elf-gcc", *CORE_FLAGS, "-O2", "-DGRAPHREWRITE_COREV"]
        run_tool([*compiler, "-c", *compiled.sources], shop.folder, "")
        sizes = run_tool(["riscv64-unknown-elf-size", "-t", "model.o", "model_weights.o"], shop.folder, "")
    assert compiled.report["flash_bytes"] == pytest.approx(int(sizes.splitlines()[-1].split()[0]), abs=400)


@pytest.mark.parametrize("blocks", ["cortex-m4", "pulp"])
def test_external_weights_take_no_flash(tmp_path, blocks):
    layers = Layers()
    graph = layers.build.graph(layers.fully_connected(layers.input(1, 256), 64))
    report = compile_c(graph, target_of(tmp_path, f'blocks = "{blocks}"\n[external]'), max_flash=8000).report
    assert 0 < report["flash_bytes"] <= 8000 < report["external_bytes"]


def test_the_flash_of_the_emulated_board_is_no_limit():
    layers = Layers()
    graph = layers.build.graph(layers.fully_connected(layers.input(1, 4096), 1030))
    assert compile_c(graph, "cortex-m4", max_flash=8 << 20).report["flash_bytes"] > 4 << 20


def test_quantizing_leaves_room_for_the_code(tmp_path):
    model, samples = EXAMPLES / "digits.onnx", EXAMPLES / "digits.npz"
    words = "compile", model, "--calibration", samples, "--target", "cortex-m4", "--ram", "min", "-o", tmp_path

    def total(budget):
        succeed(*words, "--max-flash", budget)
        return json.loads((tmp_path / "report.json").read_text())["flash_bytes"]

    budget = total(1 << 20) - 200
    assert total(budget) <= budget
    assert "more than 4000" in fail(*words, "--max-flash", 4000)


def test_compile_prints_the_total(tmp_path):
    ended = attempt("compile", INT8_MODEL, "--target", "cortex-m4", "--max-flash", "64K", "-o", tmp_path)
    total = json.loads((tmp_path / "report.json").read_text())["flash_bytes"]
    assert f"{total:,}" in ended.out


def test_a_target_file_describes_the_flash(tmp_path):
    def profile(timing):
        target_of(tmp_path, f'blocks = "cortex-m4"\nflash = "64K"\n[flash_timing]\n{timing}')
        return graphrewrite.profile(two_convolutions(), tmp_path / "my chip.toml", clock_mhz=80)

    narrow, wide, quick = map(profile, ("line = 8", 'line = 16\ncode_cache = "1K"', "wait_states = 0"))
    assert wide["flash_stalls"] == pytest.approx(narrow["flash_stalls"] / 2, rel=0.35)
    assert "flash_stalls" not in quick
    assert quick["milliseconds"] == pytest.approx(quick["modelled_cycles"] / 80_000, abs=0.001)
    with pytest.raises(RequestError, match="more than 1024"):
        compile_c(two_convolutions(), target_of(tmp_path, 'blocks = "cortex-m4"\nflash = "1K"'))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[flash_timing]\nline = 12", "power of two"),
        ("[flash_timing]\nwait_states = 1.5", "whole number"),
        ('flash = "1M"\n[cluster]\ncores = 2', "single processor"),
    ],
)
def test_bad_descriptions_of_flash(tmp_path, text, cause):
    with pytest.raises(RequestError, match=cause):
        target_of(tmp_path, text)
