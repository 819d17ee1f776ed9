"""Two configs side by side."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, cast

from tiletune.db.engine.database import Location
from tiletune.db.queries.outcomes import Outcomes, reading_outcomes
from tiletune.db.queries.timed_scopes import scopes_of_config
from tiletune.db.records import Scope
from tiletune.model.errors import InputError
from tiletune.model.kernels.config import Config, KnobValue
from tiletune.model.problems.kinds import baseline_of
from tiletune.results.failures.why import Explanation, why
from tiletune.results.naming import config_by_id
from tiletune.results.selection import KernelName, Selection, keywords_of
from tiletune.results.winners import first_won


@dataclass(frozen=True)
class Comparison:
    """Two configs, each with one outcome.

    Attributes:
        first: What `why` says of the first config.
        second: The same of the second.
        differences: The two values of each knob that differs. One that a family lacks is None.
        speedup: The second's time over the first's. None unless they are of one problem and GPU,
            and both in context or both back to back.
        timed_in: Whether `speedup` is of the times in the "final" or in the "search".
        summary: How they compare, as a sentence.
    """

    first: Explanation
    second: Explanation
    differences: Mapping[str, tuple[KnobValue | None, KnobValue | None]]
    speedup: float | None
    timed_in: Literal["final", "search"] | None
    summary: str


def compare(
    first: str,
    second: str,
    *,
    shapes: Sequence[str] = (),
    kernel: KernelName = None,
    gpu: str | None = None,
    db: Location = None,
    **variant: Any,
) -> Comparison:
    """Compares two configs at a size where both were timed, or else each at a size that it wins.

    Args:
        first: A config's id, or a unique prefix of it.
        second: Another, or the same one with two `shapes`.
        shapes: One size for both configs, or a size for each.
        kernel: Your kernel, as its file or a `Kernel`.
        gpu: Any part of the GPU model's name.
        db: A SQLite path or a PostgreSQL URL. The default is TILETUNE_DB, or else tiletune.db.
        **variant: Only this `dtype`, `batch`, `a_major`, `b_major` or `epilogue`.
    """
    if len(shapes) > 2:
        raise InputError(f"give one size for both configs or one for each, not {len(shapes)}")
    sizes = (shapes[0], shapes[-1]) if shapes else (None, None)
    selections = [Selection.parse(size, variant, gpu, kernel=kernel) for size in sizes]
    with reading_outcomes(db) as outcomes:
        configs = [config_by_id(outcomes, each, db) for each in (first, second)]
        scopes = places_to_compare(outcomes, configs, selections)
    asked = {"kernel": kernel, "gpu": gpu, **variant}
    answers = [
        why(config.id, db=db, **(scope and keywords_of(scope)) or {"shape": size, **asked})
        for config, scope, size in zip(configs, scopes, sizes, strict=True)
    ]
    return side_by_side(*answers)


def places_to_compare(
    outcomes: Outcomes, configs: Sequence[Config], selections: Sequence[Selection]
) -> list[Scope | None]:
    """A scope for each of two configs. None leaves the choice to `why`."""
    timed = [
        selection.among(outcomes, scopes_of_config(outcomes, config.id))
        for config, selection in zip(configs, selections, strict=True)
    ]
    if shared := list(filter(set(timed[1]).__contains__, timed[0])):
        return [first_won(outcomes, configs, shared) or shared[0]] * 2
    # A config that never worked is compared where it failed.
    for own, other in ((0, 1), (1, 0)):
        if not timed[own]:
            failed = (each.scope for each in outcomes.failures(None, config_id=configs[own].id))
            chosen = selections[own].among(outcomes, failed)
            if scope := next(filter(set(timed[other]).__contains__, chosen), None):
                return [scope] * 2
    return [
        first_won(outcomes, [config], scopes) or next(iter(scopes), None)
        for config, scopes in zip(configs, timed, strict=True)
    ]


def side_by_side(first: Explanation, second: Explanation) -> Comparison:
    names = dict.fromkeys([*first.config, *second.config])
    pairs = {name: (first.config.get(name), second.config.get(name)) for name in names}
    differences = {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}
    if untimed := [each for each in (first, second) if each.status != "ok"]:
        summary = f"Their times cannot be compared: {untimed[0].config_id} has the status "
        return Comparison(first, second, differences, None, None, f"{summary}{untimed[0].status}.")
    if first.evidence["in_context"] != second.evidence["in_context"]:
        summary = "Their times cannot be compared: one is in context, and the other back to back."
        return Comparison(first, second, differences, None, None, summary)
    if (first.problem, first.gpu) != (second.problem, second.gpu):
        summary = "They were timed on different problems or GPUs, so only their rates compare."
        return Comparison(first, second, differences, None, None, summary)
    timed_in = _shared_stage(first, second)
    figure = "time_us" if timed_in == "final" else "search_us"
    times_us = [cast(float, each.evidence[figure]) for each in (first, second)]
    speedup = times_us[1] / times_us[0]
    faster, slower = (first, second) if speedup >= 1 else (second, first)
    summary = (
        f"In the {timed_in}, {faster.config_id} took {min(times_us):,.2f} µs and "
        f"{slower.config_id} took {max(times_us):,.2f} µs, "
        f"{max(times_us) / min(times_us) - 1:.1%} longer."
    )
    return Comparison(first, second, differences, speedup, timed_in, summary)


def _shared_stage(*sides: Explanation) -> Literal["final", "search"]:
    """A card runs slower in a final than in a search, so the two kinds of time are never mixed."""
    timed = (each for each in sides if each.status == "ok")
    return "final" if all(each.evidence["timed_in"] == "final" for each in timed) else "search"


def figures_of(comparison: Comparison) -> list[tuple[str, str, str]]:
    """A heading and the two sides' text, for each figure that either has."""
    sides = comparison.first, comparison.second
    baselines = [baseline_of([each.kind]) for each in sides]
    first, second = (_figures(each, baselines, _shared_stage(*sides)) for each in sides)
    return [(name, first[name], second[name]) for name in first if first[name] or second[name]]


