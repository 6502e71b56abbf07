"""From a Model's operators to drafts, through the operator table."""

from collections.abc import Sequence

import numpy as np

from graphrewrite.core import limits
from graphrewrite.core.dimensions import Undecided, shapes_differ
from graphrewrite.core.errors import check, located
from graphrewrite.core.executor import run
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.matcher import Declined, require
from graphrewrite.core.nesting import Body
from graphrewrite.core.node import Draft, Origin, Value
from graphrewrite.core.terminals import InputParameters, constant
from graphrewrite.core.types import TensorType
from graphrewrite.core.walk import post_order
from graphrewrite.importers.tflite import opaque, schema
from graphrewrite.importers.tflite.layer import OperatorView
from graphrewrite.importers.tflite.model import RESOURCE, UNKNOWN_OPTIONS, Model, Operator, Tensor
from graphrewrite.importers.tflite.names import layer_name
from graphrewrite.importers.tflite.signs import with_positive_scales
from graphrewrite.importers.tflite.table import CODES, Entry, default_options
from graphrewrite.importers.tflite.variables import Variables
from graphrewrite.ops.conversion import reinterpret
from graphrewrite.ops.lengths import as_constants, folded_lengths, symbolic_array
from graphrewrite.ops.movement import reshape

_COMPILED = "{0} has compiled the layers into code for {1} accelerator: use the .tflite file that {0} was given"


class Translation:
    """Goes through one subgraph's operators in order. With `resized` inputs, the declared shapes no longer hold."""

    def __init__(self, model: Model, inputs: dict[Tensor, Value], resized: bool = False) -> None:
        self.variables = Variables()
        self.initializers: set[int] = set()
        self._model, self._values, self._resized = model, dict(inputs), resized
        self._seen: set[Draft | None] = set()
        self._bodies: dict[tuple[int, tuple[TensorType, ...]], Body] = {}
        """The bodies that were made already, by subgraph and input types."""
        self._depth = 0
        self._constants: dict[Tensor, Value] = {}
        """The constants of called subgraphs, which all calls share."""

    def run(self, subgraph: int) -> None:
        for position, operator in enumerate(self._model.subgraphs[subgraph].operators):
            name = layer_name(operator, position)
            with located(f"layer {name!r} ({operator.code})"):
                results = self._translate(operator)
                self._credit(results, name)
                for tensor, value in zip(operator.outputs, results, strict=True):
                    check(tensor not in self._values and tensor.data is None, f"{tensor.name!r} already has a value")
                    self._values[tensor] = value.named(tensor.name)

    def value(self, tensor: Tensor) -> Value:
        if tensor in self._values:
            return self._values[tensor]
        if tensor.variable:
            value = self.variables.read(tensor, tensor.name, tensor.type)
        else:
            check(tensor.data is not None or not tensor.type.size, f"{tensor.name!r} is read before it is written")
            data = np.zeros(tensor.type.shape) if tensor.data is None else tensor.data
            data, qtype = with_positive_scales(data, tensor.type.qtype)
            value = self._values[tensor] = constant(data, tensor.type.dtype, qtype, tensor.name)
        self._seen.add(value.draft)
        return value

    def _translate(self, operator: Operator) -> Sequence[Value]:
        check(operator.code != "ethos-u", _COMPILED.format("Vela", "an Ethos-U"))
        # A list in a loop was made outside it, where the advice is given once.
        reason = "" if self._depth and operator.code.startswith("FlexTensorList") else _why_unknown(operator.code)
        is_builtin = operator.code in schema.numbers("BuiltinOperator")
        if operator.code in CODES and is_builtin == (operator.custom_options is None):
            try:
                return self._read(operator, CODES[operator.code])
            except Declined as declined:
                reason = str(declined)
        check(not self._depth, f"it is not supported{f' ({reason})' if reason else ''}")
        tensors = [tensor for tensor in operator.inputs if tensor and not tensor.variable]
        has_effects = not operator.outputs or any(tensor.type.dtype is RESOURCE for tensor in tensors)
        check(not has_effects, f"it is not supported, and works by side effects{f' ({reason})' if reason else ''}")
        operands = [self.value(tensor) for tensor in tensors]
        static = not self._resized and all(x.type.static and not x.type.symbolic for x in operands)
        static = static and not any(tensor.dynamic for tensor in operator.outputs)
        return opaque.to_node(operator, reason, static).apply(*operands)

    def _read(self, operator: Operator, entry: Entry) -> Sequence[Value]:
        require(operator.options_table != UNKNOWN_OPTIONS, "it has options from a newer schema")
        require(not any(tensor and tensor.blocks for tensor in operator.inputs), "its weights are quantized in blocks")
        operands = _arguments(entry, [self.value(tensor) if tensor else None for tensor in operator.inputs])
        require(all(operand.type.static for operand in operands if operand), "its input's shape is unknown")
        given = operator.options if operator.options_table == entry.options_table else {}
        layer = OperatorView(
            operator,
            default_options(entry.options_table) | given,
            self.variables,
            self._initialize,
            self._call,
            self._body,
        )
        made = entry.read(layer, *operands)
        results = [made] if isinstance(made, Value) else made
        if all(tensor.type.dtype is not RESOURCE for tensor in operator.inputs if tensor):
            results = _as_constants(results, operands)
        check(len(results) == len(operator.outputs), f"it has {len(results)} results, not {len(operator.outputs)}")
        return [self._as_declared(v, tensor) for v, tensor in zip(results, operator.outputs, strict=True)]

    def _as_declared(self, value: Value, tensor: Tensor) -> Value:
        """The value in the shape and quantization that the file declares. Kernels that only copy check neither."""
        declared = tensor.type
        if declared.dtype is RESOURCE:
            return value
        require(value.dtype is declared.dtype, f"it would give {value.dtype}, not {declared.dtype}")
        if shapes_differ(value.shape, declared.shape) and declared.shape and not (tensor.dynamic or self._resized):
            check(value.size == declared.size, f"it gives {value.type}, but the file says {declared}")
            value = reshape(value, declared.shape)
        return reinterpret(value, declared.qtype)

    def _credit(self, results: Sequence[Value], name: str) -> None:
        """Names the drafts of one operator: the one that does the most work gets the layer's own name."""

        def unseen(values: Sequence[Value]) -> list[Draft]:
            drafts = (value.draft for value in values if not isinstance(value.node, InputParameters))
            return [draft for draft in drafts if draft and draft not in self._seen]

        drafts = post_order(unseen(results), lambda draft: unseen(draft.operands))
        self._seen.update(drafts)
        origin = Origin((name,))
        main = max(drafts, key=lambda draft: len(draft.operands), default=None)
        for draft in drafts:
            own = draft.node.name or (name if draft is main else f"{name}/{draft.node.kind.lower()}")
            vars(draft.node).update(name=own, origin=origin)

    def _call(self, index: int, *operands: Value) -> list[Value]:
        require(not self._depth, "it is inside another subgraph")
        return self._drafted(index, operands)

    def _body(self, index: int, types: tuple[TensorType, ...]) -> Body:
        if (index, types) not in self._bodies:
            # A body shares no draft with the graph around it.
            apart = self._inside({})
            apart._depth = self._depth
            self._bodies[index, types] = Body.of(types, lambda *inputs: apart._drafted(index, inputs))
        return self._bodies[index, types]

    def _inside(self, inputs: dict[Tensor, Value], resized: bool = True) -> "Translation":
        check(self._depth < limits.MAX_NESTING, f"graphs are nested past the limit of {limits.MAX_NESTING}")
        inner = Translation(self._model, inputs, resized)
        inner._depth, inner._bodies = self._depth + 1, self._bodies
        return inner

    def _drafted(self, index: int, operands: Sequence[Value]) -> list[Value]:
        check(0 < index < len(self._model.subgraphs), f"there is no subgraph {index} to call")
        called = self._model.subgraphs[index]
        check(len(called.inputs) == len(operands) and called.outputs, f"subgraph {index} doesn't fit its caller")
        inner = self._inside(self._constants | dict(zip(called.inputs, operands, strict=True)))
        inner._seen = self._seen
        inner.run(index)
        require(not inner.variables.current, "its body has variables")
        self._constants |= {tensor: value for tensor, value in inner._values.items() if tensor.data is not None}
        return [inner.value(tensor) for tensor in called.outputs]

    def _initialize(self, subgraph: int) -> None:
        check(not self._depth, "one initializer calls another")
        check(0 < subgraph < len(self._model.subgraphs), f"there is no subgraph {subgraph} to call")
        if subgraph not in self.initializers:
            self.initializers.add(subgraph)
            inner = self._inside({}, resized=False)
            inner.run(subgraph)
            assigned = inner.variables.current
            arrays = run(NNGraph([], list(assigned.values()), inner.variables.states()), [])
            self.variables.initial.update(zip(assigned, arrays, strict=True))


