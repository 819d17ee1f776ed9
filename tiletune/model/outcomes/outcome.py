"""The outcomes of a config. A failure has no time, and only a verified run has a timing."""

import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from tiletune.model.gpu import Conditions


class Status(StrEnum):
    REJECTED = "rejected"
    COMPILE_ERROR = "compile_error"
    COMPILED = "compiled"
    LAUNCH_ERROR = "launch_error"
    FAULT = "fault"
    TIMEOUT = "timeout"
    WRONG_RESULT = "wrong_result"
    OK = "ok"


# Causes that may lie in the machine and not in the config.
WORKER_LOST, HOST_FAULT, MISSING_FILE, CANNOT_LOAD = _MACHINE_CAUSES = (
    "worker-lost",
    "host-fault",
    "missing-file",
    "cannot-load",
)
COMPILE_DEADLINE = "compile-deadline"
# Its evidence has the bytes that are `required`, and the `limit`.
OUT_OF_SHARED_MEMORY = "out-of-shared-memory"

# The causes of a rejection by the user's own kernel file. --no-validate does not lift them.
CONSTRAINT, NOT_DIVISIBLE, KERNEL_FILE = OWN_VIOLATIONS = (
    "constraint",
    "not-divisible",
    "kernel-file",
)

_STAGES = {
    Status.REJECTED: "validate",
    Status.COMPILE_ERROR: "compile",
    Status.LAUNCH_ERROR: "launch",
    Status.WRONG_RESULT: "verify",
}

FAILURE_STATUSES = tuple(s for s in Status if s not in (Status.COMPILED, Status.OK))
# Those of a config that got past the rules.
RUN_FAILURE_STATUSES = tuple(s for s in FAILURE_STATUSES if s is not Status.REJECTED)


@dataclass(frozen=True)
class Failure:
    status: Status
    # A few words that many failures share: a rule's name, or a CUDA error's.
    cause: str
    reason: str
    fix: str
    # JSON values.
    evidence: Mapping[str, object] = field(default_factory=dict, hash=False)

    @property
    def stage(self) -> str:
        return "compile" if self.cause == COMPILE_DEADLINE else _STAGES.get(self.status, "run")

    @property
    def may_be_the_machines(self) -> bool:
        """Whether the host may be at fault. If so, every later job tries the config again."""
        return self.cause in _MACHINE_CAUSES


class LaunchError(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class Rejection(NamedTuple):
    # Of the config in its space.
    place: int
    config_id: str
    failure: Failure


@dataclass(frozen=True)
class Build:
    compiler: str
    registers: int
    spill_bytes: int
    shared_bytes: int
    binary_hash: str
    # In the main loop. It is read only for mma.sync kernels, whose threads compute every address.
    integer_ops_per_mma: float | None = None


class ImpossibleTimingError(ValueError):
    """A clock gave a time that no kernel can have taken."""


@dataclass(frozen=True)
class Timing:
    """The microseconds per launch, with one sample for each replay of a CUDA graph."""

    samples_us: tuple[float, ...]
    conditions: Conditions | None = field(default=None, compare=False)
    # Whether a spacer ran between the launches. Earlier versions timed them back to back.
    in_context: bool = True
    # A final may also measure the median time with no spacer, and the joules of a launch.
    back_to_back_us: float | None = None
    energy_j: float | None = None

    def __post_init__(self) -> None:
        # A NaN carries through the sum, and fails the comparison.
        if not (min(self.samples_us, default=0) > 0 and sum(self.samples_us) < math.inf):
            raise ImpossibleTimingError(f"its times were {list(self.samples_us)} µs")

    @property
    def median_us(self) -> float:
        return statistics.median(self.samples_us)

    @property
    def spread_us(self) -> float:
        """The interquartile range."""
        if len(self.samples_us) < 2:
            return 0.0
        low, _, high = statistics.quantiles(self.samples_us, method="inclusive")
        return high - low


@dataclass(frozen=True)
class Final:
    """The fastest configs, verified again and timed interleaved with cuBLAS, by config id."""

    # None where cuBLAS cannot do the problem.
    cublas: Timing | None
    timings: Mapping[str, Timing]
    conditions: Conditions | None = None
