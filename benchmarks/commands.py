"""Times the commands through the API, the shell and the command line, on small, real and large models.

API and shell times are CPU seconds on an open graph. The command line's include start-up and loading, and come
with the process's peak memory. `--shell` gives the shell's response times instead, and `--growth` how each command's
time grows with a graph of ten times the size.
"""

import argparse
import contextlib
import io
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import pexpect

import graphrewrite
from graphrewrite.commands.scripting import execute
from graphrewrite.commands.session import Session
from graphrewrite.ops.activation import relu
from graphrewrite.ops.binary import add, mul
from graphrewrite.ops.convolution import conv
from graphrewrite.ops.linear import fully_connected
from graphrewrite.ops.pooling import MaxPoolParameters, pool
from graphrewrite.ops.reduction import mean
from graphrewrite.reports.terminal import Terminal
from graphrewrite.testing import Builder, random_inputs
from tests.support.cli import FLOAT_MODEL
from tests.support.residual_chain import residual_chain

# Each command as typed, and its counterpart in the API where there is one.
COMMANDS = {
    "show": None,
    "stats": None,
    "cost": None,
    "qshow": None,
    "find Add(_,const)": None,
    "expect macs > 0": None,
    "match cleanup -o out.grw": lambda g, _: graphrewrite.save(graphrewrite.optimize(g, ["cleanup"]), "out.grw"),
    "optimize -o out.onnx": lambda g, _: graphrewrite.save(graphrewrite.optimize(g), "out.onnx"),
    "optimize --verify -o out.onnx": lambda g, _: graphrewrite.save(graphrewrite.optimize(g, verify=True), "out.onnx"),
    "transform convert-to-float16 -o out.grw": None,
    "convert -o out.tflite": lambda g, _: graphrewrite.save(g, "out.tflite"),
    "dump": None,
    "run --input x.npz -o y.npz": lambda g, samples: [graphrewrite.run(g, sample) for sample in samples],
    "validate --input x.npz": None,
    "quantize --calibration x.npz -o out.grw": lambda g, samples: graphrewrite.save(
        graphrewrite.quantize(g, samples), "out.grw"
    ),
    "qerror --calibration x.npz": None,
    "compile --target generic -o out": lambda g, _: graphrewrite.compile(g, "generic", "out"),
    "profile --target generic": lambda g, _: graphrewrite.profile(g, "generic"),
    "draw -o out.html": None,
}
# A small process in between, since a child's peak memory starts at its parent's.
MEASURE = """
import resource, subprocess, sys
status = subprocess.run(sys.argv[1:], capture_output=True).returncode
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(status, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


def resnet18():
    """The real architecture, with random weights."""
    build = Builder()

    def layer(x, channels, size, stride):
        weights = build.weights(channels, x.shape[1], size, size).array / (size * x.shape[1] ** 0.5)
        y = conv(x, graphrewrite.constant(weights), strides=stride, pads=size // 2)
        return add(mul(y, build.positive(channels, 1, 1)), build.weights(channels, 1, 1))

    x = pool(MaxPoolParameters, relu(layer(build.input(1, 3, 224, 224), 64, 7, 2)), 3, strides=2, pads=1)
    for channels in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = 1 if channels == x.shape[1] else 2
        branch = layer(relu(layer(x, channels, 3, stride)), channels, 3, 1)
        x = relu(add(branch, x if stride == 1 else layer(x, channels, 1, stride)))
    return build.graph(fully_connected(mean(x, (2, 3), keep_dims=False), build.weights(1000, 512), build.weights(1000)))


def minilm():
    from huggingface_hub import hf_hub_download

    shapes = dict.fromkeys(("input_ids", "attention_mask", "token_type_ids"), (1, 32))
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")), shapes


def written(name, model):
    (graphrewrite.save if isinstance(model, graphrewrite.NNGraph) else onnx.save)(model, f"{name}.onnx")
    return Path(f"{name}.onnx"), {}


MODELS = {
    "digits": lambda: (FLOAT_MODEL, {}),
    "resnet18": lambda: written("resnet18", resnet18()),
    "minilm": minilm,
    "chain1000": lambda: written("chain1000", residual_chain(100)),
    "chain10000": lambda: written("chain10000", residual_chain(1000)),
}


def cpu_seconds(work, *arguments):
    """With those of any compiler that it starts. A refusal has no time."""
    start = sum(os.times()[2:4]) + time.process_time()
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            work(*arguments)
    except graphrewrite.GraphRewriteError:
        return "refused"
    return round(sum(os.times()[2:4]) + time.process_time() - start, 3)


def command_line(words):
    status, seconds, peak = subprocess.check_output(
        [sys.executable, "-c", MEASURE, sys.executable, "-m", "graphrewrite", *words]
    ).split()
    return {"command line": "refused" if int(status) else round(float(seconds), 2), "peak MB": int(peak) // 1024}


def in_the_shell(graph, path, line):
    session = Session()
    session.open(graph, path)
    return cpu_seconds(execute, session, line.split())


def save_samples(graph):
    samples = [random_inputs(graph, seed) for seed in range(4)]
    np.savez("x.npz", *map(np.stack, zip(*samples, strict=True)), y=np.zeros(4))
    return samples


def measure(path, shapes, wanted):
    graph = graphrewrite.load(path, input_shapes=shapes)
    samples = save_samples(graph)
    flags = [f"--input-shape={name}={','.join(map(str, shape))}" for name, shape in shapes.items()]
    yield {"command": "open", "API": cpu_seconds(lambda: graphrewrite.load(path, input_shapes=shapes))}
    for line, call in COMMANDS.items():
        name, *words = line.split()
        if not wanted or name in wanted:
            in_process = {"API": call and cpu_seconds(call, graph, samples), "shell": in_the_shell(graph, path, line)}
            yield {"command": line, **in_process, **command_line([name, str(path), *words, *flags])}


def growth(blocks, wanted):
    """CPU seconds in the shell on a chain, and on one ten times as long. Linear work gives a ratio near 10."""
    graphs = [graphrewrite.load(written(f"chain{count}", residual_chain(count))[0]) for count in (blocks, 10 * blocks)]
    save_samples(graphs[0])
    for line in COMMANDS:
        if not wanted or line.split()[0] in wanted:
            # The first run pays for the imports.
            _, small, large = (in_the_shell(graph, Path("chain.onnx"), line) for graph in (graphs[0], *graphs))
            yield line, small, large


def response_times():
    """Wall-clock seconds in a real terminal, the best of five, on the 1,000-node chain."""
    path, _ = MODELS["chain1000"]()
    settings = os.environ | {"TERM": "xterm", "XDG_STATE_HOME": str(Path.cwd()), "PROMPT_TOOLKIT_NO_CPR": "1"}
    steps = {
        "open": (f"open {path}\r", "MACs"),
        "show": ("show\r", "MACs"),
        "match cleanup": ("match cleanup\r", "rewrites"),
        "undo": ("undo\r", "undid"),
        "match fold": ("match fold\r", "rewrites"),
        "completion": ("why remove-noop-sl\t", "ice"),
    }
    times = {name: [] for name in ("prompt", *steps)}
    for _ in range(5):
        start = time.perf_counter()
        shell = pexpect.spawn(sys.executable, ["-m", "graphrewrite"], env=settings, encoding="utf-8", maxread=2**20)
        shell.delaybeforesend = None
        shell.expect("graphrewrite>")
        times["prompt"].append(time.perf_counter() - start)
        for name, (keys, answer) in steps.items():
            time.sleep(0.3)
            start = time.perf_counter()
            shell.send(keys)
            shell.expect_exact(answer)
            times[name].append(time.perf_counter() - start)
        shell.close(force=True)
    return [{"step": name, "seconds": round(min(seconds), 3)} for name, seconds in times.items()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--commands", nargs="+", help="only these")
    parser.add_argument("--shell", action="store_true")
    parser.add_argument("--growth", type=int, metavar="NODES", help="of the smaller chain")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        if args.shell:
            Terminal().table(response_times())
        for line, small, large in growth(args.growth // 10, args.commands) if args.growth else ():
            ratio = "" if "refused" in (small, large) else f"{large / max(small, 0.001):.1f}x"
            print(f"{line:45}{small:>10}{large:>10}{ratio:>8}", flush=True)
        for name in () if args.shell or args.growth else args.models:
            print(name)
            Terminal().table(list(measure(*MODELS[name](), args.commands)))


if __name__ == "__main__":
    main()
