"""Resource variables. A handle is read as a constant that bears its variable's name."""

from graphrewrite.core.errors import check
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import constant
from graphrewrite.importers.tflite.layer import OperatorView
from graphrewrite.importers.tflite.model import RESOURCE
from graphrewrite.importers.tflite.table import Results, reads


@reads("VAR_HANDLE")
def read_handle(layer: OperatorView) -> Value:
    check(layer.result.dtype is RESOURCE, "its result is not a handle")
    return constant(0, name="/".join(filter(None, (layer["container"], layer["shared_name"]))) or "variable")


def _variable(layer: OperatorView, handle: Value) -> str:
    tensor = layer.operator.inputs[0]
    check(tensor and tensor.type.dtype is RESOURCE and handle.data is not None, "its first input is not a handle")
    return handle.node.name


@reads("READ_VARIABLE")
def read_variable(layer: OperatorView, handle: Value) -> Value:
    name = _variable(layer, handle)
    initial = layer.variables.initial.get(name)
    return layer.variables.read(name, name, layer.result if initial is None else layer.result.with_shape(initial.shape))


@reads("ASSIGN_VARIABLE")
def read_assignment(layer: OperatorView, handle: Value, value: Value) -> Results:
    layer.variables.current[_variable(layer, handle)] = value
    return ()


@reads("CALL_ONCE")
def read_call_once(layer: OperatorView) -> Results:
    layer.initialize(layer["init_subgraph_index"])
    return ()
