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
from graphrewrite.generators.c.kernel import SCRATCH, TILE, WEIGHTS, Argument, Kernel, Layer, Tuning
from graphrewrite.generators.c.plan.memory import round_up
from graphrewrite.generators.c.source import c_type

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
    return _after_copy(layer, nest)


def _packed(layer: Layer[Any], nest: Kernel) -> np.ndarray:
    return nest.weights(range(layer.inputs[0].shape[-1])) if nest.weights else np.zeros(0)


def _after_copy(layer: Layer[Any], nest: Kernel) -> Kernel:
    packed, copy_at = _packed(layer, nest), round_up(nest.scratch, layer.cpu.alignment)

    def parameter(number: int, argument: Argument) -> tuple[str, str]:
        """Its declaration, and what is passed on."""
        if isinstance(argument, Value | np.ndarray):
            dtype = argument.dtype.numpy if isinstance(argument, Value) else argument.dtype
            name = "out" if argument is layer.outputs[0] else f"operand{number}"
            return f"{'' if name == 'out' else 'const '}{c_type(dtype)} *{name}", name
        slots = {TILE: ("const tile_t *tile", "tile"), WEIGHTS: (f"const {c_type(packed.dtype)} *weights", "copy")}
        return slots.get(argument, ("", "scratch" if argument is SCRATCH else str(argument)))  # type: ignore[arg-type]

    parameters = [parameter(*each) for each in enumerate(nest.arguments)]
    function = _SOURCES.define(
        "weights_in_ram.c.j2",
        f"{stem_of(nest.function)}_from_ram",
        [nest.function, runtime("slide")],
        nest=nest.function,
        parameters=parameters,
        word=c_type(packed.dtype),
        copy_at=copy_at,
        size=packed.nbytes,
    )
    return evolve(
        nest,
        function=function,
        arguments=[*(each for each, (kept, _) in zip(nest.arguments, parameters, strict=True) if kept), SCRATCH],
        scratch=copy_at + packed.nbytes,
        cost=(nest.cost or 0) + packed.nbytes * (layer.cpu.copy_cost + layer.cpu.flash.streaming) + nest.call_cost,
    )
