"""TFLite's layers with a memory. Each takes its states as last operands, and gives the next ones as last results."""

import math

import numpy as np

from graphrewrite.core.errors import check
from graphrewrite.core.fixedpoint import ChannelRescale, Rescale, centred, stored
from graphrewrite.core.node import Parameters, Value, operator
from graphrewrite.core.types import INT16, Array, QRec, QType, TensorType
from graphrewrite.ops.binary import add, mul
from graphrewrite.ops.linear import fully_connected
from graphrewrite.ops.movement import concat, reshape, sliced
from graphrewrite.ops.reduction import ReduceSumParameters
from graphrewrite.ops.sigmoids import UNIT_16, sigmoid_16, table_steps, tanh_16

GATE = QType.of(INT16, 2**-12)
"""Of what goes into an LSTM gate's activation."""
GATE_STEPS = (3, 0)
"""Its `table_steps`."""


@operator
class QuantizedLSTMParameters(Parameters):
    """An LSTM on integers, along the first axis of x[T, B, I]. Its gates are input, forget, candidate and output.

    Operands: x, weights[4 * H, I], recurrent weights[4 * H, H], bias[4 * H], the hidden state[B, H] in x's element
    type, and the cell state[B, H] in int16. Results: every step's hidden state[T, B, H], the last one, and the cell.
    """

    cell_clip: float = math.inf

    def infer(self, x: TensorType, *rest: TensorType) -> tuple[TensorType, ...]:
        check(len(rest) == 5 and x.rank == 3 and rest[3].rank == 2, "it needs a sequence, weights, a bias and states")
        weights, recurrent, _, hidden, cell = rest
        state, rows = (x.shape[1], hidden.shape[1]), 4 * hidden.shape[1]
        fits = [tensor.shape for tensor in rest] == [(rows, x.shape[2]), (rows, state[1]), (rows,), state, state]
        check(fits, f"weights, bias and states {list(rest)} don't fit the sequence {x}")
        check(all(tensor.qtype for tensor in (x, weights, recurrent, hidden, cell)), "an operand has no scale")
        return hidden.with_shape((x.shape[0], *state)), hidden, cell

    def gate_rescales(self, qrec: QRec) -> tuple[ChannelRescale, ChannelRescale]:
        """To GATE, for each of the 4 * H rows: from x's biased sums, and from the hidden state's sums."""

        def rescale(data: int, weights: int) -> ChannelRescale:
            products = qrec.in_q(data).scale * np.array(qrec.in_q(weights).scales)
            factors = np.broadcast_to(products / GATE.scale, qrec.inputs[3].shape)
            return ChannelRescale.of(factors, wide=qrec.inputs[0].dtype is INT16)

        return rescale(0, 1), rescale(4, 2)

    def product_rescales(self, qrec: QRec) -> tuple[Rescale, Rescale, Rescale]:
        """Of forget gate * cell, of input gate * candidate, and of output gate * tanh(cell)."""
        unit = UNIT_16.scale
        return Rescale.of(unit), Rescale.of(unit**2 / qrec.in_q(5).scale), Rescale.of(unit**2 / qrec.in_q(4).scale)

    def cell_steps(self, qrec: QRec) -> tuple[int, int]:
        """The cell's `table_steps`. Its scale counts as the nearest power of two."""
        return table_steps(2.0 ** round(math.log2(qrec.in_q(5).scale)), range(0))

    def cell_bounds(self, qrec: QRec) -> tuple[int, int]:
        bound = int(min(self.cell_clip / qrec.in_q(5).scale, INT16.max))
        return (-bound, bound) if math.isfinite(self.cell_clip) else (int(INT16.min), int(INT16.max))

    def evaluate(self, qrec: QRec, x: Array, *rest: Array) -> list[Array]:
        weights, recurrent, bias, hidden, cell = (operand.astype(np.int64) for operand in rest)
        from_x, from_hidden = self.gate_rescales(qrec)
        keep, admit, emit = self.product_rescales(qrec)
        outputs = np.empty(qrec.output.shape, np.int64)
        for time, fed in enumerate(stored(from_x(centred(x, qrec.in_q()) @ weights.T + bias), GATE)):
            recalled = stored(from_hidden(centred(hidden, qrec.in_q(4)) @ recurrent.T), GATE)
            entry, forget, candidate, exit_ = np.split(stored(fed + recalled, GATE), 4, axis=1)
            kept = keep(sigmoid_16(forget, GATE_STEPS) * cell)
            admitted = stored(admit(sigmoid_16(entry, GATE_STEPS) * tanh_16(candidate, GATE_STEPS)), GATE)
            cell = np.clip(kept + admitted, *self.cell_bounds(qrec))
            shown = emit(tanh_16(cell, self.cell_steps(qrec)) * sigmoid_16(exit_, GATE_STEPS))
            hidden = outputs[time] = stored(shown, qrec.in_q(4))
        return [outputs, hidden, cell]

    def macs(self, qrec: QRec) -> int:
        x, weights, recurrent = qrec.inputs[:3]
        return math.prod(x.shape[:2]) * (weights.size + recurrent.size)


