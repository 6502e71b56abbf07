"""Any TFLite operator as a rule sees it: with readable options, and made from its name alone."""

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from graphrewrite.core.errors import ModelError, check
from graphrewrite.core.foreign import FOREIGN, ForeignFormat
from graphrewrite.core.node import Value
from graphrewrite.core.types import TensorType
from graphrewrite.importers.tflite import schema
from graphrewrite.importers.tflite.opaque import FORMAT
from graphrewrite.importers.tflite.spelling import emit_several
from graphrewrite.importers.tflite.table import default_options, options_table_of


@lru_cache(maxsize=256)
def attributes(code: str, payload: bytes) -> dict[str, Any]:
    try:
        kept = json.loads(payload)
        custom = kept["custom_options"]
        options = kept["options"] if custom is None else schema.flat_flexbuffer(bytes.fromhex(custom), vectors=True)
    except ModelError:
        return {}  # Custom options may be any bytes, and are a FlexBuffer only by convention.
    except (ValueError, LookupError, TypeError) as error:
        raise ModelError("what was kept of its operator is damaged") from error
    return {name: tuple(setting) if isinstance(setting, list) else setting for name, setting in options.items()}


def emit(
    code: str, operands: Sequence[Value | None], types: Sequence[TensorType], options: Mapping[str, Any]
) -> tuple[Value, ...]:
    """Without `types`, it gives one result like its first operand."""
    if code in schema.numbers("BuiltinOperator"):
        known = default_options(options_table_of(code))
        check(options.keys() <= known.keys(), f"the options of {code} are {sorted(known)}, not {sorted(options)}")
    listed = {name: list(setting) if isinstance(setting, tuple) else setting for name, setting in options.items()}
    return emit_several(code, types or [value.type for value in operands if value][:1], *operands, **listed)


FOREIGN.add(FORMAT, ForeignFormat(attributes, emit))
