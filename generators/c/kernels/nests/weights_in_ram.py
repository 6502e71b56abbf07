"""Copies a layer's weights to spare RAM, where it would wait for the flash each time that it reads them."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from attrs import evolve

from graphrewrite.core.matcher import Declined, require
from graphrewrite.core.node import Value
from graphrewrite.generators.c.cpu import Cpu
from graphrewrite.generators.c.definitions import Sources, stem_of
from graphrewrite.generators.c.emit.unit import runtime
from graphrewrite.generators.c.kernel import SCRATCH, TILE, WEIGHTS, Argument, Kernel, Layer, Slot, Tuning
from graphrewrite.generators.c.plan.memory import round_up
from graphrewrite.generators.c.source import Struct, c_type

_SOURCES = Sources(__file__)
_Build = Callable[[Layer[Any]], Kernel]


def may_copy_weights(build: _Build) -> _Build:
    """A decorator for a kernel whose cost counts the wait for its `WEIGHTS`, through `Flash.rereading`."""

    @functools.wraps(build)
    def kernel(layer: Layer[Any]) -> Kernel:
        cpu, weights = layer.cpu, layer.inputs[1]
        reread = layer.outputs[0].size > layer.outputs[0].shape[-1]
        whole = not (layer.striped or layer.partial or layer.shared or layer.codebook)
        if not (cpu.flash.wait_states and reread and whole and isinstance(cpu, Cpu)):
            return build(layer)
        if layer.spare_ram > weights.type.nbytes // 2:
            with contextlib.suppress(Declined):
                return _from_ram(build, layer)
        return evolve(build(layer), can_spend=True)

    return kernel


def reading_from_ram(cpu: Tuning) -> Tuning:
    """The processor as it is for weights in RAM, which is as good as a cache that holds everything."""
    if not (isinstance(cpu, Cpu) and cpu.flash.wait_states):
        return cpu
    return cpu.with_flash(evolve(cpu.flash, data_cache=1 << 31))


def _from_ram(build: _Build, layer: Layer[Any]) -> Kernel:
    cpu, unhindered = layer.cpu, evolve(layer, cpu=reading_from_ram(layer.cpu))
    nest = build(unhindered)
    size = _packed(layer, nest).nbytes
    left = layer.spare_ram - size - cpu.alignment
    require(cpu.flash.rereading(size) and left >= 0, "the weights stay in the cache, or don't fit")
    if nest.scratch > left:
        nest = build(evolve(unhindered, spare_ram=left))
    require(nest.scratch <= left, "the weights don't fit")
    return after_copy(layer, nest)


def _packed(layer: Layer[Any], nest: Kernel) -> np.ndarray:
    return nest.weights(range(layer.inputs[0].shape[-1])) if nest.weights else np.zeros(0)


def after_copy(layer: Layer[Any], inner: Kernel) -> Kernel:
    """The kernel that first copies its `WEIGHTS` to scratch, or if it has none, its arrays."""
    packed, end = _packed(layer, inner), inner.scratch
    arguments: list[Argument] = []
    parameters, passed, copies = [], [], []
    for number, argument in enumerate(inner.arguments):
        if argument is SCRATCH or not isinstance(argument, Value | Slot | Struct | np.ndarray):
            passed.append("scratch" if argument is SCRATCH else str(argument))
            continue
        name = argument.name.lower() if isinstance(argument, Slot) else f"operand{number}"
        array = packed if argument is WEIGHTS else argument
        parameters.append(_declared(layer, array) + name)
        if isinstance(array, np.ndarray) and (argument is WEIGHTS or not inner.weights):
            start, size = round_up(end, layer.cpu.alignment), round_up(array.nbytes, 4)
            if size > array.nbytes:
                argument = np.pad(array.ravel(), (0, (size - array.nbytes) // array.itemsize))
            copies.append((name, start, size))
            name, end = f"(const {c_type(array.dtype)} *)((uint8_t *)scratch + {start})", start + size
        arguments.append(argument)
        passed.append(name)
    values: dict[str, Any] = {"inner": inner.function, "parameters": parameters, "passed": passed, "copies": copies}
    stem, needs = f"{stem_of(inner.function)}_from_ram", [inner.function, runtime("slide")]
    copying = sum(size for _, _, size in copies) * (layer.cpu.copy_cost + layer.cpu.flash.streaming)
    return evolve(
        inner,
        function=_SOURCES.define("weights_in_ram.c.j2", stem, needs, **values),
        arguments=[*arguments, SCRATCH],
        scratch=end,
        cost=(inner.cost or 0) + copying + inner.call_cost,
        call_cost=inner.call_cost + copying,
    )


def _declared(layer: Layer[Any], argument: Value | Slot | Struct | np.ndarray) -> str:
    if isinstance(argument, Struct):
        return f"const {argument.type} *"
    if isinstance(argument, Slot):
        return "const tile_t *" if argument is TILE else "int32_t "
    if isinstance(argument, np.ndarray):
        return f"const {c_type(argument.dtype)} *"
    return f"{'' if argument in layer.outputs else 'const '}{c_type(argument.dtype.numpy)} *"
