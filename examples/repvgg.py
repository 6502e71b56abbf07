import numpy as np

from graphrewrite import require, rule

WIDE = "y := Conv(x, const(w), b, pads=1, dilations=1, strides=s, groups=g, layout='NCHW', node=conv)"
SMALL = "z := Conv(x, const(v), c, pads=0, strides=s, groups=g, layout='NCHW') | (f := maybe_affine(x))"


@rule(f"sum({WIDE}, {SMALL}, *rest)", group="repvgg")
def merge_branches(x, y, z, conv, w, b, v, c, f, rest):
    require(w.shape[2:] == (3, 3) and y.shape == z.shape and (f or v.shape[2:] == (1, 1)), "it is not 3x3 beside 1x1")
    if f := f and f.along(x.shape, 1):  # A batch norm is a 1x1 convolution with weights on the diagonal.
        v, c = (np.eye(w.shape[1])[np.arange(b.size) % w.shape[1]] * f.scale[:, None])[..., None, None], f.offset
    return sum(rest, conv(x, w + np.pad([[1]], 1) * v, b + c))
