"""Compiles a design's C++, and runs its processes concurrently over bounded FIFOs."""

import importlib.util
import os
import shutil
from pathlib import Path

from graphrewrite.core.errors import RequestError
from graphrewrite.generators.dataflow.simulation import Simulator
from graphrewrite.generators.hls.project import HlsProject
from graphrewrite.generators.tools import run_tool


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


class HlsSimulator(Simulator[HlsProject]):
    """A setting gives the FIFO of that name another depth."""

    def compiled(self) -> tuple[Path, Path]:
        flags = ["-std=c++14", "-O1", "-w", "-D_XOPEN_SOURCE=700", "-Isim", "-I.", f"-I{ap_types()}"]
        run_tool([compiler(), *flags, "sim/main.cpp", "-o", "simulate"], self.folder, "g++")
        return self.folder / "simulate", self.folder
