"""The inside of one layer's module: instances of the library's modules, with when each value is there and its cost."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
from attrs import define

from graphrewrite.core.types import Array
from graphrewrite.generators.dataflow.layers.base import Element
from graphrewrite.generators.dataflow.resources import Family, Resources
from graphrewrite.generators.verilog import costs
from graphrewrite.matchers.analysis.ranges import Range

READ_CYCLES = 2
"""A FIFO or a memory gives a word so many cycles after it is asked."""
_CLOCKLESS = {"convert", "spread", "transpose"}
_RESETTING = {"counter", "phase", "regroup", "repeat", "window", "accumulate", "combine", "labels"}


Parameters: TypeAlias = Mapping[str, int | str]


class Signal(NamedTuple):
    text: str
    element: Element
    lanes: int
    time: int
    """The cycles since its pass."""

    @property
    def bits(self) -> int:
        """The bits of one lane."""
        return self.element.bits

    @property
    def width(self) -> int:
        return self.bits * self.lanes


@define
class Strobe:
    """It is high for one cycle for each word, `origin` cycles after the word's pass."""

    name: str
    origin: int = 0
    length: int = 0

    def at(self, time: int) -> str:
        self.length = max(self.length, time - self.origin)
        return f"{self.name}_ago[{time - self.origin}]" if time > self.origin else self.name


class Heading(NamedTuple):
    text: str
    kind: str = "heading"


class Wire(NamedTuple):
    name: str
    bits: int | None
    """None for a flag."""
    kind: str = "wire"


class Assignment(NamedTuple):
    target: str
    expression: str
    registered: bool
    kind: str = "assignment"


class Instance(NamedTuple):
    module: str
    name: str
    parameters: Parameters
    ports: Mapping[str, str]
    kept: bool
    """Each of its outputs is one LUT of six inputs. Beside slower logic, Yosys would split these into several."""
    kind: str = "instance"


def signed(limits: Range) -> Element:
    """Arithmetic is on signed lanes, with at least one bit beside the sign."""
    return Element(limits.including(-2))


def unsigned(bits: int) -> Element:
    return Element(Range(0, 2**bits - 1))


def number(value: int, bits: int) -> str:
    return f"{'-' * (value < 0)}{bits}'d{abs(value) % 2**bits}"


