"""The symbols of one model: those of its inputs, and those that stand for what an unknown operator gives."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import count

from onnx import TypeProto

from graphrewrite.core.dimensions import Dim, symbol, symbols_in
from graphrewrite.core.node import Value
from graphrewrite.core.specializing import lengths_in, symbols_of
from graphrewrite.core.types import Array, TensorType
from graphrewrite.importers.onnx.tensors import dimension_name, is_fixed, tensor_type
from graphrewrite.ops.lengths import AfterParameters, LengthsParameters, folded_lengths, symbolic_array


class Symbols:
    def __init__(self, given: Mapping[str, int] = {}) -> None:
        self.named = dict(given)
        """What the names of dimensions stand for: the inputs' symbols, and the lengths that we have named."""
        self._sources: dict[str, Value] = {}
        """For each symbol that no input has, the value whose shape tells it."""
        self._numbers = count()

    def name_all(self, values: Iterable[Value]) -> None:
        self.named.update((dimension_name(n), n) for value in values for n in value.shape if type(n) is Dim)

    def type_of(self, proto: TypeProto) -> TensorType:
        """Each length that is unknown becomes a new symbol, which the proto then names too."""
        if tensor_type(proto, lambda _: 0).static:
            for dimension in proto.tensor_type.shape.dim:
                if not is_fixed(dimension) and dimension.dim_param not in self.named:
                    name = next(name for number in self._numbers if (name := f"unknown{number}") not in self.named)
                    dimension.dim_param, self.named[name] = name, symbol(name)
        return tensor_type(proto, self.named.__getitem__)

    def note_sources(self, results: Sequence[Value], known_before: int) -> None:
        """The symbols that were named after the first so many are those that these results tell."""
        if len(self.named) > known_before:
            new = set(list(self.named)[known_before - len(self.named) :])
            self._sources.update((name, value) for value in results for name in symbols_of([value]) if name in new)

    def followed(
        self, operands: Sequence[Value], results: Sequence[Value], known: Callable[[Value], Array | None], nested: bool
    ) -> Sequence[Value]:
        """A handler's results with their shape arithmetic folded, and with the sources of their symbols kept."""
        if any(symbolic_array(x) is not None for x in operands):
            results = [folded_lengths(y, known) or y for y in results]
        elif not isinstance(results[0].node, LengthsParameters):
            return results
        return [self._with_sources(y, operands, nested) for y in results] if self._sources else results

    def _with_sources(self, result: Value, operands: Sequence[Value], nested: bool) -> Value:
        """A body can't reach the first source of a symbol, so there an operand that has it does as well."""
        needed = {f.name for f in symbols_in(lengths_in((result.node, result.type))) if f.name in self._sources}
        if result.draft and result.draft.operands:
            needed -= symbols_of(operands).keys()
        if not needed:
            return result
        sources = [self._sources[name] for name in sorted(needed)]
        if nested:
            behind = (x.draft.operands if x.draft and isinstance(x.node, AfterParameters) else [x] for x in operands)
            sources = [x for each in behind for x in each if not needed.isdisjoint(symbols_of([x]))]
        return AfterParameters()(*dict.fromkeys(sources), result)
