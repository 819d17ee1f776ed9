"""Results as a CSV file."""

import io
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from http import HTTPStatus
from threading import BoundedSemaphore
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import Field

from tiletune.dashboards.questions import Count, OnGpu
from tiletune.dashboards.service import Served
from tiletune.db.engine.location import SHIPPED
from tiletune.db.queries.outcomes import reading_outcomes
from tiletune.results.export.choice import ResultFilter
from tiletune.results.export.csv_export import write_csv

router = APIRouter()

# Exporting a whole database can take minutes, so many at once would use up the server's threads.
MAX_EXPORTS = 2

_CHUNK_BYTES = 1024**2
_exports = BoundedSemaphore(MAX_EXPORTS)


class Export(OnGpu):
    job: Count | None = Field(None, description="Only this job's outcomes.")
    top: Count | None = Field(None, description="Only each size's N fastest.")
    shipped: bool = Field(False, description="The results that come with tiletune instead.")


class CsvResponse(StreamingResponse):
    media_type = "text/csv"


@contextmanager
def exporting() -> Iterator[None]:
    if not _exports.acquire(blocking=False):
        raise HTTPException(
            HTTPStatus.TOO_MANY_REQUESTS, f"{MAX_EXPORTS} exports are being written: try again soon"
        )
    try:
        yield
    finally:
        _exports.release()


def attachment(name: str) -> dict[str, str]:
    return {"content-disposition": f'attachment; filename="{name}"'}


@router.get("/results.csv", response_class=CsvResponse, operation_id="export")
def export(service: Served, asked: Annotated[Export, Query()]) -> Response:
    """Current outcomes, as `tiletune export results` writes them."""
    # The file is written whole first, so that an error cannot look like a short file, and a slow
    # client does not keep a database transaction open.
    with exporting(), ExitStack() as unless_sent:
        file = unless_sent.enter_context(tempfile.TemporaryFile())
        text = io.TextIOWrapper(file, "utf-8", errors="backslashreplace", newline="")
        with reading_outcomes(SHIPPED if asked.shipped else service.db) as outcomes:
            write_csv(text, outcomes, ResultFilter(asked.selection, asked.job, None, asked.top))
        text.detach()
        unless_sent.pop_all()

    def chunks() -> Iterator[bytes]:
        with file:
            file.seek(0)
            yield from iter(partial(file.read, _CHUNK_BYTES), b"")

    name = "tiletune-best.csv" if asked.top else "tiletune-results.csv"
    return CsvResponse(chunks(), headers=attachment(name))
