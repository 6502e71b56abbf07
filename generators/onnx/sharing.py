"""Stores weights once, however many layers use them, as they are or transposed."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import permutations

import numpy as np

from graphrewrite.core.types import Array, Axes, DType, fingerprint
from graphrewrite.generators.onnx.emitter import SMALL, Emitted, Tensor
from graphrewrite.generators.onnx.table import call
from graphrewrite.ops.axes import inverse

_HIGHEST_PERMUTED_RANK = 4


def with_weights_shared(nodes: Sequence[Emitted], source_weights: Iterable[str]) -> list[Emitted]:
    """The nodes with each repeated constant replaced by the first, or by a Transpose of it, which runtimes fold.

    `source_weights` are fingerprints. Weights that the source itself stored twice get no Transpose that it lacked.
    """
    stored_twice = {contents for contents, count in Counter(source_weights).items() if count > 1}
    replacements: dict[Tensor | None, Tensor] = {}
    transposes: dict[tuple[Tensor, Axes], Emitted] = {}
    for repeat, first, perm in _repeats(nodes, stored_twice):
        if perm == tuple(sorted(perm)):
            replacements[repeat] = first
            continue
        name = f"{first.stem}_transposed"
        node = Emitted(name, call("Transpose", perm=inverse(perm)), [first], [Tensor(repeat.type, name)])
        replacements[repeat] = transposes.setdefault((first, perm), node).outputs[0]
    if not replacements:
        return list(nodes)
    rewired = [node._replace(inputs=[replacements.get(tensor, tensor) for tensor in node.inputs]) for node in nodes]
    return [*transposes.values(), *rewired]


def _repeats(nodes: Sequence[Emitted], unmoved: set[str]) -> Iterator[tuple[Tensor, Tensor, Axes]]:
    """Each constant that a permutation turns into an earlier one. Only those that share a fingerprint are hashed."""
    groups: dict[tuple[DType, str], list[tuple[Tensor, Array]]] = defaultdict(list)
    for tensor in dict.fromkeys(tensor for node in nodes for tensor in node.inputs):
        if tensor and tensor.data is not None and tensor.data.size > SMALL and not tensor.overridable:
            groups[tensor.type.dtype, fingerprint(tensor.data)].append((tensor, tensor.data))
    for (dtype, contents), group in groups.items():
        firsts: dict[Hashable, Tensor] = {}
        shapes = {data.shape for _, data in group}
        for tensor, data in group if len(group) > 1 else ():
            axes = tuple(range(data.ndim))
            movable = data.ndim <= _HIGHEST_PERMUTED_RANK and dtype.bits >= 8 and contents not in unmoved
            for perm in permutations(axes) if movable else [axes]:
                moved = data.transpose(perm)
                if moved.shape in shapes and (first := firsts.get(_digest(moved))):
                    yield tensor, first, perm
                    break
            else:
                firsts[_digest(data)] = tensor


def _digest(data: Array) -> Hashable:
    return data.shape, hashlib.sha256(np.ascontiguousarray(data).data).digest()
