"""Runs TFLite files, and graphs written as such, in tflite-micro and in LiteRT's reference kernels."""

from pathlib import Path

import numpy as np

from graphrewrite.core.builder import random_inputs
from graphrewrite.core.executor import Executor
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.types import INT64
from graphrewrite.generators.tflite.writer import to_bytes
from graphrewrite.importers.tflite.reader import from_bytes


def as_bytes(model) -> bytes:
    """A model is a graph, a path, or a file's bytes."""
    if isinstance(model, NNGraph):
        return to_bytes(model)
    return model if isinstance(model, bytes) else Path(model).read_bytes()


def _each(samples, stream, start):
    """Without `stream`, each sample gets an interpreter of its own, since a reset leaves resource variables alone."""
    step = None
    for sample in samples:
        step = step if stream and step else start()
        yield step([np.array(array, order="C") for array in sample])


def _narrowed(array, dtype):
    """The writer turns an input of int64 indices into int32."""
    return array.astype(dtype) if array.dtype == np.int64 and dtype == np.int32 else array


def run_micro(model, samples, *, stream=False, arena_bytes=4 * 2**20):
    """Each sample's outputs from tflite-micro."""
    from tflite_micro.python.tflite_micro import runtime

    data = as_bytes(model)
    graph = from_bytes(data)

    def start():
        interpreter = runtime.Interpreter.from_bytes(data, arena_size=arena_bytes)

        def step(sample):
            for index, array in enumerate(sample):
                interpreter.set_input(_narrowed(array, graph.inputs[index].dtype.numpy), index)
            interpreter.invoke()
            return [interpreter.get_output(index) for index in range(len(graph.outputs))]

        return step

    return list(_each(samples, stream or not graph.states, start))


def run_litert(model, samples, *, stream=False, kernels="BUILTIN_REF"):
    """Each sample's outputs from LiteRT, by default with its reference kernels."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    data = as_bytes(model)

    def start():
        interpreter = Interpreter(model_content=data, experimental_op_resolver_type=OpResolverType[kernels])
        interpreter.allocate_tensors()

        def step(sample):
            for details, array in zip(interpreter.get_input_details(), sample, strict=True):
                interpreter.set_tensor(details["index"], _narrowed(array, details["dtype"]))
            interpreter.invoke()
            return [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]

        return step

    return list(_each(samples, stream, start))


def assert_executor_matches(
    graph, model=None, oracle=run_micro, samples=None, *, stream=False, tolerance=1e-5, steps=0
):
    """Holds the executor on a graph to an oracle on a model, which by default is that graph written out.

    Integers may differ by `steps`, and floats by `tolerance` relative to the output's largest finite value.
    """
    samples = [random_inputs(graph, seed) for seed in range(3)] if samples is None else samples
    executor = Executor(graph)
    for number, (sample, expected) in enumerate(
        zip(samples, oracle(model or graph, samples, stream=stream), strict=True)
    ):
        if isinstance(model or graph, NNGraph):  # The writer turns int64 indices into int32.
            pairs = zip(graph.outputs, expected, strict=True)
            expected = [a.astype(np.int64) if y.dtype is INT64 and a.dtype == np.int32 else a for y, a in pairs]
        if not stream:
            executor.reset()
        for name, ours, theirs in zip(graph.output_names, executor.run(sample), expected, strict=True):
            where = f"output {name!r} of sample {number}"
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), where
            bound = tolerance * np.abs(theirs[np.isfinite(theirs)]).max(initial=0) if ours.dtype.kind == "f" else steps
            np.testing.assert_allclose(ours.astype(float), theirs.astype(float), rtol=0, atol=bound, err_msg=where)
