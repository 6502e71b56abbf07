"""The products of one pass of a weighted layer, summed in each lane. Words are [simd, pe]."""

from typing import NamedTuple

import numpy as np

from graphrewrite.core.types import Array
from graphrewrite.generators.dataflow.layers.arithmetic import MatrixVector, WithWeights
from graphrewrite.generators.dataflow.layers.base import Element, Folding
from graphrewrite.generators.dataflow.resources import WIDEST_LUT_FACTOR, Resources
from graphrewrite.generators.verilog.arithmetic import multiply, tree
from graphrewrite.generators.verilog.circuit import Circuit, Signal, Strobe, signed, unsigned
from graphrewrite.generators.verilog.compressors import counted
from graphrewrite.generators.verilog.shift_add import constant_products
from graphrewrite.matchers.analysis.ranges import Range

_PAIRED_PRODUCT = Range(-(2**15), 2**15 - 1)


class Products(NamedTuple):
    circuit: Circuit
    layer: WithWeights
    folding: Folding
    each: Strobe

    @property
    def _lanes(self) -> int:
        return self.layer.mac_lanes(self.folding)

    @property
    def _passes(self) -> int:
        return self.layer.weights.size // self._lanes

    @property
    def _shares_inputs(self) -> bool:
        return isinstance(self.layer, MatrixVector)

    def _words(self) -> Array:
        words = self.layer.words(self.folding)
        return words.reshape(-1, *self.folding).swapaxes(1, 2).reshape(words.shape) if self._shares_inputs else words

    def _spread(self, x: Signal, copies: int) -> Signal:
        if copies == 1 or not self._shares_inputs:
            return x
        y = self.circuit.signal("spread", x.element, x.lanes * copies, x.time)
        self.circuit.add("spread", {"LANES": x.lanes, "BITS": x.bits, "COPIES": copies}, x=x, y=y)
        return y

    def summed(self, x: Signal) -> tuple[Signal, int]:
        """The sums, and by how much each product makes them too great."""
        circuit, layer, (pe, simd) = self.circuit, self.layer, self.folding
        if self._passes == 1 and not layer.counts_matches:
            circuit.heading("Constant weights, as shifts and additions")
            matrix = (
                layer.weights if self._shares_inputs else (layer.weights[:, :, None] * np.eye(pe, dtype=int)[:, None])
            )
            return constant_products(circuit, x, matrix.reshape(pe, -1), layer.raw), 0
        if min(x.bits, layer.weight.bits) <= WIDEST_LUT_FACTOR:
            circuit.heading("Products, as a compressor tree")
            return self._in_luts(x)
        x, weight = circuit.signed(x), signed(layer.weight.range)
        limits = x.element.range.times(weight.range)
        second = signed(weight.range.including(weight.range.low - 1))
        fits = limits.within(_PAIRED_PRODUCT) and second.bits + 16 <= circuit.family.dsp_bits[0]
        if fits and self._shares_inputs and pe % 2 == 0:
            circuit.heading("Products, two in each DSP")
            products = self._in_pairs(x, weight, second)
        else:
            circuit.heading("Products")
            weights = circuit.constants("weights", weight, (self._passes, self._lanes), self._words, self.each, x.time)
            products = multiply(circuit, self._spread(x, pe), weights, limits)
        return tree(circuit, "Add", products, simd, limits.times(Range(1, simd))), 0

    def _in_luts(self, x: Signal) -> tuple[Signal, int]:
        circuit, weight, lanes = self.circuit, self.layer.weight, self._lanes

        def planes() -> Array:
            words = self._words()
            return (
                (words > 0).astype(np.int8)
                if weight.bipolar
                else np.hstack([words >> n & 1 for n in range(weight.bits)])
            )

        w = circuit.constants("weights", unsigned(1), (self._passes, lanes * weight.bits), planes, self.each, x.time)
        bits = x._replace(element=unsigned(1), lanes=x.width)
        if x.bits > 1:
            bits = circuit.signal("planes", bits.element, x.width, x.time)
            circuit.add("transpose", {"ROWS": x.lanes, "COLUMNS": x.bits}, x=x, y=bits)
        factors = (("x", self._spread(bits, self.folding.pe)), ("w", w))
        slices = {
            f"{name}{n}": f"{plane.text}[{n * lanes}+:{lanes}]"
            for name, plane in factors
            for n in range(plane.lanes // lanes)
        }
        return counted(circuit, slices, x, weight, *self.folding, constant=self._passes == 1)

    def _in_pairs(self, x: Signal, first: Element, second: Element) -> Signal:
        circuit, pairs = self.circuit, self._lanes // 2

        def stored() -> Array:
            words = self._words()
            low, high = words[:, ::2], words[:, 1::2]
            return np.asarray((high - (low < 0)) << first.bits | low & (2**first.bits - 1))

        both = unsigned(first.bits + second.bits)
        weights = circuit.constants("weights", both, (self._passes, pairs), stored, self.each, x.time)
        factors = self._spread(x, self.folding.pe // 2)
        y = circuit.signal("products", Element(_PAIRED_PRODUCT), self._lanes, x.time + 3)
        widths = {"X_BITS": x.bits, "FIRST_BITS": first.bits, "SECOND_BITS": second.bits}
        circuit.add("multiply_pairs", {"LANES": pairs, **widths}, x=factors, weights=weights, y=y)
        circuit.spend(blocks=Resources(dsps=pairs))
        return y
