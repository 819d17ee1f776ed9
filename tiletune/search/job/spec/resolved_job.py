"""A job's spec, checked whole and resolved to problems, spaces and GPUs, before it starts."""

import math
import os
import re
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property

from tiletune.evaluator.workers.cluster import parse_address
from tiletune.kernels.family import Family
from tiletune.kernels.space import KnobChoices, Space
from tiletune.kernels.user.family import UserFamily
from tiletune.kernels.user.loading import load_family
from tiletune.model.errors import InputError, at_least_one
from tiletune.model.kernels.kernel import Compilable
from tiletune.model.outcomes.objective import check_objective
from tiletune.model.problems.kinds import LISTED_KINDS, why_left_out
from tiletune.model.problems.layer import Layer, TokenRange
from tiletune.model.problems.problem import SEPARATOR, Problem
from tiletune.search.job.spec.job_spec import JobOptions, JobSpec, Size
from tiletune.search.job.spec.target import (
    Target,
    check_memory,
    choose_families,
    choose_target,
    undecided,
)
from tiletune.search.strategies.strategy import (
    Strategy,
    check_strategy,
    copy_of,
    grid_values,
    strategy_name,
)

MAX_PROBLEMS = 1000

_SEEDS = 2**32
# Each worker takes a thread of the driver.
_WORKERS_ON_A_CLUSTER = 128


@dataclass(frozen=True, kw_only=True)
class ResolvedJob(JobOptions):
    sizes: Mapping[Problem, Size]
    target: Target
    cpus: int
    families: Sequence[Family]
    seed: int = 0
    # Each problem is searched in the first of these that has a config for it.
    spaces: Mapping[Problem, tuple[Space, ...]] = field(default_factory=dict)
    # The GPU models that an earlier driver ran it on.
    gpu_names: Sequence[str] = ()
    notes: Sequence[str] = ()
    # What another process needs to resume the job. None if part of it exists only in this one.
    stored_spec: Mapping[str, object] | None = None

    @property
    def family(self) -> Family:
        """The first choice. A family with a contract or a record is the only one of its job."""
        return self.families[0]

    @cached_property
    def default_kernel(self) -> Compilable:
        operation = next(iter(self.spaces or self.sizes)).operation
        return self.family.kernel(self.family.config(), self.target.arch, operation)

    @cached_property
    def ranges(self) -> list[tuple[Layer, TokenRange]]:
        found = ((Layer.of(problem), size.tokens) for problem, size in self.sizes.items())
        return list({(layer, TokenRange(*ends)): None for layer, ends in found if layer and ends})

    def strategy_for_a_study(self) -> Strategy:
        has_one_study = len(self.sizes) == 1 and not self.ray
        return self.strategy if has_one_study else copy_of(self.strategy)

    def on(self, target: Target) -> "ResolvedJob":
        """Raises if the problems or the knobs do not suit that target."""
        problems, arch = list(self.sizes), target.arch
        largest = [layer.at(tokens.last) for layer, tokens in self.ranges]
        check_memory([*problems, *largest], target, self.family.contract)
        self.family.try_out(arch, problems)
        spaces = {
            problem: _choose_spaces(
                self.families, arch, self.knobs or {}, problem, bool(size.tokens)
            )
            for problem, size in self.sizes.items()
        }
        return replace(self, target=target, spaces=spaces)

    def as_json(self, origin: str = "user") -> dict[str, object]:
        return {
            "problems": list(map(str, self.sizes)),
            "arch": self.arch if self.ray else self.target.arch,
            "strategy": strategy_name(self.strategy),
            "objective": self.objective,
            "trials": self.trials,
            "time_s": self.time_s,
            "seed": self.seed,
            "remeasure": self.remeasure,
            "validate": self.validate,
            "origin": origin,
            "order": self.stored_spec,
        }