@operator
class SVDFParameters(Parameters):
    """F filters, each a projection of x followed by a filter over its last M values. Every `rank` of them are summed.

    Operands: x[B, I], feature weights[F, I], time weights[F, M], bias[F / rank], and the history[B, F, M], oldest
    first. Results: y[B, F / rank], and the history with x's projection appended and the oldest values dropped.
    """

    rank: int
    qtype: QType | None = None

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        check([tensor.rank for tensor in operands] == [2, 2, 2, 1, 3], "it needs x, two weights, a bias and a history")
        x, features, times, bias, history = operands
        fits = features.shape == (bias.size * self.rank, x.shape[1]) and history.shape == (x.shape[0], *times.shape)
        check(fits and times.size and times.shape[0] == features.shape[0], f"{list(operands[1:])} don't fit {x}")
        return TensorType((x.shape[0], bias.size), x.dtype, self.qtype), history

    def rescales(self, qrec: QRec) -> tuple[Rescale, Rescale]:
        """From the projection's sums to the history, and from the biased sums over time to the result."""
        x, features, times, history = (qrec.in_q(index).scale for index in (0, 1, 2, 4))
        return Rescale.of(x * features / history), Rescale.of(history * times / qrec.out_q().scale)

    def evaluate(self, qrec: QRec, x: Array, features: Array, times: Array, bias: Array, history: Array) -> list[Array]:
        def filtered(values: Array) -> Array:
            return np.asarray((values * times).reshape(len(x), len(bias), -1).sum(2) + bias)

        def advanced(newest: Array) -> Array:
            return np.concatenate([history[..., 1:], newest[..., None]], axis=2)

        if not self.qtype:
            history = advanced(x @ features.T)
            return [filtered(history), history]
        to_history, to_result = self.rescales(qrec)
        history = advanced(stored(to_history(centred(x, qrec.in_q()) @ features.T), qrec.in_q(4)))
        sums = filtered(centred(history, qrec.in_q(4))).astype(np.int32)  # They wrap, as TFLite's do.
        return [stored(to_result(sums), self.qtype), history]

    def spelled_out(self, x: Value, features: Value, times: Value, bias: Value, history: Value) -> list[Value] | None:
        if self.qtype:
            return None
        newest = reshape(fully_connected(x, features), (*history.shape[:2], 1))
        history = concat([sliced(history, slice(None), slice(None), slice(1, None)), newest], 2)
        products = reshape(mul(history, times), (x.shape[0], bias.size, -1))
        return [add(ReduceSumParameters((2,), keep_dims=False)(products), bias), history]

    def macs(self, qrec: QRec) -> int:
        x, features, times = qrec.inputs[:3]
        return x.shape[0] * (features.size + times.size)
