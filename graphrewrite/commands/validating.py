"""The command that judges a model's outputs."""

import math
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphrewrite import api
from graphrewrite.commands import arguments
from graphrewrite.commands.building import BUILDING, INPUT, STREAM, run_as_requested
from graphrewrite.commands.command import Argument, Scope, command
from graphrewrite.commands.session import Session
from graphrewrite.core.errors import RequestError, in_file
from graphrewrite.core.fixing import with_bounded_results
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.types import Array
from graphrewrite.metrics import dense, detection
from graphrewrite.ops.detection import DetectionPostProcessParameters, SuppressBoxesParameters
from graphrewrite.samples import Samples
from graphrewrite.samples.labels import Labels

TASKS = ("classification", "regression", "segmentation", "detection")


@command(
    Scope.GRAPH,
    "validate --input labelled.npz --target generic",
    INPUT,
    Argument("--task", type=str.lower, choices=TASKS, help="what the outputs are, if their shapes mislead"),
    Argument(
        "--against", metavar="MODEL|float", help="judge by this model, or the one before quantizing, not by labels"
    ),
    Argument("--boxes", type=str.lower, choices=["corners", "centres"], help="detection: how boxes are given"),
    Argument("--head", type=str.lower, choices=["v5", "v8"], help="detection: v5 has an objectness, and v8 has none"),
    arguments.target("judge the code for this target, in place of the executor"),
    STREAM,
    arguments.JSON,
    *BUILDING,
)
def validate(session: Session, args: Namespace) -> None:
    """Judges classes, real numbers, masks or boxes, against labels or against the float model.

    Labels are an array or a column such as `y` or `label`, or a folder's subfolders. Without any, a model that is
    quantized here is judged against what it was before.
    """
    with session.out.to_stderr(args.json):
        graph, samples, results = run_as_requested(session, args)
        found, reference = _reals(graph, results), _reference(session, args, samples)
        if reference is None:
            figures = _against_labels(graph, found, samples, args)
        else:
            reference = with_bounded_results(reference)
            results = api.run_samples(reference, arguments.samples_for(reference, args.input, args), stream=args.stream)
            figures = _against_model(graph, found, _reals(reference, results), args)
    figures = {"samples": len(samples)} | figures
    session.measured("validation", figures)
    session.out.report(figures, args.json)


def _reals(graph: NNGraph, results: Sequence[Sequence[Array]]) -> list[Array]:
    """Each output for all samples, with quantized ones as real numbers. Past a count of boxes, they hold zeros."""
    reals = [np.stack([y.type.real(result[port]) for result in results]) for port, y in enumerate(graph.outputs)]
    for count, counts in zip(graph.outputs, reals, strict=True):
        if isinstance(count.node, SuppressBoxesParameters) and not count.rank:
            room = graph.results(count.node)[0].shape[0]
            for y in (y for y in reals if y.shape[1:3] == (1, room)):
                y[:, 0][np.arange(room) >= counts[:, None]] = 0
    return reals


def _suppresses(graph: NNGraph) -> bool:
    return any(isinstance(node, DetectionPostProcessParameters | SuppressBoxesParameters) for node in graph)


def _centred(graph: NNGraph, args: Namespace) -> bool | None:
    """Whether boxes are a centre and a size. None leaves it to the shapes of the outputs."""
    if args.boxes:
        return bool(args.boxes == "centres")
    return any(isinstance(node, SuppressBoxesParameters) and node.centres for node in graph) or None


def _reference(session: Session, args: Namespace, samples: Samples) -> NNGraph | None:
    """None stands for the labels."""
    if args.against and args.against.lower() != "float":
        return api.load(args.against)
    earlier = session.present.calibration
    original = earlier.float_graph if earlier else session.graph if args.calibration or args.scheme else None
    if args.against and original is None:
        raise RequestError("--against float needs --calibration. For a model that is quantized already, name the file")
    return original if args.against or (samples.labels is None and samples.labelling.flaw == Labels().flaw) else None


