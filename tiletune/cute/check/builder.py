"""Fills in the fields that a collective builder picks from its schedule and its tile."""

import re
from typing import Any

from tiletune.cuda.architectures import ARCHITECTURES, WARPGROUP_THREADS
from tiletune.cute.hardware.mma_atoms import has_wgmma, wgmma_name
from tiletune.cute.hardware.pipeline import stage_bytes
from tiletune.cute.hardware.schedules import BUILDER_WGMMA_N, SCHEDULES, Schedule, resolve
from tiletune.cute.hardware.umma import UMMA_ARCHS
from tiletune.cute.rules.rule import Triple, round_up
from tiletune.model.kernels.description import Description

AUTO_STAGES = "StageCountAuto"
# The carve-out that is the size of the epilogue's shared storage, which is epilogue_bytes.
AUTO_STAGES_BESIDE_EPILOGUE = "StageCountAutoCarveout<sizeof(CollectiveEpilogue::SharedStorage)>"

_HOPPER_ALIGNMENT = 128
# What Blackwell's builder sets aside for the barriers of its other pipelines.
_BLACKWELL_CARVEOUT = 192
_TENSOR_MAPS_BYTES = 256


def _hopper_picks(schedule: Schedule, dtype: str, tile: Triple) -> dict[str, Any]:
    n = next((n for n in BUILDER_WGMMA_N if tile[1] % n == 0), BUILDER_WGMMA_N[-1])
    return {
        "mma_atom": wgmma_name(n, dtype),
        "atom_layout": (2 if schedule.consumers == "Cooperative" else 1, 1, 1),
        "producer_threads": WARPGROUP_THREADS if schedule.is_warp_specialized else 0,
        "consumer_teams": 2 if schedule.consumers == "Pingpong" else 1,
    }


def _atoms(kernel: Description) -> dict[str, Any]:
    if not (kernel.schedule and kernel.tile and kernel.dtype):
        return {}
    # Without a cluster, a pair is assumed: it needs less, so nothing is refused on a guess.
    cluster_m = kernel.cluster[0] if kernel.cluster else 2
    schedule = resolve(kernel.schedule, kernel.arch or "", kernel.tile[0], cluster_m)
    if schedule.generation == 90 and kernel.arch in (None, "sm90") and has_wgmma(kernel.dtype):
        return _hopper_picks(schedule, kernel.dtype, kernel.tile)
    if schedule.generation == 100 and kernel.arch in (None, *UMMA_ARCHS):
        umma = schedule.umma(kernel.dtype, *kernel.tile[:2])
        if umma.has_its_types:
            nearest = umma.with_nearest_shape(kernel.b_major or "k")
            return {"mma_atom": nearest.name, "atom_layout": (1, 1, 1)}
    return {}


def _stages(kernel: Description) -> int | None:
    """As many as fit beside the carve-out."""
    if not (kernel.auto_stages and kernel.arch and kernel.dtype and kernel.tile):
        return None
    number = re.search("[0-9]+", kernel.auto_stages)
    carveout = int(number[0]) if number else 0
    if kernel.auto_stages == AUTO_STAGES_BESIDE_EPILOGUE:
        carveout = kernel.epilogue_bytes or 0
    if kernel.arch in UMMA_ARCHS:
        carveout += _BLACKWELL_CARVEOUT
    else:
        carveout = round_up(carveout, _HOPPER_ALIGNMENT)
    if kernel.schedule and "PtrArray" in SCHEDULES[kernel.schedule].name:
        carveout += _TENSOR_MAPS_BYTES
    room = ARCHITECTURES[kernel.arch].shared_bytes_per_block - carveout
    return max(
        0, room // max(1, sum(stage_bytes(kernel.dtype, kernel.tile, kernel.mma_atom or "")))
    )


def with_builder_picks(kernel: Description) -> Description:
    """A field that the user gave stays as it is."""
    if not kernel.schedule and not kernel.auto_stages:
        return kernel
    picks = {name: pick for name, pick in _atoms(kernel).items() if getattr(kernel, name) is None}
    kernel = kernel._replace(**picks)
    return kernel if kernel.stages else kernel._replace(stages=_stages(kernel))


def without_builder_picks(kernel: Description) -> Description:
    """Leaves to the builder again what it would pick anyway, so that it follows an edited tile."""
    left: dict[str, Any] = {
        name: None for name, pick in _atoms(kernel).items() if getattr(kernel, name) == pick
    }
    return kernel._replace(**left, stages=None if kernel.auto_stages else kernel.stages)
