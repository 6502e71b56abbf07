"""The memory of a streamed model."""

import numpy as np

from graphrewrite.core.errors import check
from graphrewrite.core.node import Value, operator
from graphrewrite.core.types import Array, QRec, TensorType
from graphrewrite.ops.movement import Movement, concat, moved_type, sliced


@operator
class HistoryParameters(Movement):
    """The latest `length` columns of a signal whose first axis is time.

    Operands: the new columns, and the earlier ones. Results: the window, and the earlier columns for the next run.
    Behind a stride, several signals take turns from run to run. The earlier columns of each then wait in line.
    """

    length: int

    def kept(self, new: TensorType) -> int:
        """How many columns of a window are earlier ones."""
        return self.length - new.shape[0]

    def infer(self, new: TensorType, earlier: TensorType) -> tuple[TensorType, TensorType]:
        check(new.rank and earlier.rank and new.size and self.kept(new) > 0, f"{new} doesn't fit into its window")
        whole_turns = earlier.size and not earlier.shape[0] % self.kept(new)
        check(whole_turns and earlier == new.with_shape((earlier.shape[0], *new.shape[1:])), f"{earlier} isn't {new}'s")
        return moved_type(new, (self.length, *new.shape[1:])), earlier

    def evaluate(self, qrec: QRec, new: Array, earlier: Array) -> list[Array]:
        kept = self.kept(qrec.inputs[0])
        window = np.concatenate([earlier[:kept], new])
        return [window, np.concatenate([earlier[kept:], window[-kept:]])]

    def spelled_out(self, new: Value, earlier: Value) -> list[Value]:
        kept = self.kept(new.type)
        if kept == earlier.shape[0]:
            window = concat([earlier, new], 0)
            return [window, sliced(window, slice(-kept, None))]
        window = concat([sliced(earlier, slice(kept)), new], 0)
        return [window, concat([sliced(earlier, slice(kept, None)), sliced(window, slice(-kept, None))], 0)]
