"""Recurrent layers over a whole sequence, in ONNX's arrangement."""

import math
from collections.abc import Iterator
from typing import ClassVar, Literal, TypeAlias

import numpy as np

from graphrewrite.core.dimensions import shapes_differ
from graphrewrite.core.errors import ModelError, check
from graphrewrite.core.node import Parameters, operator
from graphrewrite.core.types import Array, QRec, Shape, TensorType
from graphrewrite.ops.activation import SigmoidParameters, TanhParameters
from graphrewrite.ops.arithmetic import Unary

Direction: TypeAlias = Literal["forward", "reverse", "bidirectional"]


@operator
class Recurrent(Parameters):
    """Trait: a cell that runs along the first axis of a float x[T, B, I], in D directions, with G gates of H units.

    Operands: x, weights[D, G * H, I], recurrent weights[D, G * H, H], bias[D, 2 * G * H] (for x's products, then
    for the state's), and each initial state[D, B, H]. Results: every step's output[T, D, B, H], and each last state.
    """

    direction: Direction = "forward"
    clip: float = math.inf
    """A bound on the size of what goes into a gate's activation."""
    activations: tuple[Unary, ...] = ()

    gates: ClassVar[int]
    states: ClassVar[int] = 1

    @property
    def backwards(self) -> tuple[bool, ...]:
        """For each direction, whether it starts at the last step."""
        return (False, True) if self.direction == "bidirectional" else (self.direction == "reverse",)

    def step(self, fed: Array, recurrent: Array, bias: Array, *states: Array) -> tuple[Array, ...]:
        """The next states, the output first, from x's biased products and one direction's other operands."""
        raise NotImplementedError

    def gate(self, index: int, sums: Array) -> Array:
        return self.activations[index].compute(np.clip(sums, -self.clip, self.clip))

    def operand_shapes(self, x: Shape, units: int) -> list[Shape]:
        """The shapes of all the operands that may follow x."""
        directions, rows = len(self.backwards), self.gates * units
        weights = [(directions, rows, x[2]), (directions, rows, units), (directions, 2 * rows)]
        return [*weights, *[(directions, x[1], units)] * self.states]

    def infer(self, x: TensorType, *rest: TensorType) -> tuple[TensorType, ...]:
        check(x.rank == 3 and x.dtype.is_float, f"a sequence must be floats of rank 3, not {x}")
        check(len(rest) >= 3 + self.states and rest[1].rank == 3, "it needs weights, a bias and initial states")
        wanted = self.operand_shapes(x.shape, rest[1].shape[2])
        if len(rest) > len(wanted) or any(map(shapes_differ, [operand.shape for operand in rest], wanted)):
            raise ModelError(f"weights, bias and states {list(rest)} don't fit the sequence {x}")
        states = [x.with_shape(shape) for shape in wanted[3 : 3 + self.states]]
        return x.with_shape((x.shape[0], *states[0].shape)), *states

    def run(self, direction: int, x: Array, *operands: Array) -> Iterator[tuple[int, tuple[Array, ...]]]:
        """Each step of one direction, with the states after it."""
        weights, recurrent, biases, *states = (operand[direction] for operand in operands)
        own_bias, state_bias = np.split(biases, 2)
        fed = x @ weights.T + own_bias
        for time in range(len(x))[:: -1 if self.backwards[direction] else 1]:
            states[: self.states] = following = self.step(fed[time], recurrent, state_bias, *states)
            yield time, following

    def evaluate(self, qrec: QRec, x: Array, *operands: Array) -> list[Array]:
        outputs = np.empty(qrec.output.shape, x.dtype)
        last = []
        for direction in range(len(self.backwards)):
            states = tuple(state[direction] for state in operands[3 : 3 + self.states])
            for time, states in self.run(direction, x, *operands):
                outputs[time, direction] = states[0]
            last.append(states)
        return [outputs, *(np.stack(state) for state in zip(*last, strict=True))]

    def macs(self, qrec: QRec) -> int:
        x, weights, recurrent = qrec.inputs[:3]
        return math.prod(x.shape[:2]) * (weights.size + recurrent.size)


