"""Builds generated code with a small main, and runs it on this computer or on a bare-metal QEMU board."""

from __future__ import annotations

import re
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from attrs import evolve, field, frozen

from graphrewrite.core.types import Array
from graphrewrite.generators.c.flash import Flash
from graphrewrite.generators.c.interface import Interface
from graphrewrite.generators.c.running.cycles import Cycles
from graphrewrite.generators.c.running.platforms import HOST_CC, Board, Platform
from graphrewrite.generators.templating import Templates
from graphrewrite.generators.tools import run_tool

_TEMPLATES = Templates(Path(__file__).parent / "templates")
_LOCKABLE_WEIGHTS = '__attribute__((section("strict_weights"), aligned(4096)))'
_MOST_PARSED_WEIGHTS = 2**20
_SECTIONS = ("-ffunction-sections", "-fdata-sections")


@frozen(eq=False)
class Compiled:
    """A model's files, and what it takes to run them."""

    files: Mapping[str, str]
    report: Mapping[str, Any]
    interface: Interface
    platform: Platform
    arrays: Mapping[str, Array] = field(factory=dict)
    """What the weights' file defines, by name."""

    @property
    def sources(self) -> list[str]:
        """The C files that are the model."""
        return [name for name in self.files if name.endswith(".c") and "/" not in name]

    @property
    def external_bytes(self) -> int:
        """The weights that lie in another memory, and so take none of the flash."""
        return int(self.report.get("external_bytes", 0))


@frozen(kw_only=True)
class Settings:
    """How to build."""

    compiler: str | None = None
    """A compiler in place of the target's own. For a board, clang compiles the model and the target's GCC links it."""
    flags: tuple[str, ...] = ("-O2",)
    sanitizers: str = ""
    """Such as "address,undefined" or "thread". A board has none."""
    strict_port: bool = False
    """For a cluster, the port that checks every transfer and access, not the quick one."""
    per_layer: bool = False
    """Builds in the timing hooks, which add a little to the total."""
    timeout: float | None = None


@frozen
class Outcome:
    """Times are those of the last sample: instructions on a board, and nanoseconds on this computer."""

    outputs: list[list[Array]]
    statuses: list[int]
    """What each run returned."""
    time: int
    layer_times: list[int]
    dma_bytes: int
    stack_bytes: int
    flash_bytes: int
    """The bytes of code, constants and the library functions that they need. It is 0 without a board."""


