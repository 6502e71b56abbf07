"""Gives each tensor a home, and drops the concatenations, splits and slices that can be subviews."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from graphrewrite.generators.c.plan.memory import Buffer, round_up
from graphrewrite.generators.c.plan.program import Call, Home, Homes, Program, Subview, Tensor
from graphrewrite.generators.c.tiling import Axis


class Subviews:
    """Decides, call by call, which tensors live inside others."""

    def __init__(self, program: Program, calls: Sequence[Call], strided: bool) -> None:
        self._program = program
        self._strided = strided
        self._calls = {call: call for call in calls}
        self._inside: dict[Tensor, Subview] = {}
        self._outputs = {*program.outputs, *(state.new for state in program.states)}
        self._apart = {*(state.old for state in program.states), *program.rings, *program.outside}
        """The tensors that neither hold others nor lie in them."""
        self._producer = {tensor: call for call in calls for tensor in call.outputs}
        self._readers: dict[Tensor, list[Call]] = defaultdict(list)
        for call in calls:
            for tensor in call.reads:
                self._readers[tensor].append(call)

    @property
    def calls(self) -> list[Call]:
        """The calls that remain, in order."""
        return list(self._calls.values())

    def try_to_drop(self, call: Call) -> None:
        parts = {subview.part for subview in call.subviews}
        if not parts or len(parts) < len(call.subviews) or not all(map(self._can_nest, call.subviews)):
            return
        replacements: dict[Call, Call] = {}
        for subview in call.subviews:
            if subview.channels:
                users = self._strided_users(call, subview)
                if users is None:
                    return
                replacements |= users
        before = sum(self._calls[user].cost for user in replacements) + call.cost
        if sum(user.cost for user in replacements.values()) <= before:
            self._calls |= replacements
            self._inside |= {subview.part: subview for subview in call.subviews}
            del self._calls[call]

    def homes(self) -> Homes:
        """A caller's buffer takes no room in the arena."""
        alignment = self._program.alignment
        tensors = [*self._program.inputs, *self._apart, *self._producer]
        homes = {
            tensor: Home(
                Buffer(tensor.name, 0 if tensor in self._program.outside else round_up(tensor.size, alignment))
            )
            for tensor in tensors
            if tensor not in self._inside
        }
        for window, ring in self._program.rings.items():
            homes[window] = Home(homes[ring.store].buffer, cursor=ring.cursor)
        for tensor, subview in self._inside.items():
            root, offset = subview.whole, subview.offset
            while outer := self._inside.get(root):
                root, offset = outer.whole, offset + outer.offset
            homes[tensor] = Home(homes[root].buffer, offset, subview.channels[1] if subview.channels else None)
        return homes

    def _can_nest(self, subview: Subview) -> bool:
        return (
            subview.part in self._producer
            and subview.part not in self._inside
            and subview.whole.data is None
            and self._apart.isdisjoint((subview.part, subview.whole))
            and subview.offset % max(4, subview.part.dtype.itemsize) == 0
        )

    def _strided_users(self, call: Call, subview: Subview) -> dict[Call, Call] | None:
        """The other calls that touch the part, with kernels that take strides, if they all can."""
        part, (channels, stride) = subview.part, subview.channels or (0, 0)
        if not self._strided or part in self._outputs or stride * part.dtype.itemsize % 4:
            return None
        users = {}
        for user in (self._producer[part], *self._readers[part]):
            if user is call:
                continue
            striding = user if _takes_strides(user) else user.variant(tiled=True) if user.windowed else None
            if not (striding and striding.windowed and _takes_strides(striding)) or part in user.inputs[1:]:
                return None
            if (striding.windowed.output if part in user.outputs else striding.windowed.input).channels != channels:
                return None
            users[user] = striding
        return users


def _takes_strides(call: Call) -> bool:
    return call.windowed is not None and Axis.CHANNELS in call.windowed.splits and call.batches == 1
