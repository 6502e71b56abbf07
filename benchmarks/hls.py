"""FPGA designs beside FINN's published figures, through the open tools, and every public model in simulation.

    python -m benchmarks.hls [folding] [agreement] [simulation] [rtl] [synthesis] [routing]

FINN's figures are from the finn-plus project's CI (Vivado 2024.2, RFSoC2x2, 100 MHz). Its synthesized LUTs include
its shell. The first three parts are of HLS, whose resources are estimates, and the others of Verilog.
"""

import argparse
import os
from typing import NamedTuple

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table

import graphrewrite
from graphrewrite.core.executor import Executor
from graphrewrite.core.fixing import with_fixed_shapes
from graphrewrite.core.target import CompileOptions
from graphrewrite.generators.dataflow.design import streamlined
from graphrewrite.generators.hls.target import HLS
from graphrewrite.generators.verilog.target import VERILOG
from graphrewrite.importers.onnx.reader import from_model
from graphrewrite.quantization.observe import as_inputs
from tests.support.cli import INT8_MODEL
from tests.support.hls import assert_simulates, project_of, randomly_folded
from tests.support.models import model_path
from tests.support.qonnx import (
    CLASSIFIERS,
    SAMPLES,
    SUPER_RESOLUTION,
    cnv,
    labels,
    qonnx_outputs,
    qonnx_path,
    real_samples,
)
from tests.support.random_qonnx import random_qonnx
from tests.support.tflite import run_micro
from tests.support.verilog import assert_runs, small_network

FRAMES = 3
INT8_MODELS = {"kws_ref_model": "kws_mfcc_test1000", "pretrainedResnet_quant": "cifar10_train1000"}


class Finn(NamedTuple):
    folding: str
    cycles: int
    luts: tuple[int, int]
    brams: tuple[int, int]
    """Estimated, and synthesized."""


FINN = {
    "TFC w1a1": Finn("16x49 8x8 8x8 10x8", 64, (8_362, 17_675), (26, 29)),
    "TFC w2a2": Finn("16x49 8x8 8x8 10x8", 64, (15_178, 28_515), (52, 51)),
    "CNV w1a1": Finn("16x3 32x32 16x32 16x32 4x32 1x32 1x4 1x8 5x1", 33_020, (23_928, 30_807), (147, 162)),
    "CNV w2a2": Finn("8x3 16x16 8x16 8x16 4x8 1x8 1x2 2x2 5x1", 115_200, (19_756, 36_855), (202, 214)),
}


CYCLES = {
    "TFC w1a1": 64,
    "TFC w2a2": 64,
    "CNV w1a1": 32_768,
    "int8 ResNet": 98_304,
    "4-bit ResNet": 4096,
    "digits": 2000,
}


def network(name):
    paths = {
        "int8 ResNet": lambda: model_path("tflite/pretrainedResnet_quant.tflite"),
        "4-bit ResNet": lambda: qonnx_path("nn2fpga_resnet8_a4w4b32"),
        "digits": lambda: INT8_MODEL,
    }
    if name == "small":
        return small_network()
    if name in paths:
        return graphrewrite.load(paths[name]())
    bits = int(name[-1])
    return cnv(bits) if name.startswith("CNV") else graphrewrite.load(qonnx_path(f"TFC_{bits}W{bits}A"))


def seconds():
    """Of CPU, with the compiler's and the simulator's."""
    return sum(os.times()[:4])


def folding():
    yield (
        "network",
        "cycles",
        "lanes",
        "FINN's",
        "LUT at FINN's folding",
        "FINN's",
        "BRAM18",
        "FINN's",
        "LUT at ours",
        "BRAM18",
    )
    for name, finn in FINN.items():
        project = project_of(network(name), cycles=finn.cycles)
        matrices = [option.layer.name for option in project.design.hardware.layers if option.mac_lanes]
        pins = dict(zip(matrices, (tuple(map(int, pin.split("x"))) for pin in finn.folding.split()), strict=True))
        ours, pinned = (
            project.build().report,
            project_of(network(name), cycles=finn.cycles, folding=pins).build().report,
        )
        yield (
            *(name, ours["interval_cycles"], ours["mac_lanes"], pinned["mac_lanes"]),
            *(pinned["estimated_luts"], finn.luts, pinned["estimated_bram18"], finn.brams),
            *(ours["estimated_luts"], ours["estimated_bram18"]),
        )


