"""Two configs side by side."""

from typing import NamedTuple

from fastapi import APIRouter, Response

from tiletune.dashboards.mistakes import FieldError, blaming
from tiletune.dashboards.pages.page import Page, ProblemNumber, form_of
from tiletune.dashboards.questions import Question, Text
from tiletune.db.engine.database import Location
from tiletune.db.engine.location import SHIPPED
from tiletune.db.queries.outcomes import reading_outcomes
from tiletune.db.queries.timed_scopes import scopes_of_config
from tiletune.model.errors import NotFoundError
from tiletune.model.kernels.config import Config
from tiletune.results.comparison import figures_of, places_to_compare, side_by_side
from tiletune.results.failures.why import why
from tiletune.results.naming import config_by_id, holder_of
from tiletune.results.selection import Selection, keywords_of
from tiletune.results.winners import first_won

router = APIRouter()


class CompareQuery(Question):
    first: Text | None = None
    second: Text | None = None
    # The number of each one's problem. Without them, the choice is that of `tiletune compare`.
    first_at: ProblemNumber | None = None
    second_at: ProblemNumber | None = None


class Side(NamedTuple):
    config: Config
    db: Location
    # Of its problem, if one has been chosen.
    number: int | None


@router.get("/compare", openapi_extra=form_of(CompareQuery))
def compare(page: Page) -> Response:
    asked, found, sides = page.read_form(CompareQuery), None, []
    with page.noting_mistakes():
        if asked.first and asked.second and not page.mistakes:
            first = _find(page, "first", asked.first, asked.first_at)
            second = _find(page, "second", asked.second, asked.second_at)
            sides = _placed(first, second)
            answers = []
            for config, db, number in sides:
                with reading_outcomes(db) as outcomes:
                    where = keywords_of(page.scope(outcomes, number)) if number else {}
                answers.append(why(config.id, db=db, **where))
            found = side_by_side(*answers)
    return page.render(
        "compare.html",
        is_shipped=any(side.db == SHIPPED for side in sides),
        found=found,
        numbers=[side.number for side in sides],
        figures=figures_of(found) if found else [],
    )


def _find(page: Page, field: str, config_id: str, number: int | None) -> Side:
    own = page.service.db
    db = holder_of(config_id, own) if number is None else SHIPPED if number < 0 else own
    try:
        with blaming(field), reading_outcomes(db) as outcomes:
            return Side(config_by_id(outcomes, config_id, db), db, number)
    except NotFoundError:
        raise FieldError(field, f"there is no config {config_id}") from None


def _placed(first: Side, second: Side) -> list[Side]:
    """Chooses a problem for each side that has none."""
    if first.db != second.db or first.number or second.number:
        return [side if side.number else _where_it_wins(side) for side in (first, second)]
    with reading_outcomes(first.db) as outcomes:
        anywhere = [Selection.parse(None, {})] * 2
        scopes = places_to_compare(outcomes, [first.config, second.config], anywhere)
        numbers = [outcomes.scope_list.ids[scope] if scope else None for scope in scopes]
    return [_at(first, numbers[0]), _at(second, numbers[1])]


def _where_it_wins(side: Side) -> Side:
    with reading_outcomes(side.db) as outcomes:
        timed = scopes_of_config(outcomes, side.config.id)
        scope = first_won(outcomes, [side.config], timed) or next(iter(timed), None)
        return _at(side, outcomes.scope_list.ids[scope] if scope else None)


def _at(side: Side, scope_id: int | None) -> Side:
    return side._replace(number=-scope_id if scope_id and side.db == SHIPPED else scope_id)
