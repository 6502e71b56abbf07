import subprocess

import numpy as np
import pytest
from attrs import evolve

from graphrewrite.core.errors import ModelError, RequestError
from graphrewrite.core.graph import NNGraph, State
from graphrewrite.core.node import Parameters, operator
from graphrewrite.core.target import TARGETS, CompileOptions
from graphrewrite.core.terminals import constant, placeholder
from graphrewrite.files import write_folder
from graphrewrite.generators.c.running import harness
from graphrewrite.generators.c.running.platforms import Platform, Toolchain
from graphrewrite.ops.movement import reshape
from tests.support.c import (
    STRICT,
    assert_matches_executor,
    assert_outputs_match,
    compile_c,
    random_samples,
    run_compiled,
)
from tests.support.networks import ACTIVATIONS, Networks


def small_graph(seed=0):
    return Networks(seed).mobile_net(blocks=1, size=12)


def stateful_graph():
    """A running sum, and a delay line whose second state takes the first one's old value."""
    build = Networks()
    x = build.image(2, 2, 4)
    total, first, second = (build.image(2, 2, 4, name=name) for name in ("total", "first", "second"))
    ramp = np.arange(16, dtype=np.int8).reshape(x.shape)
    new_total = build.add(build.conv(total, 4), x)
    states = [State(total, new_total, ramp), State(first, x, np.full_like(ramp, 7)), State(second, first, -ramp)]
    return NNGraph([x], [new_total, second, build.add(first, second)], states)


@pytest.mark.parametrize(("target", "stream"), [("generic", True), ("generic", False), ("cluster", True)])
def test_state_carries_over_until_it_is_reset(target, stream):
    graph = stateful_graph()
    assert compile_c(graph, target).report["state_bytes"] == 48
    assert_matches_executor(graph, target, random_samples(graph, 5), stream=stream)


@pytest.mark.parametrize("target", ["generic", "cluster"])
def test_outputs_may_be_inputs_constants_empty_or_repeated(target):
    x, unused = placeholder("x", (2, 3), qtype=ACTIVATIONS), placeholder("unused", (5,))
    assert_matches_executor(NNGraph([x, unused], [reshape(x, (6,)), x]), target)
    x, empty = placeholder("x", (2,)), placeholder("empty", (0, 3))
    assert_matches_executor(NNGraph([x, empty], [constant([1.5, -np.inf]), x, reshape(empty, (3, 0))]), target)


def test_the_same_graph_gives_the_same_bytes():
    assert compile_c(small_graph(), least_ram=True).files == compile_c(small_graph(), least_ram=True).files


def test_two_models_link_into_one_cpp_program(tmp_path):
    for seed, name in enumerate(("ears", "eyes")):
        write_folder(tmp_path / name, compile_c(small_graph(seed), name=name, self_test=True).files)
    (tmp_path / "main.cpp").write_text(
        '#include "ears/ears.h"\n#include "eyes/eyes.h"\n'
        "alignas(16) static unsigned char arena[EARS_ARENA_BYTES + EYES_ARENA_BYTES];\n"
        "static const int shape[] = EARS_INPUT0_SHAPE;\n"
        "static_assert(EARS_INPUT0_SCALE == 1.0f / 32 && EARS_INPUT0_ZERO_POINT == -3 && EYES_OUTPUT0_SIZE == 32);\n"
        "int main() { return ears_self_test(arena) + eyes_self_test(arena) + (shape[1] != 12); }\n"
    )
    sources = [*tmp_path.glob("*/*.c")]
    for name in ("ears", "eyes"):
        subprocess.run(
            ["cc", "-c", f"{name}/{name}_test/self_test.c", "-o", f"{name}_test.o"], cwd=tmp_path, check=True
        )
    subprocess.run(["clang-19", *STRICT, "-pedantic", "-c", *sources], cwd=tmp_path, check=True)
    subprocess.run(["c++", "-std=c++17", "main.cpp", *tmp_path.glob("*.o")], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "a.out"]).returncode == 0
    symbols = subprocess.run(["nm", "ears.o", "ears_weights.o"], cwd=tmp_path, capture_output=True, text=True).stdout
    assert not [line for line in symbols.splitlines() if line[17:18] in "bBC" and len(line) > 18]


