"""NNIR folders made from text."""

import numpy as np

from graphrewrite.importers.nnir.text import Declaration, parse


def nnir_folder(folder, text, seed=0, **arrays):
    """Initializers that are not among `arrays` get random numbers that keep the activations' size."""
    (folder / "binary").mkdir(parents=True)
    (folder / "graph.nnir").write_text(text)
    random = np.random.default_rng(seed)
    for line in parse(text):
        if isinstance(line, Declaration) and line.role == "initializer":
            shape = line.type.shape
            array = arrays.get(line.name, random.standard_normal(shape) * np.sqrt(2 * shape[0] / line.type.size))
            np.asarray(array, line.type.dtype.numpy).tofile(folder / "binary" / f"{line.name}.raw")
    return folder


def assert_fits_mivisionx(folder):
    """What the Python tools of MIVisionX's model compiler ask of a graph.nnir."""
    lines = [line.split("|") for line in (folder / "graph.nnir").read_text().splitlines()]
    shapes, nhwc = {}, set()
    for role, tensor in (line for line in lines if line[0] != "node"):
        name, _, lengths, _ = tensor.split(";")
        shapes[name] = lengths.split(",")
        assert name.isidentifier() and (len(shapes[name]) == 4 or role == "initializer")
    for _, op_type, inputs, outputs, text in (line for line in lines if line[0] == "node"):
        settings, inputs = dict(pair.split("=") for pair in text.split(";") if pair), inputs.split(",")
        assert op_type not in ("div", "crop", "transpose", "copy") and not {"transb", "factor"} & set(settings)
        assert len(set(settings.get("pads", "0").split(","))) == 1
        assert settings.get("zoom_factor", "2") == "2"
        if op_type in ("add", "sub", "mul", "muladd", "min", "max"):
            assert shapes[inputs[0]] == shapes[outputs]
        assert op_type != "concat" or (settings["axis"] in ("1", "2") and len(inputs) <= 8)
        assert op_type != "permute" or settings["order"] == ("0,3,1,2" if inputs[0] in nhwc else "0,2,3,1")
        if (inputs[0] in nhwc) != (op_type == "permute"):
            nhwc.update(outputs.split(","))
        assert op_type != "argmax" or settings["axis"] == "1"