@frozen
class Workshop:
    """A folder with a model's files, in which programs are built from them and run."""

    compiled: Compiled
    settings: Settings
    folder: Path

    def build(self, samples: int, stream: bool) -> None:
        """Makes the executable `program`."""
        platform, interface = self.compiled.platform, self.compiled.interface
        strict = interface.on_cluster and self.settings.strict_port
        variables = {
            "interface": interface,
            "samples": samples,
            "stream": stream,
            "strict": strict,
            "board": platform.board,
        }
        self._render("harness-main.c", "main.c", variables)
        self._render("harness-platform.h", "board.h" if platform.board else "host.h", variables)
        defines = [f"-D{interface.name.upper()}_PROFILE"] * self.settings.per_layer
        defines += [f"-D{interface.name.upper()}_WEIGHTS_ATTRIBUTE={_LOCKABLE_WEIGHTS}"] * strict
        self._compile_model(defines, strict)
        port = [f"ports/{'strict' if strict else 'pthreads'}.c", "-pthread"] if interface.on_cluster else []
        self._link(
            "program", "board.ld", *self._objects, "-O2" if platform.board else "-O1", *defines, "harness-main.c", *port
        )

    def _compile_model(self, defines: Sequence[str], strict: bool = False) -> None:
        if not strict:
            self._assemble_large_weights()
        sources = [name for name in self.compiled.sources if not (name.endswith("_weights.c") and self._is_built(name))]
        self._tool([*self.model_compiler(), *defines, "-c", *sources])

    def command(self) -> list[str]:
        """What runs `program`."""
        board = self.compiled.platform.board
        if board is None:
            return [str(self.folder / "program")]
        quiet = ("-nic", "none", "-display", "none", "-monitor", "none", "-serial", "none")
        return [board.emulator, *board.options, *quiet, "-semihosting", "-kernel", "program"]

    def run(self, samples: Sequence[Sequence[Array]], stream: bool = False) -> Outcome:
        self.build(len(samples), stream)
        return self.rerun(samples)

    def rerun(self, samples: Sequence[Sequence[Array]]) -> Outcome:
        """Runs the last build, on as many samples as it was made for."""
        board, interface = self.compiled.platform.board, self.compiled.interface
        (self.folder / "inputs.bin").write_bytes(b"".join(array.tobytes() for sample in samples for array in sample))
        run_tool(self.command(), self.folder, board.package if board else "", self.settings.timeout)
        with (self.folder / "outputs.bin").open("rb") as stored:
            types = [output.type for output in interface.outputs]
            outputs = [[np.fromfile(stored, t.dtype.numpy, t.size).reshape(t.shape) for t in types] for _ in samples]
        ticks, stack, dma, *layers, _ = np.fromfile(self.folder / "measures.bin", np.uint64).tolist()
        time, *layer_times = (round(each / (board.ticks_per_instruction if board else 1)) for each in (ticks, *layers))
        statuses = np.fromfile(self.folder / "statuses.bin", np.int32).tolist()
        return Outcome(outputs, statuses, time, layer_times, dma, stack, self._flash_bytes() if board else 0)

    def timing_layers(self) -> Workshop:
        return evolve(self, settings=evolve(self.settings, per_layer=True))

    def layer_cycles(self, flash: Flash) -> Mapping[int, Cycles]:
        """By layer number, from the last build, which must time its layers. It is empty without a cycle model."""
        platform = self.compiled.platform
        if platform.cycles is None or platform.board is None:
            return {}
        self._build_tracer(platform.board, flash)
        run_tool([*self.command(), "-plugin", "./tracer.so"], self.folder, "", self.settings.timeout)
        # Unless it is told the architecture, objdump takes Helium for a coprocessor's instructions.
        listing = ["-d", "-marmv8.1-m.main", "-Mreg-names-std"]
        disassembly = self._tool([f"{platform.toolchain.binutils}objdump", *listing, "program"])
        with (self.folder / "trace.txt").open() as trace:
            return platform.cycles.layer_cycles(trace, disassembly, flash)

    def _build_tracer(self, board: Board, flash: Flash) -> None:
        name = self.compiled.interface.name
        listed = self._tool([f"{self.compiled.platform.toolchain.binutils}nm", "-S", "program"])
        symbols = {
            symbol: range(int(start, 16), int(start, 16) + int(size, 16))
            for start, size, symbol in re.findall(r"^(\w+) (\w+) \w (\w+)$", listed, re.MULTILINE)
        }
        release = re.findall(r"\d+", run_tool([board.emulator, "--version"], self.folder, board.package))[0]
        variables = {
            "version": 1 if int(release) < 9 else 2,
            "board": board,
            "flash": flash,
            "run": symbols[f"{name}_run"],
            "main": symbols["main"],
            "hooks": [symbols[hook] for end in ("begin", "end") if (hook := f"{name}_layer_{end}") in symbols],
            "marks": symbols.get("layer_marks", range(0)),
        }
        self._render("harness-tracer.c", "tracer.c", variables)
        late_binding = ["-undefined", "dynamic_lookup"] * (sys.platform == "darwin")
        command = [HOST_CC.compiler, "-O1", "-shared", "-fPIC", *late_binding, "harness-tracer.c", "-o", "tracer.so"]
        run_tool(command, self.folder, HOST_CC.packages)

    @property
    def _objects(self) -> list[str]:
        return [str(Path(source).with_suffix(".o")) for source in self.compiled.sources]

    @property
    def _sanitizing(self) -> list[str]:
        wanted = self.settings.sanitizers and not self.compiled.platform.board
        return [f"-fsanitize={self.settings.sanitizers}", "-fno-sanitize-recover=all", "-g1"] if wanted else []

    def _assemble_large_weights(self) -> None:
        """Makes the weights' object from their bytes, where objects are ELF."""
        platform, arrays, stem = self.compiled.platform, self.compiled.arrays, f"{self.compiled.interface.name}_weights"
        large = sum(array.size for array in arrays.values()) > _MOST_PARSED_WEIGHTS
        if large and (platform.board or sys.platform == "linux") and not self._is_built(stem):
            for name, array in arrays.items():
                array.tofile(self.folder / f"{name}.bin")
            self._render(f"{stem}.S", "weights.S", {"arrays": arrays, "alignment": 16 if platform.board else 64})
            self._tool([platform.toolchain.compiler, *platform.flags, "-c", f"{stem}.S"])

    def _is_built(self, source: str) -> bool:
        return (self.folder / source).with_suffix(".o").exists()

    def _render(self, name: str, template: str, variables: Mapping[str, object]) -> None:
        (self.folder / name).write_text(_TEMPLATES.render(f"{template}.j2", **variables))

    def _tool(self, command: Sequence[str]) -> str:
        own = command[0] != self.settings.compiler
        return run_tool(command, self.folder, self.compiled.platform.toolchain.packages if own else command[0])

    def model_compiler(self) -> list[str]:
        platform, compiler = self.compiled.platform, self.settings.compiler
        flags = [*platform.flags, *self.settings.flags, *self._sanitizing, *_SECTIONS]
        if platform.board is None or compiler is None or "clang" not in Path(compiler).name:
            return [compiler or platform.toolchain.compiler, *flags]
        headers = self._tool([platform.toolchain.compiler, *platform.flags, "-M", f"{self.compiled.interface.name}.c"])
        library = re.findall(r"(\S+)/string\.h", headers)[0]
        triple = f"--target={platform.toolchain.binutils.rstrip('-')}"
        return [compiler, triple, "-isystem", library, *(flag for flag in flags if not flag.startswith("--specs"))]

    def _link(self, output: str, script: str, *inputs: str) -> None:
        """Only a cross compiler needs the linker `script`."""
        platform = self.compiled.platform
        driver = [self.settings.compiler or platform.toolchain.compiler]
        if platform.is_cross:
            self._render(script, script, {"board": platform.board})
            driver = [platform.toolchain.compiler, "-nostartfiles", f"-T{script}", "-Wl,--gc-sections"]
        self._tool(
            [*driver, *platform.flags, *self._sanitizing, *inputs, *platform.toolchain.link_flags, "-lm", "-o", output]
        )

    def measure_flash(self) -> int:
        """The bytes of the model's code and constants. For a chip, the library functions that they need count too."""
        self._compile_model([])
        return self._flash_bytes() if self.compiled.platform.is_cross else self._stored_bytes(*self._objects)

    def _flash_bytes(self) -> int:
        name = self.compiled.interface.name
        kept = [f"-Wl,--undefined={name}_{function}" for function in ("init", "input", "output")]
        # The timing hooks and a cluster's port are the application's.
        unresolved = "-Wl,--unresolved-symbols=ignore-all"
        self._link("alone", "alone.ld", *self._objects, f"-Wl,--entry={name}_run", *kept, unresolved)
        return self._stored_bytes("alone")

    def _stored_bytes(self, *files: str) -> int:
        rows = self._tool([f"{self.compiled.platform.toolchain.binutils}size", *files]).splitlines()[1:]
        return sum(int(size) for row in rows for size in row.split()[:2]) - self.compiled.external_bytes


@contextmanager
def workshop(compiled: Compiled, settings: Settings | None = None) -> Iterator[Workshop]:
    with tempfile.TemporaryDirectory(prefix="graphrewrite-") as folder:
        for name, text in compiled.files.items():
            path = Path(folder, name)
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)
        yield Workshop(compiled, settings or Settings(), Path(folder))


def execute(
    compiled: Compiled, samples: Sequence[Sequence[Array]], stream: bool = False, settings: Settings | None = None
) -> Outcome:
    """Builds the model and runs all the samples in one go. Each array must be of its input's shape and type."""
    with workshop(compiled, settings) as shop:
        return shop.run(samples, stream)
