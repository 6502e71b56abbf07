import pytest

from graphrewrite.core.errors import RequestError
from graphrewrite.core.sizes import parse_size
from graphrewrite.generators.c.target_file import read_target_file
from tests.support.c import assert_matches_executor, compile_c
from tests.support.networks import Networks

CHIP = """\
name = "my chip */"
blocks = "cortex-m4"
ram = "32K"

[cluster]
cores = 3
l1 = "6 KB"

[dma]
setup_cycles = 100
bytes_per_cycle = 8

[external]
bytes_per_cycle = 0.5
"""


def target_of(tmp_path, text):
    path = tmp_path / "my chip.toml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_target_file(path)


def test_a_cluster_with_its_own_memories_and_blocks(tmp_path):
    graph, target = Networks().mobile_net(blocks=1, size=24), target_of(tmp_path, CHIP)
    compiled = compile_c(graph, target)
    assert (compiled.report["cores"], target.chip.dma_setup_cycles) == (3, 100)
    assert compiled.report["l1_bytes"] <= 6 * 1024
    assert "cluster_fetch_start" in compiled.files["model.c"]
    assert_matches_executor(graph, target)


def test_a_processor_file_sets_a_budget_that_the_options_override(tmp_path):
    graph, target = Networks().mobile_net(blocks=1, size=32), target_of(tmp_path, 'ram = 6000\nblocks = "rv32imc"')
    assert (
        compile_c(graph, target).report["arena_bytes"]
        <= 6000
        < compile_c(graph, target, ram=10**6).report["arena_bytes"]
    )


def test_a_file_saved_on_windows_means_the_same(tmp_path):
    untidy = "\ufeff" + CHIP.replace("[cluster]\ncores", "\n[Cluster]\nCores").replace("\n", " \r\n")
    assert target_of(tmp_path, untidy).chip == target_of(tmp_path, CHIP).chip


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[cluster]\ncorse = 2", "did you mean cluster.cores"),
        ("[cluster]\ncores = 2.5", "cluster.cores: it must be a whole number"),
        ("[cluster]\ncores = true", "cluster.cores: it must be a number"),
        ("[dma]\nbytes_per_cycle = 0", "above 0"),
        ("[dma]\nsetup_cycles = nan", "must be a number"),
        ('ram = "lots"', "not a size"),
        ('blocks = "cortex-m5"', "did you mean cortex-m"),
        ('[cluster]\ncores = "2"', "with no quotes"),
        ("# to do\n", "no settings"),
        ("name = 3", "text in quotes"),
        ("cluster = 3", "no setting 'cluster'"),
        ("[cluster", "not valid TOML"),
        ("a = " + "[" * 5000, "not valid TOML"),
        (CHIP.encode("utf-16"), "not UTF-8"),
        ("#" * 70000, "past the limit"),
    ],
    ids=lambda case: str(case)[:20],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, text, message):
    with pytest.raises(RequestError, match=rf"my chip\.toml: .*{message}"):
        target_of(tmp_path, text)


def test_sizes():
    assert [parse_size(text) for text in ("100", "64k", "64 KB", "1.5MiB")] == [100, 65536, 65536, 3 * 2**19]