def resolve(spec: JobSpec) -> ResolvedJob:
    seed = spec.seed
    is_users = spec.kernel is not None
    served = _served(spec.sizes)
    spec = replace(spec, sizes=[each for size in served for each in _searched(size, is_users)])
    if not 1 <= len(spec.sizes) <= MAX_PROBLEMS:
        raise InputError(f"a job takes 1 to {MAX_PROBLEMS:,} shapes, not {len(spec.sizes):,}")
    if seed is not None and not (isinstance(seed, int) and 0 <= seed < _SEEDS):
        raise InputError(f"seed must be a whole number from 0 to {_SEEDS - 1:,}, not {seed!r}")
    if spec.ray is not None and spec.devices is not None:
        raise InputError("--devices is for one machine: on a cluster, each node declares its GPUs")
    users = _load_kernel(spec)
    sizes = _merge(spec.sizes, users)
    families = choose_families(users or spec.family, spec.arch, sizes)
    ray = None if spec.ray is None else parse_address(spec.ray)
    strategy = check_strategy(spec.strategy)
    knobs = {**grid_values(strategy), **(spec.knobs or {})}
    resolved = ResolvedJob(
        sizes=sizes,
        target=undecided(families, spec.arch),
        families=families,
        knobs={name: _listed(values) for name, values in knobs.items()},
        strategy=strategy,
        objective=check_objective(spec.objective),
        trials=None if spec.trials is None else at_least_one("trials", spec.trials),
        time_s=_positive_seconds("time", spec.time_s),
        seed=secrets.randbelow(_SEEDS) if seed is None else seed,
        cpus=usable_cpus(spec.cpus, on_cluster=bool(ray)),
        remeasure=spec.remeasure,
        validate=spec.validate,
        deadline_s=_positive_seconds("deadline", spec.deadline_s),
        arch=spec.arch,
        ray=ray,
        allow_busy=spec.allow_busy,
        notes=_what_a_kernel_ignores(spec.sizes, users) if users else (),
    )
    resolved.strategy_for_a_study()
    target = resolved.target if ray else choose_target(families, spec.arch, spec.devices)
    return replace(resolved.on(target), stored_spec=_storable(spec, resolved))


def usable_cpus(cpus: int | None, on_cluster: bool = False) -> int:
    wanted = None if cpus is None else at_least_one("cpus", cpus)
    if on_cluster:
        return wanted or _WORKERS_ON_A_CLUSTER
    # Slurm binds a job to its cores only where it is set up to.
    allotted = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE", "")
    limits = len(os.sched_getaffinity(0)), wanted, int(allotted) if allotted.isdigit() else None
    return min(filter(None, limits))


def _load_kernel(spec: JobSpec) -> UserFamily | None:
    if spec.kernel is None:
        return None
    asked = (size.variant for size in spec.sizes if size.count is None)
    given = {"family": spec.family, **next(asked, {}), "batch": None}
    if name := next((name for name, value in given.items() if value is not None), None):
        raise InputError(f"{name} is for the built-in kernels: a kernel file states its own")
    return load_family(spec.kernel)


def _what_a_kernel_ignores(sizes: Sequence[Size], kernel: UserFamily) -> list[str]:
    own = kernel.problem(sizes[0].shape).variant
    differing = dict.fromkeys(
        f"{name} {value}"
        for size in sizes
        for name, value in size.variant.items()
        if value not in (None, own.get(name)) and not (name == "batch" and kernel.takes_batch)
    )
    listed = ", ".join(differing)
    note = f"Only the workload's sizes were used: {kernel.name} does not have its {listed}."
    return [note] if differing else []


def _served(sizes: Sequence[Size]) -> list[Size]:
    """Drops the layers of a workload that no family serves. The workload's notes name them."""
    reasons = [_why_left_out(size) for size in sizes]
    if sizes and all(reasons):
        what = " and ".join(dict.fromkeys(map(str, reasons)))
        raise InputError(f"the workload has only {what}, which no kernel runs")
    return [size for size, reason in zip(sizes, reasons, strict=True) if not reason]


