"""Stores weights once where several layers have them. Equal arrays are always stored once; these are the others."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping

from attrs import evolve

from graphrewrite.generators.c.plan.program import Call, Program, Tensor
from graphrewrite.generators.c.source import arrays_in

_LEAST_SAVED_BYTES = 1024
_LEAST_SAVED_SHARE = 0.25
"""Sharing takes time and scratch, so it must save this much of the layers' constants."""


def with_shared_weights(program: Program) -> Program:
    """Layers with the same weights keep them in one array, and their biases and scales in others."""
    replacements: dict[Call, Call] = {}
    for calls in _by_weights(program).values():
        if len(calls) > 1 and (before := _stored_bytes(calls)) > calls[0].packed_weights().nbytes:
            variants = {call: call.variant(shared=True) or call for call in calls}
            if before - _stored_bytes(variants.values()) >= max(_LEAST_SAVED_BYTES, _LEAST_SAVED_SHARE * before):
                replacements |= variants
    return _replaced(program, replacements)


def with_tied_tables(program: Program) -> Program:
    """A layer that looks rows up in another's weights, as a tied embedding does, reads that layer's records."""
    tables = {call: call.inputs[0] for call in program.calls if call.inputs and call.inputs[0].data is not None}
    owners = _by_weights(program) if tables else {}
    tied = {call: owners[key][0] for call, table in tables.items() if (key := _contents(table)) in owners}
    return _replaced(program, {call: call.variant(tied=owner.kernel) or call for call, owner in tied.items()})


def _contents(tensor: Tensor) -> bytes:
    return b"" if tensor.data is None else tensor.data.tobytes()


def _by_weights(program: Program) -> dict[bytes, list[Call]]:
    groups = defaultdict(list)
    for call in program.calls:
        if call.kernel.layout:
            groups[_contents(call.inputs[1])].append(call)
    return groups


def _stored_bytes(calls: Iterable[Call]) -> int:
    arrays = (array for call in calls for array in (call.packed_weights(), *arrays_in(list(call.arguments))))
    return sum(map(len, {array.tobytes() for array in arrays}))


def _replaced(program: Program, replacements: Mapping[Call, Call]) -> Program:
    return evolve(program, calls=[replacements.get(call, call) for call in program.calls]) if replacements else program
