"""A camera's front end."""

from graphrewrite.core.errors import RequestError
from graphrewrite.core.node import Value
from graphrewrite.generators.onnx.table import Context, Written, writes
from graphrewrite.ops.camera import CameraImageParameters


@writes(CameraImageParameters, quantized=True)
def camera_image(context: Context, node: CameraImageParameters, frame: Value) -> Written:
    if (gathers := node.spelled_out(frame)) is None:
        raise RequestError("ONNX can't hold a front end that blends or converts colours: save the model as .grw")
    return gathers
