"""Makes a model take a camera's frames."""

from collections.abc import Sequence

import numpy as np

from graphrewrite.core.errors import RequestError, unknown
from graphrewrite.core.fixing import with_fixed_shapes
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.node import Value
from graphrewrite.core.progress import note
from graphrewrite.core.terminals import placeholder
from graphrewrite.core.transform import transform
from graphrewrite.core.types import UINT8, Array, Layout, QType
from graphrewrite.matchers.analysis.feeding import chosen_input, fed
from graphrewrite.matchers.building import reshaped
from graphrewrite.ops.camera import FORMATS, LEVELS, CameraImageParameters, Colours, PixelFormat, camera_behind
from graphrewrite.ops.movement import transpose

_OTHER_NAMES = {"gray": "grey", "yuyv": "yuv422", "rgb888": "rgb", "bgr888": "bgr"}


@transform
def add_image_front_end(
    graph: NNGraph,
    format: PixelFormat,
    width: int,
    height: int,
    mean: Sequence[float] = (),
    std: Sequence[float] = (),
    crop: Sequence[int] = (),
    keep_aspect: bool = False,
    resize: str = "nearest",
    colours: Colours = "rgb",
    input: str = "",
) -> NNGraph:
    """Makes an image input (the first, unless named) take a camera's frames of this format, width and height.

    The model gets (level - mean) / std, for levels from 0 to 255 in the order of its `colours`, rgb or bgr. `crop` is
    left,top,width,height, `keep-aspect` cuts that to the model's proportions, and `resize` is nearest or bilinear.
    """
    graph = with_fixed_shapes(graph)
    x = chosen_input(graph, input)
    if (image := _image_shape(x)) is None or image[1][0] != 1:
        raise RequestError(f"input {x.name!r} is {x.type}, which is not one image of 1 or 3 channels")
    layout, (_, rows, columns, channels) = image
    name = _choice("pixel format", format, list(FORMATS))
    order = _choice("order of colours", colours, ["rgb", "bgr", "grey"] if channels == 1 else ["rgb", "bgr"])
    if len(crop) not in (0, 4) or min(width, height) < 1:
        raise RequestError("a frame needs a width and a height above 0, and a crop is left,top,width,height")
    left, top, across, down = crop or (0, 0, width, height)
    if keep_aspect:
        kept = min(across, max(1, round(down * columns / rows))), min(down, max(1, round(across * rows / columns)))
        left, top, (across, down) = left + (across - kept[0]) // 2, top + (down - kept[1]) // 2, kept
    bilinear = _choice("way to resize", resize, ["nearest", "bilinear"]) == "bilinear"
    camera = _camera(x, name, "grey" if channels == 1 else order, _table(x, channels, mean, std))
    frame = placeholder(x.node.name, (1, height, width, FORMATS[name][0]), UINT8)
    made = camera.but(crop=(left, top, across, down), lengths=(rows, columns), bilinear=bilinear)(frame)
    return _replacing(graph, x, frame, _turned(made, Layout.NHWC, layout))


def taking_raw_pixels(graph: NNGraph, name: str, mean: Sequence[float], std: Sequence[float]) -> NNGraph:
    """An image input keeps its shape, and takes levels from 0 to 255 in place of (level - mean) / std."""
    x = chosen_input(graph, name)
    if (image := _image_shape(x)) is None or camera_behind(graph, x):
        return graph
    layout, shape = image
    batch, rows, columns, channels = shape
    colours = "grey" if channels == 1 else "rgb"
    camera = _camera(x, colours, colours, _table(x, channels, mean, std, strict=False))
    raw = placeholder(x.node.name, x.shape, qtype=LEVELS)
    frame = reshaped(_turned(reshaped(raw, (1, *x.shape)[-4:]), layout, Layout.NHWC), (1, batch * rows, *shape[2:]))
    made = camera.but(crop=(0, 0, columns, batch * rows), lengths=(batch * rows, columns))(frame)
    note(f"input {name!r} takes raw pixels from 0 to 255: the mean and the std are now in the model")
    return _replacing(graph, x, raw, _turned(reshaped(made, shape), Layout.NHWC, layout))


