"""What takes a design to a board: synthesis, routing, the block design and the driver."""

import json
import runpy
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import graphrewrite
from graphrewrite.core.builder import random_inputs
from graphrewrite.core.errors import RequestError
from graphrewrite.core.executor import Executor
from graphrewrite.core.types import DType
from graphrewrite.files import write_folder
from graphrewrite.generators.hls.target import HLS
from graphrewrite.generators.verilog.target import VERILOG
from graphrewrite.ops.qonnx import int_quant, scaled
from tests.support.cli import INT8_MODEL, attempt
from tests.support.hls import project_of
from tests.support.qonnx import Quantized
from tests.support.verilog import small_network


def test_a_small_network_is_routed_on_an_up5k(tmp_path):
    options = {"part": "ice40-up5k", "cycles": 400, "clock_mhz": 24}
    report = graphrewrite.compile(small_network(), "verilog", tmp_path, synth=True, **options)
    assert report["routed_mhz"] >= 24 and report["routed_logic_cells"] == pytest.approx(
        report["estimated_luts"], rel=0.3
    )
    bitstream = (tmp_path / "model.bin").read_bytes()
    assert len(bitstream) == report["bitstream_bytes"] and bytes.fromhex("7eaa997e") in bitstream[:64]


def test_profile_measures_and_synthesizes():
    done = attempt("profile", INT8_MODEL, "--target", "verilog", "--cycles", 2000, "--synth", "--json")
    report = json.loads(done.out)
    assert report["measured_interval_cycles"] == report["interval_cycles"]
    assert 0.9 * report["latency_cycles"] <= report["measured_latency_cycles"] <= report["latency_cycles"]
    assert report["estimated_luts"] == pytest.approx(report["synthesized_luts"], rel=0.2)
    assert report["estimated_dsps"] == report["synthesized_dsps"]


@pytest.mark.parametrize("target", ["hls", "verilog"])
def test_the_headline_says_what_the_host_keeps(tmp_path, target):
    report = graphrewrite.compile(graphrewrite.load(INT8_MODEL), target, tmp_path, cycles=2000)
    assert "the host, which keeps 1 layer" in report["runs_on"]
    assert "accelerator_frames_per_second" in report and "frames_per_second" not in report


def test_a_missing_tool_is_named_with_its_package(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(RequestError, match="apt install verilator"):
        graphrewrite.profile(small_network(), "verilog", cycles=400)
    with pytest.raises(RequestError, match="apt install yosys"):
        graphrewrite.compile(small_network(), "verilog", tmp_path / "out", cycles=400, synth=True)


@pytest.mark.parametrize(
    ("target", "options", "cause"),
    [
        ("verilog", {"port_bits": 24}, "a power of two from 8 to 1024"),
        ("verilog", {"port_bits": 64, "part": "ice40-up5k", "synth": True}, "give a smaller --port-bits"),
        ("hls", {"synth": True}, "for --target verilog"),
        ("hls", {"part": "ecp5-25k"}, "for --target verilog"),
    ],
)
def test_requests_that_cannot_be_met(tmp_path, target, options, cause):
    with pytest.raises(RequestError, match=cause):
        graphrewrite.compile(small_network(), target, tmp_path, cycles=400, **options)


def simulated_pynq(simulator):
    """As much of PYNQ as the driver uses. Waiting for a transfer runs the simulation, once all have begun."""
    project, begun = simulator.project, {}

    def wait():
        if begun:
            buffers = [begun.pop(port.name) for port in project.inputs + project.outputs]
            received, _ = simulator.transfer([[buffer.tobytes()] for buffer in buffers[: len(project.inputs)]])
            for buffer, content in zip(buffers[len(project.inputs) :], received, strict=True):
                buffer[:] = np.frombuffer(content, np.uint8)

    def channel(name):
        return SimpleNamespace(transfer=lambda buffer: begun.update({name: buffer}), wait=wait)

    engines = {f"{port.name}_dma": SimpleNamespace(sendchannel=channel(port.name)) for port in project.inputs}
    engines |= {f"{port.name}_dma": SimpleNamespace(recvchannel=channel(port.name)) for port in project.outputs}
    return SimpleNamespace(Overlay=lambda path: SimpleNamespace(**engines), allocate=np.zeros)


@pytest.mark.parametrize("target", [HLS, VERILOG], ids=lambda target: target.name)
def test_the_driver_runs_the_whole_model(tmp_path, monkeypatch, target):
    build = Quantized()
    real, counts = build.input(1, 3, 5, 5), build.input(1, 9, dtype=DType.of("uint3"))
    hidden = build.conv(int_quant(real, 4, 0.25), 4, 3)
    graph = build.graph(build.dense(hidden, 3, (2, None)), hidden, build.dense(scaled(counts), 2, (2, None)))
    project = project_of(graph, target, cycles=500, port_bits=32)
    assert [host.side for host in project.hosts] == ["before", "after"]
    write_folder(tmp_path, project.build().files)
    with target.simulator(project) as compiled:
        monkeypatch.setitem(sys.modules, "pynq", simulated_pynq(compiled))
        model = runpy.run_path(tmp_path / "zynq/driver.py")["Model"]()
        for sample in (random_inputs(graph, seed) for seed in range(2)):
            expected = Executor(project.design.partition.graph).run(sample)
            for found, wanted in zip(model.run(*sample), expected, strict=True):
                np.testing.assert_array_equal(found, wanted, strict=True)
        with pytest.raises(ValueError, match="must lie between 0 and 7"):
            model.run(sample[0], sample[1] + 8)
        with pytest.raises(ValueError, match="quantize it first"):
            model.run(sample[0], sample[1] + 0.5)


RECORDING_VIVADO = """
proc unknown {args} { puts [join $args { }]; return [lindex $args end] }
rename file real_file
proc file {verb args} { if {$verb ne "copy"} { real_file $verb {*}$args } }
source zynq/block_design.tcl
"""


@pytest.mark.parametrize(("target", "part"), [("hls", "xczu3eg"), ("verilog", "xc7z020")])
def test_the_block_design_is_tcl_that_joins_each_port_to_a_dma_engine(tmp_path, target, part):
    """Vivado is not there to judge it."""
    graphrewrite.compile(small_network(), target, tmp_path, cycles=400, part=part, port_bits=64)
    (tmp_path / "run.tcl").write_text(RECORDING_VIVADO)
    calls = subprocess.run(["tclsh", "run.tcl"], cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert "connect_bd_intf_net input0_dma/M_AXIS_MM2S accelerator/input0" in calls
    assert "connect_bd_intf_net output0_dma/S_AXIS_S2MM accelerator/output0" in calls
    assert "set_property CONFIG.c_m_axis_mm2s_tdata_width 64 input0_dma" in calls
