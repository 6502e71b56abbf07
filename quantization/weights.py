"""Rounds a layer's weights so that its outputs change least, rather than each weight."""

import math
from collections.abc import Callable

import numpy as np

from graphrewrite.core.node import Parameters
from graphrewrite.core.specializing import at_usual_lengths
from graphrewrite.core.types import Array, Layout, Shape
from graphrewrite.ops.convolution import Convolution, ConvParameters
from graphrewrite.quantization.schemes import Scheme

BLOCK = 576
"""Errors are compensated among at most this many columns, so that memory and time grow linearly with a layer."""
WINDOWS = 2**15
"""About how many windows of a convolution's input are looked at, over all samples."""
DAMPING = 0.01
"""The share of the mean variance that is added to a covariance's diagonal, to keep it well conditioned."""


def as_matrices(node: Parameters, weights: Array) -> Array:
    """The weights as (groups, filters, columns), with the columns of one input channel together."""
    if not isinstance(node, Convolution):
        return weights[None]
    channels_first = weights.transpose(node.layout.perm_to(Layout.NCHW, weights.ndim))
    return channels_first.reshape(node.groups, len(weights) // node.groups, -1)


def from_matrices(node: Parameters, matrices: Array, shape: Shape) -> Array:
    if not isinstance(node, Convolution):
        return matrices.reshape(shape)
    channels_first = matrices.reshape(shape[0], node.channels(shape), *node.spatial(shape))
    return np.ascontiguousarray(channels_first.transpose(Layout.NCHW.perm_to(node.layout, len(shape))))


class Moments:
    """The mean and the covariance of the inputs that each column of a layer's weights meets."""

    def __init__(self, node: Parameters, weights: Array, samples: int) -> None:
        self._groups, _, columns = as_matrices(node, weights).shape
        self._shape, self._quota = weights.shape, max(16, WINDOWS // max(samples, 1))
        edges = np.linspace(0, columns, math.ceil(columns / BLOCK) + 1).astype(int).tolist()
        self.blocks = list(map(slice, edges, edges[1:]))
        self._random = np.random.default_rng(0)
        self._pending: list[Array] = []
        self._count = 0
        self._sums = np.zeros((self._groups, columns))
        self._products = [np.zeros((self._groups, *[block.stop - block.start] * 2)) for block in self.blocks]

    def add(self, node: Parameters, x: Array) -> None:
        """Takes in one input of a layer with these weights."""
        node = at_usual_lengths(node)
        windows = node.patches(x, node.spatial(self._shape)) if isinstance(node, ConvParameters) else x[None]
        places = windows.shape[: x.ndim - 1] if isinstance(node, ConvParameters) else windows.shape[:-1]
        if math.prod(places) > self._quota:
            windows = windows[np.unravel_index(self._random.choice(math.prod(places), self._quota, False), places)]
        self._pending.append(np.array(windows, np.float32).reshape(-1, *self._sums.shape))
        if sum(map(len, self._pending)) >= 128:
            self._flush()

    def _flush(self) -> None:
        if not self._pending:
            return
        rows = np.ascontiguousarray(np.concatenate(self._pending).transpose(1, 0, 2))
        self._pending = []
        self._count += rows.shape[1]
        self._sums += rows.sum(1, dtype=np.float64)
        for block, products in zip(self.blocks, self._products, strict=True):
            products += rows[..., block].transpose(0, 2, 1) @ rows[..., block]

    def mean(self) -> Array:
        """The mean input of each column, shaped (groups, columns). It is zero before any input is added."""
        self._flush()
        return self._sums / max(self._count, 1)

    def covariances(self) -> list[Array]:
        """A positive definite matrix for each block. Its diagonal is raised, and more so if few inputs were seen."""
        means, covariances = self.mean(), []
        for block, products in zip(self.blocks, self._products, strict=True):
            count, mean, identity = max(self._count, 1), means[:, block], np.eye(products.shape[1])
            covariance = products / count - mean[:, :, None] * mean[:, None, :]
            variance = np.maximum(covariance.diagonal(axis1=1, axis2=2), 0)
            # The last term covers what float32 lost in the products.
            floor = DAMPING * variance.mean(1) + 1e-5 * np.square(mean).sum(1)
            damping = variance * len(identity) / count + np.where(floor > 1e-30, floor, 1)[:, None]
            covariances.append(covariance + identity * damping[:, None, :])
        return covariances

    def variances(self) -> Array:
        """The diagonals of the covariances, shaped (groups, columns)."""
        return np.concatenate([each.diagonal(axis1=1, axis2=2) for each in self.covariances()], 1)


def least_error_scales(matrices: Array, moments: Moments, scheme: Scheme) -> Array:
    """A scale for each filter, shaped (groups, filters, 1). With few bits it pays to clip the largest weights."""
    top = _largest_step(scheme)
    full = np.maximum(np.abs(matrices).max(2, keepdims=True), 1e-20) / top
    if scheme.power_of_two_weights:
        candidates = [2 ** np.ceil(np.log2(full)) / shrink for shrink in (1, 2)]
    elif scheme.weight_bits < 8:
        candidates = [full * share for share in np.linspace(1, 0.4, 13, dtype=np.float32)]
    else:
        return np.asarray(full)
    importance = moments.variances()[..., None]
    errors = [np.square(nearest_step(scheme, matrices / s) * s - matrices) @ importance for s in candidates]
    return np.asarray(np.take_along_axis(np.array(candidates), np.argmin(errors, 0)[None], 0)[0])


def nearest_step(scheme: Scheme, steps: Array) -> Array:
    return np.asarray(np.clip(np.rint(steps), -_largest_step(scheme), _largest_step(scheme)))


def rounded(steps: Array, moments: Moments, nearest: Callable[[Array], Array]) -> Array:
    """Integers for weights that are given in steps, column by column, each making up for the errors before it.

    This is GPTQ (Frantar et al., 2022), with the columns that matter most first. `nearest` rounds one column.
    """
    integers = np.empty(steps.shape, np.int8)
    for block, covariance in zip(moments.blocks, moments.covariances(), strict=True):
        # With covariance = L L' and the errors e, the output's error is |e L|. Rounding from the last column to the
        # first, each can cancel one element of e L.
        order = np.argsort(covariance.diagonal(axis1=1, axis2=2), kind="stable")
        ordered = np.take_along_axis(np.take_along_axis(covariance, order[:, None], 2), order[..., None], 1)
        factor = np.linalg.cholesky(ordered)
        feedback = np.ascontiguousarray((factor / factor.diagonal(axis1=1, axis2=2)[:, None]).mT, np.float32)
        wanted = np.take_along_axis(steps[..., block].mT, order[..., None], 1).astype(np.float32)
        errors = np.zeros(wanted.shape, np.float32)
        for column in reversed(range(wanted.shape[1])):
            owed = (feedback[:, column, None, column + 1 :] @ errors[:, column + 1 :])[:, 0]
            errors[:, column] = wanted[:, column] - nearest(wanted[:, column] + owed)
        np.put_along_axis(integers[..., block].mT, order[..., None], np.rint(wanted - errors), 1)
    return integers


def _largest_step(scheme: Scheme) -> int:
    """The largest integer weight. The least is its negative, since TFLite prescribes a symmetric range."""
    return (1 << (scheme.weight_bits - 1)) - 1
