import hashlib
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from graphrewrite import RequestError, files, manifest
from tests.support.cli import DIGITS, FLOAT_MODEL, INT8_MODEL, fail, succeed


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_folder_keeps_the_users_files_and_loses_our_stale_ones(tmp_path):
    files.write_folder(tmp_path, {"old.c": "1", "port/old.c": "2", "edited.c": "3", "same.c": "4"})
    (tmp_path / "mine.c").write_text("mine")
    (tmp_path / "edited.c").write_text("now mine")
    files.write_folder(tmp_path, {"same.c": "5"})
    assert set(contents(tmp_path)) == {"mine.c", "edited.c", "same.c", manifest.NAME}
    assert not (tmp_path / "port").exists()


def test_a_users_file_is_never_overwritten(tmp_path):
    (tmp_path / "Makefile").write_text("mine")
    with pytest.raises(RequestError, match="Makefile wasn't written by graphrewrite"):
        files.write_folder(tmp_path, {"a.c": "", "Makefile": "ours"})
    assert contents(tmp_path) == {"Makefile": b"mine"}


def test_a_manifest_cannot_reach_outside_its_folder(tmp_path):
    files.write_folder(tmp_path / "out", {"a.c": "same"})
    (tmp_path / "victim").write_text("same")
    listing = tmp_path / "out" / manifest.NAME
    listing.write_text(listing.read_text().replace("a.c", "../victim"))
    files.write_folder(tmp_path / "out", {"b.c": ""})
    assert (tmp_path / "victim").exists()


@pytest.mark.parametrize("killed", [False, True], ids=["full disk", "killed"])
@pytest.mark.parametrize(
    "words",
    [["optimize", FLOAT_MODEL, "-o", "out.onnx"], ["compile", INT8_MODEL, "--target", "generic", "-o", "out"]],
    ids=["file", "folder"],
)
def test_a_write_that_is_cut_short_leaves_the_old_output_whole(words, killed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    succeed(*words)
    before = contents(tmp_path)
    # Past the size limit a write fails, or the process dies in the middle of it if the signal has its default action.
    action = "SIG_DFL" if killed else "SIG_IGN"
    code = f"import signal; signal.signal(signal.SIGXFSZ, signal.{action}); import graphrewrite.__main__"
    ended = subprocess.run(
        [sys.executable, "-B", "-c", code, *words, "--skip", "fold"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)),
        capture_output=True,
    )
    assert ended.returncode == (-signal.SIGXFSZ if killed else 1), ended.stderr
    after = contents(tmp_path)
    assert before.items() <= after.items() if killed else before == after


def test_arrays_may_have_any_name(tmp_path):
    names = ["file", "allow_pickle", "a/b:0"]
    files.write_arrays(tmp_path / "out.npz", [(name, np.arange(2)) for name in names])
    assert list(np.load(tmp_path / "out.npz")) == names


def compile_into(folder, *words, target="generic"):
    return ["compile", INT8_MODEL, "--target", target, "-o", folder, *words]


@pytest.mark.parametrize("target", ["generic", "cluster"])
def test_models_share_a_folder(target, tmp_path):
    succeed(*compile_into(tmp_path, "--name", "a", "--self-test", target=target))
    first = contents(tmp_path)
    succeed(*compile_into(tmp_path, "--name", "b", target=target))
    both = contents(tmp_path)
    del first[manifest.NAME]
    report = first.pop("report.json")
    assert first.items() <= both.items() and report in (both["report.json"], both.get("a_report.json"))
    succeed(*compile_into(tmp_path, "--name", "a", target=target))
    assert set(both) - set(contents(tmp_path)) <= {"a_test/self_test.c", "a_report.json"}
    assert not (tmp_path / "a_test").exists()


def test_another_models_file_is_never_changed(tmp_path):
    files.write_folder(tmp_path, {"build.tcl": "a", "common.h": "same"}, "a")
    files.write_folder(tmp_path, {"common.h": "same"}, "b")
    with pytest.raises(RequestError, match="belongs to the model 'a'"):
        files.write_folder(tmp_path, {"build.tcl": "b"}, "b")
    files.write_folder(tmp_path, {"b.c": ""}, "b")
    assert set(contents(tmp_path)) == {"build.tcl", "common.h", "b.c", manifest.NAME}


def test_a_folder_from_the_first_release_is_understood(tmp_path):
    names = ["a.c", "a_weights.h"]
    for name in names:
        (tmp_path / name).write_text("old")
    (tmp_path / manifest.NAME).write_text(json.dumps(dict.fromkeys(names, hashlib.sha256(b"old").hexdigest())))
    files.write_folder(tmp_path, {"b.c": "new"}, "b")
    files.write_folder(tmp_path, {"a.c": "new"}, "a")
    assert set(contents(tmp_path)) == {"a.c", "b.c", manifest.NAME}


