"""The HTTP API. Each answer has the fields of the command of the same name."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from http import HTTPStatus
from itertools import chain, islice
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer

from tiletune.dashboards.questions import BestQuestion, FailureQuestion, OnGpu, Paged, Serial
from tiletune.dashboards.queue.job_request import JobRequest
from tiletune.dashboards.queue.launching import launch, resume
from tiletune.dashboards.queue.preview import Preview, preview
from tiletune.dashboards.rendering import link_here
from tiletune.dashboards.service import Served
from tiletune.db.engine.database import reading
from tiletune.db.queries.jobs import read_jobs
from tiletune.db.queries.outcomes import reading_outcomes
from tiletune.kernels import FAMILIES
from tiletune.model.errors import NotFoundError
from tiletune.model.kernels.config import KnobValue
from tiletune.model.outcomes.objective import check_objective
from tiletune.results.best import best, leaderboard
from tiletune.results.comparison import Comparison, compare
from tiletune.results.failures.listing import FailedConfig
from tiletune.results.failures.why import Explanation, why
from tiletune.results.jobs import Job, cancel, find_job, state_of
from tiletune.results.prediction.predicted import Prediction
from tiletune.results.ranking import Result
from tiletune.results.winners import top_results

router = APIRouter()

_BATCH = 64
# This only documents the token in OpenAPI. The middleware has already checked it.
_WITH_TOKEN = [Depends(HTTPBearer(auto_error=False, scheme_name="token"))]


@dataclass(frozen=True)
class Launchable:
    name: str
    # The field of a launch that takes the name: family or kernel.
    field: str
    # The values that a job searches unless it is told otherwise.
    knobs: dict[str, list[KnobValue]]


def _page(request: Request, asked: Paged, items: Sequence[Any]) -> Response:
    """`items` has one more than the limit if there is a next page."""
    offsets = {}
    if len(items) > asked.limit:
        offsets["next"] = asked.offset + asked.limit
    if asked.offset:
        offsets["prev"] = max(0, asked.offset - asked.limit)
    links = [f'<{link_here(request, offset=at)}>; rel="{name}"' for name, at in offsets.items()]
    headers = {"link": ", ".join(links)} if links else {}
    return JSONResponse([asdict(item) for item in items[: asked.limit]], headers=headers)


@router.get("/jobs", response_model=list[Job], operation_id="jobs")
def list_jobs(request: Request, service: Served, asked: Annotated[Paged, Query()]) -> Response:
    """The jobs, newest first."""
    with reading(service.db) as connection:
        stored = read_jobs(connection, limit=asked.limit + 1, offset=asked.offset)
    return _page(request, asked, [Job.of(each, service.db) for each in stored])


@router.post(
    "/jobs",
    response_model=Job,
    status_code=HTTPStatus.CREATED,
    dependencies=_WITH_TOKEN,
    operation_id="launch",
)
def launch_job(service: Served, asked: JobRequest) -> Response:
    """Checks a job, and queues it. The Location header is where to follow it."""
    job = Job.of(find_job(launch(service, asked), service.db), service.db)
    return JSONResponse(asdict(job), HTTPStatus.CREATED, {"location": f"/api/jobs/{job.job}"})


@router.post("/jobs/preview", dependencies=_WITH_TOKEN, operation_id="preview")
def preview_job(service: Served, asked: JobRequest) -> Preview:
    """Checks a job as a launch would, and gives its sizes and predicted time. It queues nothing."""
    return preview(service, asked)


@router.get("/jobs/{job}", response_model=Job, operation_id="job")
def follow_job(service: Served, job: Serial) -> Response:
    """One job. While it runs, `progress` has its stage, its fraction and its best time."""
    return JSONResponse(asdict(Job.of(find_job(job, service.db), service.db)))


@router.post(
    "/jobs/{job}/cancel", response_model=Job, dependencies=_WITH_TOKEN, operation_id="cancel"
)
def cancel_job(service: Served, job: Serial) -> Response:
    """Stops a job, and keeps its outcomes. One that runs may take some seconds to stop."""
    state = state_of(find_job(job, service.db))
    if state in ("done", "failed", "withdrawn"):
        raise HTTPException(HTTPStatus.CONFLICT, f"job {job} has already ended: it is {state}")
    return JSONResponse(asdict(cancel(job, wait_s=0, db=service.db)))


@router.post(
    "/jobs/{job}/resume", response_model=Job, dependencies=_WITH_TOKEN, operation_id="resume"
)
def resume_job(service: Served, job: Serial) -> Response:
    """Queues what is left of a job that was cancelled or interrupted, or that failed."""
    resume(service, job)
    return JSONResponse(asdict(Job.of(find_job(job, service.db), service.db)))


@router.get(
    "/best", response_model=Result | Prediction | list[Result | Prediction], operation_id="best"
)
def best_configs(
    request: Request, service: Served, asked: Annotated[BestQuestion, Query()]
) -> Response:
    """With `shape` and no `top`, the best config. Else a list, of each size and GPU model."""
    objective = check_objective(asked.objective)
    question = {"objective": objective, "db": service.db, **asked.filters}
    if asked.shape and asked.top is None:
        return JSONResponse(asdict(best(**question)))
    top, end = asked.top or 1, asked.offset + asked.limit + 1
    if asked.shape:
        results = leaderboard(top=top, **question)
        return _page(request, asked, results[asked.offset : end])
    with reading_outcomes(service.db) as outcomes:
        scopes = asked.selection.within(service.db).scopes(outcomes)
        # Rank only as many sizes as this page needs.
        size = max(1, _BATCH // top)
        batches = (scopes[at : at + size] for at in range(0, len(scopes), size))
        tops = (
            each
            for batch in batches
            for each in top_results(outcomes, batch, top, service.db, objective=objective).values()
        )
        own = list(islice(chain.from_iterable(tops), end))
    results = list(own[asked.offset :])
    if not own:
        # As for the command, the shipped results may answer instead.
        with suppress(NotFoundError):
            results = leaderboard(top=top, **question)[asked.offset : end]
    return _page(request, asked, results)


@router.get("/failures", response_model=list[FailedConfig], operation_id="failures")
def list_failures(
    request: Request, service: Served, asked: Annotated[FailureQuestion, Query()]
) -> Response:
    """Current failures, or all that one job recorded: newest first, and rejections last."""
    with reading_outcomes(service.db) as outcomes:
        search = asked.of_every_cause(outcomes, service.db)
        stored = search.narrowed(asked.status, asked.cause).page(asked.limit + 1, asked.offset)
    return _page(request, asked, list(map(FailedConfig.of_stored, stored)))


@router.get("/why/{config_id}", response_model=Explanation, operation_id="why")
def explain(service: Served, config_id: str, asked: Annotated[OnGpu, Query()]) -> Response:
    """One config's outcome and its cause. Any unique prefix of the id is accepted."""
    return JSONResponse(asdict(why(config_id, db=service.db, **asked.filters)))


@router.get("/compare/{first}/{second}", response_model=Comparison, operation_id="compare")
def compare_configs(
    service: Served, first: str, second: str, asked: Annotated[OnGpu, Query()]
) -> Response:
    """Two configs side by side: at a size where both were timed, or else each at one it wins."""
    filters = asked.filters
    shapes = [shape] if (shape := filters.pop("shape")) else []
    return JSONResponse(asdict(compare(first, second, shapes=shapes, db=service.db, **filters)))


@router.get("/kernels", operation_id="kernels")
def list_kernels(service: Served) -> list[Launchable]:
    """What this server can launch: the built-in families, and the kernels named at its start."""
    return [
        Launchable(name, field, {knob.name: list(knob.values) for knob in family.knobs})
        for field, families in (("family", FAMILIES), ("kernel", service.kernels))
        for name, family in families.items()
    ]
