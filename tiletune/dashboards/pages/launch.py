"""The form that launches a job."""

from collections.abc import Iterable

from fastapi import APIRouter, Response

from tiletune.cuda.architectures import ARCHITECTURES
from tiletune.dashboards.gate import MAX_BODY_BYTES
from tiletune.dashboards.pages.page import Page
from tiletune.kernels import FAMILIES
from tiletune.model.kinds import KINDS, all_options
from tiletune.model.objective import OBJECTIVES
from tiletune.search.strategies.strategy import STRATEGIES

router = APIRouter()


@router.get("/launch")
def launch(page: Page) -> Response:
    kernels, options = page.service.kernels, all_options()
    del options["kind"]
    return page.render(
        "launch.html",
        families=FAMILIES,
        kernels=kernels,
        strategies=STRATEGIES,
        objectives=OBJECTIVES,
        options=options,
        # For each option, the kinds that have it.
        kinds_with={
            option: [
                name for name, kind in KINDS.items() if option in (*kind.options(), *kind.axes)
            ]
            for option in options
        },
        kind_axes={name: _shape_of(kind.axes) for name, kind in KINDS.items()},
        kernel_axes={name: _shape_of(each.computation.sizes) for name, each in kernels.items()},
        archs=ARCHITECTURES,
        most_bytes=MAX_BODY_BYTES,
    )


def _shape_of(axes: Iterable[str]) -> str:
    return "x".join(axis.upper() for axis in axes if axis != "batch")