def were_pixels(x: Value, sample: Array, mean: Sequence[float], std: Sequence[float]) -> bool:
    """Whether a sample of an input was levels from 0 to 255 before it was normalized."""
    if (image := _image_shape(x)) is None or not {len(mean), len(std)} <= {1, image[1][3]}:
        return False
    levels = sample.reshape((1, *x.shape)[-4:]).transpose(image[0].perm_to(Layout.NHWC, 4)) * np.array(std) + mean
    return bool(np.allclose(levels, np.rint(levels).clip(0, 255), rtol=0, atol=0.01))


def _image_shape(x: Value) -> tuple[Layout, tuple[int, ...]] | None:
    """An image's layout, and its batch, rows, columns and channels."""
    shape = (1, *x.shape)[-4:]
    for layout in (Layout.NHWC, Layout.NCHW) if x.rank in (3, 4) and not x.type.symbolic else ():
        if shape[layout.channel_axis(4)] in (1, 3):
            return layout, tuple(shape[axis] for axis in layout.perm_to(Layout.NHWC, 4))
    return None


def _choice(role: str, given: str, choices: Sequence[str]) -> str:
    if (name := _OTHER_NAMES.get(given.lower(), given.lower())) not in choices:
        raise unknown(role, given, choices)
    return name


def _turned(x: Value, source: Layout, target: Layout) -> Value:
    return x if source is target else transpose(x, source.perm_to(target, 4))


def _qtype(x: Value) -> QType | None:
    return x.qtype or (None if x.dtype.is_float else QType.of(x.dtype, 1.0, 0))


def _camera(x: Value, format: str, colours: str, table: Array) -> CameraImageParameters:
    blank = CameraImageParameters("rgb", (), (), "rgb", table, _qtype(x), name=f"{x.node.name}_front_end")
    return blank.but(format=format, colours=colours)


def _replacing(graph: NNGraph, x: Value, frame: Value, image: Value) -> NNGraph:
    """The frame takes the input's place among the others."""
    changed = fed(graph, {x: image}, [frame], [])
    inputs, drafts = list(changed.inputs[1:]), changed.redraft()
    inputs.insert(graph.inputs.index(x), changed.inputs[0])
    return changed.rebuilt(drafts, [drafts[value] for value in inputs])


def _table(x: Value, channels: int, mean: Sequence[float], std: Sequence[float], strict: bool = True) -> Array:
    """What the input stores for each level of each channel."""
    levels, qtype = np.arange(256.0)[:, None].repeat(channels, 1), _qtype(x)
    if qtype and qtype.axis is not None:
        raise RequestError(f"input {x.name!r} has a scale for each channel, which a front end can't fill")
    if not (len(mean) or len(std)):
        if x.dtype.bits == 8:
            note(f"with no mean or std, the levels 0 to 255 become the stored {x.dtype.min} to {x.dtype.max}")
            return np.asarray(levels + x.dtype.min, x.dtype.numpy)
        raise RequestError(f"say what input {x.name!r} takes with mean and std, such as std=255 for 0 to 1")
    means, deviations = np.array(mean or [0.0], float), np.array(std or [1.0], float)
    if not {means.size, deviations.size} <= {1, channels}:
        raise RequestError(f"{means.size} means and {deviations.size} stds don't fit the channels of {x.type}")
    if not (np.isfinite([*means, *deviations]).all() and deviations.all()):
        raise RequestError("a mean and a std must be finite numbers, and a std can't be zero")
    reals: Array = ((levels - means) / deviations).astype(np.float32)
    if qtype is None:
        return reals
    table = qtype.quantize(reals)
    if strict and np.isin(table, (x.dtype.min, x.dtype.max)).mean() > 0.5:
        raise RequestError(f"most of {reals.min():.4g} to {reals.max():.4g} saturates {x}: check the mean and the std")
    return table
