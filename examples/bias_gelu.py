from graphrewrite import ops, require, rule


@rule("Gelu(FullyConnected(x, w, b) | x + const(b), approximate=False)", group="onnxruntime")
def fuse_bias_gelu(x, w, b):
    """ONNX Runtime adds a bias and takes the GELU in one pass."""
    y = ops.fully_connected(x, w) if w else x
    require(b.shape == y.shape[-1:], "the bias is not one number for each column")
    return ops.onnx_op("com.microsoft.BiasGelu", y, b)
