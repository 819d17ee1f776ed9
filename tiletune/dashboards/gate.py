"""Middleware for every request: the access check, size limits and security headers."""

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tiletune.dashboards.access import Access
from tiletune.dashboards.refusals import refusal

MAX_BODY_BYTES = 256 * 1024
MAX_URL_BYTES = 8 * 1024

_TOO_LARGE = f"a request's body may have at most {MAX_BODY_BYTES // 1024} KiB"
_NEEDS_TOKEN = "this needs the server's token: send it as `Authorization: Bearer TOKEN`"
_STATIC = "/static/"
_SIGNING_OUT = ("DELETE", "/sign-in")
_HEADERS = {
    # Bars, heat maps and pictures take their widths and colours from inline styles.
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; "
        "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "no-referrer",
}


class Gate:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        received = 0

        async def receive_within_limit() -> Message:
            """Counts bytes as they arrive, because a chunked body has no Content-Length."""
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > MAX_BODY_BYTES:
                raise HTTPException(413, _TOO_LARGE)
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
                is_cacheable = scope["path"].startswith(_STATIC) and message["status"] < 400
                headers["cache-control"] = (
                    "max-age=31536000, immutable" if is_cacheable else "no-store"
                )
            await send(message)

        request = Request(scope)
        rejection = self._rejection(request)
        app = refusal(request, *rejection) if rejection else self._app
        await app(scope, receive_within_limit, send_with_headers)

    def _rejection(self, request: Request) -> tuple[int, str] | None:
        path = request.scope["path"]
        if len(path) + len(request.scope["query_string"]) > MAX_URL_BYTES:
            return 414, f"a URL may have at most {MAX_URL_BYTES // 1024} KiB"
        # The sign-in page needs these routes, and they hold no results.
        is_public = path.startswith(_STATIC) or (request.method, path) == _SIGNING_OUT
        if not is_public and not self._access.allows(request):
            return 401, _NEEDS_TOKEN
        if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return 413, _TOO_LARGE
        return None
