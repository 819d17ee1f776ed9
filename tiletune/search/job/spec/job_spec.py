"""What a job was asked to do. It is stored, so that another process can resume the job."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tiletune.kernels.family import Family
from tiletune.kernels.space import KnobChoices
from tiletune.kernels.user.loading import KernelSource
from tiletune.model.outcomes.objective import TIME
from tiletune.model.problems.problem import Shape, Variant
from tiletune.search.strategies.strategy import Strategy


@dataclass(frozen=True)
class Size:
    shape: Shape
    variant: Variant = field(default_factory=Variant)
    # The calls that a workload makes. None for a size that was asked for on its own.
    count: int | None = None
    names: Sequence[str] = ()
    # The first and last M of a range, if this is one of the sizes that are searched for it.
    tokens: Sequence[int] | None = None


@dataclass(frozen=True, kw_only=True)
class JobOptions:
    """The arguments of `tune` that a resolved job keeps as they are, once they are checked."""

    arch: str | None = None
    strategy: Strategy = "guided"
    objective: str = TIME
    trials: int | None = None
    time_s: float | None = None
    knobs: KnobChoices | None = None
    seed: int | None = None
    ray: str | None = None
    remeasure: bool = False
    validate: bool = True
    allow_busy: bool = False
    deadline_s: float | None = None


@dataclass(frozen=True)
class JobSpec(JobOptions):
    """The arguments of `tune`, unchecked."""

    sizes: Sequence[Size]
    kernel: KernelSource | None = None
    family: str | Family | None = None
    devices: Sequence[int] | None = None
    cpus: int | None = None

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "JobSpec":
        return replace(cls(**stored), sizes=[Size(**size) for size in stored["sizes"]])
