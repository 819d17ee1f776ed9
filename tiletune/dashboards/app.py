"""Builds the FastAPI app: the API, the pages and their static files, behind one access check."""

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from tiletune.dashboards import api, downloads, refusals
from tiletune.dashboards.access import Access
from tiletune.dashboards.gate import Gate
from tiletune.dashboards.pages import (
    best,
    compare,
    config,
    exports,
    failures,
    jobs,
    launch,
    problem,
    reference,
    sign_in,
)
from tiletune.dashboards.rendering import STATIC_PATH
from tiletune.dashboards.service import Service

_API_VERSION = "1"
_DESCRIPTION = (
    "Every POST needs the server's token, as `Authorization: Bearer TOKEN`. So does reading, "
    "unless the server is on loopback. Answers have the fields of the command line's JSON. "
    "In a question about many sizes, an option that is left out matches any value."
)


def build_app(service: Service, access: Access) -> FastAPI:
    """The app only queues jobs. A Runner runs them."""
    # FastAPI's own documentation pages are off, because they load scripts from other hosts.
    app = FastAPI(
        title="tiletune",
        version=_API_VERSION,
        description=_DESCRIPTION,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
    )
    app.state.service, app.state.access = service, access
    app.add_middleware(Gate, access=access)
    for kind in refusals.HANDLED:
        app.add_exception_handler(kind, refusals.handle)
    for part in (api, downloads):
        app.include_router(part.router, prefix="/api", responses=refusals.DOCUMENTED)
    for page in (
        jobs,
        launch,
        best,
        problem,
        failures,
        config,
        compare,
        exports,
        reference,
        sign_in,
    ):
        app.include_router(page.router, include_in_schema=False)
    app.mount(STATIC_PATH, StaticFiles(packages=[("tiletune.dashboards", "static")]))
    return app
