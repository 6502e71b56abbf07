"""Builds HLS designs, simulates them, and holds them to the executor, the cycle model and what Vitis takes."""

import re

import numpy as np
from attrs import evolve

from graphrewrite.core.builder import random_inputs
from graphrewrite.core.executor import Executor
from graphrewrite.core.fixing import with_fixed_shapes
from graphrewrite.core.target import CompileOptions
from graphrewrite.generators.dataflow.design import Hardware
from graphrewrite.generators.dataflow.folding import MAX_CYCLES, Choices
from graphrewrite.generators.hls.target import HLS

NAME, NUMBER = r"\w+", r"[1-9]\d*"
PRAGMAS = (
    "dataflow",
    "inline( off)?",
    "unroll",
    "pipeline II=1 style=flp",
    f"interface mode=axis port={NAME}",
    "interface mode=ap_ctrl_none port=return",
    f"stream variable={NAME} depth={NUMBER}",
    f"dependence variable={NAME} type=inter direction=RAW distance={NAME} dependent=true",
    f"aggregate variable={NAME} compact=bit",
    f"array_partition variable={NAME} type=complete dim={NUMBER}",
    f"bind_storage variable={NAME} type=(ram_1wnr|rom_np)",
)
"""The spellings of UG1399 that designs may use. A C++ compiler would take any."""
UNSYNTHESIZABLE = (
    r"\b(new|delete|malloc|free|std|virtual|throw|try|goto|while|do|float|double|printf|assert|volatile|union)\b"
)
HEADERS = ("stdint.h", "ap_axi_sdata.h", "ap_int.h", "hls_stream.h")


def project_of(graph, target=HLS, **options):
    return target.project(with_fixed_shapes(graph), CompileOptions(**options))


def randomly_folded(graph, seed, target=HLS, **options):
    project, random = project_of(graph, target, cycles=MAX_CYCLES, **options), np.random.default_rng(seed)
    design, estimator = project.design, project.design.hardware.estimator
    layers = Choices(design.netlist.layers, {}, estimator).best(MAX_CYCLES, lambda cost, lanes: random.random())
    return type(project)(evolve(design, hardware=Hardware(layers, estimator)))


def kinds(project):
    """Of the layers between the ports."""
    return [option.layer.kind for option in project.design.hardware.layers if "port" not in option.layer.kind]


def assert_simulates(project, samples=None, frames=3):
    """It is bit-exact, makes the model's loop passes, and keeps the model's schedule. Returns the outputs."""
    graph, hardware = project.design.partition.graph, project.design.hardware
    samples = samples or [random_inputs(graph, seed) for seed in range(frames)]
    assert_synthesizable(project.sources(), project.name)
    with HLS.simulator(project) as compiled:
        trace = compiled.run(samples)
    assert_exact(graph, samples, trace)
    assert trace.passes == [len(samples) * option.cycles for option in hardware.layers]
    assert keeps_schedule(trace, hardware)
    return trace.outputs


def assert_exact(graph, samples, trace):
    executor = Executor(graph)
    for sample, outputs in zip(samples, trace.outputs, strict=True):
        for name, found, expected in zip(graph.output_names, outputs, executor.run(sample), strict=True):
            np.testing.assert_array_equal(found, expected, err_msg=name, strict=True)


def keeps_schedule(trace, hardware):
    interval, latency, _ = hardware.timing
    return all(end <= latency + frame * interval for frame, end in enumerate(trace.frame_ends))


def assert_synthesizable(files, name):
    sources = {path: re.sub(r"//.*", "", text) for path, text in files.items() if re.fullmatch(r"\w+\.(h|cpp)", path)}
    depths = dict(re.findall(r"#pragma HLS stream variable=(\w+) depth=(\d+)", files[f"{name}.cpp"]))
    assert depths == dict(re.findall(r'depths\["(\w+)"\] = (\d+)', files["sim/main.cpp"]))
    sources.pop(f"{name}_testbench.cpp", None)
    for path, text in sources.items():
        code = re.sub(r"^#.*", "", text, flags=re.MULTILINE)
        assert not (found := re.search(UNSYNTHESIZABLE, code)), f"{path} has {found[0]}"
        assert not re.search(r"\w \*+\w|\w\*+ \w|->", code), f"{path} has a pointer"
        assert all(header in (*HEADERS, *sources) for header in re.findall(r'#include [<"](.*)[>"]', text)), path
        for pragma in re.findall(r"#pragma (.*)", text):
            assert any(re.fullmatch(f"HLS {valid}", pragma) for valid in PRAGMAS), f"{path} has #pragma {pragma}"
        for variable in re.findall(r"#pragma .* (?:variable|port)=(?!return)(\w+)", text):
            assert re.search(rf"\b{variable}\b", code), f"{path} has a pragma on an unknown {variable}"
        for bound in re.findall(r"for \([^;]*; \w+ [<>]=? ([^;]*);", code):
            assert re.fullmatch(r"0|(\w+::)?[A-Z_]+", bound), f"{path} has a loop that runs to {bound}"
        for element, lanes in re.findall(r"Word<(Bipolar|ap_u?int<\d+>), (\d+)>", code):
            assert int(re.sub(r"\D", "", element) or 1) * int(lanes) <= 1024, f"{path} has a word that is too wide"
    _assert_canonical_dataflow(sources[f"{name}.cpp"])


def _assert_canonical_dataflow(top):
    """Only declarations and calls, with each stream written by one process and then read by one other."""
    signature, body = re.search(r"void \w+\((.*)\) \{\n(.*)\n\}", top, re.DOTALL).groups()
    assert "#pragma HLS dataflow" in body
    ports, streams, calls = re.findall(r"&(\w+)", signature), [], []
    for line in filter(None, map(str.strip, re.sub(r"^#.*", "", body, flags=re.MULTILINE).splitlines())):
        if declared := re.fullmatch(r'hls::stream<.*> (\w+)\("\1"\);', line):
            assert not calls and f"#pragma HLS stream variable={declared[1]} depth=" in body
            streams.append(declared[1])
        else:
            called = re.fullmatch(r"\w+\(([\w, ]+)\);", line)
            assert called, f"the dataflow region has {line}"
            calls.append(called[1].split(", "))
    assert all(len(set(call)) == len(call) for call in calls)
    uses = [argument for call in calls for argument in call]
    assert sorted(uses) == sorted(ports + 2 * streams)