@operator
class RNNParameters(Recurrent):
    """A plain recurrent layer: h = f(W x + R h + b)."""

    activations: tuple[Unary, ...] = (TanhParameters(),)

    gates = 1

    def step(self, fed: Array, recurrent: Array, bias: Array, *states: Array) -> tuple[Array, ...]:
        return (self.gate(0, fed + states[0] @ recurrent.T + bias),)


@operator
class GRUParameters(Recurrent):
    """A gated recurrent unit. Its gates are update, reset and candidate; the second activation is the candidate's."""

    activations: tuple[Unary, ...] = (SigmoidParameters(), TanhParameters())
    linear_before_reset: bool = False
    """The reset gate scales the state's biased product, as in PyTorch and Keras, rather than the state."""

    gates = 3

    def step(self, fed: Array, recurrent: Array, bias: Array, *states: Array) -> tuple[Array, ...]:
        (hidden,) = states
        split = 2 * hidden.shape[1]
        update, reset = np.split(self.gate(0, fed[:, :split] + hidden @ recurrent[:split].T + bias[:split]), 2, axis=1)
        if self.linear_before_reset:
            recalled = reset * (hidden @ recurrent[split:].T + bias[split:])
        else:
            recalled = (reset * hidden) @ recurrent[split:].T + bias[split:]
        return ((1 - update) * self.gate(1, fed[:, split:] + recalled) + update * hidden,)


@operator
class LSTMParameters(Recurrent):
    """A long short-term memory. Its gates are input, output, forget and candidate, and its states hidden and cell.

    The activations are the three gates', the candidate's and the cell's. A last, optional operand holds the
    peephole weights[D, 3 * H] of the three gates.
    """

    activations: tuple[Unary, ...] = (SigmoidParameters(), TanhParameters(), TanhParameters())
    cell_clip: float = math.inf
    """A bound on the size of the cell state, as in TFLite."""

    gates = 4
    states = 2

    def operand_shapes(self, x: Shape, units: int) -> list[Shape]:
        return [*super().operand_shapes(x, units), (len(self.backwards), 3 * units)]

    def step(self, fed: Array, recurrent: Array, bias: Array, *states: Array) -> tuple[Array, ...]:
        hidden, cell, *peepholes = states
        entry, exit_, forget, candidate = np.split(fed + hidden @ recurrent.T + bias, 4, axis=1)
        if peepholes:
            to_entry, to_exit, to_forget = np.split(peepholes[0], 3)
            entry, forget = entry + to_entry * cell, forget + to_forget * cell
        cell = self.gate(0, forget) * cell + self.gate(0, entry) * self.gate(1, candidate)
        cell = np.clip(cell, -self.cell_clip, self.cell_clip)
        if peepholes:
            exit_ = exit_ + to_exit * cell
        return self.gate(0, exit_) * self.activations[2].compute(cell), cell


@operator
class ProjectedLSTMParameters(LSTMParameters):
    """An LSTM of C cells whose hidden state has another size, H, as in TFLite.

    The projection's weights[D, H, C] and bias[D, H] follow the states, before any peephole weights.
    """

    cells: int = 1
    projection_clip: float = math.inf

    def operand_shapes(self, x: Shape, units: int) -> list[Shape]:
        weights, recurrent, bias, _, cell, peepholes = super().operand_shapes(x, self.cells)
        projection = (cell[0], units, self.cells), (cell[0], units)
        return [weights, (*recurrent[:2], units), bias, (*cell[:2], units), cell, *projection, peepholes]

    def infer(self, x: TensorType, *rest: TensorType) -> tuple[TensorType, ...]:
        check(len(rest) >= 7, "it needs weights, a bias, initial states and a projection")
        return super().infer(x, *rest)

    def step(self, fed: Array, recurrent: Array, bias: Array, *states: Array) -> tuple[Array, ...]:
        hidden, cell, projection, offset, *peepholes = states
        shown, cell = super().step(fed, recurrent, bias, hidden, cell, *peepholes)
        return np.clip(shown @ projection.T + offset, -self.projection_clip, self.projection_clip), cell

    def macs(self, qrec: QRec) -> int:
        return super().macs(qrec) + math.prod(qrec.inputs[0].shape[:2]) * qrec.inputs[6].size
