"""Turns an error into a response: one line of JSON for the API, and a page for a browser."""

from http import HTTPStatus
from typing import Any

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from tiletune.dashboards.mistakes import FieldError, message_of, without_flags
from tiletune.dashboards.rendering import render
from tiletune.db.engine.database import UnusableDatabaseError
from tiletune.model.errors import InputError, NotFoundError, TiletuneError


class Refusal(BaseModel):
    detail: str = Field(description="One line that names the cause.")
    field: str | None = Field(None, description="The parameter at fault, if that is known.")


DOCUMENTED: dict[int | str, dict[str, Any]] = {
    "4XX": {
        "model": Refusal,
        "description": (
            "400: bad input. 401: no token, or a wrong one. 404: no answer. 409: the job is "
            "in the wrong state. 413, 414, 429: past a limit."
        ),
    },
    503: {"model": Refusal, "description": "The database cannot be used just now."},
}
HANDLED = (TiletuneError, RequestValidationError, HTTPException)

_MAX_MESSAGE_LENGTH = 1000
_HEADINGS: dict[int, str] = {
    HTTPStatus.BAD_REQUEST: "That cannot be shown",
    HTTPStatus.NOT_FOUND: "Not found",
    HTTPStatus.SERVICE_UNAVAILABLE: "The database cannot be used just now",
}


def refusal(request: Request, status: int, message: str, field: str | None = None) -> Response:
    # The message may quote a request, whose JSON can hold an unpaired surrogate.
    line = " ".join(message.split())[:_MAX_MESSAGE_LENGTH].encode(errors="replace").decode()
    if request.scope["path"].startswith(("/api/", "/openapi.json")):
        response: Response = JSONResponse(
            {"detail": line} | ({"field": field} if field else {}), status
        )
    else:
        template = "sign_in.html" if status == HTTPStatus.UNAUTHORIZED else "error.html"
        heading = _HEADINGS.get(status, HTTPStatus(status).phrase)
        response = render(request, template, heading=heading, message=line)
        response.status_code = status
    if status == HTTPStatus.UNAUTHORIZED:
        response.headers["www-authenticate"] = "Bearer"
    return response


def handle(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        response = refusal(request, error.status_code, error.detail)
        response.headers.update(error.headers or {})
        return response
    if isinstance(error, RequestValidationError):
        return refusal(request, HTTPStatus.BAD_REQUEST, *_first_validation_error(error))
    if isinstance(error, InputError) and not isinstance(error, UnusableDatabaseError):
        field = error.field if isinstance(error, FieldError) else None
        return refusal(request, HTTPStatus.BAD_REQUEST, without_flags(str(error)), field)
    if isinstance(error, NotFoundError):
        return refusal(request, HTTPStatus.NOT_FOUND, without_flags(str(error)))
    return refusal(request, HTTPStatus.SERVICE_UNAVAILABLE, str(error))


def _first_validation_error(error: RequestValidationError) -> tuple[str, str | None]:
    """The message, and the field."""
    first = error.errors()[0]
    place, *names = first["loc"]
    if first["type"] == "json_invalid":
        return f"the body is not JSON: {first['ctx']['error']}, at character {names[0]}", None
    if not names:
        return "send a JSON object, with the header `Content-Type: application/json`", None
    if first["type"] == "extra_forbidden":
        return f"the {place} takes no {names[0]!r}: /openapi.json lists what it takes", None
    return f"{names[0]}: {message_of(first)}", str(names[0])