def _why_left_out(size: Size) -> str | None:
    if size.count is None or not (kind := LISTED_KINDS.get(size.variant.get("kind", ""))):
        return None
    return why_left_out(kind.parse(**{name: size.variant[name] for name in kind.options()}))


def _searched(size: Size, is_users: bool) -> Iterator[Size]:
    """Expands a shape with a range for M into the sizes that are searched.

    tiletune does not dispatch a user's kernel, so that is searched at every step of the range.
    """
    if not isinstance(size.shape, str) or ".." not in size.shape:
        yield replace(size, tokens=None) if is_users else size
        return
    written, *others = re.split(SEPARATOR, size.shape, maxsplit=1)
    tokens = TokenRange.parse(written)
    if is_users:
        counts = tokens.ladder
    else:
        counts = Problem.parse(None, **size.variant).operation.token_counts.searched_in(*tokens)
    for m in counts:
        yield replace(size, shape="x".join([str(m), *others]), tokens=None if is_users else tokens)


def _merge(sizes: Sequence[Size], users: UserFamily | None) -> dict[Problem, Size]:
    merged: dict[Problem, Size] = {}
    for size in sizes:
        if users:
            is_used = users.takes_batch or size.count is None
            problem = users.problem(size.shape, size.variant.get("batch") if is_used else None)
        else:
            problem = Problem.parse(size.shape, **size.variant)
        variant = {"batch": problem.batch} if users else problem.variant
        known = merged.get(problem, Size(problem.shape, variant))
        count = (known.count or 0) + (size.count or 0)
        if size.tokens and not (Layer.of(problem) and problem.operation.takes_any_m):
            raise InputError("a range of tokens needs a K-major A, and no batch, alpha or beta")
        ends = [*(known.tokens or ()), *(size.tokens or ())]
        merged[problem] = replace(
            known,
            count=count or None,
            names=(*known.names, *size.names),
            tokens=(min(ends), max(ends)) if ends else None,
        )
    return merged


def _listed(values: object) -> list[str]:
    is_one = isinstance(values, str) or not isinstance(values, Iterable)
    return [str(value) for value in ([values] if is_one else values)]  # type: ignore[attr-defined]


def _storable(spec: JobSpec, resolved: ResolvedJob) -> dict[str, object] | None:
    record = resolved.family.record
    if (record and not record.path) or not isinstance(resolved.strategy, str):
        return None
    return {option.name: getattr(resolved, option.name) for option in fields(JobOptions)} | {
        "sizes": [asdict(size) for size in resolved.sizes.values()],
        "kernel": record and record.path,
        "family": resolved.family.name if spec.family else None,
        "devices": None if spec.devices is None else list(map(int, spec.devices)),
        "cpus": None if spec.cpus is None else int(spec.cpus),
    }


def _choose_spaces(
    families: Sequence[Family],
    arch: str,
    knobs: KnobChoices,
    problem: Problem,
    is_for_a_range: bool,
) -> tuple[Space, ...]:
    """The space of each family that can do the problem and has these knobs."""
    spaces, refusals = [], []
    for family in families:
        if arch in family.archs and family.serves(problem.operation):
            settled = family.for_ragged_sizes if is_for_a_range else {}
            try:
                spaces.append(Space.of(family, {**settled, **knobs}, problem))
            except InputError as refusal:
                refusals.append(refusal)
    if not spaces:
        raise (
            refusals[0]
            if refusals
            else InputError(f"no family of this job can do {problem} on {arch}")
        )
    # A family that cannot do the operation is kept only if no other can, to record why not.
    able = [space for space in spaces if not space.family.refusal(problem.operation)]
    return tuple(able or spaces[:1])


def _positive_seconds(what: str, seconds: float | None) -> float | None:
    if seconds is not None and not (isinstance(seconds, int | float) and 0 < seconds < math.inf):
        raise InputError(f"{what} must be more than 0 seconds, not {seconds!r}")
    return seconds
