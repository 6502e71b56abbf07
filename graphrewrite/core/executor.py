"""Runs graphs with numpy. It is the reference that generated code is held to."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from graphrewrite.core import limits
from graphrewrite.core.dimensions import Binding
from graphrewrite.core.errors import ModelError, RequestError, located
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.nesting import Body
from graphrewrite.core.node import Parameters, Value, qrec_of
from graphrewrite.core.progress import track
from graphrewrite.core.specializing import binding_for, bound
from graphrewrite.core.types import Array, QRec
from graphrewrite.core.unsupported import refuse_opaque

Step: TypeAlias = tuple[Parameters, tuple[Value, ...], tuple[Value, ...], QRec]


def evaluate(node: Parameters, qrec: QRec, arrays: Sequence[Array]) -> list[Array]:
    """One node's results, each in its type's container."""
    if any(tensor.nbytes > limits.MAX_EVALUATED_BYTES for tensor in qrec.outputs):
        raise ModelError(f"{qrec.output} is past the limit of {limits.MAX_EVALUATED_BYTES} bytes for one tensor")
    with np.errstate(all="ignore"):
        try:
            computed = node.evaluate(qrec, *arrays)
        except ValueError as error:  # numpy's word for what has no result, such as the maximum of nothing.
            raise ModelError(f"{node.kind} can't be computed on these values: {error}") from error
        except MemoryError as error:
            raise ModelError(f"{node.kind} needs more memory than there is: {error}") from error
        listed = computed if isinstance(computed, list | tuple) else [computed]
        results = [np.asarray(a).astype(t.dtype.numpy, copy=False) for a, t in zip(listed, qrec.outputs, strict=True)]
    for result, tensor in zip(results, qrec.outputs, strict=True):
        if result.shape != tensor.shape:
            raise ModelError(f"{node.kind} gave shape {list(result.shape)}, not its {tensor}")
    return results


def at_lengths(node: Parameters, qrec: QRec, binding: Binding) -> tuple[Parameters, QRec]:
    """The node and its types with lengths for their symbols. Raises a ModelError if these don't fit it."""
    node, qrec = bound(node, binding), QRec(bound(qrec.inputs, binding), bound(qrec.outputs, binding))
    inferred = node.infer(*qrec.inputs)
    if [y.shape for y in (inferred if isinstance(inferred, tuple) else [inferred])] != [y.shape for y in qrec.outputs]:
        raise ModelError(f"{node.kind} can't take {', '.join(map(str, qrec.inputs))}")
    return node, qrec


def evaluate_on_constants(node: Parameters, operands: Sequence[Value], results: Sequence[Value]) -> list[Array]:
    """The results of a node whose operands are all constants."""
    return evaluate(node, qrec_of(operands, results), [operand.array for operand in operands])


class Executor:
    """Runs a graph any number of times. Its state carries over until `reset`, and its inputs bind its symbols."""

    def __init__(self, graph: NNGraph) -> None:
        refuse_opaque(graph)
        self._inputs, self._outputs, self._states = graph.inputs, graph.outputs, graph.states
        self._steps = [(n, graph.operands(n), graph.results(n), graph.qrec(n)) for n in graph.order() if n.evaluable]
        self._reads = Counter(value for _, operands, _, _ in self._steps for value in operands)
        self._symbolic = any(value.type.symbolic for value in self._inputs)
        self._bound: tuple[Binding, list[Step]] = {}, self._steps
        self.reset()

    def _steps_for(self, inputs: Sequence[Array]) -> list[Step]:
        binding = binding_for(self._inputs, [array.shape for array in inputs]) if self._symbolic else {}
        if binding != self._bound[0]:
            steps = []
            for node, operands, results, qrec in self._steps:
                with located(f"layer {node.name!r}"):
                    fixed, types = at_lengths(node, qrec, binding)
                steps.append((fixed, operands, results, types))
            self._bound = binding, steps
        return self._bound[1]

    def reset(self) -> None:
        self._state = {state.read: state.initial for state in self._states}

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """The outputs, in the model's order."""
        return list(map(np.array, self._run(conform(self._inputs, inputs))))

    def _run(self, inputs: Sequence[Array]) -> list[Array]:
        wanted = set(self._outputs)
        found = {value: array for value, array in self._trace(inputs) if value in wanted}
        return [found[value] for value in self._outputs]

    def trace(self, inputs: Sequence[Array]) -> Iterator[tuple[Value, Array]]:
        """One run that yields every value as it is computed, and holds only those that it still needs."""
        return self._trace(conform(self._inputs, inputs))

    def _trace(self, inputs: Sequence[Array]) -> Iterator[tuple[Value, Array]]:
        live = dict(zip(self._inputs, inputs, strict=True)) | self._state
        yield from list(live.items())
        reads_left = self._reads + Counter(state.write for state in self._states)
        for node, operands, results, qrec in self._steps_for(inputs):
            with located(f"layer {node.name!r}"):
                arrays = evaluate(node, qrec, [live[value] for value in operands])
            live.update(zip(results, arrays, strict=True))
            yield from zip(results, arrays, strict=True)
            reads_left.subtract(operands)
            for value in (*operands, *results):
                if not reads_left[value]:
                    live.pop(value, None)
        self._state = {state.read: np.array(live[state.write]) for state in self._states}


def run(graph: NNGraph, inputs: Sequence[Array]) -> list[Array]:
    """The outputs of one run from the initial state."""
    return Executor(graph).run(inputs)


_OF_BODIES: WeakKeyDictionary[Body, Executor] = WeakKeyDictionary()


def run_body(body: Body, inputs: Sequence[Array]) -> list[Array]:
    """The outputs of a node's body, for arrays that already have its inputs' types."""
    if body not in _OF_BODIES:
        _OF_BODIES[body] = Executor(body)
    return _OF_BODIES[body]._run(inputs)


def run_each(graph: NNGraph, samples: Sequence[Sequence[Array]], stream: bool = False) -> Iterator[list[Array]]:
    """The outputs for each sample. State is reset between them, unless they are a `stream`."""
    executor = Executor(graph)
    for sample in track(samples, "running", len(samples)):
        if not stream:
            executor.reset()
        yield executor.run(sample)


def conform(inputs: Sequence[Value], arrays: Sequence[Array]) -> list[Array]:
    """The arrays in their inputs' types. Nothing is rounded or wrapped silently."""
    if len(arrays) != len(inputs):
        raise RequestError(f"the model has {len(inputs)} inputs, but got {len(arrays)} arrays")
    binding_for(inputs, map(np.shape, arrays))
    conformed = []
    for value, array in zip(inputs, map(np.asarray, arrays), strict=True):
        dtype = value.dtype
        if dtype.is_integer and array.size:
            if array.dtype.kind == "f" and (value.qtype or (array != np.trunc(array)).any()):
                raise RequestError(f"input {value.name!r} is {dtype}, but got {array.dtype}: quantize it first")
            if array.min() < dtype.min or array.max() > dtype.max:
                raise RequestError(f"input {value.name!r} got values outside {dtype}")
        conformed.append(array.astype(dtype.numpy, copy=False))
    return conformed
