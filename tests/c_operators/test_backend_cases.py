"""The onnx package's node cases through C. benchmarks/onnx_backend.py runs them all."""

from tests.support.onnx_backend import passing_cases
from tests.support.onnx_backend_c import verdicts_in_c
from tests.support.optimization import UNOPTIMIZED


def test_c_passes_what_the_executor_passes():
    first_and_last = {}
    for case in passing_cases():
        if "_expanded" not in case.name:
            first_and_last.setdefault(case.op_type, [case, case])[1] = case
    chosen = {case.name: case for pair in first_and_last.values() for case in pair}
    verdicts = verdicts_in_c(chosen.values(), flags=UNOPTIMIZED)
    assert {name: verdict for name, verdict in verdicts.items() if verdict != "passed"} == {}
