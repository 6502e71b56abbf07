"""Follows a page literally: its sh, grs and python blocks run in order, in a copy of examples/."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.cli import EXAMPLES

RUNNERS = {"sh": ["bash", "-e"], "grs": ["graphrewrite", "script"], "python": [sys.executable]}


def blocks(page):
    return re.findall(rf"^```({'|'.join(RUNNERS)})\n(.*?)^```", page, re.DOTALL | re.MULTILINE)


def follow(page, folder):
    shutil.copytree(EXAMPLES, folder / "examples")
    settings = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for language, text in blocks(page):
        saved_as = re.match(r"# (\w+\.py)\n", text)
        file = folder / (saved_as[1] if saved_as else f"block.{language}")
        file.write_text(text)
        ended = subprocess.run([*RUNNERS[language], file], cwd=folder, env=settings, capture_output=True, text=True)
        assert ended.returncode == 0, f"{text}\n{ended.stderr}"
