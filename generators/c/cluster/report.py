"""What report.json says about a cluster's plan, beyond what it says about any."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from graphrewrite.generators.c.cluster.chip import Chip
from graphrewrite.generators.c.cluster.job import Loop
from graphrewrite.generators.c.cluster.plan import ClusterPlan
from graphrewrite.generators.c.cluster.solver import Tiling
from graphrewrite.generators.c.cluster.stripes import Stripes

MODELLED_ONLY = "Cycles are modelled from the target's description, not measured."


def cluster_report(plan: ClusterPlan, chip: Chip, common: dict[str, Any]) -> dict[str, Any]:
    fetches = [task.staging.size / chip.external_bytes_per_cycle if task.staging else 0 for task in plan.tasks.values()]
    own_rows = _rows(plan, chip, [*fetches[1:], 0])
    rows = [row | own for row, own in zip(common["layers"], own_rows, strict=True)]
    totals = {key: sum(row.get(key, 0) for row in rows) for key in ("bytes_moved", "least_bytes_moved")}
    cycles = round(sum(fetches[:1])) + sum(row["modelled_cycles"] for row in rows)
    own = {"l1_bytes": plan.l1_bytes, "cores": chip.cores, **totals, "modelled_cycles": cycles}
    return common | own | {"layers": rows, "notes": [*common["notes"], MODELLED_ONLY, *_notes(plan)]}


def _rows(plan: ClusterPlan, chip: Chip, next_fetches: list[float]) -> Iterator[dict[str, Any]]:
    for (task, planned), next_fetch in zip(plan.tasks.items(), next_fetches, strict=False):
        if not planned.tilings:
            yield {
                "modelled_cycles": round(max(task.calls[0].cost * chip.cycles_per_estimate(task.calls[0]), next_fetch))
            }
        for tiling in planned.tilings:
            yield _tiled_row(tiling, planned.stripes) | {"modelled_cycles": round(max(tiling.cycles, next_fetch))}


def _tiled_row(tiling: Tiling, stripes: Stripes | None) -> dict[str, Any]:
    depth = f" by {tiling.tile[Loop.DEPTH]} inputs" if Loop.DEPTH in tiling.loops else ""
    return {
        **({"stripe_rows": stripes.height} if stripes else {}),
        "tile": "x".join(map(str, tiling.tile[: Loop.DEPTH])) + depth,
        "tiles": -(-stripes.stages[-1].rows // stripes.height) if stripes else tiling.tiles,
        "cores": tiling.ways.size,
        "bytes_moved": tiling.traffic,
        "least_bytes_moved": tiling.job.least_traffic,
    }


def _notes(plan: ClusterPlan) -> Iterator[str]:
    for call in (task.calls[0] for task, planned in plan.tasks.items() if not planned.tilings):
        cause = "checks its indices" if call.kernel.can_fail else "can't be cut to fit L1"
        yield f"Layer {call.name!r} {cause}, so it runs on the controller."
