import pytest

from tests.support.fuzzing import Fuzzer


@pytest.mark.parametrize("kind", Fuzzer.KINDS)
def test_a_damaged_file_ends_in_a_result_or_a_clear_error(kind, tmp_path):
    fuzzer = Fuzzer(tmp_path)
    assert {fuzzer.outcome(kind, seed) for seed in range(50)} == {"result", "error"}
