import itertools
import random

import pytest

from graphrewrite.generators.c.plan.memory import Buffer, Lead, Usage, lifetimes, live_bytes
from graphrewrite.generators.c.plan.placement import place, place_within


def random_moments(seed, steps=30, empties=False):
    """A graph with skip connections, scratch, and outputs that may overlap an input."""
    chance = random.Random(seed)
    made = [Buffer("input", 4 * chance.randint(1, 300))]
    usages, empty = [Usage(writes=(made[0],))], []
    for step in range(steps):
        reads = tuple(dict.fromkeys([made[-1], *chance.sample(made[-4:], chance.randint(0, 1))]))
        made.append(Buffer(f"t{step}", chance.choice([made[-1].size, 4 * chance.randint(1, 300)])))
        scratch = [Buffer("scratch", 4 * chance.randint(1, 20))] * chance.randint(0, 1)
        stride = chance.choice([4, 4, 32])
        growth = -(-max(made[-1].size - reads[0].size, 0) // stride)
        leads = {reads[0]: Lead(stride * (growth + chance.randint(0, 6)), stride)} if chance.random() < 0.7 else {}
        usages.append(Usage(reads, (made[-1], *scratch), leads))
        if empties and chance.random() < 0.3:
            empty.append(Buffer(f"empty{step}", 0))
            usages.append(Usage((made[-1],), (empty[-1],)))
    return lifetimes([*usages, Usage(reads=(made[-1], *empty))])


def assert_sound(moments, placement):
    """Replays the placement on a model of the arena that knows who owns each byte."""
    arena, offsets = [None] * placement.size, {}

    def cells(buffer):
        return [(buffer, index) for index in range(buffer.size)]

    def assert_intact(buffers):
        for buffer in buffers:
            assert arena[offsets[buffer] : offsets[buffer] + buffer.size] == cells(buffer)

    for moment, stop in zip(moments, placement.stops, strict=True):
        for buffer, source, destination in stop.moves:
            arena[destination : destination + buffer.size] = arena[source : source + buffer.size]
            offsets[buffer] = destination
        assert_intact(offsets)
        overwritten = set()
        for buffer, offset in stop.born.items():
            assert 0 <= offset <= placement.size - buffer.size
            for old, lead in moment.leads.items() if buffer is moment.born[0] else ():
                if -old.size < offsets[old] - offset < buffer.size:
                    assert offsets[old] - offset >= lead.bytes
                    assert (offsets[old] - offset) % lead.step == 0
                    overwritten.add(old)
            for old in overwritten if buffer is not moment.born[0] else ():
                assert not -old.size < offsets[old] - offset < buffer.size
            arena[offset : offset + buffer.size] = cells(buffer)
            offsets[buffer] = offset
        assert_intact(set(offsets) - overwritten)
        for buffer in moment.dying:
            del offsets[buffer]


@pytest.mark.parametrize("seed", range(25))
def test_live_buffers_overlap_only_as_planned(seed):
    moments = random_moments(seed)
    bound = max(live_bytes(moments))
    unmoved, free, tight = place(moments, 4, 0), place(moments, 4, 10**9), place_within(moments, 4, bound)
    for placement in (unmoved, free, tight):
        assert_sound(moments, placement)
    assert unmoved.moved_bytes == 0
    assert tight.size == bound <= free.size <= 1.02 * bound


@pytest.mark.parametrize("seed", range(25))
def test_an_empty_buffer_hides_no_buffer_at_its_offset(seed):
    moments = random_moments(seed, empties=True)
    for placement in (
        place(moments, 4, 0),
        place(moments, 4, 10**9),
        place_within(moments, 4, max(live_bytes(moments))),
    ):
        assert_sound(moments, placement)


def test_a_chain_of_overlaps_slides_back_instead_of_growing():
    buffers = [Buffer(str(index), 1000) for index in range(11)]
    steps = [Usage((old,), (new,), {old: Lead(100, 4)}) for old, new in itertools.pairwise(buffers)]
    moments = lifetimes([Usage(writes=(buffers[0],)), *steps, Usage(reads=(buffers[-1],))])
    assert place(moments, 4, 0).size == 2000
    assert place(moments, 4, 10**9).size <= 1122
    assert 1122 < place(moments, 4, 1000).size < 2000


def test_a_limit_below_the_bound_is_refused():
    moments = random_moments(0)
    with pytest.raises(ValueError, match="below the live-bytes bound"):
        place_within(moments, 4, max(live_bytes(moments)) - 4)


@pytest.mark.parametrize("seed", range(25))
def test_a_placement_in_one_pass_is_sound(seed, monkeypatch):
    monkeypatch.setattr("graphrewrite.generators.c.plan.placement._CROWDED", 0)
    moments = random_moments(seed)
    assert_sound(moments, place(moments, 4, 0))


def test_thousands_of_outputs_leave_no_gaps():
    x, usages = Buffer("x", 4000), []
    outputs = [Buffer(f"y{index}", 4 + 4 * (index % 7)) for index in range(3000)]
    for y in outputs:
        hidden = Buffer("hidden", 20 * y.size)
        usages += [Usage((x,), (hidden,)), Usage((hidden,), (y,))]
    moments = lifetimes([Usage(writes=(x,)), *usages, Usage(reads=tuple(outputs))])
    assert place(moments, 4, 0).size <= 1.02 * max(live_bytes(moments))
