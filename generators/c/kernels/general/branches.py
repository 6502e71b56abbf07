"""An If on data is an `if` in C, so only the branch that is taken costs time."""

from typing import cast

from graphrewrite.core.matcher import require
from graphrewrite.core.nesting import Body
from graphrewrite.generators.c.cpu import Cpu
from graphrewrite.generators.c.kernel import SCRATCH, Kernel, Layer, kernel
from graphrewrite.generators.c.kernels.general.rolled_loops import BodyCalls
from graphrewrite.generators.c.kernels.general.routine import SOURCES, Offer, routine
from graphrewrite.generators.c.lowering import Selection
from graphrewrite.generators.c.plan.memory import round_up
from graphrewrite.generators.c.plan.program import Call, Port, Program, Tensor
from graphrewrite.generators.c.source import Definition
from graphrewrite.ops.control import IfParameters


@kernel(IfParameters)
def branch(layer: Layer[IfParameters]) -> Kernel:
    """The branches' inner tensors share the layer's scratch."""
    offered: dict[str, Offer] = {f"x{port}": x for port, x in enumerate(layer.inputs)}
    offered |= {f"y{port}": y for port, y in enumerate(layer.outputs)}
    branches = [_Branch(_program(body, layer), offered) for body in (layer.op.then_body, layer.op.else_body)]
    calls = [call for each in branches for call in each.program.calls]
    can_fail = any(call.kernel.can_fail for call in calls)
    needs: list[Definition] = [need for each in branches for need in each.needs]
    return routine(
        layer,
        SOURCES.render("branch.c.j2", then=branches[0].statements, otherwise=branches[1].statements, can_fail=can_fail),
        offered | {"scratch": SCRATCH},
        needs=needs,
        scratch=max(each.bytes + each.overread for each in branches),
        overread=max(each.overread for each in branches),
        cost=max(sum(call.cost for call in each.program.calls) for each in branches),
        can_fail=can_fail,
    )


def _program(body: Body, layer: Layer[IfParameters]) -> Program:
    selection = Selection(body, cast(Cpu, layer.cpu), tiled=False)
    require(not selection.refusals, "; ".join(f"{node.kind} in a branch: {why}" for node, why in selection.refusals))
    return selection.program()


class _Branch(BodyCalls):
    def __init__(self, program: Program, offered: dict[str, Offer]) -> None:
        super().__init__(program)
        self.program, self.offered = program, offered
        self.places = {tensor: f"x{port}" for port, tensor in enumerate(program.inputs, 1)}
        copies = []
        for port, tensor in enumerate(program.outputs):
            if self.places.setdefault(tensor, f"y{port}") != f"y{port}":
                copies.append(f"memcpy(y{port}, {self.places[tensor]}, {tensor.size});")
        self._place_inner_tensors()
        self.statements = [*map(self._called, program.calls), *copies]

    def _place_inner_tensors(self) -> None:
        """Each goes into the lowest gap between those that are still needed."""
        calls, start = self.program.calls, self.bytes
        last_use = {tensor: time for time, call in enumerate(calls) for tensor in (*call.outputs, *call.inputs)}
        live: dict[Tensor, tuple[int, int]] = {}
        for time, call in enumerate(calls):
            for tensor in (tensor for tensor in call.outputs if tensor not in self.places):
                at, size = start, round_up(tensor.size, self.program.alignment)
                for low, high in sorted(live.values()):
                    at = high if low < at + size else at
                live[tensor], self.bytes = (at, at + size), max(self.bytes, at + size)
                self.places[tensor] = f"(uint8_t *)scratch + {at}"
            live = {tensor: span for tensor, span in live.items() if last_use[tensor] > time}

    def _called(self, call: Call) -> str:
        self.needs.append(call.kernel.function)
        arguments = [self.argument(call, each) for each in call.arguments]
        for index, port in enumerate(call.arguments):
            if call.batches > 1 and isinstance(port, Port) and call.is_streamed(port):
                arguments[index] += f" + image * {port.tensor.count // call.batches}"
        text = f"{call.kernel.function.name}({', '.join(arguments)})"
        return SOURCES.render("branch_call.c.j2", call=text, batches=call.batches, can_fail=call.kernel.can_fail)
