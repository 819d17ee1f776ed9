"""The jobs, and one job as it runs."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import Field

from tiletune.dashboards.charts.progress import progress_chart
from tiletune.dashboards.pages.page import Page
from tiletune.dashboards.questions import MAX_LIMIT, Count, Offset, Paged, Question, Serial
from tiletune.dashboards.queue.launching import ORIGIN, STOPPED_STATES, why_blocked
from tiletune.dashboards.service import Service
from tiletune.dashboards.views.job_sizes import job_sizes
from tiletune.dashboards.views.timeline import best_so_far, funnel
from tiletune.db.engine.database import reading
from tiletune.db.queries.jobs import count_jobs, count_timed_scopes, read_jobs
from tiletune.db.queries.outcomes import Outcomes
from tiletune.db.queries.timed_scopes import scopes_timed_by
from tiletune.db.records import Scope, StoredJob, StoredMeasurement
from tiletune.results.jobs import Job, find_job, state_of
from tiletune.results.selection import keywords_of
from tiletune.results.validity.wrong_results import without_voided

router = APIRouter()

_CHARTED = 8
_LISTED_SIZES = 25


class Listing(Paged):
    limit: int = Field(25, ge=1, le=MAX_LIMIT)


class JobQuery(Question):
    offset: Offset = 0
    # The number of one problem to chart. By default, the latest few.
    chart: Count | None = None


@router.get("/")
def jobs(page: Page, asked: Annotated[Listing, Query()]) -> Response:
    with reading(page.db) as connection:
        stored = read_jobs(connection, limit=asked.limit, offset=asked.offset)
        total = count_jobs(connection)
        timed_sizes = count_timed_scopes(connection, [each.id for each in stored])
    return page.render(
        "jobs.html",
        asked=asked,
        jobs=[Job.of(each, page.db) for each in stored],
        total=total,
        timed_sizes=timed_sizes,
        held={each.id: _held(page.service, each) for each in stored},
    )


@router.get("/jobs/{number}")
def job(page: Page, number: Serial, asked: Annotated[JobQuery, Query()]) -> Response:
    stored = find_job(number, page.db)
    job = Job.of(stored, page.db)
    with page.reading() as outcomes:
        sizes = job_sizes(outcomes, stored, job, slice(asked.offset, asked.offset + _LISTED_SIZES))
        timed = scopes_timed_by(outcomes, number)
        charted = [scope for scope in timed if asked.chart in (None, page.ids[scope])][:_CHARTED]
        # In a fixed order, so that a line keeps its colour while the job runs.
        lines = _best_so_far(outcomes, sorted(charted, key=page.ids.__getitem__), number)
    return page.render(
        "job.html",
        job=job,
        host=stored.host,
        is_stopping=stored.cancel_requested,
        is_stopped=job.state in STOPPED_STATES,
        blocked=why_blocked(page.service, stored),
        held=_held(page.service, stored),
        stages=funnel(stored.counts),
        sizes=sizes,
        keywords_of=keywords_of,
        timed_sizes=len(timed),
        chart=progress_chart(lines, page.ids, stored.started_at) if lines else None,
        asked=asked,
        limit=_LISTED_SIZES,
    )


def _best_so_far(
    outcomes: Outcomes, scopes: list[Scope], job: int
) -> dict[Scope, list[StoredMeasurement]]:
    steps: dict[Scope, list[StoredMeasurement]] = {scope: [] for scope in scopes}
    sound = without_voided(outcomes, outcomes.measurements(scopes, job=job))
    for each in sorted(sound, key=lambda m: m.row_id):
        if not each.superseded:
            steps[each.scope].append(each)
    return {scope: best_so_far(timed) for scope, timed in steps.items() if timed}


def _held(service: Service, stored: StoredJob) -> str | None:
    is_waiting = state_of(stored) in ("queued", "interrupted")
    is_ours = stored.request.get("origin") == ORIGIN
    return why_blocked(service, stored) if is_waiting and is_ours else None
