"""What goes into the store and comes out of it."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, NamedTuple

from tiletune.model.gpu import GpuModel
from tiletune.model.kernels.config import Config, KnobValue
from tiletune.model.outcomes.outcome import Build, Failure, Status, Timing
from tiletune.model.problems.operation import Operation
from tiletune.model.problems.problem import Problem


def utc_now() -> datetime:
    """Without a zone, as SQLite keeps it."""
    return datetime.now(UTC).replace(tzinfo=None)


@dataclass(frozen=True)
class Scope:
    """What an outcome holds for. None stands for every problem, or every GPU."""

    arch: str
    operation: Operation
    problem: Problem | None = None
    gpu: GpuModel | None = None

    @property
    def for_any_problem(self) -> "Scope":
        return Scope(self.arch, self.operation)

    @property
    def for_any_gpu(self) -> "Scope":
        return Scope(self.arch, self.operation, self.problem)

    @property
    def of_builds(self) -> list["Scope"]:
        """Where its builds and rejections may be stored: for every size, or for this one."""
        return list(dict.fromkeys([self.for_any_problem, self.for_any_gpu]))

    @property
    def operation_columns(self) -> dict[str, str]:
        operation = self.operation
        return {"arch": self.arch, "kind": operation.kind, "operation": operation.as_json()}


@dataclass(frozen=True)
class Stored:
    """One outcome of a config."""

    config: Config
    scope: Scope
    # Of its source and binary; for a rejection, of the rules.
    version: str
    job: int
    _: KW_ONLY
    row_id: int = 0
    superseded: bool = False
    compiler: str | None = None
    driver: str | None = None

    @property
    def status(self) -> Status:
        return Status.COMPILED

    @property
    def time_us(self) -> float | None:
        return None


@dataclass(frozen=True)
class StoredBuild(Stored):
    build: Build


@dataclass(frozen=True)
class StoredFailure(Stored):
    failure: Failure
    failed_at: datetime | None = None

    @property
    def status(self) -> Status:
        return self.failure.status


@dataclass(frozen=True)
class StoredMeasurement(Stored):
    timing: Timing
    measured_at: datetime

    @property
    def status(self) -> Status:
        return Status.OK

    @cached_property
    def time_us(self) -> float:
        return self.timing.median_us


class BriefFailure(NamedTuple):
    """A stored failure, without its version or its config's knobs."""

    row_id: int
    job: int
    config_id: str
    failure: Failure
    scope: Scope


@dataclass(frozen=True)
class StoredKernel:
    # Of its kernel file, if it has one.
    path: str | None
    fingerprint: str
    rules_edition: str
    # The digest of each source file, by path.
    files: Mapping[str, str]
    knobs: Mapping[str, Sequence[KnobValue]]
    baseline: Mapping[str, KnobValue]


@dataclass(frozen=True)
class StoredJob:
    id: int
    uid: str
    state: str
    request: Mapping[str, Any]
    claims: int
    host: str | None
    pid: int | None
    cancel_requested: bool
    started_at: datetime
    heartbeat_at: datetime | None
    ended_at: datetime | None
    gpu: str | None
    progress: Mapping[str, Any] | None
    checkpoint: Mapping[str, Any] | None
    error: str | None
    counts: dict[str, int]
