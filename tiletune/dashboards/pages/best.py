"""The winner of each size."""

from typing import Any

from fastapi import APIRouter, Response

from tiletune.dashboards.charts.roofline import roofline_chart
from tiletune.dashboards.pages.page import Page, form_of
from tiletune.dashboards.views.winners import WinnerQuery, Winners, find_winners, standings
from tiletune.kernels import FAMILIES
from tiletune.model.outcomes.objective import OBJECTIVES
from tiletune.model.problems.kinds import KINDS
from tiletune.model.problems.operation import OUTPUT_DTYPES
from tiletune.results.selection import keywords_of

router = APIRouter()


@router.get("/best", openapi_extra=form_of(WinnerQuery))
def best(page: Page) -> Response:
    asked, found = page.read_form(WinnerQuery), Winners()
    with page.noting_mistakes():
        if not page.mistakes:
            found = find_winners(page.db, asked, slice(asked.offset, asked.offset + asked.limit))
    results = [row.result for row in found.rows]
    is_shipped = all(each.shipped for each in results) if results else bool(asked.shipped)
    tuned = []
    # A prediction may draw on the shipped results, as it does on a new database.
    for shipped in {bool(asked.shipped), is_shipped or bool(found.predicted)}:
        with page.reading(shipped) as outcomes:
            tuned += [scope for scope in outcomes.scopes if scope.gpu]
    kinds = {scope.operation.kind for scope in tuned} & KINDS.keys()
    return page.render(
        "best.html",
        is_shipped=is_shipped,
        asked=asked,
        filters=asked.filters,
        found=found,
        objectives=OBJECTIVES,
        baseline_kinds={result.kind for result in results if result.vs_cublas or result.tflops},
        stale=[result for result in results if result.command],
        choices={
            "gpu": {scope.gpu.name for scope in tuned if scope.gpu},
            "kind": kinds if len(kinds) > 1 else (),
            # A user's kernel may have a type that no question can name.
            "dtype": {scope.operation.dtype for scope in tuned} & OUTPUT_DTYPES.keys(),
            "kernel": {scope.operation.kernel for scope in tuned},
        },
        shown_gpus=sorted({str(result.gpu) for result in results}),
        exported_gpus=sorted({str(r.gpu) for r in results if r.family in FAMILIES}),
        tables=_dispatch_tables(asked, found),
        exported_kernels=sorted(
            {(r.family, str(r.gpu)) for _, s, r in found.rows if s.operation.kernel}
        ),
        standings=standings(found.rows),
        roofline=roofline_chart(found.rows),
        defaults={name: family.config().knobs for name, family in FAMILIES.items()},
    )


def _dispatch_tables(asked: WinnerQuery, found: Winners) -> dict[str, dict[str, Any]]:
    """The question for each. With a size, an export takes what is left out at its default."""
    own = [row for row in found.rows if row.result.family in FAMILIES]
    if asked.shape:
        return {f"{r.problem} on {r.gpu}": keywords_of(scope) for _, scope, r in own}
    return {str(result.gpu): asked.filters | {"gpu": result.gpu} for _, _, result in own}
