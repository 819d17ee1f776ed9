"""The files that the pages offer. The server names each, so a request gives no path."""

import csv
import io
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response

from tiletune.dashboards.downloads import attachment, exporting
from tiletune.dashboards.pages.page import Page, ProblemNumber
from tiletune.dashboards.questions import OnGpu, Question, Text
from tiletune.dashboards.views.winners import WinnerQuery, find_winners
from tiletune.db.engine.location import SHIPPED
from tiletune.model.errors import InputError
from tiletune.results.export.csv_export import as_text
from tiletune.results.export.kernel.exporting import export_kernel
from tiletune.results.naming import config_by_id
from tiletune.results.selection import keywords_of
from tiletune.runtime.exporting import export_bundle

router = APIRouter(prefix="/downloads")

_COLUMNS = (
    *("problem", "gpu", "time_us", "tflops", "cublas_us", "vs_cublas", "vs_roofline"),
    *("config_id", "family", "config", "verdict", "timed_in", "match", "shipped"),
    *("in_context", "back_to_back_us", "cublas_back_to_back_us", "energy_j", "cublas_energy_j"),
)
_TABLE_NAMES = {"json": "gemm_table.json", "table": "gemm_table.hpp", "python": "winners.py"}


class KernelQuery(Question):
    config: Text
    problem: ProblemNumber
    format: Literal["cuda", "cute"] = "cuda"


class TableQuery(OnGpu):
    shipped: bool = False
    format: Literal["json", "table", "python"] = "json"


class BundleQuery(Question):
    gpu: Text | None = None
    shipped: bool = False


@router.get("/best.csv")
def winners(page: Page, asked: Annotated[WinnerQuery, Query()]) -> Response:
    """The table of Best configs, with all its pages."""
    with exporting():
        rows = find_winners(page.db, asked, slice(None)).rows
    text = io.StringIO(newline="")
    csv.writer(text).writerow(_COLUMNS)
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    for _, _, result in rows:
        knobs = " ".join(f"{name}={value}" for name, value in result.config.items())
        cells = vars(result) | {"config": knobs}
        writer.writerow(as_text(cells[name]) for name in _COLUMNS)
    content = text.getvalue().encode(errors="backslashreplace")
    return Response(content, headers=attachment("tiletune-winners.csv"), media_type="text/csv")


@router.get("/kernel")
def kernel(page: Page, asked: Annotated[KernelQuery, Query()]) -> Response:
    with page.reading(shipped=asked.problem < 0) as outcomes:
        config = config_by_id(outcomes, asked.config, page.db)
        question = keywords_of(page.scope(outcomes, asked.problem))
    if name := question.get("kernel"):
        raise InputError(f"config {config.id} is of {name}: its knobs are your macros")
    # The server's own database is asked even for a shipped config, as it may hold a wrong result.
    db, suffix = page.service.db, {"cuda": "cu", "cute": "hpp"}[asked.format]
    return _written(
        f"gemm_{config.id}.{suffix}",
        lambda path: export_kernel(path, config_id=config.id, db=db, **question),
    )


@router.get("/table")
def table(page: Page, asked: Annotated[TableQuery, Query()]) -> Response:
    db = SHIPPED if asked.shipped else page.db
    return _written(
        _TABLE_NAMES[asked.format],
        lambda path: export_kernel(path, format=asked.format, db=db, **asked.filters),
    )


@router.get("/bundle")
def bundle(page: Page, asked: Annotated[BundleQuery, Query()]) -> Response:
    db = SHIPPED if asked.shipped else page.db
    return _written("tiletune.bundle", lambda path: export_bundle(path, gpu=asked.gpu, db=db))


def _written(name: str, write: Callable[[Path], object]) -> Response:
    with exporting(), tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder, name))
        content = path.read_bytes()
    return Response(content, headers=attachment(name), media_type="application/octet-stream")
