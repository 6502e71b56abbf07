"""Builds a simulator from SystemVerilog and a C++ main, with Verilator."""

import hashlib
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from graphrewrite.generators.tools import run_tool

_RUNTIME = ("verilated.cpp", "verilated_threads.cpp")
_FLAGS = ("-std=c++17", "-w", "-faligned-new", "-pthread")


def verilate(folder: Path, top: str, main: str, arguments: Sequence[str], optimization: str = "-O1") -> Path:
    """Returns the program. `arguments` are Verilator's sources and options, and `main` includes "Vtop.h".

    Paths are relative to the folder. The model is compiled as one unit, since its headers take longer than most files.
    """
    options = ("--cc", "--prefix", "Vtop", "--top-module", top, "--Mdir", "verilated")
    run_tool(["verilator", *options, *arguments], folder, "verilator")
    root = Path(run_tool(["verilator", "--getenv", "VERILATOR_ROOT"], folder, "verilator").strip())
    compiler = [os.environ.get("CXX", "c++"), *_FLAGS, f"-I{root / 'include'}", f"-I{root / 'include/vltstd'}"]
    sources = [*(f"verilated/{path.name}" for path in sorted((folder / "verilated").glob("V*.cpp"))), main]
    (folder / "simulator.cpp").write_text("".join(f'#include "{source}"\n' for source in sources))
    runtime = str(_runtime(compiler, root, folder))
    run_tool([*compiler, optimization, "-Iverilated", "simulator.cpp", runtime, "-o", "simulator"], folder, "g++")
    return folder / "simulator"


def _runtime(compiler: Sequence[str], root: Path, folder: Path) -> Path:
    """Verilator's library, which is compiled once for each version of it and of the compiler."""

    def build(scratch: Path) -> Path:
        (scratch / "runtime.cpp").write_text("".join(f'#include "{source}"\n' for source in _RUNTIME))
        run_tool([*compiler, "-O1", "-c", "runtime.cpp"], scratch, "g++")
        return scratch / "runtime.o"

    versions = [run_tool([compiler[0], "--version"], folder, "g++"), (root / "include/verilated_config.h").read_text()]
    return cached("verilated-{}.o", [*compiler, *versions], build, folder)


def cached(name: str, recipe: Sequence[str], build: Callable[[Path], Path], folder: Path) -> Path:
    """The file that `build` makes in an empty folder, made once for each `recipe`. `name` has room for a digest."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "graphrewrite"
    try:
        cache.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(dir=cache)
    except OSError:  # A home that is read-only only costs time.
        cache, scratch = folder, tempfile.TemporaryDirectory(dir=folder)
    kept = cache.resolve() / name.format(hashlib.sha256(repr(recipe).encode()).hexdigest()[:16])
    with scratch as empty:
        if not kept.exists():
            build(Path(empty).resolve()).replace(kept)
    return kept
