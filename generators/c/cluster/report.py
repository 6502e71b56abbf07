"""What report.json says about a cluster's plan, beyond what it says about any."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, cast

from graphrewrite.generators.c.cluster.chip import Chip
from graphrewrite.generators.c.cluster.job import Loop, make_job
from graphrewrite.generators.c.cluster.plan import ClusterPlan
from graphrewrite.generators.c.cluster.solver import Tiling
from graphrewrite.generators.c.cluster.stripes import Stripes
from graphrewrite.generators.c.kernels.tiled.scans import Scan
from graphrewrite.generators.c.plan.program import Call

MODELLED_ONLY = "Cycles are modelled from the target's description, not measured."
_L2_WAIT_CYCLES = 14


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
        if planned.body:
            yield _scan_row(task.calls[0], planned.body, chip, next_fetch)
        elif not planned.tilings:
            yield {"modelled_cycles": round(max(_cycles_in_l2(task.calls[0], chip), next_fetch))}
        for tiling in planned.tilings:
            yield _tiled_row(tiling, planned.stripes) | {"modelled_cycles": round(max(tiling.cycles, next_fetch))}


def _cycles_in_l2(call: Call, chip: Chip) -> float:
    accesses = call.macs + sum(tensor.count for tensor in call.outputs) * 2
    return call.cost * chip.cycles_per_instruction + _L2_WAIT_CYCLES * accesses


def _scan_row(call: Call, body: ClusterPlan, chip: Chip, next_fetch: float) -> dict[str, Any]:
    steps, rows = cast(Scan, call.kernel).steps, list(_rows(body, chip, [0] * len(body.tasks)))
    tiles, moved, cycles = (
        steps * sum(row.get(key, 0) for row in rows) for key in ("tiles", "bytes_moved", "modelled_cycles")
    )
    constants = {operand: data.nbytes for operand, data in body.constants.items()}
    pinned = sum(constants[operand] for operand in body.pinned)
    return {
        "tile": f"{len(rows)} layers a step",
        "tiles": tiles,
        "cores": max(row.get("cores", 1) for row in rows),
        "bytes_moved": moved + pinned,
        "least_bytes_moved": make_job(call).least_traffic + sum(constants.values()),
        "modelled_cycles": round(max(cycles + pinned / chip.dma_bytes_per_cycle, next_fetch)),
    }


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
    for task, planned in plan.tasks.items():
        if planned.body:
            yield from _notes(planned.body)
        elif not planned.tilings:
            cause = "checks its indices" if task.calls[0].kernel.can_fail else "can't be cut to fit L1"
            yield f"Layer {task.calls[0].name!r} {cause}, so it runs on the controller."
