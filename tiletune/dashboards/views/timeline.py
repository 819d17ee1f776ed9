"""How a job went: how far its configs got, and its best time as it ran."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tiletune.db.records import StoredMeasurement
from tiletune.model.outcomes.outcome import Status

# For each stage, the statuses of the configs that did not reach it.
_STAGES = {
    "tried": (),
    "compiled": (Status.COMPILE_ERROR,),
    "ran to the end": (Status.COMPILED, Status.LAUNCH_ERROR, Status.FAULT, Status.TIMEOUT),
    "ok": (Status.WRONG_RESULT,),
}


class FunnelStage(NamedTuple):
    name: str
    reached: int
    # Those that stopped just short of it, by status.
    lost: dict[str, int]


def funnel(counts: Mapping[str, int]) -> list[FunnelStage]:
    """Of the configs that the job tried. The rules reject theirs before any is proposed."""
    stages, reached = [], sum(counts.values()) - counts.get(Status.REJECTED, 0)
    for name, statuses in _STAGES.items():
        lost = {status.value: counts[status] for status in statuses if counts.get(status)}
        reached -= sum(lost.values())
        stages.append(FunnelStage(name, reached, lost))
    return stages


def best_so_far(steps: Sequence[StoredMeasurement]) -> list[StoredMeasurement]:
    """Each timing that was the best so far, and the best again at the last timing's time."""
    records: list[StoredMeasurement] = []
    for step in steps:
        if not records or step.time_us < records[-1].time_us:
            records.append(step)
    if records and records[-1] != steps[-1]:
        records.append(replace(records[-1], measured_at=steps[-1].measured_at))
    return records
