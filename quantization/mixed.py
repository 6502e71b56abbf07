"""Mixed precision: finds the layers that need more bits, or that can take fewer."""

import contextlib
import itertools
import math
from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from typing import TypeAlias

import numpy as np

from graphrewrite.core.errors import FlashError, RequestError
from graphrewrite.core.footprint import Footprint
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.node import Parameters
from graphrewrite.core.progress import track
from graphrewrite.ops.recurrent import Recurrent
from graphrewrite.quantization.calibration import Calibration
from graphrewrite.quantization.convert import Plan, convert
from graphrewrite.quantization.error import Judge, OutputError
from graphrewrite.quantization.narrowing import Narrowing
from graphrewrite.quantization.observe import Sample
from graphrewrite.quantization.schemes import FLOAT, LAYER_SCHEMES, SCHEMES, Scheme

RUINED_DB, ENOUGH_DB = 24.0, 30.0
"""An int8 model with an output below the first figure gets 16-bit layers, until it has the second."""
SPARED_DB = 1.5
"""So small a gain is not worth the time that 16 bits take."""
PROBES = 8
"""The number of samples on which each layer's own effect is measured. Those with the largest errors are taken."""
MOST_TRIALS = 48
"""Each trial runs the whole model. More layers than this are tried in runs of neighbours, to keep the search linear."""
MOST_MEASUREMENTS, UNUSED_SHARE = 5, 0.005
"""Once a plan fits the flash, a better one is sought until so many are measured, or so little of the budget is left."""

FlashLimit: TypeAlias = int | Callable[[NNGraph], Footprint]
"""The bytes that the constants may take, or a function that builds a graph for a target and measures it."""


