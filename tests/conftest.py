import os
import re
import shutil

import pytest
from hypothesis import HealthCheck, settings

# Tests run side by side, and small products gain nothing from threads.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

OPTIONAL_TOOLS = (
    *("arm-none-eabi-gcc", "riscv64-unknown-elf-gcc", "qemu-system-arm", "qemu-system-riscv32"),
    *("clang-19", "c++", "g++", "cmake", "make", "tclsh", "dot", "chromium"),
    *("verilator", "yosys", "nextpnr-ice40", "icepack"),
)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail the run if any test is skipped")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """A test that needs a compiler or an emulator that this computer lacks is skipped."""
    try:
        return (yield)
    except Exception as error:
        missing = re.search(
            r"([\w+-]+)(?: is not installed|: command not found)|No such file or directory: '([\w+-]+)'", str(error)
        )
        if missing and (tool := missing[1] or missing[2]) in OPTIONAL_TOOLS and not shutil.which(tool):
            pytest.skip(f"{tool} is not installed")
        raise


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("--no-skips") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = 1
