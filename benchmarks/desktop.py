"""Time on this computer, against LiteRT with XNNPACK on one thread.

    python -m benchmarks.desktop [--layers] [--builds default,avx2] [MODEL...]

All contenders take turns in one process, and each keeps its best thread CPU time. Our time includes copying the input,
and the peer's does not. Every build is first checked against the executor.
"""

import argparse
import ctypes
import statistics
import subprocess
import time

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from rich import box
from rich.table import Table

from benchmarks.microcontrollers import BENCHMARK_MODELS, CONSOLE, PEER, load
from graphrewrite.generators.c.running.harness import Settings, workshop
from tests.support.c import assert_outputs_match, compile_c, random_samples
from tests.support.models import MODELS

BUILDS = {"default": ("-O2",), "avx2": ("-O2", "-DGRAPHREWRITE_NO_AVX512")}
"""Flags beside the target's own. The default build uses AVX-512 where the CPU has it, as the peer does."""
PEER_CANNOT_LOAD = "person_detect"
FLOAT_MODELS = ["pretrainedResnet", "vww_96_float"]
ROUNDS = 150
TURN_SECONDS = 0.001


def peer_runner(model, sample):
    interpreter = Interpreter(str(MODELS / "tflite" / f"{model}.tflite"), num_threads=1)
    interpreter.allocate_tensors()
    for details, array in zip(interpreter.get_input_details(), sample, strict=True):
        interpreter.set_tensor(details["index"], array)
    # The Python wrapper's own checks are left out, as they are no part of the peer's inference.
    return interpreter._interpreter.Invoke


def our_runner(graph, compiled, sample, flags):
    step = """#include <string.h>
        #include "model.h"
        static _Alignas(64) char arena[MODEL_ARENA_BYTES], input[%d];
        void start(const void *x) { memcpy(input, x, sizeof input); model_init(arena); }
        void step(void) { memcpy(model_input(arena, 0), input, sizeof input); model_run(arena); }
        const void *output(int index) { return model_output(arena, index); }"""
    (x,) = sample
    with workshop(compiled) as shop:
        (shop.folder / "step.c").write_text(step % x.nbytes)
        sources = ["step.c", *compiled.sources]
        command = [
            "gcc",
            *compiled.platform.flags,
            *flags,
            "-shared",
            "-fPIC",
            "-Wl,-Bsymbolic",
            *sources,
            "-lm",
            "-omodel",
        ]
        subprocess.run(command, cwd=shop.folder, check=True)
        library = ctypes.PyDLL(str(shop.folder / "model"))
    library.output.restype = ctypes.c_void_p
    library.start(x.tobytes())
    library.step()
    outputs = [
        np.frombuffer(ctypes.string_at(library.output(index), y.type.nbytes), y.dtype.numpy).reshape(y.shape)
        for index, y in enumerate(graph.outputs)
    ]
    assert_outputs_match(graph, [sample], [outputs], tolerance=1e-4)
    return library.step


def best_microseconds(runners):
    def seconds(run, repeats):
        run()
        began = time.thread_time()
        for _ in range(repeats):
            run()
        return (time.thread_time() - began) / repeats

    repeats = [max(round(TURN_SECONDS / seconds(run, 5)), 1) for run in runners]
    return 1e6 * np.min([list(map(seconds, runners, repeats)) for _ in range(ROUNDS)], axis=0)


def show_layers(model, compiled, sample, builds):
    times = []
    for build in builds:
        with workshop(compiled, Settings(flags=BUILDS[build], per_layer=True)) as shop:
            shop.build(20, stream=False)
            times.append(np.min([shop.rerun([sample] * 20).layer_times for _ in range(10)], axis=0))
    table = Table("layer", "kind", "MACs", *(f"{build}, ns" for build in builds), title=model, box=box.SIMPLE)
    for number, (layer, *spent) in enumerate(zip(compiled.report["layers"], *times, strict=True)):
        table.add_row(str(number), layer["kind"], *(f"{count:,}" for count in (layer["macs"], *spent)))
    CONSOLE.print(table)


def measure(model, builds, layers):
    """The peer's microseconds, and each build's."""
    graph = load(model)
    compiled, (sample,) = compile_c(graph, "x86-avx2"), random_samples(graph, 1)
    if layers:
        show_layers(model, compiled, sample, builds)
    ours = [our_runner(graph, compiled, sample, BUILDS[build]) for build in builds]
    return best_microseconds([peer_runner(model, sample), *ours])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    models = [model for model in [*PEER, *FLOAT_MODELS] if model != PEER_CANNOT_LOAD]
    parser.add_argument("models", nargs="*", default=models, metavar="MODEL")
    parser.add_argument("--builds", default=",".join(BUILDS))
    parser.add_argument("--layers", action="store_true", help="time each layer too")
    arguments = parser.parse_args()
    builds, gains = arguments.builds.split(","), []
    headings = [heading for build in builds for heading in (f"{build}, µs", "times faster")]
    table = Table("model", "peer, µs", *headings, box=box.MARKDOWN)
    for model in arguments.models:
        peer, *ours = measure(model, builds, arguments.layers)
        table.add_row(model, f"{peer:.1f}", *(cell for own in ours for cell in (f"{own:.1f}", f"{peer / own:.2f}")))
        gains += [[peer / own for own in ours]] * (model in BENCHMARK_MODELS)
    if gains:
        means = [statistics.geometric_mean(column) for column in zip(*gains, strict=True)]
        table.add_row(f"mean of {len(gains)}", "", *(cell for mean in means for cell in ("", f"{mean:.2f}")))
    CONSOLE.print(table)


if __name__ == "__main__":
    main()
