"""The onnx package's node cases through the executor and the writer."""

import re

import pytest

import graphrewrite
from graphrewrite.importers.onnx.reader import from_model
from tests.support.onnx import written
from tests.support.onnx_backend import IMPRECISE, cases, passing_cases
from tests.support.onnx_mutations import outcome

TOO_NEW = {
    None: "$^",
    13: "no operator for this (Shift|Scatter|CumProd|Bitwise)|int16 quantization only from",
    20: "no operator for this (Shift|CumProd)|int16 quantization only from",
}
"""The refusals that are right when a case is written at each opset."""


def test_every_pinned_case_passes():
    verdicts = {case.name: case.verdict(graphrewrite.run) for case in passing_cases()}
    assert len(verdicts) > 1000
    assert {name: verdict for name, verdict in verdicts.items() if verdict != "passed"} == {}


def test_no_other_case_gets_a_wrong_answer():
    known = {*IMPRECISE, *(case.name for case in passing_cases())}
    others = [case for case in cases() if not case.left_out and case.name not in known]
    assert others
    assert [case.name for case in others if case.verdict(graphrewrite.run).startswith("wrong")] == []


@pytest.mark.xfail(strict=True, raises=AssertionError, reason="it misses the case's own tolerance")
@pytest.mark.parametrize("name", IMPRECISE)
def test_a_case_that_depends_on_the_references_rounding(name):
    (case,) = [case for case in cases() if case.name == name]
    assert case.verdict(graphrewrite.run) == "passed"


@pytest.mark.parametrize("opset", TOO_NEW)
def test_a_written_case_passes_the_checker_and_still_gives_its_answer(opset):
    def through_a_file(graph, inputs):
        return graphrewrite.run(from_model(written(graph, opset)), inputs)

    verdicts = {case.name: case.verdict(through_a_file) for case in passing_cases() if "expanded" not in case.name}
    failed = {name: verdict for name, verdict in verdicts.items() if verdict != "passed"}
    assert {name: verdict for name, verdict in failed.items() if not re.search(TOO_NEW[opset], verdict)} == {}


def test_a_damaged_case_gives_a_result_or_one_clear_line():
    assert {outcome(seed) for seed in range(1000)} == {"result", "error"}
