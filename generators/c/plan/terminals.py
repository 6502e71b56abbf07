"""Inputs and outputs that lie outside the arena: in the caller's buffers, or behind a callback that gives rows."""

from __future__ import annotations

from collections.abc import Sequence

from attrs import evolve

from graphrewrite.generators.c.interface import Interface, Passing
from graphrewrite.generators.c.kernel import FIRST_ROW, ROW_COUNT, Kernel
from graphrewrite.generators.c.plan.program import Call, Port, Program, Tensor, copy_call
from graphrewrite.generators.c.source import Definition
from graphrewrite.generators.c.tiling import Rows

_READ_ROWS = Definition("read_rows", "")
"""It is a parameter of the run."""
_VECTOR_ROW = 32
"""The elements in a row of an input that has only one axis. Fully connected layers take parts of this size."""


def with_terminals(program: Program, interface: Interface) -> tuple[Program, Interface]:
    """The program that passes its tensors as the interface asks, and the interface with its inputs' rows."""
    calls, inputs, outside, fetched = list(program.calls), list(interface.inputs), {}, []
    for index, (tensor, terminal) in enumerate(zip(program.inputs, interface.inputs, strict=True)):
        if terminal.passing is Passing.BUFFER:
            outside[tensor] = f"(const uint8_t *)input{index}"
        elif terminal.passing is Passing.ROWS:
            first = next((time for time, call in enumerate(calls) if tensor in call.inputs), 0)
            inputs[index] = evolve(terminal, rows=_rows(tensor, calls[first : first + 1]))
            calls.insert(first, _reading(tensor, index, inputs[index].rows))
            fetched.append(tensor)
    outputs = list(program.outputs)
    for index, (tensor, terminal) in enumerate(zip(program.outputs, interface.outputs, strict=True)):
        is_own = terminal.passing is Passing.BUFFER
        if tensor in outside or (is_own and (tensor in program.inputs or program.outputs.count(tensor) > 1)):
            outputs[index] = evolve(tensor)
            calls.append(copy_call(tensor, outputs[index]))
        if is_own:
            outside[outputs[index]] = f"(uint8_t *)output{index}"
    changed = evolve(program, calls=calls, outputs=outputs, outside=outside, fetched=fetched)
    return changed, evolve(interface, inputs=inputs)


def _rows(tensor: Tensor, readers: Sequence[Call]) -> int:
    """Its first axis that is longer than 1. A vector may be an image to the layer that reads it."""
    lengths = [length for length in tensor.shape if length > 1]
    if len(lengths) > 1:
        return lengths[0]
    for call in readers:
        if call.windowed and call.windowed.input.rows > 1 and call.windowed.input.size == tensor.count:
            return call.windowed.input.rows
    return tensor.count // next(size for size in range(_VECTOR_ROW, 0, -1) if tensor.count % size == 0) or 1


def _reading(tensor: Tensor, index: int, rows: int) -> Call:
    kernel = Kernel(_READ_ROWS, (), rows=Rows(rows), cost=0)
    return Call(
        tensor.name, "Read", [], [tensor], kernel, ["context", index, FIRST_ROW, ROW_COUNT, Port(tensor, 0, True)]
    )
