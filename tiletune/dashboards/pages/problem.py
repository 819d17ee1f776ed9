"""One problem on one GPU model: its heat maps, and the knobs that matter."""

from collections import Counter
from itertools import islice
from typing import Annotated

from fastapi import APIRouter, Query, Response

from tiletune.dashboards.charts.heat import heat_chart
from tiletune.dashboards.pages.page import Page, ProblemNumber
from tiletune.dashboards.questions import Question, Text
from tiletune.dashboards.views.importance import knob_effects
from tiletune.dashboards.views.landscape import MAX_TRIALS, heat_map, of_family, read_trials
from tiletune.db.records import StoredMeasurement
from tiletune.model.errors import NotFoundError, one_of
from tiletune.model.problems.kinds import baseline_of
from tiletune.results.ranking import ranking_with_stale
from tiletune.results.selection import keywords_of

router = APIRouter()

_LISTED = 10
_MAX_AXIS_VALUES = 64


class ProblemQuery(Question):
    family: Text | None = None
    x: Text | None = None
    y: Text | None = None
    hold: bool = False


@router.get("/problems/{number}")
def problem(page: Page, number: ProblemNumber, asked: Annotated[ProblemQuery, Query()]) -> Response:
    with page.reading(shipped=number < 0) as outcomes:
        scope = outcomes.scope_list.by_id.get(abs(number))
        if not (scope and scope.problem and scope.gpu):
            raise NotFoundError(f"there is no problem {number}")
        leading = list(islice(ranking_with_stale(outcomes, scope), _LISTED))
        read = read_trials(outcomes, scope)
        every = read.current
        # The winner comes first, to be the centre of the heat map.
        configs = [entry.measurement.config for entry in leading] + [t.config for t in every]
        families = list(dict.fromkeys(config.family for config in configs))
        family = one_of("family", asked.family, families) if asked.family else None
        centre = next((config for config in configs if family in (None, config.family)), None)
        trials, values = of_family(outcomes, scope, every, centre.family if centre else "")
        effects = knob_effects(trials, values)
        if read.only_fastest:
            # Shares of the variance would mislead, so the knobs stay in their family's order.
            effects.sort(key=lambda effect: list(values).index(effect.knob))
        varied = (e.knob for e in effects if e.share is not None)
        ranked = dict.fromkeys([*varied, *(effect.knob for effect in effects), *values])
        knobs = [knob for knob in ranked if len(values[knob]) <= _MAX_AXIS_VALUES]
        chart, axes = None, _axes(asked, knobs)
        if centre and len(axes) == 2:
            grid = heat_map(
                outcomes, scope, trials, {k: values[k] for k in axes}, centre, asked.hold
            )
            chart = heat_chart(grid, scope.problem)
    counts = Counter(trial.status.value for trial in trials)
    methods = {each.timing.in_context for each in trials if isinstance(each, StoredMeasurement)}
    return page.render(
        "problem.html",
        number=number,
        filters=keywords_of(scope),
        most_values=_MAX_AXIS_VALUES,
        scope=scope,
        baseline=baseline_of([scope.operation.kind]),
        results=[entry.result() for entry in leading],
        counts=counts,
        has_both_methods=len(methods) > 1,
        cut_at=MAX_TRIALS if read.is_cut else None,
        only_fastest=read.only_fastest,
        families=families,
        centre=centre,
        knobs=knobs,
        axes=axes,
        hold=asked.hold,
        chart=chart,
        effects=effects,
    )


def _axes(asked: ProblemQuery, knobs: list[str]) -> list[str]:
    """The knobs that were asked for, or by default the two with the most effect."""
    named = [one_of("knob", name, knobs) if name else None for name in (asked.x, asked.y)]
    if named[0] == named[1]:
        named[1] = None
    spare = iter([knob for knob in knobs if knob not in named])
    return [knob for name in named if (knob := name or next(spare, None))]
