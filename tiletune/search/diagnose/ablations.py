"""Ablations of a failing config, one change at a time, and what their outcomes show."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from tiletune.kernels.family import Family
from tiletune.model.kernels.config import Config, KnobValue
from tiletune.model.outcomes.outcome import Status
from tiletune.model.problems.problem import Problem
from tiletune.results.failures.separation import SIZE

# The same bad memory access can show as any of these, by chance.
_AT_RUN_TIME = {Status.FAULT, Status.WRONG_RESULT, Status.TIMEOUT}
_WORKING = {Status.OK, Status.COMPILED}
# Patterns for the ways to write a swizzle, each with its replacement for no swizzle.
_UNSWIZZLED = (
    (r"(Swizzle<)\d+", r"\g<1>0"),
    (r"(Layout_(?:K|MN)_)SW\d+(_Atom)", r"\1INTER\2"),
)
_UNSWIZZLED_IF_SO_NAMED = (
    (r"^\(\d+,", "(0,"),
    (r"^(\d+B|\d+\.\d+\.-?\d+)$", "none"),
    (r"^\d+$", "0"),
)


@dataclass(frozen=True)
class Experiment:
    title: str
    # The knobs that it changes, or SIZE. Empty if it only repeats the failure.
    factors: tuple[str, ...]
    config: Config
    problem: Problem


@dataclass(frozen=True)
class AblationPlan:
    experiments: list[Experiment]
    # The factors that are ruled out without an experiment, each with the reason.
    ruled_out: Mapping[str, str]


def plan_experiments(
    family: Family,
    config: Config,
    problem: Problem,
    tile: Sequence[int] | None,
    working: Mapping[str, KnobValue] | None,
) -> AblationPlan:
    experiments = [Experiment("again, unchanged", (), config, problem)]
    ruled_out = {}

    def change(title: str, knobs: Mapping[str, KnobValue]) -> None:
        changed = family.config(**{**config.knobs, **knobs})
        if all(each.config != changed for each in experiments):
            experiments.append(Experiment(title, tuple(knobs), changed, problem))

    plain = {name: _unswizzled(name, value) for name, value in config.knobs.items()}
    for knob in family.knobs:
        if plain[knob.name] != str(config.knobs[knob.name]):
            change("without the swizzle", {knob.name: knob.parse(plain[knob.name])})
    if tile:
        steps = (*tile, 1, 1)[:3]
        m, n, k = (
            -(-extent // step) * step for extent, step in zip(problem.extents, steps, strict=True)
        )
        if (rounded := replace(problem, m=m, n=n, k=k)) == problem:
            ruled_out[SIZE] = "it is a multiple of the tile"
        else:
            title = f"at {rounded.shape}, a multiple of the tile"
            experiments.append(Experiment(title, (SIZE,), config, rounded))
    for knob in family.knobs:
        depths = [
            value for value in (*knob.values, config.knobs[knob.name]) if isinstance(value, int)
        ]
        if re.search("stage|pipe", knob.name.lower()) and depths:
            change("with the fewest stages", {knob.name: min(depths)})

    differing = {k: v for k, v in (working or {}).items() if config.knobs.get(k, v) != v}
    for name, value in differing.items():
        change(f"with {name} as in a working config", {name: value})
    for count in range(2, len(differing) + 1):
        steps_taken = dict(list(differing.items())[:count])
        change(f"with {' and '.join(steps_taken)} as in a working config", steps_taken)
    return AblationPlan(experiments, ruled_out)


def _unswizzled(name: str, value: KnobValue) -> str:
    text = str(value)
    by_name = _UNSWIZZLED_IF_SO_NAMED if "swizzle" in name.lower() else ()
    for pattern, plain in (*_UNSWIZZLED, *by_name):
        text = re.sub(pattern, plain, text)
    return text


@dataclass(frozen=True)
class Conclusion:
    guilty: list[str]
    # Each with the reason.
    cleared: dict[str, str]
    conclusion: str


def conclude(plan: AblationPlan, statuses: Sequence[Status]) -> Conclusion:
    """`statuses` are those of the plan's experiments."""
    (unchanged, failure), *results = zip(plan.experiments, statuses, strict=True)
    if failure in _WORKING:
        return Conclusion(
            [], {}, "Run again, it worked: the failure comes and goes, or a rule is wrong."
        )
    fails_alike: Callable[[Status], bool] = (
        _AT_RUN_TIME if failure in _AT_RUN_TIME else {failure}
    ).__contains__
    fixes = [experiment for experiment, status in results if status in _WORKING]
    fewest = min((len(fix.factors) for fix in fixes), default=0)
    fixes = [fix for fix in fixes if len(fix.factors) == fewest]
    guilty = list(dict.fromkeys(factor for fix in fixes for factor in fix.factors))
    cleared = dict(plan.ruled_out)
    for experiment, status in results:
        if (
            len(experiment.factors) == 1
            and experiment.factors[0] not in guilty
            and fails_alike(status)
        ):
            cleared.setdefault(experiment.factors[0], f"it still fails {experiment.title}")
    if not fixes:
        return Conclusion([], cleared, "None of the changes made it work.")
    changes = [
        " and ".join(
            f"the size {fix.problem.shape}"
            if name == SIZE
            else f"{name} = {fix.config.knobs[name]}"
            for name in fix.factors
        )
        for fix in fixes
    ]
    named = " and ".join(
        "the size" if name == SIZE else f"{name} = {unchanged.config.knobs[name]}"
        for name in guilty
    )
    return Conclusion(
        guilty, cleared, f"The cause lies in {named}: it works with {', or with '.join(changes)}."
    )
