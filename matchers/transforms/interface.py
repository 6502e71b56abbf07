"""Changes to a model's inputs and outputs, made on request."""

from collections.abc import Sequence

import numpy as np

from graphrewrite.core import engine, progress
from graphrewrite.core.errors import RequestError, unknown
from graphrewrite.core.graph import NNGraph, distinct
from graphrewrite.core.matcher import select
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.target import Needs
from graphrewrite.core.terminals import DefaultInputParameters, InputParameters
from graphrewrite.core.transform import transform
from graphrewrite.core.types import Axes, Layout
from graphrewrite.matchers.analysis.affine import Affine
from graphrewrite.matchers.analysis.feeding import chosen_input
from graphrewrite.matchers.layout.transposes import TransposeElimination
from graphrewrite.ops.axes import inverse
from graphrewrite.ops.indexing import TopKParameters
from graphrewrite.ops.movement import TransposeParameters, transpose
from graphrewrite.ops.window import Window


class _TransposesToTheEdge(TransposeElimination):
    """Takes a transpose at an input or an output to cost nothing, so that transposes gather there."""

    @classmethod
    def is_complete(cls) -> bool:
        return False

    def is_free(self, graph: NNGraph, node: Parameters) -> bool:
        at_edge = node in graph.output_nodes or any(node is value.node for value in graph.inputs)
        return at_edge or super().is_free(graph, node)


@transform
def free_layout(graph: NNGraph, layout: str = "") -> NNGraph:
    """Lets inputs and outputs take the layout that spares transposes, for windows in this `layout` (NHWC or NCHW)."""
    if layout and layout.upper() not in Layout.__members__:
        raise unknown("layout", layout, Layout.__members__)
    graph, needs = graph.copy(), Needs(layout=Layout[layout.upper()] if layout else None, keeps_defaults=True)
    engine.optimize(graph, select(["cleanup", "layout"]), needs)
    engine.optimize(graph, [*select(["cleanup"]), _TransposesToTheEdge], needs)

    inputs, stripped = {}, set[Parameters]()
    for value in graph.inputs:
        if perm := _only_transposed(graph, value):
            new = InputParameters(transpose(value, perm).type, name=value.node.name)().named(value.label)
            inputs[value.node] = new
            stripped.update(graph.users(value))
            _note_change("input", value.node.name, value, new, perm)
    drafts = graph.redraft(lambda node, operands: operands[0] if node in stripped else inputs.get(node))

    outputs = {}
    for name, value in graph.named_outputs.items():
        outputs[name] = drafts[value]
        if isinstance(value.node, TransposeParameters) and value.node not in stripped:
            (inner,) = graph.operands(value.node)
            outputs[name] = drafts[inner]
            _note_change("output", name, value, inner, inverse(value.node.perm))
    return graph.rebuilt(drafts, outputs=outputs)


def _only_transposed(graph: NNGraph, value: Value) -> Axes | None:
    perms = {user.perm if isinstance(user, TransposeParameters) else None for user in graph.users(value)}
    return perms.pop() if len(perms) == 1 else None


def _note_change(role: str, name: str, before: Value, after: Value, perm: Axes) -> None:
    layouts = [
        f" ({old.other.name}, not {old.name})"
        for old in Layout
        if before.rank == 4 and perm == old.perm_to(old.other, 4)
    ]
    progress.note(f"{role} {name!r} is now {after.type}{''.join(layouts)}: {before.type} transposed by {list(perm)}")


@transform
def append_topk(graph: NNGraph, k: int = 5, output: str = "", values: bool = False) -> NNGraph:
    """Replaces an output (the first, unless named) by the indices of its `k` greatest scores, and their `values`."""
    if (name := output or next(iter(graph.output_names), "")) not in graph.output_names:
        raise unknown("output", output, graph.output_names)
    drafts = graph.redraft()
    outputs = []
    for other, value in graph.named_outputs.items():
        if other != name:
            outputs.append((other, drafts[value]))
            continue
        axis = max((axis for axis, length in enumerate(value.shape) if length > 1), default=value.rank - 1)
        if axis < 0 or not 1 <= k <= value.shape[axis]:
            raise RequestError(f"output {name!r} is {value.type}, which has no {k} greatest scores")
        scores, indices = TopKParameters(axis, k, name="topk").apply(drafts[value])
        outputs += [(f"{name}_indices", indices), *[(f"{name}_values", scores)] * values]
    names = distinct(other for other, _ in outputs)
    return graph.rebuilt(drafts, outputs=dict(zip(names, (value for _, value in outputs), strict=True)))


