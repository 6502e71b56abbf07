"""Ends a detector with a result of a fixed size."""

from graphrewrite import ops
from graphrewrite.core import limits
from graphrewrite.core.dimensions import symbols_in
from graphrewrite.core.errors import RequestError, unknown
from graphrewrite.core.fixing import is_unbounded_suppression, with_fixed_shapes
from graphrewrite.core.graph import NNGraph, distinct, is_layer
from graphrewrite.core.node import Value
from graphrewrite.core.progress import note
from graphrewrite.core.specializing import lengths_in, specialized
from graphrewrite.core.terminals import OpaqueParameters
from graphrewrite.core.transform import transform
from graphrewrite.core.types import FLOAT32, INT32, TensorType
from graphrewrite.matchers.analysis.feeding import in_type_of
from graphrewrite.ops.arithmetic import Elementwise
from graphrewrite.ops.conversion import Conversion
from graphrewrite.ops.detection import MOST_BOXES, SuppressBoxesParameters
from graphrewrite.ops.lengths import AfterParameters
from graphrewrite.ops.movement import sliced_along


@transform
def bound_detections(graph: NNGraph, per_class: int = limits.MAX_TENSOR_ELEMENTS) -> NNGraph:
    """Gives each ONNX NonMaxSuppression room for the most rows that it can make, and a new output that counts them.

    `per-class` lowers the model's own limit on the boxes of each class. Compiling does this by itself.
    """
    graph = with_fixed_shapes(graph)
    if per_class < 1:
        raise RequestError("per-class must be at least 1")
    for node in filter(is_unbounded_suppression, graph):
        _check_rows_stay_apart(graph, graph.results(node)[0])
    bounded = specialized(graph, {MOST_BOXES: per_class})
    drafts = bounded.redraft()
    outputs = list(bounded.outputs_among(drafts).items())
    names = {node.name for node in graph if is_unbounded_suppression(node)}
    for node in bounded.order():
        if isinstance(node, SuppressBoxesParameters) and node.name in names:
            rows, count = bounded.results(node)
            outputs.append((f"{node.name}_count", drafts[count]))
            note(f"{node.name!r} has room for {rows.shape[0]} boxes; the new output {outputs[-1][0]!r} counts them")
    return bounded.rebuilt(drafts, outputs=_named(outputs))


def _named(outputs: list[tuple[str, Value]]) -> dict[str, Value]:
    return dict(zip(distinct(name for name, _ in outputs), (y for _, y in outputs), strict=True))


def _check_rows_stay_apart(graph: NNGraph, rows: Value) -> None:
    """The spare rows must not reach the real ones, as they would through a sum or a sort."""
    count = rows.shape[0]
    unknown_lengths = set(symbols_in([count]))
    for node in filter(is_layer, graph.order()):
        types = tuple(value.type for value in graph.operands(node))
        if node is rows.node or unknown_lengths.isdisjoint(symbols_in(lengths_in((node, *types)))):
            continue
        by_row = node.selects or isinstance(node, Elementwise | Conversion | AfterParameters)
        in_order = min(getattr(node, "steps", None) or [1]) > 0 if by_row else False
        if not (in_order and all(count in y.shape for y in graph.results(node))):
            kind = node.qualified_name if isinstance(node, OpaqueParameters) else node.kind
            raise RequestError(
                f"{kind} {node.name!r} depends on how many boxes {rows.node.name!r} keeps, so its result can't have a"
                f" fixed size: cut it off with --outputs {rows.name}"
            )


@transform
def append_nms(
    graph: NNGraph,
    score: float = 0.25,
    iou: float = 0.45,
    most: int = 100,
    head: str = "",
    across_classes: bool = False,
    output: str = "",
) -> NNGraph:
    """Replaces a YOLO head (the first output, unless named) by `boxes`, `scores`, `classes` and their `count`.

    It keeps the `most` best boxes above `score`, but for those whose intersection over union with a better one of
    their class is above `iou`. `head` is v8 for [1, 4 + classes, boxes], or v5 for [1, boxes, 5 + classes].
    """
    graph = with_fixed_shapes(graph)
    if not graph.outputs or (output and output not in graph.output_names):
        raise unknown("output", output, graph.output_names)
    if not (most > 0 and 0 <= iou <= 1 and 0 <= score < 1):
        raise RequestError("most must be at least 1, and iou and score between 0 and 1")
    drafts, place = graph.redraft(), graph.output_names.index(output) if output else 0
    outputs = list(graph.outputs_among(drafts).items())
    name, y = outputs[place]
    if y.rank != 3 or y.shape[0] != 1 or min(y.shape[1:]) < 5 or not (y.qtype or y.dtype.is_float):
        raise RequestError(f"output {name!r} is {y.type}, which is no YOLO head with decoded boxes")
    axis = 1 if y.shape[1] < y.shape[2] else 2
    if (version := head.lower() or ("v8" if axis == 1 else "v5")) not in ("v5", "v8"):
        raise unknown("head", head, ["v5", "v8"])
    first = 4 if version == "v8" else 5
    if y.shape[axis] <= first:
        raise RequestError(f"output {name!r} is {y.type}, which has no classes as a {version} head")
    note(f"{name!r} is taken as a {version} head with {y.shape[axis] - first} classes and {y.shape[3 - axis]} boxes")

    def part(start: int, stop: int | None) -> Value:
        fields: Value = sliced_along(y, axis, start, stop)
        return fields

    def reals(x: Value) -> Value:
        return in_type_of(x, TensorType(x.shape, FLOAT32))

    boxes, classes = part(0, 4) if axis == 2 else ops.transpose(part(0, 4), (0, 2, 1)), part(first, None)
    labels, scores = ops.argmax(classes, axis=axis, keep_dims=False, dtype=INT32), ops.reduce_max(classes, axis)
    scores = ops.reshape(scores if version == "v8" else reals(scores) * reals(part(4, 5)), [1, 1, -1])
    layer = SuppressBoxesParameters(min(most, boxes.shape[1]), iou, score, centres=True, dtype=INT32, name="nms")
    rows, count = layer.apply(reals(boxes), reals(scores), None if across_classes else labels)
    kept = ops.reshape(ops.sliced(rows, slice(None), slice(2, 3)), [-1])
    fields = {"boxes": boxes, "scores": ops.reshape(scores, [1, -1]), "classes": labels}
    outputs[place : place + 1] = [*((key, ops.gather(x, kept, axis=1)) for key, x in fields.items()), ("count", count)]
    return graph.rebuilt(drafts, outputs=_named(outputs))
