from graphrewrite import ops, require, rule


@rule("siblings(FullyConnected(x, const(w), maybe(b)), x)", group="qkv")
def merge_projections(x, w, b):
    """Any number of layers on one value, such as those for queries, keys and values, are one layer and a split."""
    require(x.dtype.is_float and not any(each.qtype for each in w), "it is quantized")
    sizes = [each.shape[0] for each in w]
    biases = [bias or ops.constant([0] * size, x.dtype) for bias, size in zip(b, sizes, strict=True)]
    return ops.split(ops.fully_connected(x, ops.concat(w, 0), ops.concat(biases, 0)), -1, sizes)
