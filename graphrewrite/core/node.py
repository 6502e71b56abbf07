"""Nodes, and the values that flow between them.

Calling a node on values gives *drafts*: values that know their operands, but belong to no graph yet. Importers
and matchers only ever make drafts. A graph takes them in through one door, `NNGraph.replace`.
"""

import math
from collections.abc import Hashable, Iterable, Sequence
from enum import Enum, auto
from typing import Any, ClassVar, NamedTuple, Self, TypeVar, dataclass_transform

import attrs
import numpy as np
from attrs import field, frozen

from graphrewrite.core import limits
from graphrewrite.core.dimensions import Dim, below
from graphrewrite.core.errors import ModelError, check
from graphrewrite.core.infix import Infix, as_operands
from graphrewrite.core.intervals import Interval, hull
from graphrewrite.core.registry import Registry
from graphrewrite.core.types import Array, Axes, DType, QRec, QType, Shape, TensorType
from graphrewrite.core.walk import post_order


@frozen(eq=False)
class Origin:
    """Where a node came from: layers of the source model, or a matcher's rewrite of earlier nodes."""

    source: tuple[str, ...] = ()
    matcher: str = ""
    parents: tuple["Origin", ...] = field(default=(), repr=False)

    @property
    def layers(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(layer for origin in self._history() for layer in origin.source))

    @property
    def matchers(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(origin.matcher for origin in self._history() if origin.matcher))

    def _history(self) -> list["Origin"]:
        return post_order([self], lambda origin: origin.parents)


NO_ORIGIN = Origin()


class Permuted(NamedTuple):
    """A node that does another's work on transposed operands, and gives transposed results.

    None stands for a value that stays as it is. An operand of a lower rank than its permutation first gets
    leading axes of length 1.
    """

    node: "Parameters"
    operands: tuple[Axes | None, ...]
    results: tuple[Axes | None, ...]


class Singularity(Enum):
    """A place in an operand's range where an error in the last bit can change the result by much more."""

    POLE = auto()
    """The result grows without bound there, or the domain ends, as for a logarithm or a root."""
    STEP = auto()
    """The result jumps there, as for a floor, a comparison or a cast to integers."""
    TIE = auto()
    """Two elements are equal there, and the index of the greater one jumps."""
    GRID = auto()
    """A quantizer's steps. A model accepts an error of one of them, so rounding may cross them."""


class Noise(Enum):
    """When an operator's float result is noisy: rounded in a way that no format specifies, so never exact by design."""

    LOST = auto()
    """Never. Like a clip or a sigmoid, it may give exactly 0 or 1 whatever its operands are."""
    KEPT = auto()
    """If all operands but the constants are noisy."""
    ADDED = auto()
    """If any operand is noisy."""
    MADE = auto()
    """If any operand is noisy, or if it sums products with trained weights."""


OPERATORS: "Registry[type[Parameters]]" = Registry("operator", "graphrewrite.ops.builtin")
ParametersType = TypeVar("ParametersType", bound="type[Parameters]")


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
def operator(cls: ParametersType) -> ParametersType:
    """Makes a class frozen and compared by identity. Those named ...Parameters are listed in OPERATORS."""
    cls = frozen(eq=False, slots=False, repr=False)(cls)
    if cls.__name__.endswith("Parameters") and cls.__name__ != "Parameters":
        OPERATORS.add(cls.__name__.removesuffix("Parameters"), cls)
    return cls


