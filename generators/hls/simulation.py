"""Compiles a design's C++, and runs its processes concurrently over bounded FIFOs."""

import importlib.util
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from graphrewrite.core.errors import RequestError
from graphrewrite.core.executor import conform
from graphrewrite.core.node import Value
from graphrewrite.core.target import TARGETS
from graphrewrite.core.types import Array
from graphrewrite.generators.hls.project import HOST_TARGET, Project

_DEADLOCK_STATUS = 3


class DeadlockError(RequestError):
    """No process can go on."""


class Trace(NamedTuple):
    """What one simulation gave."""

    outputs: list[list[Array]]
    """The outputs of the whole model, for each sample."""
    passes: list[int]
    """How often each layer's loop ran, over all frames."""
    frame_ends: list[int]
    """The cycles after which each frame had left the accelerator."""


def ap_types() -> Path:
    """The folder of AMD's open ap_int.h, which the hls4ml package carries. That package is not imported."""
    spec = importlib.util.find_spec("hls4ml")
    if spec is None or spec.origin is None:
        raise RequestError("simulation needs AMD's ap_int.h: pip install 'graphrewrite[hls]'")
    return Path(spec.origin).parent / "templates" / "vivado" / "ap_types"


def compiler() -> str:
    for name in filter(None, (os.environ.get("CXX"), "c++", "g++", "clang++")):
        if found := shutil.which(name):
            return found
    raise RequestError("simulation needs a C++ compiler: install one, or set CXX")


class Simulator:
    """A compiled design. It can run many times, with other FIFO depths too."""

    def __init__(self, project: Project, folder: Path) -> None:
        self._project, self._folder = project, folder
        sources = project.sources()
        for path, text in sources.items():
            (folder / path).parent.mkdir(exist_ok=True)
            (folder / path).write_text(text, "utf-8")
        pragmas = re.findall(r"#pragma HLS stream variable=(\w+) depth=(\d+)", sources[f"{project.name}.cpp"])
        self.depths = {name: int(depth) for name, depth in pragmas}
        """The depths of the FIFOs, as the top function declares them."""
        flags = ["-std=c++14", "-O1", "-w", "-D_XOPEN_SOURCE=700", "-Isim", "-I.", f"-I{ap_types()}"]
        self._call([compiler(), *flags, "sim/main.cpp", "-o", "simulate"])

    def run(self, samples: Sequence[Sequence[Array]], depths: Mapping[str, int] | None = None) -> Trace:
        """The host's parts run as their generated C, before and after."""
        project = self._project
        graph, netlist = project.design.partition.graph, project.design.netlist
        conformed = [conform(graph.inputs, sample) for sample in samples]
        arrays = {value: [sample[index] for sample in conformed] for index, value in enumerate(graph.inputs)}
        self._run_host("before", arrays)
        for value, port in zip(netlist.inputs, project.listing.inputs, strict=True):
            np.stack(arrays[value]).tofile(self._folder / f"{port.name}.bin")
        settings = [str(word) for pair in {**self.depths, **(depths or {})}.items() for word in pair]
        lines = self._call([str(self._folder / "simulate"), str(len(samples)), *settings]).splitlines()
        for value, port in zip(netlist.outputs, project.listing.outputs, strict=True):
            flat = np.fromfile(self._folder / f"{port.name}.bin", value.dtype.numpy)
            arrays[value] = [np.asarray(frame) for frame in flat.reshape(len(samples), *value.shape)]
        self._run_host("after", arrays)
        outputs = [
            [arrays[y][index] if y.data is None else y.data for y in graph.outputs] for index in range(len(samples))
        ]
        counts = np.array([line.split()[1:] for line in lines], np.int64)
        return Trace(outputs, counts[:, 0].tolist(), counts[:, 1:].max(0).tolist())

    def _run_host(self, side: str, arrays: dict[Value, list[Array]]) -> None:
        for host in self._project.hosts:
            if host.side == side:
                samples = list(zip(*(arrays[value] for value in host.inputs), strict=True))
                results = TARGETS[HOST_TARGET].run(host.graph, host.options, samples)
                arrays.update(zip(host.outputs, map(list, zip(*results, strict=True)), strict=True))

    def _call(self, command: list[str]) -> str:
        done = subprocess.run(command, cwd=self._folder, capture_output=True, text=True, errors="replace", check=False)
        if done.returncode == _DEADLOCK_STATUS:
            raise DeadlockError("; ".join(done.stderr.splitlines()) or "deadlock")
        if done.returncode:
            raise RequestError(f"{Path(command[0]).name} failed with status {done.returncode}: {done.stderr[:2000]}")
        return done.stdout


@contextmanager
def simulator(project: Project) -> Iterator[Simulator]:
    with tempfile.TemporaryDirectory(prefix="graphrewrite-hls-") as folder:
        yield Simulator(project, Path(folder))