def agreement():
    yield "model", "samples", "equal to qonnx's top-1 (or element), %"
    for name in SAMPLES:
        samples = real_samples(name)
        executor = Executor(
            streamlined(with_fixed_shapes(graphrewrite.load(qonnx_path(name))), HLS.needs, CompileOptions())
        )
        found, expected = np.concatenate([executor.run(sample)[0] for sample in samples]), qonnx_outputs(name, samples)
        equal = labels(found) == labels(expected) if name in CLASSIFIERS else np.isclose(found, expected, atol=1e-6)
        yield name, len(samples), f"{100 * equal.mean():.2f}"


def simulation():
    """With no option, so each is the fastest design that fits the default part."""
    yield "model", "cycles", "latency", "lanes", "LUT", "BRAM18", "DSP", "generation s", "simulation s"
    paths = {name: qonnx_path(name) for name in (*CLASSIFIERS, SUPER_RESOLUTION)}
    for name, path in (paths | {name: model_path(f"tflite/{name}.tflite") for name in INT8_MODELS}).items():
        start = seconds()
        project = project_of(graph := with_fixed_shapes(graphrewrite.load(path)))
        report, generated = project.build().report, seconds()
        if name in INT8_MODELS:
            reals = np.load(model_path(f"data/{INT8_MODELS[name]}.npz"))["x"][:FRAMES].astype(np.float32)
            samples = [as_inputs(graph, [x[None]]) for x in reals]
            np.testing.assert_array_equal(assert_simulates(project, samples), run_micro(path, samples))
        else:
            assert_simulates(project, real_samples(name, FRAMES))
        keys = (
            "interval_cycles",
            "latency_cycles",
            "mac_lanes",
            "estimated_luts",
            "estimated_bram18",
            "estimated_dsps",
        )
        yield name, *(report[key] for key in keys), f"{generated - start:.2f}", f"{seconds() - generated:.1f}"


def rtl():
    """Each is bit-exact, also under stalls and across a reset, and within 1% of its interval, or this fails."""
    yield "network", "cycles", "latency", "s"
    projects = {name: project_of(network(name), VERILOG, cycles=cycles) for name, cycles in CYCLES.items()}
    projects |= {f"random {seed}": randomly_folded(from_model(random_qonnx(seed)), seed, VERILOG) for seed in range(20)}
    for name, project in projects.items():
        start = seconds()
        assert_runs(project)
        yield name, *project.design.hardware.timing[:2], f"{seconds() - start:.0f}"


def synthesized(name, **options):
    return VERILOG.compile(with_fixed_shapes(network(name)), CompileOptions(synth=True, **options)).report


def synthesis():
    keys = [f"{how}_{what}" for what in ("luts", "bram18", "dsps") for how in ("synthesized", "estimated")]
    yield "network", "cycles", *keys
    for name in ("TFC w1a1", "TFC w2a2", "CNV w1a1", "int8 ResNet"):
        report = synthesized(name, cycles=CYCLES[name])
        yield name, report["interval_cycles"], *map(report.get, keys)


def routing():
    keys = "routed_mhz", "routed_logic_cells", "estimated_luts", "synthesized_bram18", "synthesized_dsps"
    yield "network", "part", "cycles", *keys
    for name, part, cycles, mhz in (
        ("TFC w1a1", "ecp5-25k", 64, 140),
        ("digits", "ecp5-25k", 2000, 140),
        ("small", "ice40-up5k", 400, 24),
    ):
        report = synthesized(name, part=part, cycles=cycles, clock_mhz=mhz)
        yield name, part, report["interval_cycles"], *map(report.get, keys)


PARTS = {part.__name__: part for part in (folding, agreement, simulation, rtl, synthesis, routing)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; by default all")
    for name in parser.parse_args().parts or PARTS:
        header, *rows = PARTS[name]()
        table = Table(*header, title=name, box=box.MARKDOWN)
        for row in rows:
            table.add_row(*map(str, row))
        Console(width=160).print(table)


if __name__ == "__main__":
    main()
