"""Computes the values that a reader must know, such as the results of shape arithmetic, when it asks for them."""

from collections.abc import Sequence

from graphrewrite.core import limits
from graphrewrite.core.errors import check
from graphrewrite.core.executor import evaluate
from graphrewrite.core.node import Draft, Parameters, Value, qrec_of
from graphrewrite.core.specializing import holds_symbols
from graphrewrite.core.terminals import DefaultInputParameters
from graphrewrite.core.types import Array
from graphrewrite.core.walk import post_order


class Constants:
    """Each draft is looked at once, however often it is asked for."""

    def __init__(self) -> None:
        self._known: dict[Value, bool] = {}
        self._arrays: dict[Value, Array] = {}
        self._from_defaults: set[Value] = set()
        self._spent = 0
        self.frozen: set[Parameters] = set()
        """The inputs whose default values have been relied on, so that a caller can no longer set them."""

    def array(self, value: Value, freezing: bool = False) -> Array | None:
        """None for a value that depends on an input or on an unknown operator. `freezing` takes inputs' defaults."""
        if (data := value.data) is not None:
            return data
        for draft in _drafts_missing_from(self._known, value):
            known = draft.node.evaluable and all(self._known[operand] for operand in draft.operands)
            known = known and (draft.results[0].data is not None or not holds_symbols(draft.node))
            self._known.update(dict.fromkeys(draft.results, known))
            if isinstance(draft.node, DefaultInputParameters) or not self._from_defaults.isdisjoint(draft.operands):
                self._from_defaults.update(draft.results)
        if not self._known[value] or (value in self._from_defaults and not freezing):
            return None
        for draft in _drafts_missing_from(self._arrays, value):
            if isinstance(draft.node, DefaultInputParameters):
                self.frozen.add(draft.node)
            qrec = qrec_of(draft.operands, draft.results)
            if draft.operands:
                self.spend(sum(result.nbytes for result in qrec.outputs) + draft.node.macs(qrec) // 8)
            arrays = evaluate(draft.node, qrec, [self._arrays[operand] for operand in draft.operands])
            self._arrays.update(zip(draft.results, arrays, strict=True))
        return self._arrays[value]

    def spend(self, nbytes: int) -> None:
        """Refuses a model that makes the reader compute too much, before it does."""
        self._spent += nbytes
        limit = limits.MAX_FOLDED_BYTES
        check(self._spent <= limit, f"the constants that must be computed are past the limit of {limit} bytes")


def _drafts_missing_from(table: dict[Value, bool] | dict[Value, Array], value: Value) -> list[Draft]:
    def missing(values: Sequence[Value]) -> list[Draft]:
        return [each.draft for each in values if each.draft and each not in table]

    return post_order(missing([value]), lambda draft: missing(draft.operands))
