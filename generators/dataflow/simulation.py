"""Runs a whole model: the host's parts as their generated C, and the accelerator in a back end's simulator."""

import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Generic, NamedTuple, Self, TypeVar

import numpy as np

from graphrewrite.core.errors import RequestError
from graphrewrite.core.executor import conform
from graphrewrite.core.node import Value
from graphrewrite.core.target import TARGETS
from graphrewrite.core.types import Array
from graphrewrite.generators.dataflow.driver import packet
from graphrewrite.generators.dataflow.project import HOST_TARGET, Project

_DEADLOCK_STATUS = 3
P = TypeVar("P", bound=Project)


class DeadlockError(RequestError):
    """No layer can go on."""


class Trace(NamedTuple):
    """What one simulation gave."""

    outputs: list[list[Array]]
    """The outputs of the whole model, for each sample."""
    frame_ends: list[int]
    """The cycles after which each frame had left the accelerator."""
    passes: list[int]
    """How often each layer's loop ran, over all frames, if the simulator counts that."""


class Simulator(Generic[P]):
    """A compiled design, which can run many times.

    Its program takes the number of frames, then names and numbers. It reads packets from input0.bin and so on, and
    writes the bytes that TKEEP marks to output0.bin and so on. It prints a line "end CYCLE" for each frame.
    """

    def __init__(self, project: P, folder: Path) -> None:
        self.project, self.folder, self.sources = project, folder, project.sources()
        for path, text in self.sources.items():
            (folder / path).parent.mkdir(exist_ok=True)
            (folder / path).write_text(text, "utf-8")
        self._command, self._working_folder = self.compiled()

    @classmethod
    @contextmanager
    def of(cls, project: P) -> Iterator[Self]:
        with tempfile.TemporaryDirectory(prefix="graphrewrite-fpga-") as folder:
            yield cls(project, Path(folder))

    def compiled(self) -> tuple[Path, Path]:
        """Builds the program, and gives it with the folder that it runs in."""
        raise NotImplementedError

    def transfer(self, packets: Sequence[Sequence[bytes]], **settings: int) -> tuple[list[bytes], dict[str, list[int]]]:
        """Sends each input port its packets. Gives all bytes of each output port, and the numbers that were printed."""
        folder = self._working_folder
        for port, frames in zip(self.project.inputs, packets, strict=True):
            (folder / f"{port.name}.bin").write_bytes(b"".join(frames))
        command = [str(word) for word in (self._command, len(packets[0]), *(w for s in settings.items() for w in s))]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
        if done.returncode == _DEADLOCK_STATUS:
            raise DeadlockError("; ".join(done.stderr.splitlines()) or "deadlock")
        if done.returncode:
            raise RequestError(f"the simulation failed with status {done.returncode}: {done.stderr[:2000]}")
        printed: dict[str, list[int]] = {"end": [], "passes": []}
        for kind, number in map(str.split, done.stdout.splitlines()):
            printed[kind].append(int(number))
        return [(folder / f"{port.name}.bin").read_bytes() for port in self.project.outputs], printed

    def run(self, samples: Sequence[Sequence[Array]], **settings: int) -> Trace:
        project, graph = self.project, self.project.design.partition.graph
        conformed = [conform(graph.inputs, sample) for sample in samples]
        arrays = {value: [sample[index] for sample in conformed] for index, value in enumerate(graph.inputs)}
        self._run_host("before", arrays)
        packets = [[packet(array, port.encoding) for array in arrays[port.value]] for port in project.inputs]
        received, printed = self.transfer(packets, **settings)
        for port, content in zip(project.outputs, received, strict=True):
            flat = np.frombuffer(bytearray(content), port.value.dtype.numpy)
            arrays[port.value] = [np.asarray(frame) for frame in flat.reshape(len(samples), *port.value.shape)]
        self._run_host("after", arrays)
        outputs = [
            [arrays[y][index] if y.data is None else y.data for y in graph.outputs] for index in range(len(samples))
        ]
        return Trace(outputs, printed["end"], printed["passes"])

    def _run_host(self, side: str, arrays: dict[Value, list[Array]]) -> None:
        for host in self.project.hosts:
            if host.side == side:
                samples = list(zip(*(arrays[value] for value in host.inputs), strict=True))
                results = TARGETS[HOST_TARGET].run(host.graph, host.options, samples)
                arrays.update(zip(host.outputs, map(list, zip(*results, strict=True)), strict=True))
