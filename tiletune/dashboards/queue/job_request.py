"""Turns a request into a job's spec. Nothing in a request is ever run, or opened as a path."""

import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import AliasChoices, ConfigDict, Field, field_validator

from tiletune.dashboards.mistakes import FieldError, blaming, without_flags
from tiletune.dashboards.questions import Count, OfKind, Text
from tiletune.dashboards.service import Service
from tiletune.kernels import FAMILIES
from tiletune.kernels.space import KnobChoices, chosen_values
from tiletune.kernels.user.family import UserFamily
from tiletune.model.errors import InputError, one_of
from tiletune.model.outcomes.objective import TIME, check_objective
from tiletune.model.problems.kinds import why_left_out
from tiletune.model.problems.kinds.experts import Experts
from tiletune.model.problems.problem import Problem, Variant
from tiletune.model.problems.routing import parse_routing
from tiletune.search.job.spec.job_spec import JobSpec, Size
from tiletune.search.job.spec.resolved_job import MAX_PROBLEMS
from tiletune.search.strategies.strategy import STRATEGIES
from tiletune.workloads.reading import shapes

MAX_VALUES = 256

Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Values = Annotated[list[int | str], Field(min_length=1, max_length=MAX_VALUES)]


class JobRequest(OfKind):
    """The options of `tiletune tune`, except those that say where to run."""

    # Without strict mode, true would be accepted as 1.
    model_config = ConfigDict(strict=True)

    shape: list[Text] = Field(
        default_factory=list,
        validation_alias=AliasChoices("shape", "shapes"),
        min_length=1,
        max_length=MAX_PROBLEMS,
        description="One MxNxK or a list of them. It may also be called `shapes`.",
    )
    workload: str | None = Field(
        None,
        description="The text of a file that `tiletune shapes` reads, such as a config.json. "
        "A model's expert layers take `expert_parallel` and `routing`.",
    )
    tokens: list[Count] | Text | None = Field(
        None, description='For a model: its token counts, or a range such as "1..8192".'
    )
    tensor_parallel: Count | None = Field(None, description="GPUs that a model is split over.")
    expert_parallel: Count | None = Field(None, description="GPUs that its experts are dealt to.")
    unfused: bool = Field(False, description="List a model's own layers, without fusing any.")
    fuse_gate: bool = Field(False, description="Fuse a model's activation into gate and up.")
    arch: Text | None = Field(None, description="The GPU's, if it is left out.")
    family: Text | None = Field(None, description=f"One of {', '.join(FAMILIES)}.")
    strategy: Text = Field(STRATEGIES[0], description=f"One of {', '.join(STRATEGIES)}.")
    objective: Text = Field(TIME, description="What ranks the finalists: time, or energy.")
    trials: Count | None = Field(None, description="New configs to try for each size.")
    time: Seconds | None = Field(None, description="Stop searching after this many seconds.")
    deadline: Seconds | None = Field(None, description="Kill a trial after this many seconds.")
    set: dict[Text, Values] = Field({}, description='Values to search, as in {"stages": [3, 4]}.')
    seed: int | None = Field(None, description="A new one, if it is left out.")
    remeasure: bool = Field(False, description="Run configs that already have an outcome.")

    @property
    def variant(self) -> Variant:
        """`expert_parallel` is a model's, unless the shapes are of expert layers."""
        variant = super().variant
        return variant if variant["kind"] == Experts.kind else variant | {"expert_parallel": None}

    @field_validator("shape", mode="before", json_schema_input_type=str | list[str])
    @classmethod
    def _as_list(cls, given: object) -> object:
        return given if isinstance(given, list) else [given]

    @field_validator("set", mode="before")
    @classmethod
    def _as_lists(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        return {knob: v if isinstance(v, list) else [v] for knob, v in given.items()}


class ReadRequest(NamedTuple):
    spec: JobSpec
    # What the workload's reader left out.
    notes: list[str]


def read_request(service: Service, asked: JobRequest) -> ReadRequest:
    """The caller must hold `service.launching`."""
    with blaming("kernel"):
        kernel = None if asked.kernel is None else service.read_kernel(asked.kernel)
    if kernel:
        require_own_values(kernel, asked.set)
    else:
        _check_options(asked)
    with blaming("shape"):
        if not asked.shape and asked.workload is None:
            raise InputError("give a size as `shape`, or a `workload`")
        # A range of tokens is checked when the job is resolved.
        for shape in (each for each in asked.shape if ".." not in each):
            _ = kernel.problem(shape) if kernel else _problem_of(shape, asked.variant)
    with blaming("objective"):
        objective = check_objective(asked.objective)
    listed, notes = _read_workload(asked)
    if asked.family and not kernel:
        _check_family(asked.family, listed)
    spec = JobSpec(
        sizes=[*(Size(shape, asked.variant) for shape in asked.shape), *listed],
        kernel=kernel.path if kernel else None,
        arch=asked.arch,
        family=asked.family,
        strategy=asked.strategy,
        objective=objective,
        trials=asked.trials,
        time_s=asked.time,
        deadline_s=asked.deadline,
        knobs=asked.set,
        seed=asked.seed,
        remeasure=asked.remeasure,
        **service.workers,
    )
    return ReadRequest(spec, notes)


def _check_options(asked: JobRequest) -> None:
    # In a workload, the routing is for its expert layers alone.
    variant = asked.variant | ({} if asked.workload is None else {"routing": None})
    with suppress(InputError):
        Problem.parse(None, **variant)
        return
    # Add the options one by one, to find which is at fault.
    given: Variant = {}
    for name, value in variant.items():
        given[name] = value
        with blaming(name):
            Problem.parse(None, **given)


def _problem_of(shape: str, variant: Variant) -> Problem:
    """An option that a size needs, and that was left out, is at fault rather than the size."""
    try:
        return Problem.parse(shape, **variant)
    except InputError as error:
        lacking = (name for name in variant if f"needs {name}" in str(error))
        raise FieldError(next(lacking, "shape"), str(error)) from None


def _check_family(name: str, listed: list[Size]) -> None:
    with blaming("family"):
        family = FAMILIES[one_of("family", name, FAMILIES)]
    for size in listed:
        problem = Problem.parse(size.shape, **size.variant)
        if not family.serves(problem.operation) and not why_left_out(problem.operation):
            raise FieldError(
                "family",
                f"the {family.name} family cannot run the workload's {problem}: name none, and "
                "each size gets its own",
            )


def _read_workload(asked: JobRequest) -> tuple[list[Size], list[str]]:
    model = asked.model_dump(
        include={"tokens", "tensor_parallel", "expert_parallel", "unfused", "fuse_gate"}
    )
    if asked.workload is None:
        misplaced = (name for name, value in model.items() if value and not asked.variant.get(name))
        if name := next(misplaced, None):
            raise FieldError(name, f"{name} is for a workload that is a model's config.json")
        return [], []
    if asked.variant["routing"] is not None:
        with blaming("routing"):
            parse_routing(asked.variant["routing"])
    # The reader takes a file. This one is alone in its folder, so that nothing else can be read.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "workload")
        path.write_text(asked.workload, "utf-8", errors="replace")
        try:
            workload = shapes(path, **asked.variant | model)
        except InputError as error:
            message = str(error).replace(str(path), "the workload")
            at_fault = (name for name in model if f"--{name.replace('_', '-')}" in message)
            raise FieldError(next(at_fault, "workload"), message) from None
    sizes = [
        Size(each.problem.shape, each.problem.variant, each.count, each.names, workload.tokens)
        for each in workload.entries
    ]
    return sizes, list(map(without_flags, workload.notes))


def require_own_values(kernel: UserFamily, choices: KnobChoices) -> None:
    """Refuses values that the kernel file does not list, because they are compiled as C++."""
    own = {knob.name: knob.values for knob in kernel.knobs}
    for name, values in chosen_values(kernel.name, kernel.knobs, choices).items():
        if foreign := [value for value in values if value not in own[name]]:
            raise InputError(
                f"{kernel.name} does not list {name}={foreign[0]!r:.60}: a server searches only "
                "the values that the kernel file gives"
            )
