"""What a file holds beside its graph. It is kept in `graph.metadata` for the writer, in types that JSON has."""

import io
from base64 import b64encode
from collections.abc import Collection, Mapping
from typing import Any

from graphrewrite.core import limits
from graphrewrite.core.errors import ModelError, check
from graphrewrite.importers.tflite.model import Model, Tensor

_TIED_TO_TENSOR_NUMBERS = ("OfflineMemoryAllocation",)


def extras(model: Model, data: bytes, names: Mapping[Tensor, str], initializers: Collection[int]) -> dict[str, Any]:
    """`names` are what the graph calls the main subgraph's inputs and outputs."""
    others = set(range(1, len(model.subgraphs))) - set(initializers)
    return {
        "description": model.description,
        "metadata": {name: _text(held) for name, held in model.metadata.items() if name not in _TIED_TO_TENSOR_NUMBERS},
        "signatures": {
            signature.key: [
                {names[tensor]: alias for alias, tensor in side.items() if tensor in names}
                for side in (signature.inputs, signature.outputs)
            ]
            for signature in model.signatures
            if signature.subgraph == 0
        },
        "files": _associated_files(data) if "TFLITE_METADATA" in model.metadata else {},
        # Other entry points and the bodies of control flow are copied from the source as they are.
        "source": _text(data) if others else "",
    }


def _text(data: bytes) -> str:
    return b64encode(data).decode()


def _associated_files(data: bytes) -> dict[str, str]:
    """Label lists and the like, which follow the model as a zip archive."""
    import zipfile
    import zlib

    try:
        if not zipfile.is_zipfile(io.BytesIO(data)):
            return {}
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = archive.infolist()
            total = sum(member.file_size for member in members)
            check(total <= limits.MAX_FOLDED_BYTES, f"its associated files are past {limits.MAX_FOLDED_BYTES} bytes")
            methods = {member.compress_type for member in members}
            check(methods <= {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}, "its associated files can't be unpacked")
            return {member.filename: _text(archive.open(member).read(member.file_size)) for member in members}
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise ModelError("its associated files are damaged") from error
