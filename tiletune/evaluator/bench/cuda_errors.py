"""Turns an error from CUDA into the failure of the config that caused it."""

from dataclasses import replace

import cupy

from tiletune.cuda.launching.driver_calls import DriverError
from tiletune.model.errors import TiletuneError
from tiletune.model.kernels.kernel import AnyLaunch
from tiletune.model.outcomes.outcome import Failure, LaunchError, Status

CUDA_ERRORS = (DriverError, cupy.cuda.driver.CUDADriverError, cupy.cuda.runtime.CUDARuntimeError)

_OUT_OF_MEMORY = 2
_CAPTURE_ERRORS = range(900, 909)

# By error code, which the driver and the runtime share.
_FIXES = {
    1: "keep threads within the kernel's launch bounds, and shared memory within the card's limit",
    500: 'give the entry function the name that the launch uses, and declare it extern "C"',
    700: "it used an address outside every allocation: check its indexing at the edges",
    701: "use fewer threads or fewer registers a thread",
    710: "an assert in the kernel failed: check what it assumes of the knobs and the size",
    715: "check the descriptors and barriers of its TMA and WGMMA instructions",
    716: "align each vector access to its own width",
    719: "it trapped, or went outside shared memory: check its shared-memory offsets",
    720: "use a smaller grid: a cooperative launch needs all of its CTAs resident at once",
    912: "use a smaller cluster, or a grid that is a multiple of the cluster",
}


def explain_cuda_error(error: Exception, launch: AnyLaunch, grid: int) -> Failure:
    fault = _sticky_error()
    if isinstance(error, LaunchError):
        # If a host function exits after a kernel has crashed, the crash is the cause.
        crash = fault and explain_cuda_error(fault, launch, grid)
        return replace(crash, evidence=error.failure.evidence) if crash else error.failure
    cause = fault or error
    code: int = cause.status  # type: ignore[union-attr,attr-defined,unused-ignore]
    if code == _OUT_OF_MEMORY:
        raise TiletuneError("the GPU ran out of memory: is another program using it?") from error
    name, _, meaning = str(cause).partition(": ")
    if code in _CAPTURE_ERRORS:
        reason = f"The host function cannot be captured in a CUDA graph: {name} ({meaning})."
        fix = (
            "after its first call let it only launch: no allocation, no copy to the host, and no "
            "stream of its own; do the rest in `setup`"
        )
        return Failure(Status.LAUNCH_ERROR, name, reason, fix)
    reason = (
        f"The kernel crashed with {name}: {meaning}."
        if fault
        else f"The driver refused a launch of {grid:,} CTAs of {launch.threads:,} threads with "
        f"{launch.shared_bytes:,} B of shared memory: {name} ({meaning})."
    )
    return Failure(
        Status.FAULT if fault else Status.LAUNCH_ERROR,
        name,
        reason,
        _FIXES.get(code, "run the kernel under compute-sanitizer"),
        {"grid": grid, "block": launch.threads, "shared_bytes": launch.shared_bytes}
        if grid
        else {},
    )


def _sticky_error() -> Exception | None:
    """The context's sticky error, which a crash leaves behind and a refused launch does not."""
    try:
        cupy.cuda.runtime.deviceSynchronize()
    except CUDA_ERRORS as error:
        return error
    return None
