"""What the ONNX standard says about an operator."""

from functools import cache
from typing import Any

from onnx import TensorProto, defs

from graphrewrite.core.types import DType
from graphrewrite.importers.onnx.tensors import CODES, FOREIGN, stored_as

OLDEST_READ_OPSET = 7
NEWEST_OPSET = defs.onnx_opset_version()
_Option = defs.OpSchema.FormalParameterOption


@cache
def schema_of(domain: str, op_type: str, opset: int) -> defs.OpSchema | None:
    if not 0 < opset < 2**31:
        return None
    try:
        return defs.get_schema(op_type, opset, domain)
    except defs.SchemaError:
        return None


def is_defined_by_function(domain: str, op_type: str, opset: int) -> bool:
    schema: Any = schema_of(domain, op_type, opset)  # ONNX's stubs leave its functions out.
    return bool(schema and (schema.function_opset_versions or schema.context_dependent_function_opset_versions))


def version_of(op_type: str, opset: int) -> int | None:
    """The opset in which a standard operator got the meaning that it has in this one."""
    schema = schema_of("", op_type, opset)
    return schema.since_version if schema else None


@cache
def misfit(op_type: str, opset: int, dtypes: tuple[DType | None, ...]) -> str:
    """Why a standard operator can't take operands of these types, where None is an absent one. Empty if it can.

    Exporters use some operators before the opset that has them.
    """
    if (schema := schema_of("", op_type, opset) or schema_of("", op_type, NEWEST_OPSET)) is None:
        return ""
    if not schema.min_input <= len(dtypes) <= schema.max_input:
        return f"{op_type} can't have {len(dtypes)} inputs"
    formals = schema.inputs
    bound: dict[str, DType] = {}
    for index, dtype in enumerate(dtypes):
        formal = formals[min(index, len(formals) - 1)]
        if dtype is None:
            if formal.option != _Option.Optional:
                return f"{op_type} needs its input {formal.name}"
        elif dtype is FOREIGN:
            continue
        elif f"tensor({TensorProto.DataType.Name(CODES[stored_as(dtype)]).lower()})" not in formal.types:
            return f"{op_type}'s input {formal.name} can't be {dtype} at opset {opset}"
        elif formal.is_homogeneous and bound.setdefault(formal.type_str, dtype).numpy != dtype.numpy:
            return f"{op_type} can't mix {bound[formal.type_str]} and {dtype}"
    return ""