def _against_labels(graph: NNGraph, found: list[Array], samples: Samples, args: Namespace) -> dict[str, Any]:
    labels, y = samples.labels, found[0]
    task = args.task or ("classification" if samples.labelling.names else _task(graph, found, labels))
    if task == "classification" or labels is None:
        chosen, count = _chosen(found)
        return dense.classification(chosen, samples.classes(count))
    with in_file(samples.path, RequestError):
        if task == "regression":
            return dense.regression(y, labels)
        if task == "detection":
            boxes, centred = detection.detections(found, _centred(graph, args), args.head)
            return detection.detection(boxes, detection.labelled_boxes(labels, centred))
        axis = dense.class_axis(y.shape[1:], labels.shape[1:])
        if axis is not None and labels.size == y.size:
            labels = dense.masks(labels.reshape(y.shape), axis)
        return _segmentation(y, axis, labels)


def _against_model(graph: NNGraph, found: list[Array], wanted: list[Array], args: Namespace) -> dict[str, Any]:
    from graphrewrite.quantization.error import sqnr

    if len(found) != len(wanted):
        raise RequestError(f"the model has {len(found)} outputs, but the one that it is judged against {len(wanted)}")
    wanted = list(map(_arranged_like, found, wanted))
    worst = min(
        (sqnr(theirs, y) for theirs, y in zip(wanted, found, strict=True) if y.dtype.kind == "f"), default=math.inf
    )
    # The order of a suppression's boxes is no error, so they can't be compared place by place.
    figures = {"sqnr_db": round(worst, 1)} if math.isfinite(worst) and not _suppresses(graph) else {}
    match args.task or _task(graph, found, None):
        case "classification":
            return figures | dense.classification(_chosen(found)[0], _chosen(wanted)[0])
        case "segmentation":
            axis = dense.class_axis(found[0].shape[1:])
            return figures | _segmentation(found[0], axis, dense.masks(wanted[0], axis))
        case "detection":
            sides = (detection.detections(side, _centred(graph, args), args.head)[0] for side in (found, wanted))
            return figures | detection.detection(*sides)
    return figures | dense.regression(found[0], wanted[0])


def _arranged_like(ours: Array, theirs: Array) -> Array:
    """Another model's output, whose channels may be at the other end."""
    turned = [np.moveaxis(theirs, 2, -1), np.moveaxis(theirs, -1, 2)] if theirs.ndim > 3 else []
    for array in (theirs, *turned):
        if dense.squeezed(array.shape) == dense.squeezed(ours.shape):
            return array.reshape(ours.shape)
    raise RequestError(f"an output is {list(ours.shape[1:])}, but the other model's is {list(theirs.shape[1:])}")


def _task(graph: NNGraph, found: list[Array], labels: Array | None) -> str:
    """What the shapes of the outputs and the labels suggest."""
    shape, given = dense.squeezed(found[0].shape[1:]), dense.squeezed(labels.shape[1:]) if labels is not None else ()
    real = found[0].dtype.kind == "f"
    if _suppresses(graph):
        return "detection"
    if labels is None:
        if len(shape) <= 1:
            return "classification" if shape or not real else "regression"
        return "segmentation" if len(shape) == 3 or not real else "regression"
    if not given:
        is_amount = not shape and real and not np.isin(labels, (0, 1)).all()
        return "regression" if is_amount else "classification"
    if len(shape) > 1 and labels.shape[-1] == 5 and given not in (shape, shape[1:], shape[:-1]):
        return "detection"
    if len(shape) > 1:
        are_masks = given != shape or not real or np.isin(labels, (0, 1, 255)).all()
        return "segmentation" if are_masks and dense.are_classes(labels) else "regression"
    are_shares = labels.min() >= 0 and np.allclose(labels.reshape(len(labels), -1).sum(1), 1, atol=0.05)
    return "classification" if are_shares or given != shape else "regression"


def _chosen(found: list[Array]) -> tuple[Array, int | None]:
    """Each sample's class and the number of classes, from what a TopK or an ArgMax gives or from the first output."""
    if indices := [y for y in found if y.dtype.kind in "iu" and y.itemsize >= 4]:
        return indices[0].reshape(len(indices[0]), -1)[:, 0], None
    scores = found[0].reshape(len(found[0]), -1)
    if scores.shape[1] > 1:
        return scores.argmax(1), scores.shape[1]
    return dense.masks(scores, None)[:, 0] > 0, 2


def _segmentation(y: Array, axis: int | None, truth: Array) -> dict[str, float]:
    masks = dense.masks(y, axis)
    listed = max(masks.max(), truth[truth != 255].max(initial=1)) + 1 if y.dtype.kind != "f" else 2
    return dense.segmentation(masks, truth, int(listed) if axis is None else y.shape[1 + axis])
