"""The controller's loops: over the tiles of one layer, the stripes of several, and the steps of a scan.

Each declares `void f(uint8_t *ram, uint8_t *l1)`, and gives its name.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from graphrewrite.generators.c.cluster.job import Loop
from graphrewrite.generators.c.cluster.solver import Tiling
from graphrewrite.generators.c.cluster.spans import Scope, Span, times
from graphrewrite.generators.c.cluster.stripes import Stripes
from graphrewrite.generators.c.cluster.tile_code import Place, TileCode, Transfer
from graphrewrite.generators.c.emit.calls import Site, function_body, indented
from graphrewrite.generators.c.emit.unit import TEMPLATES


def tile_loop(site: Site, tiling: Tiling, places: Sequence[Place]) -> str:
    sizes, cut, name = tiling.job.sizes, tiling.loops, site.unit.fresh_name("tiles")

    def locate(task: str) -> Scope:
        return Scope(
            [Span.named(task + loop.name.lower()) if loop in cut else Span(0, sizes[loop]) for loop in Loop], {}
        )

    code = TileCode(site, tiling, places, locate)
    loads, stores = code.transfers(False, "next."), code.transfers(True, "task.")
    loops = [(loop.name.lower(), tiling.tile[loop], sizes[loop]) for loop in cut]
    _declare_task(site, name, [loop for loop, _, _ in loops], [*loads, *stores])
    values = {"share": code.share(f"{name}_t"), "cores": tiling.ways.size, "loads": loads, "stores": stores}
    in_parts = sizes[Loop.DEPTH] if Loop.DEPTH in cut else None
    _declare(site, "tile_loop", name=name, loops=loops, in_parts=in_parts, **values)
    return name


def stripe_loop(site: Site, stripes: Stripes, places: Sequence[Sequence[Place]]) -> str:
    name, stages = site.unit.fresh_name("stripes"), []
    _declare_task(site, name, ["rows"], [])
    for index, (stage, tiling) in enumerate(zip(stripes.stages, stripes.tilings, strict=True)):
        title = site.enter(stage.job.call)
        code = TileCode(site, tiling, places[index], functools.partial(_stage_scope, stripes, index))
        loads = code.transfers(False, "next.")
        changes = [stage.loop in stage.job.loops_of(stage.job.operands[each.operand]) for each in loads]
        stages.append(
            {
                "title": title,
                "number": site.numbers[stage.job.call],
                "share": code.share(f"{name}_t"),
                "cores": tiling.ways.size,
                "loads": loads,
                "reloads": [each for each, changing in zip(loads, changes, strict=True) if changing],
                "stores": code.transfers(True, "task."),
            }
        )
    _declare(site, "stripe_loop", name=name, stages=stages, height=stripes.height, rows=stripes.stages[-1].rows)
    return name


def step_loop(site: Site, steps: int, loads: Sequence[str], statements: Sequence[str]) -> str:
    name = site.unit.fresh_name("steps")
    _declare(
        site, "step_loop", name=name, steps=steps, loads=function_body(loads), body=function_body(indented(statements))
    )
    return name


def _stage_scope(stripes: Stripes, index: int, task: str) -> Scope:
    """A task has the rows of the last stage. Those of the others follow from it, backwards."""
    scope = Scope([Span.named(f"{task}rows")], {})
    for later in reversed(stripes.stages[index + 1 :]):
        scope.loops = [scope.of(later.reads, [later.rows])]
    stage, (rows,) = stripes.stages[index], scope.loops
    band = Span(times(rows.start, stage.scale), times(rows.length, stage.scale))
    scope.loops = [band if loop is stage.loop else Span(0, stage.job.sizes[loop]) for loop in Loop]
    return scope


def _declare_task(site: Site, name: str, spans: Sequence[str], transfers: Sequence[Transfer]) -> None:
    _declare(site, "task", name=name, spans=spans, flipping=[each for each in transfers if each.flip])


def _declare(site: Site, template: str, **values: object) -> None:
    site.unit.declarations.append(TEMPLATES.render(f"cluster/{template}.c.j2", **values).strip())
