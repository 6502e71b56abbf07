"""HLS designs beside FINN's published figures, and every public model in simulation.

    python -m benchmarks.hls [folding] [agreement] [simulation]

FINN's figures are from the finn-plus project's CI (Vivado 2024.2, RFSoC2x2, 100 MHz). Its synthesized LUTs include
its shell. Ours are estimates: nothing here goes through synthesis.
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
from graphrewrite.core.target import CompileOptions
from graphrewrite.generators.dataflow.design import streamlined
from graphrewrite.generators.hls.target import HLS
from graphrewrite.quantization.observe import as_inputs
from tests.support.hls import assert_simulates, project_of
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
from tests.support.tflite import run_micro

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


def network(name):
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
        executor = Executor(streamlined(graphrewrite.load(qonnx_path(name)), HLS.needs, CompileOptions()))
        found, expected = np.concatenate([executor.run(sample)[0] for sample in samples]), qonnx_outputs(name, samples)
        equal = labels(found) == labels(expected) if name in CLASSIFIERS else np.isclose(found, expected, atol=1e-6)
        yield name, len(samples), f"{100 * equal.mean():.2f}"


def simulation():
    """With no option, so each is the fastest design that fits the default part."""
    yield "model", "cycles", "latency", "lanes", "LUT", "BRAM18", "DSP", "generation s", "simulation s"
    paths = {name: qonnx_path(name) for name in (*CLASSIFIERS, SUPER_RESOLUTION)}
    for name, path in (paths | {name: model_path(f"tflite/{name}.tflite") for name in INT8_MODELS}).items():
        start = seconds()
        project = project_of(graph := graphrewrite.load(path))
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


PARTS = {part.__name__: part for part in (folding, agreement, simulation)}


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