@transform
def rename_tensor(graph: NNGraph, old: str, new: str) -> NNGraph:
    """Gives an input, an output or an inner tensor another name."""
    renamed = graph.value(old)
    if not new or (new != old and new in {*graph.output_names, *(value.name for value in graph.values().values())}):
        raise RequestError(f"the name {new!r} is {'taken' if new else 'empty'}")
    relabelled = renamed.name == old or old not in graph.output_names

    def translate(node: Parameters, operands: tuple[Value, ...]) -> Sequence[Value] | None:
        if node is not renamed.node or not relabelled:
            return None
        results = (node.but(name=new) if node.name == old or not operands else node).apply(*operands)
        results[renamed.port].named(new)
        return results

    drafts = graph.redraft(translate)
    outputs = {new if name == old else name: drafts[v] for name, v in graph.named_outputs.items()}
    return graph.rebuilt(drafts, outputs=outputs)


@transform
def fold_normalization(
    graph: NNGraph,
    mean: Sequence[float] = (0.0,),
    std: Sequence[float] = (1.0,),
    input: str = "",
    axis: int | None = None,
) -> NNGraph:
    """Makes a float input (the first, unless named) take raw values: (x - mean) / std goes into the first layer.

    Several numbers run along `axis`, which is found from the first convolution if it isn't given.
    """
    x = chosen_input(graph, input)
    if not x.dtype.is_float:
        raise RequestError(f"input {x.name!r} is {x.dtype}: only a float input's normalization can be folded")
    means, deviations = np.atleast_1d(np.asarray(mean, float)), np.atleast_1d(np.asarray(std, float))
    if not (np.isfinite([*means, *deviations]).all() and deviations.all() and means.size and deviations.size):
        raise RequestError("a mean and a std must be finite numbers, and a std can't be zero")
    shape: list[int] = []
    if max(means.size, deviations.size) > 1:
        axis = _channel_axis(graph, x) if axis is None else axis
        if not -x.rank <= axis < x.rank or not {means.size, deviations.size} <= {1, x.shape[axis]}:
            raise RequestError(f"{means.size} means and {deviations.size} stds don't fit axis {axis} of {x.type}")
        shape = [-1] + [1] * (x.rank - 1 - axis % x.rank)
    normalize = Affine(1 / deviations, -means / deviations).each(lambda part: part.reshape(shape))
    raw = x.node().named(x.label)
    drafts = graph.redraft(lambda node, _: normalize(raw).named(f"{x.name}_normalized") if node is x.node else None)
    folded = graph.rebuilt(drafts, inputs=[raw if value is x else drafts[value] for value in graph.inputs])
    engine.optimize(folded, select(["cleanup", "fold", "layout"]), Needs(keeps_defaults=True))
    return folded


def _channel_axis(graph: NNGraph, x: Value) -> int:
    """The axis of an input that the first window operator takes as its channels."""
    axes = list(range(x.rank))
    while users := [user for user in graph.users(x) if graph.results(user)]:
        if isinstance(users[0], Window):
            return axes[users[0].layout.channel_axis(x.rank)]
        if isinstance(users[0], TransposeParameters):
            axes = [axes[axis] for axis in users[0].perm]
        elif (
            graph.results(users[0])[0].rank != x.rank
            or users[0].permuted(tuple(range(x.rank)), graph.qrec(users[0])) is None
        ):
            break
        x = graph.results(users[0])[0]
    if len(axes) == 2:
        return 1
    raise RequestError("no convolution says which axis of the input has the channels: give the axis")


@transform
def freeze_defaults(graph: NNGraph) -> NNGraph:
    """Makes each ONNX input that has a default value a constant, which `optimize` can then fold."""
    frozen = graph.rebuilt(
        graph.redraft(lambda node, operands: operands[0] if isinstance(node, DefaultInputParameters) else None)
    )
    if isinstance(kept := graph.metadata.get("onnx"), dict):
        frozen.metadata["onnx"] = kept | {"unused_defaults": {}}
    return frozen
