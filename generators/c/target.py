"""The targets for single processors: lower, schedule, place, emit."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, ClassVar, Protocol

from attrs import evolve

from graphrewrite.core.builder import random_inputs
from graphrewrite.core.errors import ModelError, RequestError
from graphrewrite.core.executor import conform
from graphrewrite.core.footprint import HAS_CODEBOOKS, Footprint
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.node import Parameters
from graphrewrite.core.target import Build, CompileOptions, Needs, Target
from graphrewrite.core.types import Array
from graphrewrite.generators.c.budgets import fastest_that_fits, first_in_ram, footprint_of, measured, within_budgets
from graphrewrite.generators.c.cpu import Cpu
from graphrewrite.generators.c.emit.firmware import firmware_files
from graphrewrite.generators.c.emit.model import emit_model
from graphrewrite.generators.c.interface import Interface
from graphrewrite.generators.c.lowering import Selection, lower, needs_of
from graphrewrite.generators.c.plan.planner import Budget, make_plan
from graphrewrite.generators.c.plan.program import Program
from graphrewrite.generators.c.plan.schedule import Plan, RamError
from graphrewrite.generators.c.plan.shrinking import coded_forms, with_small_code
from graphrewrite.generators.c.plan.terminals import with_terminals
from graphrewrite.generators.c.report import plan_report
from graphrewrite.generators.c.running.cycles import Cycles
from graphrewrite.generators.c.running.harness import Compiled, Settings, execute, workshop

_TIMED_RUNS = 5


class Results(Protocol):
    @property
    def outputs(self) -> list[list[Array]]: ...

    @property
    def statuses(self) -> list[int]: ...


class ProcessorTarget(Target):
    tiled: ClassVar[bool] = False

    def __init__(
        self, name: str, cpu: Cpu | str, ram: Budget = None, flash: int | None = None, external_weights: bool = False
    ) -> None:
        """`cpu` may name a module that binds `CPU`, imported on first use. `ram` and `flash` are default budgets."""
        self.name, self._cpu, self._ram, self._flash = name, cpu, ram, flash
        self._external_weights = external_weights

    @functools.cached_property
    def cpu(self) -> Cpu:
        cpu: Cpu = importlib.import_module(self._cpu).CPU if isinstance(self._cpu, str) else self._cpu
        return cpu

    @functools.cached_property
    def description(self) -> str:  # type: ignore[override]
        return self.cpu.description

    @functools.cached_property
    def needs(self) -> Needs:  # type: ignore[override]
        return needs_of(self.cpu, self.tiled)

    def refusals(self, graph: NNGraph) -> list[tuple[Parameters, str]]:
        return self.select(graph).refusals

    def select(self, graph: NNGraph) -> Selection:
        """The kernels that take the layers, before any budget has a say."""
        return Selection(lower(graph, CompileOptions(), self.cpu, self.tiled), self.cpu, self.tiled)

    def compile(self, graph: NNGraph, options: CompileOptions) -> Build:
        compiled = self.generate(graph, options)
        return Build(compiled.files, compiled.report)

    def generate(self, graph: NNGraph, options: CompileOptions) -> Compiled:
        if any((options.cycles, options.fps, options.part, options.folding, options.port_bits, options.synth)):
            flags = "--cycles, --fps, --part, --fold, --port-bits and --synth"
            raise RequestError(f"{flags} are for hls and verilog, not for {self.name}")
        interface = Interface.of(graph, options)
        lowered = lower(graph, options, self.cpu, self.tiled)
        program = Selection(lowered, self.cpu, self.tiled).program()
        if flash := self.flash_budget(options):
            build = functools.partial(self._linked, interface, options)
            compiled = fastest_that_fits(program, build, flash, options.least_ram)
        elif graph.metadata.get(HAS_CODEBOOKS):
            forms = coded_forms(program, options.least_ram)
            compiled = first_in_ram(forms, lambda form: self.realize(form, interface, options))
        else:
            compiled = self.realize(program, interface, options)
        extras = firmware_files(compiled.interface, self.cpu, lowered)
        return evolve(compiled, files={**compiled.files, **extras}, report={"target": self.name, **compiled.report})

    def flash_budget(self, options: CompileOptions) -> int | None:
        return options.max_flash or self._flash

    def footprint(self, graph: NNGraph, options: CompileOptions) -> Footprint:
        program = Selection(lower(graph, options, self.cpu, self.tiled), self.cpu, self.tiled).program()
        small = with_small_code(program)
        # Codebooks that the quantizer has paid for with noise must be used. Those that are there by chance need not.
        uncoded = () if graph.metadata.get(HAS_CODEBOOKS) else (small, program)
        # A budget that nothing meets has nothing to spend on speed.
        build = functools.partial(self._linked, Interface.of(graph, options), evolve(options, max_flash=1))
        compiled = first_in_ram(chain(coded_forms(small, options.least_ram), uncoded), build)
        return footprint_of(compiled, self.flash_budget(options) or 0)

    def _linked(self, interface: Interface, options: CompileOptions, program: Program) -> Compiled:
        compiled = self.realize(program, interface, options)
        return compiled if "flash_bytes" in compiled.report else self.measured(compiled)

    def measured(self, compiled: Compiled) -> Compiled:
        """With `flash_bytes` in its report."""
        return measured(compiled)

    def realize(self, program: Program, interface: Interface, options: CompileOptions) -> Compiled:
        """Plans the program and writes it out."""
        if options.l1 is not None or options.cores is not None:
            raise RequestError(f"--l1 and --cores are for a cluster, and {self.name} is a single processor")
        program, interface = with_terminals(evolve(program, external_weights=self._external_weights), interface)
        ram, copy_cost = self.budget(options), self.cpu.copy_cost
        write = functools.partial(self._write, interface)

        def within(budget: Budget) -> Compiled:
            plan = make_plan(program, budget, options.keep_inputs, copy_cost)
            return within_budgets(plan, write, budget, self.flash_budget(options), copy_cost)

        try:
            return within(ram)
        except RamError as error:
            if not isinstance(ram, int):
                raise
            # A faster kernel may take less scratch, so the least is known only once the kernels are final.
            if (least := within("min")).report["arena_bytes"] > ram:
                raise RamError(ram, least.report["arena_bytes"], error.culprit) from None
            return least

    def _write(self, interface: Interface, plan: Plan) -> Compiled:
        fetches = any(task.staging for task in plan.schedule.tasks)
        interface = evolve(interface, further_bytes=plan.further_bytes, external_weights=fetches)
        emitted = emit_model(plan, interface, self.cpu)
        report = plan_report(plan, emitted.constant_bytes) | (
            {"external_bytes": emitted.external_bytes} if fetches else {}
        )
        return Compiled(emitted.files, report, interface, self.cpu.platform, emitted.arrays)

    def budget(self, options: CompileOptions) -> Budget:
        ram = "min" if options.least_ram else self._ram if options.ram is None else options.ram
        return ram if isinstance(ram, int | str | None) else tuple(ram) if len(ram) > 1 else ram[0]

    def run(
        self, graph: NNGraph, options: CompileOptions, samples: Sequence[Sequence[Array]], stream: bool = False
    ) -> list[list[Array]]:
        conformed = [conform(graph.inputs, sample) for sample in samples]
        compiled = self.generate(graph, options)
        outcome = self.execute(compiled, conformed, stream)
        for number, status in enumerate(outcome.statuses):
            if status:
                layer = compiled.report["layers"][status - 1]["name"]
                raise ModelError(f"sample {number}: layer {layer!r}: an index is outside its axis")
        return outcome.outputs

    def execute(self, compiled: Compiled, samples: Sequence[Sequence[Array]], stream: bool = False) -> Results:
        return execute(compiled, samples, stream)

    def profile(self, graph: NNGraph, options: CompileOptions) -> Mapping[str, Any]:
        compiled, board = self.generate(graph, options), self.cpu.platform.board
        samples = [random_inputs(graph)] * (1 if board else _TIMED_RUNS)
        with workshop(compiled, Settings()) as shop:
            total = shop.run(samples)
            layer_times = shop.timing_layers().run(samples).layer_times
            notes, cycles = list(compiled.report["notes"]), None
            try:
                cycles = shop.layer_cycles(self.cpu.flash)
            except RequestError as error:
                notes.append(f"Cycles are not modelled, which takes a C compiler and a QEMU with plugins: {error}")

        def timing(time: int, macs: int) -> dict[str, float]:
            if board is None:
                return {"microseconds": round(time / 1000, 1)}
            return {"instructions": time} | ({"instructions_per_mac": round(time / macs, 3)} if macs else {})

        # The board's counter wraps within a long run, but not within a layer.
        time = total.time if 2 * total.time > sum(layer_times) or sum(layer_times) < 2**29 else sum(layer_times)
        report = compiled.report
        layers = [row | timing(spent, row["macs"]) for row, spent in zip(report["layers"], layer_times, strict=True)]
        sizes = {"stack_bytes": total.stack_bytes, "flash_bytes": total.flash_bytes} if board else {}
        if cycles:
            rows = [self._cycle_counts(cycles.get(number, Cycles(0, 0))) for number in range(len(layers))]
            layers = [layer | row for layer, row in zip(layers, rows, strict=True)]
            sizes |= self._cycle_counts(Cycles(*map(sum, zip(*cycles.values(), strict=True))))
        return {**report, **timing(time, report["macs"]), **sizes, "layers": layers, "notes": notes}

    def _cycle_counts(self, cycles: Cycles) -> dict[str, int]:
        stalls = {"flash_stalls": cycles.stalls} if self.cpu.flash.wait_states else {}
        return {"modelled_cycles": sum(cycles), **stalls}
