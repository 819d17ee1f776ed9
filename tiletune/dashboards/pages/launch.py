"""The form that launches a job."""

from fastapi import APIRouter, Response

from tiletune.cuda.architectures import ARCHITECTURES
from tiletune.dashboards.gate import MAX_BODY_BYTES
from tiletune.dashboards.pages.page import Page
from tiletune.dashboards.views.kinds import kinds_of_problem, shape_of
from tiletune.kernels import FAMILIES
from tiletune.model.outcomes.objective import OBJECTIVES
from tiletune.search.strategies.strategy import STRATEGIES

router = APIRouter()


@router.get("/launch")
def launch(page: Page) -> Response:
    kernels = page.service.kernels
    return page.render(
        "launch.html",
        families=FAMILIES,
        kernels=kernels,
        strategies=STRATEGIES,
        objectives=OBJECTIVES,
        kinds=kinds_of_problem(),
        kernel_axes={name: shape_of(each.computation.sizes) for name, each in kernels.items()},
        archs=ARCHITECTURES,
        most_bytes=MAX_BODY_BYTES,
    )