@operator
class Parameters:
    """A node. One subclass says everything about an operator: attributes, types, evaluation, cost and traits."""

    name: str = field(default="", kw_only=True)
    origin: Origin = field(default=NO_ORIGIN, kw_only=True)
    """The source model's layers that it came from, and the matchers that made it."""

    commutative: ClassVar[bool] = False
    """Whether its two operands may swap places."""
    other_kinds: ClassVar[tuple[str, ...]] = ()
    """What `kind` may be besides the class's name."""
    takes_unknown_shapes: ClassVar[bool] = False
    foldable: ClassVar[bool] = True
    """False keeps it even on constant operands, as a quantizer of weights must be kept."""
    evaluable: ClassVar[bool] = True
    """Whether its results follow from its operands by `evaluate`."""
    index_ports: ClassVar[tuple[int, ...]] = ()
    """The operands that say which elements it `selects`."""
    saturates: ClassVar[bool] = False
    """Whether its `bounds` are the same for any operands, so that an analysis need not look further back."""
    singularity: ClassVar[Singularity | None] = None
    """What all of its operands meet. An operator for which that depends overrides `singularity_at`."""
    noise: ClassVar[Noise] = Noise.LOST

    def infer(self, *operands: Any, **_: Any) -> TensorType | tuple[TensorType, ...]:
        """The results' types, given a TensorType for each operand. Raises a ModelError if these don't fit."""
        raise NotImplementedError

    def evaluate(self, *qrec_and_arrays: Any, **_: Any) -> Array | Sequence[Array]:
        """The results, given the node's QRec and then an array for each operand."""
        raise NotImplementedError

    def macs(self, qrec: QRec) -> int:
        """Multiply-accumulates for one evaluation."""
        return 0

    def permuted(self, perm: Axes, qrec: QRec) -> Permuted | None:
        """How it looks once its data operands are transposed by `perm`, if it can work on them so."""
        return None

    def axis_after(self, axis: int, qrec: QRec) -> int | None:
        """Where an axis of its operands is in its result, if it takes any number of slices along it, each by itself."""
        return None

    def bounds(self, qrec: QRec, *operands: Interval) -> Interval | None:
        """Bounds on all of its results, if it knows any, given those on operands that are floats or plain integers."""
        return hull(*(x for port, x in enumerate(operands) if port not in self.index_ports)) if self.selects else None

    def once_fixed(self, *operands: "Value") -> Sequence["Value"] | None:
        """What stands in its place after symbols have got their lengths, if it was only there for them."""
        return None

    def singularity_at(self, port: int, operands: Sequence["Value"]) -> Singularity | None:
        """What the operand at this port meets in it."""
        return self.singularity

    @property
    def selects(self) -> bool:
        """Whether it only picks elements, by place or by size, so that rounding before it equals rounding after it."""
        return False

    @property
    def keeps_scale(self) -> bool:
        """Whether its plain integer form has one quantization for its operands and results."""
        return self.selects

    @property
    def monotone(self) -> bool:
        """Whether it is known that no result falls as an operand rises."""
        return False

    @property
    def homogeneous(self) -> bool:
        """Whether it is known that f(a * x) = a * f(x) for every a >= 0."""
        return False

    @property
    def odd(self) -> bool:
        """Whether it is known that f(-x) = -f(x)."""
        return False

    @property
    def passes_offset(self) -> bool:
        """Whether it is known that f(x + b) = f(x) + b for every number b."""
        return False

    def is_noop(self, qrec: QRec) -> bool:
        """Whether one result that is as large as its only operand has the same elements, in the same order."""
        return False

    @property
    def kind(self) -> str:
        """What users call it, such as "Conv"."""
        return type(self).__name__.removesuffix("Parameters")

    @property
    def attributes(self) -> dict[str, Any]:
        """The fields that decide what it computes."""
        return {name: setting for name, setting in self.__dict__.items() if name not in ("name", "origin")}

    def signature(self) -> Hashable:
        """Equal for nodes that compute the same from the same operands."""
        return type(self), *map(_hashable, self.attributes.values())

    def but(self, **changes: Any) -> Self:
        """A copy with other attributes."""
        return type(self)(**(self.__dict__ | changes))

    def __call__(self, *operands: "Value | None") -> "Value":
        """The draft of its first, or only, result."""
        return self.apply(*operands)[0]

    def apply(self, *operands: "Value | None") -> tuple["Value", ...]:
        """Drafts of all of its results, from a new node like this one. Trailing operands may be None, for absent."""
        present, types = [], []
        for operand in operands:
            if operand is not None:
                if not isinstance(operand, Value):
                    return self.apply(*as_operands(operands, self.index_ports))
                if not (operand.type.static or self.takes_unknown_shapes):
                    raise ModelError(f"{self.kind} needs static shapes")
                present.append(operand)
                types.append(operand.type)
        inferred = self.infer(*types)
        node = object.__new__(type(self))
        node.__dict__.update(self.__dict__)
        if isinstance(inferred, tuple):
            results = tuple([Value(node, port, checked(tensor)) for port, tensor in enumerate(inferred)])
        else:
            results = (Value(node, 0, checked(inferred), getattr(node, "constant_data", None)),)
        draft = Draft(node, tuple(present), results)
        for result in results:
            result.draft = draft
        return results

    def __repr__(self) -> str:
        return f"{self.kind} {self.name!r}" if self.name else self.kind


