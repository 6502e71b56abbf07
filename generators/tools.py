"""Runs the programs that build, simulate and synthesize generated code. They are found on the PATH."""

import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from graphrewrite.core.errors import RequestError


def run_tool(command: Sequence[str], folder: Path, package: str, timeout: float | None = None) -> str:
    """What a program printed. It is an error if the program is missing, fails or takes too long."""
    if shutil.which(command[0]) is None:
        raise RequestError(f"{command[0]} is not installed: on Debian or Ubuntu, run 'apt install {package}'")
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:
        raise RequestError(f"{Path(command[0]).name} took more than {timeout} seconds") from None
    if done.returncode:
        complaint = (done.stderr + done.stdout).strip()[:4000]
        raise RequestError(f"{Path(command[0]).name} failed with status {done.returncode}: {complaint}")
    return done.stdout
