"""Failures by cause, and a search through them."""

import re
from collections.abc import Sequence
from typing import Any

from fastapi import APIRouter, Response
from pydantic import Field

from tiletune.dashboards.mistakes import FieldError, blaming
from tiletune.dashboards.pages.page import Page, form_of
from tiletune.dashboards.questions import MAX_LIMIT, FailureQuestion
from tiletune.db.engine.database import Location
from tiletune.db.queries.jobs import count_jobs
from tiletune.db.queries.outcomes import Outcomes
from tiletune.db.records import StoredFailure
from tiletune.kernels import FAMILIES
from tiletune.model.kernels.config import KnobValue
from tiletune.model.kernels.settings import format_setting
from tiletune.model.outcomes.outcome import FAILURE_STATUSES
from tiletune.model.problems.kinds import all_options
from tiletune.model.problems.problem import SEPARATOR
from tiletune.results.failures.summary import FailureGroup, failure_summary

router = APIRouter()

_LISTED_CAUSES = 40
_MOST_COMPARED = 5000


class Search(FailureQuestion):
    limit: int = Field(50, ge=1, le=MAX_LIMIT)
    # Compare with the configs that worked. It can take seconds, so it is off by default.
    compare: bool = False


@router.get("/failures", openapi_extra=form_of(Search))
def failures(page: Page) -> Response:
    asked, found = page.read_form(Search), {}
    with page.reading() as outcomes, page.noting_mistakes():
        kernels = sorted({scope.operation.kernel for scope in outcomes.scopes} - {""})
        if not page.mistakes:
            found = _search(outcomes, asked, page.db)
    is_compared = found.get("can_compare") and asked.compare
    return page.render(
        "failures.html",
        asked=asked,
        **found,
        summaries=_summaries(asked, page.db) if is_compared else [],
        families=[*FAMILIES, *kernels],
        statuses=[status.value for status in reversed(FAILURE_STATUSES)],
        most_causes=_LISTED_CAUSES,
        format_setting=format_setting,
        # The filters that the form has no field for.
        narrowed={
            name: value
            for name, value in (asked.filters | {"cause": asked.cause}).items()
            if value is not None and name != "shape"
        },
        chips=_chips(asked),
    )


def _chips(asked: Search) -> dict[str, list[str]]:
    """Each chip's text, and the filters that it removes. Those of the operation go together."""
    defaults = {name: each.default for name, each in all_options().items()}
    operation = {"kernel": asked.kernel, **asked.variant}
    given = {name: value for name, value in operation.items() if value is not None}
    notable = {name: value for name, value in given.items() if value != defaults.get(name)}
    text = ", ".join(f"{name} {value!s:.40}" for name, value in (notable or given).items())
    # Without its kernel or kind, a size must be MxNxK.
    is_short = asked.shape and len(re.split(SEPARATOR, asked.shape)) < 3
    chips = {text: [*given, "shape"] if is_short else [*given]} if given else {}
    others = {"gpu": asked.gpu, "cause": asked.cause}
    return chips | {f"{name} {value}": [name] for name, value in others.items() if value}


def _search(outcomes: Outcomes, asked: Search, db: Location) -> dict[str, Any]:
    if asked.job and not count_jobs(outcomes.connection, asked.job):
        raise FieldError("job", f"there is no job {asked.job}")
    every = asked.of_every_cause(outcomes, db)
    with blaming("status"):
        search = every.narrowed(asked.status, asked.cause)
    # The list of causes stays whole while one of them is open.
    counts = every.counts()
    groups = {
        status.value: [(cause, n) for (of, cause), n in counts.most_common() if of == status]
        for status in reversed(FAILURE_STATUSES)
    }
    is_whole_cause = asked.cause and asked.status and not (asked.search or asked.knobs)
    rows = search.page(asked.limit, asked.offset)
    return {
        "groups": {status: causes for status, causes in groups.items() if causes},
        "rows": rows,
        "shared": shared_knobs(rows),
        "total": (counts if search is every else search.counts()).total(),
        "can_compare": bool(is_whole_cause and search.ran)
        and len(every.narrowed(asked.status, None).ran) <= _MOST_COMPARED,
    }


def shared_knobs(rows: Sequence[StoredFailure]) -> dict[str, dict[str, KnobValue]]:
    """By family, the knobs that have the same value in all of its rows."""
    shared: dict[str, dict[str, KnobValue]] = {}
    for config in (row.config for row in rows):
        so_far = shared.get(config.family, config.knobs)
        shared[config.family] = {k: v for k, v in so_far.items() if config.knobs.get(k) == v}
    return shared


def _summaries(asked: Search, db: Location) -> list[FailureGroup]:
    groups = failure_summary(job=asked.job, status=asked.status, db=db, **asked.filters)
    return [g for g in groups if g.cause == asked.cause and asked.family in (None, g.family)]