def _why_unknown(code: str) -> str:
    """What to do about a custom operator that a converter or a compiler puts in."""
    if code.startswith("FlexTensorList"):
        return (
            "a TensorFlow operator, for a loop of unknown size: convert the model again with a fixed batch size and"
            " sequence length, and without SELECT_TF_OPS"
        )
    if code.startswith("Flex"):
        return "a TensorFlow operator that TFLite lacks: replace that layer, and convert again without SELECT_TF_OPS"
    return _COMPILED.format("edgetpu_compiler", "an Edge TPU") if code == "edgetpu-custom-op" else ""


def _arguments(entry: Entry, operands: Sequence[Value | None]) -> list[Value | None]:
    """The operands, with None for each optional one that is left off the end."""
    extra = len(operands) - len(entry.optional)
    check(extra <= 0 or entry.more_optional is not None, f"it has {len(operands)} inputs, which is too many")
    arguments = [*operands, *[None] * -extra]
    for position, optional in enumerate([*entry.optional, *[entry.more_optional] * extra]):
        check(optional or arguments[position], f"input {position} is missing")
    return arguments


def _as_lengths(result: Value, operands: Sequence[Value]) -> Value:
    """Shape arithmetic must fold, or the operators that take its result as a shape would be opaque."""
    if folded := folded_lengths(result, lambda value: value.data):
        return folded
    is_known = all(x.data is not None or symbolic_array(x) is not None for x in operands)
    if is_known and result.dtype.is_integer and not (result.type.symbolic or result.qtype):
        raise Undecided("its arithmetic on a symbolic length can't be followed")
    return result


def _as_constants(results: Sequence[Value], operands: Sequence[Value | None]) -> Sequence[Value]:
    """A layer's results, computed now if they may be shapes or counters."""
    given = [operand for operand in operands if operand]
    if any(symbolic_array(operand) is not None for operand in given):
        return [_as_lengths(result, given) for result in results]
    return as_constants(results, given)