def _figures(answer: Explanation, baselines: Sequence[str], stage: str) -> dict[str, str]:
    """Rates are those of `stage`, which both sides have been through."""
    timing: Mapping[str, Any] = answer.evidence if answer.status == "ok" else {}
    build = answer.build or {}
    is_of_stage = timing.get("timed_in") == stage
    to_stage = timing["time_us"] / timing["search_us"] if timing and not is_of_stage else 1

    def text(value: object, template: str) -> str:
        return "" if value is None else template.format(value)

    def scaled(name: str, factor: float) -> float | None:
        return factor * timing[name] if timing.get(name) else None

    return {
        "rank": text(timing.get("rank"), "{:,}"),
        "timed": {True: "in context", False: "back to back", None: ""}[timing.get("in_context")],
        "µs in the final": text(
            timing["time_us"] if timing.get("timed_in") == "final" else None, "{:,.2f}"
        ),
        "µs in the final, back to back": text(timing.get("back_to_back_us"), "{:,.2f}"),
        "mJ a call": text(scaled("energy_j", 1000), "{:,.3f}"),
        **{f"vs {name}": "" for name in baselines},
        f"vs {baseline_of([answer.kind])}": text(timing.get("vs_cublas"), "{:.3f}x"),
        "µs in the search": text(timing.get("search_us"), "{:,.2f}"),
        f"TFLOP/s in the {stage}": text(scaled("tflops", to_stage), "{:,.1f}"),
        f"of roofline in the {stage}": text(scaled("vs_roofline", to_stage), "{:.0%}"),
        f"SM clock in the {stage}": text(
            timing["clock_mhz"] if is_of_stage else None, "{:,.0f} MHz"
        ),
        "registers": text(build.get("registers"), "{}"),
        "shared memory": text(build.get("shared_bytes"), "{:,} B"),
        "spilled": text(build.get("spill_bytes"), "{:,} B"),
    }
