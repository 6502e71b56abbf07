import re
import runpy
import subprocess
import sys

import numpy as np
import soundfile

from tests.support.cli import EXAMPLES, ROOT

PROJECT = EXAMPLES / "hearing"


def run(folder, *command):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120, stdin=subprocess.DEVNULL)
    assert "[-W" not in done.stderr
    return done.returncode, done.stdout + done.stderr


def heard(folder, firmware):
    board = ["qemu-system-arm", "-M", "mps2-an386", "-nic", "none", "-nographic", "-semihosting"]
    status, printed = run(folder, *board, "-kernel", firmware)
    return printed if status else [name for name in re.findall(r"\d+ ms: (\w+)", printed) if name != "silence"]


def test_bare_metal_firmware_names_the_sounds_in_a_wav_file(tmp_path):
    build, toolchain = tmp_path / "build", EXAMPLES / "firmware" / "cortex-m4.cmake"
    for command in (
        [sys.executable, "-m", "graphrewrite", "script", PROJECT / "hearing.grs", tmp_path],
        ["cmake", "-S", PROJECT, "-B", build, f"-DMODEL_DIR={tmp_path / 'hearing'}", f"--toolchain={toolchain}"],
        ["cmake", "--build", build],
    ):
        status, printed = run(ROOT, *command)
        assert status == 0, printed
    assert heard(PROJECT, build / "hearing") == ["rising", "hiss", "beep", "falling"]

    kinds = ["beep", "falling", "falling", "rising", "hiss"]
    unseen = runpy.run_path(PROJECT / "train.py")["recording"](kinds, np.random.default_rng(1))
    soundfile.write(tmp_path / "sounds.wav", unseen, 8000, "PCM_16")
    assert heard(tmp_path, build / "hearing") == kinds
    soundfile.write(tmp_path / "sounds.wav", unseen, 16000, "PCM_16")
    assert "must be 16-bit mono PCM at 8000 Hz" in heard(tmp_path, build / "hearing")