HOSTILE = [
    "*/ oops(); /*",
    'a"b\\',
    "line\nbreak\r#error x",
    "??/",
    "../x",
    "int",
    "a.b",
    "a_b",
    "\0é\udc80",
    "{{ 7 }}",
]


@pytest.mark.parametrize("options", [{"least_ram": True}, {"l1": 4096}], ids=["stripes", "cluster"])
def test_names_stay_text(options):
    build = Networks()
    x = image = build.image(12, 4, 4, name=HOSTILE[0])
    for name in HOSTILE:
        layer = build.conv(x, 8, (3, 1)).draft.operands[0].draft
        x = layer.node.but(name=name)(*layer.operands)
    graph = NNGraph([image], {HOSTILE[2]: x})
    target = "cluster" if "l1" in options else "generic"
    assert all(text.isascii() for text in compile_c(graph, target, **options).files.values())
    assert_matches_executor(graph, target, per_layer=True, flags=("-O0", "-trigraphs"), **options)


@pytest.mark.parametrize("name", ["", "1st", "a-b", "../up", "a b", "string", "é"])
def test_a_name_that_c_cannot_take_is_refused(name):
    with pytest.raises(RequestError, match="the name"):
        compile_c(small_graph(), name=name)


def test_every_layer_without_a_kernel_is_listed():
    @operator
    class Mystery(Parameters):
        def infer(self, x):
            return x

    x = placeholder("x", (4,))
    graph = NNGraph([x], [Mystery(name="second")(Mystery(name="first")(x))])
    assert [node.name for node, _ in TARGETS["generic"].refusals(graph)] == ["first", "second"]
    with pytest.raises(ModelError, match=r"Mystery \(there is no C kernel for it\) in 'first', 'second'"):
        compile_c(graph)


def test_a_tensor_too_large_for_c_is_refused():
    build = Networks()
    image = build.image(20000, 20000, 1)
    with pytest.raises(ModelError, match="past the limit"):
        compile_c(NNGraph([image], [build.conv(image, 2)]), skip=("fold",))


@pytest.mark.parametrize("target", ["generic", "cortex-m4", "rv32imc"])
def test_large_weights_are_assembled_instead_of_parsed(target, monkeypatch):
    monkeypatch.setattr(harness, "_MOST_PARSED_WEIGHTS", 0)
    graph = small_graph()
    compiled, samples = compile_c(graph, target), random_samples(graph)
    unparsable = evolve(compiled, files={**compiled.files, "model_weights.c": "#error"})
    assert_outputs_match(graph, samples, run_compiled(unparsable, samples, flags=("-O0",)).outputs)


@pytest.mark.parametrize("option", ["cycles", "l1"])
def test_an_option_of_another_target_is_refused(option):
    with pytest.raises(RequestError, match=f"--{option}"):
        compile_c(small_graph(), **{option: 4096})


def test_a_missing_tool_is_named_with_its_package():
    cpu = evolve(TARGETS["cortex-m4"].cpu, platform=Platform(Toolchain("no-such-gcc", "some-package")))
    with pytest.raises(RequestError, match=r"no-such-gcc is not installed.*apt install some-package"):
        run_compiled(compile_c(small_graph(), cpu), [])


@pytest.mark.parametrize("target", ["cortex-m4", "rv32imc"])
def test_a_profile_accounts_for_every_instruction(target):
    profile = TARGETS[target].profile(small_graph(), CompileOptions())
    assert sum(layer["instructions"] for layer in profile["layers"]) == pytest.approx(profile["instructions"], 0.02)
    assert profile["instructions"] > profile["macs"] / 2
    assert 0 < profile["stack_bytes"] < 1024
    assert profile["flash_bytes"] > profile["weights_bytes"]
