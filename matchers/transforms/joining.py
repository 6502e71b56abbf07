"""Joins two models."""

from collections.abc import Sequence

from graphrewrite.core.errors import RequestError
from graphrewrite.core.fixing import with_fixed_shapes
from graphrewrite.core.graph import NNGraph, State
from graphrewrite.core.node import Value
from graphrewrite.core.progress import note
from graphrewrite.core.transform import transform
from graphrewrite.matchers.analysis.feeding import chosen_input, fed, in_type_of, latest
from graphrewrite.matchers.building import reshaped


@transform
def prepend(graph: NNGraph, model: NNGraph, inputs: Sequence[str] = ()) -> NNGraph:
    """Puts another `model` before this one. Its outputs feed the inputs in order, or those named in `inputs`.

    If it gives one frame where an input takes several, the input gets the latest ones.
    """
    graph, model = with_fixed_shapes(graph), with_fixed_shapes(model)
    targets = [chosen_input(graph, name) for name in inputs or graph.input_names[: len(model.outputs)]]
    if not 0 < len(set(targets)) == len(targets) <= len(model.outputs):
        raise RequestError(f"{len(model.outputs)} outputs can't feed the inputs {[x.name for x in targets]}")
    if not all(y.type.static and not y.type.symbolic for y in model.outputs):
        raise RequestError("the outputs of the model to put first need fixed shapes")
    drafts = model.redraft()
    feeds, states = {}, model.states_among(drafts)
    for name, output, x in zip(model.output_names, model.outputs, targets, strict=False):
        feeds[x] = _fitted(name, drafts[output], x, states)
    spare = dict(list(model.outputs_among(drafts).items())[len(targets) :])
    return fed(graph, feeds, [drafts[x] for x in model.inputs], states, spare)


def _fitted(name: str, y: Value, x: Value, states: list[State]) -> Value:
    given, wanted = ([length for length in value.shape if length != 1] for value in (y, x))
    if y.size == x.size and (given == wanted or min(len(given), len(wanted)) <= 1):
        return y
    is_frame = wanted[1:] == given or (len(wanted) == len(given) == 1 and x.size % y.size == 0)
    if not (is_frame and 0 < y.size < x.size):
        raise RequestError(f"output {name!r} is {y.type}, which doesn't fit input {x.name!r}, {x.type}")
    frames = x.size // y.size
    window, state = latest(reshaped(in_type_of(y, x.type), (1, y.size)), frames, x.name)
    states.append(state)
    note(f"{x.name!r} gets the last {frames} results of {name!r}, so the outputs are valid from run {frames} on")
    return window
