"""An If on data, in C."""

import numpy as np
import pytest

from graphrewrite.importers.onnx.reader import from_model
from tests.support.c import run_c
from tests.support.onnx import assert_close, parsed, run_onnx

MODEL = """(float[2, 4, 6, 6] x, bool go, bool far, int64[2] i) => (float[2, 4, 6, 6] y, float[2] z) {
    y, z = If(go) <
        then_branch = deep() => (float[2, 4, 6, 6] d, float[2] picked) {
            a = Conv<pads = [1, 1, 1, 1]>(x, w)  r = Relu(a)  b = Conv<pads = [1, 1, 1, 1]>(r, w)  s = Add(b, r)
            d = If(far) <then_branch = one() => (float[2, 4, 6, 6] t) { t = Softmax(s) },
                         else_branch = two() => (float[2, 4, 6, 6] u) { u = Identity(s) }>
            picked = Gather(table, i) },
        else_branch = shallow() => (float[2, 4, 6, 6] same, float[2] fixed) {
            same = Identity(x)  fixed = Constant<value = float[2] {1, 2}>() }> }"""


@pytest.mark.parametrize("target", ["generic", "cortex-m4"])
def test_nested_branches_with_layers(target):
    random = np.random.default_rng(0)
    w, table, x = (random.normal(size=shape).astype(np.float32) / 4 for shape in [(4, 4, 3, 3), 5, (2, 4, 6, 6)])
    model = parsed(MODEL, w=w, table=table)
    samples = [[x, np.array(go), np.array(far), np.array([4, 1])] for go in (True, False) for far in (True, False)]
    # The branch that isn't taken must not run, or this index would be an error.
    samples[-1][-1] = np.array([99, 0])
    for sample, found in zip(samples, run_c(from_model(model), samples, target).outputs, strict=True):
        assert_close(found, run_onnx(model, sample))
