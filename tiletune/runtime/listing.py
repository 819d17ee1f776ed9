"""The public `shapes`. It adds what needs `patch` to the reader of workloads."""

from dataclasses import replace
from functools import wraps
from typing import Any

from tiletune.workloads import reading
from tiletune.workloads.workload import Workload


@wraps(reading.shapes)
def shapes(source: Any, *, fuse_gate: bool = False, **options: Any) -> Workload:
    if not (fuse_gate and reading.is_module(source)):
        return reading.shapes(source, fuse_gate=fuse_gate, **options)
    from tiletune.runtime.integrations.fusion.preview import fused_on_meta

    fused, notes = fused_on_meta(source, will_be_converted=options.get("dtype") is not None)
    workload = reading.shapes(fused, **options)
    return replace(workload, notes=(*workload.notes, *notes))