class Search:
    """Moves layers from scheme to scheme, in the order of their effect on the outputs, as far as a goal needs."""

    def __init__(
        self, calibration: Calibration, judge: Judge, sets: Sequence[Sequence[Sample]], interface: Scheme
    ) -> None:
        """An SQNR must be reached on each of the sets of samples."""
        self._calibration, self._judge, self._sets, self._interface = calibration, judge, sets, interface
        self._reference = calibration.graph

    def meet(self, plan: Plan, free: Collection[Parameters], min_sqnr: float | None, limit: FlashLimit | None) -> Plan:
        """The plan, changed at some of the free layers so that it meets both goals. Raises if none is found."""
        narrowed = plan if limit is None else self._narrowed(plan, free, limit)
        if min_sqnr is None:
            return narrowed
        unchanged = [node for node in free if narrowed[node] is plan[node]]
        free, short_of_flash = unchanged, len(unchanged) < len(free)
        if (widened := self._widened(narrowed, free, min_sqnr, short_of_flash)) is narrowed:
            return narrowed
        if limit is not None and (used := self._footprint(widened, limit)).excess > 0:
            with contextlib.suppress(RequestError):
                if self._sqnr(narrowed := self._narrowed(widened, free, limit)) >= min_sqnr:
                    return narrowed
            raise RequestError(f"{min_sqnr:g} dB takes {used.total} bytes of flash, which is more than {used.budget}")
        return widened

    def rescued(self, plan: Plan, free: Collection[Parameters], ends: Collection[Parameters]) -> Plan:
        """The plan with 16 bits for the fewest free layers that bring the outputs near to what all of them would.

        Callers rely on the types of the `ends`, so they are candidates only if wider layers leave the model ruined.
        """
        # Recurrent layers have 16 bits either way, and run far faster as floats.
        quick = {node: FLOAT if isinstance(node, Recurrent) else scheme for node, scheme in plan.items()}
        layer_moves, end_moves = (
            {node: SCHEMES["int16x8"] for node in nodes if quick[node] is SCHEMES["int8"]} for nodes in (free, ends)
        )
        moves, best = layer_moves, self._sqnr({**quick, **layer_moves})
        everything = layer_moves | end_moves
        if end_moves and best < RUINED_DB and (most := self._sqnr({**quick, **everything})) > best + 2 * SPARED_DB:
            moves, best = everything, most
        goal = min(best - SPARED_DB, ENOUGH_DB)
        if self._sqnr(quick) >= goal - SPARED_DB:
            return plan
        chosen = self._fewest_for(quick, moves, goal)
        return {**plan, **{node: chosen[node] for node in moves}}

    def _fewest_for(self, plan: Plan, moves: Plan, min_sqnr: float) -> Plan:
        noises = self._noises(plan, {node: plan[node] for node in moves})
        ranked = sorted(moves.items(), key=lambda move: -noises[move[0]])
        return _shortest(plan, ranked, lambda tried: self._sqnr(tried) >= min_sqnr)

    def _widened(self, plan: Plan, free: Collection[Parameters], min_sqnr: float, short_of_flash: bool) -> Plan:
        while (worst := self._worst(plan)).sqnr_db < min_sqnr:
            movable = [node for node in free if plan[node].wider]
            if not movable:
                advice = "; integer inputs and outputs limit it, so try --io float" * bool(
                    self._interface.activation_bits
                )
                advice = ", with the bits that fit the flash" if short_of_flash else advice
                most = f"the most is {worst.sqnr_db:.1f} dB for {worst.place}"
                raise RequestError(f"an SQNR of {min_sqnr:g} dB is out of reach: {most}{advice}")
            narrowest = min(_bits(plan[node]) for node in movable)
            moves = {node: LAYER_SCHEMES[plan[node].wider or ""] for node in movable if _bits(plan[node]) == narrowest}
            if self._sqnr({**plan, **moves}) >= min_sqnr:
                return self._fewest_for(plan, moves, min_sqnr)
            plan = {**plan, **moves}
        return plan

    def _narrowed(self, plan: Plan, free: Collection[Parameters], limit: FlashLimit) -> Plan:
        if (whole := self._footprint(plan, limit)).excess <= 0:
            return plan

        def weigh(layers: Plan) -> dict[Parameters, float]:
            # Bits follow from the sizes of the noises, not just their order, so fewer layers get more samples.
            return self._noises({**plan, **layers}, layers, PROBES * max(MOST_TRIALS // len(layers), 1))

        plain, coded = (Narrowing(self._reference, plan, free, codebooks, weigh) for codebooks in (False, True))
        if isinstance(limit, int):
            # Other runtimes store 4-bit weights as such, but a codebook's as bytes.
            return self._least_narrowed(plain if plain.most >= whole.excess else coded, whole, limit)
        try:
            return self._least_narrowed(coded, whole, limit)
        except FlashError:
            raise
        except RequestError as error:
            # Decoding takes RAM, which may be short too.
            try:
                return self._least_narrowed(plain, whole, limit)
            except FlashError as least:
                raise RequestError(f"{FlashError(least.footprint)}, and with codebooks {error}") from error

    def _least_narrowed(self, narrowing: Narrowing, whole: Footprint, limit: FlashLimit) -> Plan:
        """Code changes with the weights, so each plan is measured, and the next saves what that one was off by."""
        best, least_saved, most_failed, margin, wanted = None, narrowing.most + 1, 0, 0, whole.excess
        for attempt in itertools.count(1):
            tried, saved = narrowing.saving(max(wanted, most_failed + 1))
            if best is not None and (saved >= least_saved or attempt > MOST_MEASUREMENTS):
                break
            used = self._footprint(tried, limit)
            if used.excess <= 0:
                best, least_saved = tried, saved
                if -used.excess <= UNUSED_SHARE * used.budget:
                    break
            elif saved == narrowing.most:
                # Decoders may take more than they save, as they do for weights in external flash.
                raise _too_large(min(used, whole), limit)
            else:
                most_failed = saved
            wanted = saved + used.excess + margin
            margin = 2 * margin + int(UNUSED_SHARE / 8 * used.budget) if best is None else 0
        assert best is not None
        return best

    def _noises(self, noisy: Plan, layers: Plan, samples: int = PROBES) -> dict[Parameters, float]:
        """The relative noise at the outputs with only one layer quantized. Layers tried together share theirs."""
        probes, listed = self._probes(noisy, samples), list(layers.items())
        length = math.ceil(len(listed) / MOST_TRIALS)
        runs = [dict(listed[first : first + length]) for first in range(0, len(listed), length)]
        noises: dict[Parameters, float] = {}
        for run in track(runs, "weighing layers", len(runs)):
            graph = convert(self._calibration, run, FLOAT).graph
            noises |= dict.fromkeys(run, 10 ** (-self._judge.worst(graph, probes).sqnr_db / 10) / len(run))
        return noises

    def _probes(self, plan: Plan, count: int) -> list[Sample]:
        if self._reference.states:
            return [self._sets[0][index] for index in range(min(len(self._sets[0]), 4 * count))]
        graph, places = self._graph(plan), [(each, index) for each in self._sets for index in range(len(each))]
        samples = (each[index] for each, index in track(places, "measuring", len(places)))
        signals, noises = np.stack(list(self._judge.powers(graph, samples)), 1)
        # Each part's noise counts in relation to its own signal, or boxes would outweigh scores.
        shares = (noises / np.where(signals.any(0), signals.sum(0), np.inf)).sum(1)
        return [each[index] for each, index in (places[place] for place in np.argsort(-shares)[:count])]

    def _graph(self, plan: Plan) -> NNGraph:
        return convert(self._calibration, plan, self._interface).graph

    def _footprint(self, plan: Plan, limit: FlashLimit) -> Footprint:
        converted = convert(self._calibration, plan, self._interface)
        if isinstance(limit, int):
            return Footprint(converted.weights_bytes, converted.weights_bytes, limit)
        return limit(converted.graph)

    def _worst(self, plan: Plan) -> OutputError:
        graph = self._graph(plan)
        errors = [self._judge.worst(graph, track(each, "measuring", len(each))) for each in self._sets]
        return min(errors, key=lambda error: error.sqnr_db)

    def _sqnr(self, plan: Plan) -> float:
        return self._worst(plan).sqnr_db


def _bits(scheme: Scheme) -> int:
    return scheme.weight_bits + (scheme.activation_bits or FLOAT.weight_bits)


def _too_large(used: Footprint, limit: FlashLimit) -> RequestError:
    if isinstance(limit, int):
        return RequestError(f"the weights need at least {used.total} bytes of flash, which is more than {limit}")
    return FlashError(used, "even with the fewest bits for its weights, ")


def _shortest(plan: Plan, moves: Sequence[tuple[Parameters, Scheme]], suffices: Callable[[Plan], bool]) -> Plan:
    """The plan after the fewest of the first moves that suffice, given that all of them do."""
    count = bisect_left(range(len(moves)), True, lo=1, key=lambda count: suffices({**plan, **dict(moves[:count])}))
    return {**plan, **dict(moves[:count])}