def _hexadecimal(words: Array, bits: int) -> list[str]:
    """Each row of lanes as one number, the first lane in the lowest bits."""
    shifts = np.minimum(np.arange(bits), 63)
    planes = np.stack([(words >> shift & 1).astype(np.uint8) for shift in shifts], -1).reshape(len(words), -1)
    digits = -(-planes.shape[1] // 4)
    return [row.tobytes().hex()[-digits:] for row in np.packbits(planes, 1, bitorder="little")[:, ::-1]]


class Circuit:
    """Without a `prefix` for its files, it only prices the layer, and spends no time on the contents of memories."""

    def __init__(self, family: Family, prefix: str | None = None) -> None:
        self.family, self.prefix = family, prefix
        self.items: list[Heading | Wire | Assignment | Instance] = []
        self.strobes: list[Strobe] = []
        self.files: dict[str, str] = {}
        self.latency = 0
        self._luts, self._blocks = 0.0, Resources()
        self._names: Counter[str] = Counter()

    @property
    def cost(self) -> Resources:
        lines = sum(costs.registers(self.family, strobe.length) for strobe in self.strobes)
        return self._blocks + Resources(luts=round(self._luts + lines))

    def spend(self, logic: float = 0, adders: float = 0, registers: float = 0, blocks: Resources | None = None) -> None:
        """`logic` counts functions of six inputs, `adders` bits on a carry chain, and `registers` bare flip-flops."""
        self._luts += costs.logic(self.family, logic) + adders + costs.registers(self.family, registers)
        if blocks:
            self._blocks += blocks

    def heading(self, text: str) -> None:
        self.items.append(Heading(text))

    def _unique(self, name: str) -> str:
        self._names[name] += 1
        return name if self._names[name] == 1 else f"{name}_{self._names[name]}"

    def wire(self, name: str, bits: int | None = None, expression: str = "") -> str:
        self.items.append(Wire(name := self._unique(name), bits))
        if expression:
            self.assign(name, expression)
        return name

    def assign(self, target: str, expression: str, registered: bool = False) -> None:
        self.items.append(Assignment(target, expression, registered))

    def signal(self, name: str, element: Element, lanes: int, time: int) -> Signal:
        return Signal(self.wire(name, element.bits * lanes), element, lanes, time)

    def strobe(self, name: str, origin: int = 0) -> Strobe:
        """Follows a flag that exists already."""
        self.strobes.append(Strobe(name, origin))
        return self.strobes[-1]

    def add(self, module: str, parameters: Parameters, kept: bool = False, /, **ports: Signal | str) -> None:
        shared = ["clk"] * (module not in _CLOCKLESS) + ["rst"] * (module in _RESETTING)
        wires = {port: wire if isinstance(wire, str) else wire.text for port, wire in ports.items()}
        name = self._unique(f"u_{module}")
        kept = kept and self.family.lut_inputs == 6
        self.items.append(Instance(f"stream_{module}", name, parameters, {port: port for port in shared} | wires, kept))

    def converted(self, x: Signal, element: Element, shift: int = 0) -> Signal:
        """The same numbers, times a power of two, in lanes of another type."""
        if (x.bits, x.element.bipolar, shift) == (element.bits, element.bipolar, 0):
            return x._replace(element=element)
        y = self.signal("converted", element, x.lanes, x.time)
        kinds = {"X_SIGNED": x.element.signed, "X_BIPOLAR": x.element.bipolar, "Y_BIPOLAR": element.bipolar}
        chosen = {name: int(setting) for name, setting in (kinds | {"SHIFT": shift}).items() if setting}
        self.add("convert", {"LANES": x.lanes, "X_BITS": x.bits, "Y_BITS": y.bits, **chosen}, x=x, y=y)
        return y

    def signed(self, x: Signal) -> Signal:
        return self.converted(x, signed(x.element.range))

    def at(self, x: Signal, time: int) -> Signal:
        if time == x.time:
            return x
        y = self.signal("delayed", x.element, x.lanes, time)
        self.add("delay", {"BITS": x.width, "CYCLES": time - x.time}, x=x, y=y)
        self.spend(blocks=costs.delay(self.family, x.width, time - x.time))
        return y

    def counter(self, name: str, count: int, step: str, *wanted: str) -> list[str]:
        """Gives the wanted ones of its `value`, `first` and `last`."""
        bits = max((count - 1).bit_length(), 1)
        wires = {port: self.wire(f"{name}_{port}", bits if port == "value" else None) for port in wanted}
        self.add("counter", {"COUNT": count}, step=step, **(dict.fromkeys(("value", "first", "last"), "") | wires))
        self.spend(blocks=costs.counter(self.family, count))
        return list(wires.values())

    def file(self, name: str, bits: int, words: Callable[[], Array]) -> str:
        """Writes the contents of a memory, which are [word, lane], and gives the file's name as a string."""
        if self.prefix is None:
            return ""
        path = f"{self.prefix}_{name}{len(self.files)}.mem"
        self.files[path] = "\n".join(_hexadecimal(words(), bits)) + "\n"
        return f'"{path}"'

    def rom(self, file: str, words: int, bits: int, address: str, data: str) -> None:
        cost = costs.rom(self.family, words, bits)
        kept = words > 32 and not cost.brams
        style = {"STYLE": '"logic"'} if costs.shuns_blocks(self.family, words) else {}
        self.add("rom", {"WORDS": words, "BITS": bits, "FILE": file, **style}, kept, address=address, data=data)
        self.spend(blocks=cost)

    def constants(
        self, name: str, element: Element, shape: tuple[int, int], words: Callable[[], Array], each: Strobe, time: int
    ) -> Signal:
        """The next of some words at each strobe, round and round. `shape` counts the words and their lanes."""
        count, lanes = shape
        y = self.signal(name, element, lanes, time)
        if count > 1:
            (address,) = self.counter(name, count, each.at(time - READ_CYCLES), "value")
            self.rom(self.file(name, y.bits, words), count, y.width, address, y.text)
        elif self.prefix is not None:
            row = words()
            if (row == row[0, 0]).all():
                self.assign(y.text, f"{{{lanes}{{{number(int(row[0, 0]), y.bits)}}}}}")
            else:
                self.assign(y.text, f"{y.width}'h{_hexadecimal(row, y.bits)[0]}")
        return y
