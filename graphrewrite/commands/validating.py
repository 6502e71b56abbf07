"""The command that judges a model's outputs."""

from argparse import Namespace

import numpy as np

from graphrewrite.commands import arguments
from graphrewrite.commands.building import BUILDING, INPUT, STREAM, run_as_requested
from graphrewrite.commands.command import Scope, command
from graphrewrite.commands.session import Session


@command(
    Scope.GRAPH,
    "validate --input labelled.npz --target generic",
    INPUT,
    arguments.target("judge the code for this target, in place of the executor"),
    STREAM,
    arguments.JSON,
    *BUILDING,
)
def validate(session: Session, args: Namespace) -> None:
    """Gives the top-1 accuracy, in percent, on labelled data.

    Labels are an array or a column such as `y` or `label`, or a folder's subfolders. The first output holds a score
    for each class, or the classes that a TopK or an ArgMax has chosen.
    """
    with session.out.to_stderr(args.json):
        graph, samples, results = run_as_requested(session, args)
    chosen = [
        index
        for index, value in enumerate(graph.outputs)
        if value.dtype.bits >= 32 and value.dtype.is_integer and not value.qtype
    ]
    scores = np.stack([result[(chosen or [0])[0]] for result in results]).reshape(len(samples), -1)
    if chosen:
        predicted = scores[:, 0]
    else:
        predicted = scores.argmax(1) if scores.shape[1] > 1 else graph.outputs[0].type.real(scores[:, 0]) > 0.5
    truth = samples.classes(None if chosen else max(scores.shape[1], 2))
    correct = int(np.count_nonzero(predicted == truth))
    figures = {"samples": len(samples), "correct": correct, "accuracy": round(100 * correct / len(samples), 2)}
    session.measured("validation", figures)
    session.out.report(figures, args.json)
