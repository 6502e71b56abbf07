"""Runs a model on a Zynq board under PYNQ: the host's layers as compiled C, and the rest on the FPGA.

    from driver import Model
    outputs = Model().run(x)

It reads design.json beside it, and needs only numpy, pynq and a C compiler.
"""

from __future__ import annotations

import ctypes
import importlib
import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np


def packet(array: Any, encoding: str) -> bytes:
    """A tensor as its port carries it. Elements of 1, 2 or 4 bits share bytes, the first in the lowest bits."""
    flat = np.ravel(array)
    bits = 1 if encoding == "bipolar" else int(encoding.lstrip("uint"))
    if bits >= 8:
        return flat.astype(np.dtype(encoding).newbyteorder("<")).tobytes()
    fields = (flat > 0 if encoding == "bipolar" else flat).astype(np.uint8)
    return np.packbits(fields[:, None] >> np.arange(bits, dtype=np.uint8) & 1, bitorder="little").tobytes()


class HostPart:
    """Layers that run on the processor."""

    def __init__(self, part: dict[str, Any], folder: Path) -> None:
        self._part = part
        sources = [str(folder / source) for source in part["sources"]]
        with tempfile.TemporaryDirectory() as scratch:
            path = str(Path(scratch) / "host.so")
            flags = ["-O2", "-ffp-contract=off", "-shared", "-fPIC"]
            subprocess.run([os.environ.get("CC", "cc"), *flags, *sources, "-lm", "-o", path], check=True)
            self._library = ctypes.CDLL(path)
        self._memory = ctypes.create_string_buffer(part["arena_bytes"] + 16)
        self._arena = ctypes.c_void_p((ctypes.addressof(self._memory) + 15) & -16)
        self._call("init", None)

    def _call(self, verb: str, result: Any, *arguments: int) -> Any:
        function = getattr(self._library, f"{self._part['name']}_{verb}")
        function.restype = result
        return function(self._arena, *arguments)

    def run(self, arrays: dict[str, Any]) -> None:
        """Adds its results to the arrays."""
        for index, tensor in enumerate(self._part["inputs"]):
            content = arrays[tensor["name"]].tobytes()
            ctypes.memmove(self._call("input", ctypes.c_void_p, index), content, len(content))
        if status := self._call("run", ctypes.c_int):
            raise IndexError(f"layer {status - 1} of {self._part['name']} met an index outside its axis")
        for index, tensor in enumerate(self._part["outputs"]):
            array = arrays[tensor["name"]] = np.empty(tensor["shape"], tensor["dtype"])
            ctypes.memmove(array.ctypes.data, self._call("output", ctypes.c_void_p, index), array.nbytes)


class Accelerator:
    """The design on the FPGA, with a DMA engine at each port."""

    def __init__(self, design: dict[str, Any], bitstream: Path) -> None:
        pynq = importlib.import_module("pynq")
        self._overlay = pynq.Overlay(str(bitstream))
        self._inputs, self._outputs = (
            [
                (
                    port,
                    getattr(getattr(self._overlay, f"{port['port']}_dma"), channel),
                    pynq.allocate(port["bytes"], "u1"),
                )
                for port in design[side]
            ]
            for side, channel in (("input_ports", "sendchannel"), ("output_ports", "recvchannel"))
        )

    def run(self, arrays: dict[str, Any]) -> None:
        """Adds its results to the arrays. All transfers start before any is awaited, since each may need the others."""
        for port, _, buffer in self._inputs:
            array, (low, high) = arrays[port["name"]], port["range"]
            if not low <= array.min() <= array.max() <= high:
                raise ValueError(f"{port['name']} must lie between {low} and {high}")
            buffer[:] = np.frombuffer(packet(array, port["encoding"]), np.uint8)
        for _, channel, buffer in self._outputs + self._inputs:
            channel.transfer(buffer)
        for _, channel, _ in self._inputs + self._outputs:
            channel.wait()
        for port, _, buffer in self._outputs:
            arrays[port["name"]] = np.frombuffer(buffer.tobytes(), port["dtype"]).reshape(port["shape"]).copy()


class Model:
    """The whole model. The bitstream has its .hwh file beside it, and is in this folder unless it is given."""

    def __init__(self, bitstream: str | Path | None = None) -> None:
        folder = Path(__file__).resolve().parent
        self.design = design = json.loads((folder / "design.json").read_text("utf-8"))
        before, after = ([HostPart(part, folder) for part in design[side]] for side in ("before", "after"))
        accelerator = Accelerator(design, Path(bitstream or folder / f"{design['name']}.bit"))
        self._parts: list[HostPart | Accelerator] = [*before, accelerator, *after]

    def run(self, *inputs: Any) -> list[Any]:
        """One frame's outputs. Inputs have the model's shapes and types, so a quantized one holds its integers."""
        tensors = self.design["inputs"]
        if len(inputs) != len(tensors):
            raise ValueError(f"the model has {len(tensors)} inputs, not {len(inputs)}")
        arrays = {tensor["name"]: _conformed(inputs[index], tensor) for index, tensor in enumerate(tensors)}
        for part in self._parts:
            part.run(arrays)
        return [
            np.array(y["data"], y["dtype"]).reshape(y["shape"]) if "data" in y else arrays[y["name"]]
            for y in self.design["outputs"]
        ]


def _conformed(given: Any, tensor: dict[str, Any]) -> Any:
    array = np.asarray(given).astype(tensor["dtype"])
    if list(array.shape) != tensor["shape"]:
        raise ValueError(f"{tensor['name']} has the shape {tensor['shape']}, not {list(array.shape)}")
    if array.dtype.kind != "f" and not np.array_equal(array, given):
        raise ValueError(f"{tensor['name']} has numbers that {tensor['dtype']} doesn't hold: quantize it first")
    return array