def test_edits_are_never_lost(tmp_path):
    generated = {"m_example/main.c": "1", "port.c": "1", "m.c": "1", "m.h": "a\nb\n"}
    files.write_folder(tmp_path, generated)
    for name in ("m_example/main.c", "port.c", "m.c"):
        (tmp_path / name).write_text("mine")
    (tmp_path / "m.h").write_bytes(b"a\r\nb\r\n")
    before = contents(tmp_path)
    changed = generated | {"m_example/main.c": "2", "m.c": "2", "m.h": "2"}
    with pytest.raises(RequestError, match=r"m\.c has your edits"):
        files.write_folder(tmp_path, changed)
    assert contents(tmp_path) == before
    (tmp_path / "m.c").unlink()
    for _ in range(2):
        files.write_folder(tmp_path, changed)
        assert [(tmp_path / name).read_text() for name in generated] == ["mine", "mine", "2", "2"]


def test_a_result_never_replaces_what_was_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    np.save("data/x.npy", np.zeros((2, 8, 8), np.float32))
    for source, name in [(FLOAT_MODEL, "m.onnx"), (FLOAT_MODEL, "other.onnx"), (DIGITS, "d.npz")]:
        shutil.copy(source, name)
    Path("link.npz").symlink_to("d.npz")
    before = contents(tmp_path)
    for data, output in [("d.npz", "m.onnx"), ("d.npz", "other.onnx"), ("d.npz", "link.npz"), ("data", "data/x.npy")]:
        for name in ("run", "dump"):
            assert "would overwrite" in fail(name, "m.onnx", "--input", data, "-o", output)
    assert contents(tmp_path) == before


def test_a_file_keeps_its_mode(tmp_path):
    files.write_folder(tmp_path, {"a.c": "1"})
    files.write_text(tmp_path / "b.txt", "1")
    for name in ("a.c", "b.txt"):
        (tmp_path / name).chmod(0o600)
    files.write_folder(tmp_path, {"a.c": "2"})
    files.write_text(tmp_path / "b.txt", "2")
    assert [(tmp_path / name).stat().st_mode & 0o777 for name in ("a.c", "b.txt")] == [0o600, 0o600]


def test_a_closed_pipe_loses_no_file(tmp_path):
    read, write = os.pipe()
    os.close(read)
    words = ["run", INT8_MODEL, "--input", DIGITS, "-o", tmp_path / "out.npz"]
    ended = subprocess.run([sys.executable, "-m", "graphrewrite", *words], stdout=write, stderr=subprocess.PIPE)
    os.close(write)
    assert (ended.returncode, ended.stderr) == (0, b"")
    assert [len(array) for array in np.load(tmp_path / "out.npz").values()] == [200]


def test_a_pipe_can_be_the_output():
    read, write = os.pipe()
    files.write_text(Path(f"/dev/fd/{write}"), "text")
    assert os.read(read, 10) == b"text"


def version(number):
    return {name: str(number) for name in ("a.c", "a.h", "sub/b.c", f"only_{number}.c")}


def versions_in(folder):
    return {name: int(text) for name, text in contents(folder).items() if not name.startswith(".")}


INTERRUPTED_WRITE = """
import itertools, os, pathlib, signal, sys
from graphrewrite import files
from tests.front.test_files import version

def interrupting(event, _, renames=itertools.count()):
    if event == "os.rename" and next(renames) == step:
        if how == "error":
            raise OSError("the disk has gone")
        signal.raise_signal(signal.Signals[how])

for how, step in itertools.product(["SIGKILL", "SIGHUP", "error"], range(9)):
    folder = pathlib.Path(sys.argv[1], f"{how}-{step}")
    files.write_folder(folder, version(1))
    if not os.fork():
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        sys.addaudithook(interrupting)
        try:
            files.write_folder(folder, version(2))
        finally:
            os._exit(0)
    os.wait()
"""


def test_an_interruption_between_renames_never_mixes_versions(tmp_path):
    subprocess.run([sys.executable, "-c", INTERRUPTED_WRITE, tmp_path], check=True, cwd=Path(__file__).parents[2])
    assert len(list(tmp_path.iterdir())) == 27
    for folder in tmp_path.iterdir():
        whole = {"SIGHUP": 2, "error": 1}.get(folder.name.split("-")[0])
        assert len(set(versions_in(folder).values())) <= 1
        assert not whole or versions_in(folder) == dict.fromkeys(version(whole), whole)
        files.write_folder(folder, version(3))
        assert versions_in(folder) == dict.fromkeys(version(3), 3)


def test_writers_at_once_take_turns(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: files.write_folder(tmp_path / "out", version(number)), range(40)))
    (last,) = set(versions_in(tmp_path / "out").values())
    assert set(versions_in(tmp_path / "out")) == set(version(last))


def test_names_in_one_folder_differ_in_more_than_case(tmp_path):
    files.write_folder(tmp_path, {"kws.h": ""}, "kws")
    with pytest.raises(RequestError, match="letter case"):
        files.write_folder(tmp_path, {"KWS.h": ""}, "KWS")
