"""The winner of each size."""

from collections import Counter
from statistics import geometric_mean

from fastapi import APIRouter, Response

from tiletune.dashboards.charts.roofline import roofline_chart
from tiletune.dashboards.pages.page import Page, form_of
from tiletune.dashboards.views.winners import WinnerQuery, Winners, find_winners
from tiletune.kernels import FAMILIES
from tiletune.model.kinds import baseline_of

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
    for shipped in {bool(asked.shipped), is_shipped}:
        with page.reading(shipped) as outcomes:
            tuned += [scope for scope in outcomes.scopes if scope.gpu]
    current = [result for result in results if result.match == "measured"]
    ratios = [result.vs_cublas for result in current if result.vs_cublas]
    return page.render(
        "best.html",
        is_shipped=is_shipped,
        asked=asked,
        filters=asked.filters,
        found=found,
        baseline=baseline_of(result.kind for result in results),
        stale=[result for result in results if result.command],
        choices={
            "gpu": {scope.gpu.name for scope in tuned if scope.gpu},
            "dtype": {scope.operation.dtype for scope in tuned},
            "kernel": {scope.operation.kernel for scope in tuned},
        },
        shown_gpus=sorted({str(result.gpu) for result in results}),
        exported_gpus=sorted({str(r.gpu) for r in results if r.family in FAMILIES}),
        exported_kernels=sorted(
            {(r.family, str(r.gpu)) for _, s, r in found.rows if s.operation.kernel}
        ),
        mean_ratio=geometric_mean(ratios) if ratios else None,
        verdicts=Counter(result.verdict for result in current if result.verdict),
        roofline=roofline_chart(found.rows),
        defaults={name: family.config().knobs for name, family in FAMILIES.items()},
    )