def _hashable(attribute: Any) -> Hashable:
    if isinstance(attribute, np.ndarray):
        return attribute.dtype, attribute.shape, attribute.tobytes()
    if isinstance(attribute, list | tuple):
        return tuple(map(_hashable, attribute))
    hashable: Hashable = attribute.signature() if hasattr(attribute, "signature") else attribute
    return hashable


def checked(tensor: TensorType) -> TensorType:
    """The type itself, if it is within the limits and its scales fit it."""
    shape, qtype = tensor.shape, tensor.qtype
    fixed = [-below(n, 0) or 1 if type(n) is Dim else n for n in shape] if Dim in map(type, shape) else shape
    if fixed and (min(fixed) < 0 or max(math.prod(fixed), *fixed) > limits.MAX_TENSOR_ELEMENTS):
        raise ModelError(f"shape {list(shape)} is negative, or past the limit of {limits.MAX_TENSOR_ELEMENTS} elements")
    if len(shape) > limits.MAX_RANK:
        raise ModelError(f"rank {len(shape)} is past the limit of {limits.MAX_RANK}")
    if qtype and qtype.axis is not None and tensor.static:
        fits = 0 <= qtype.axis < len(shape) and shape[qtype.axis] == len(qtype.scales)
        check(fits, f"{len(qtype.scales)} scales don't fit axis {qtype.axis} of {tensor}")
    return tensor


@attrs.define(eq=False)
class Draft:
    """A node with its operands and results, on its way into a graph."""

    node: Parameters
    operands: tuple["Value", ...]
    results: tuple["Value", ...]


@attrs.define(eq=False, repr=False)
class Value(Infix):
    """One result of a node. Values are compared by identity, and don't change once they are in a graph."""

    node: Parameters
    port: int
    type: TensorType
    data: Array | None = None
    """The array of a constant, and None for any other value."""
    label: str = ""
    """The tensor's name in the source model, if it has one."""
    draft: Draft | None = None
    """Its node's operands and results, as long as it is in no graph."""

    @property
    def name(self) -> str:
        return self.label or (f"{self.node.name}:{self.port}" if self.port else self.node.name)

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    @property
    def size(self) -> int:
        return math.prod(self.type.shape)

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def qtype(self) -> QType | None:
        return self.type.qtype

    @property
    def per_tensor(self) -> bool:
        """Whether it is quantized, with one scale."""
        return self.type.per_tensor

    @property
    def per_channel(self) -> bool:
        """Whether it is quantized, with a scale for each channel."""
        return self.type.per_channel

    @property
    def array(self) -> Array:
        """The array of a value that must be a constant."""
        if (data := self.data) is None:
            raise ModelError(f"{self.name!r} must be a constant")
        return data

    def named(self, label: str) -> Self:
        """Gives a draft its tensor name, unless it has one."""
        if self.draft and not self.label:
            self.label = label
        return self

    def __repr__(self) -> str:
        return f"{self.name or self.node.kind}: {self.type}"


def drafts_behind(values: Iterable[Value]) -> list[Draft]:
    """The drafts that these values are computed by, each after its operands."""

    def sources(draft: Draft) -> Sequence[Draft]:
        return [value.draft for value in draft.operands if value.draft] if draft.operands else ()

    return post_order([value.draft for value in values if value.draft], sources)


def qrec_of(operands: Iterable[Value], results: Iterable[Value]) -> QRec:
    return QRec(tuple([value.type for value in operands]), tuple([value.type for value in results]))
