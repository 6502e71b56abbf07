import pytest

from tests.support.fuzzing import Fuzzer


@pytest.mark.parametrize("kind", Fuzzer.KINDS)
def test_a_damaged_file_ends_in_a_result_or_a_clear_error(kind, tmp_path):
    fuzzer = Fuzzer(tmp_path)
    assert {fuzzer.outcome(kind, seed) for seed in range(50)} == {"result", "error"}


@pytest.mark.parametrize(
    ("kind", "seed"), [("nested_grw", 505832), ("nested_tflite", 503015), ("nested_tflite", 504899)]
)
def test_odd_lengths_and_counts_of_results_end_clearly(kind, seed, tmp_path):
    assert Fuzzer(tmp_path).outcome(kind, seed) in ("result", "error")
