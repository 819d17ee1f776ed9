"""Renders the pages' templates, with all values escaped."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from functools import partial
from importlib.resources import files
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.requests import Request
from starlette.responses import HTMLResponse

from tiletune.model.kernels.kernel import digest
from tiletune.model.problems.kinds import baseline_of

# The URL includes a hash of the files, so that browsers can cache them indefinitely.
_OWN_FILES = sorted(files("tiletune.dashboards").joinpath("static").iterdir(), key=str)
STATIC_PATH = (
    f"/static/{digest(*(each.read_text('utf-8') for each in _OWN_FILES if each.is_file()))}"
)


def link(path: str, **query: object) -> str:
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return f"{path}?{urlencode(given)}" if given else path


def link_here(request: Request, **changes: object) -> str:
    return link(request.scope["path"], **dict(request.query_params) | changes)


def config_link(config_id: str, scope_id: int | None = None) -> str:
    return link(f"/configs/{quote(config_id, safe='')}", problem=scope_id)


def _number(value: float | None, spec: str = ",", unit: str = "") -> str:
    return "\N{EN DASH}" if value is None else f"{value:{spec}}{unit}"


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return "\N{EN DASH}"
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def unlike(knobs: Mapping[str, object], others: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in knobs.items() if others.get(name) != value}


def _baseline(kinds: Iterable[str]) -> str:
    """For a heading. Where the kinds have several baselines, each row names its own."""
    names = {baseline_of([kind]) for kind in kinds} or {baseline_of([])}
    return names.pop() if len(names) == 1 else "baseline"


def _sentence(message: str) -> str:
    """An error's message, which starts in lower case and has no full stop."""
    is_name = "_" in message.partition(" ")[0]
    return (message if is_name else message[:1].upper() + message[1:]) + (
        "" if message.endswith(".") else "."
    )


def _instant(when: str | datetime) -> str:
    return when if isinstance(when, str) else when.replace(tzinfo=UTC).isoformat("T", "seconds")


_TEMPLATES = Environment(
    loader=PackageLoader("tiletune.dashboards"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {
    "number": _number,
    "duration": _duration,
    "instant": _instant,
    "unlike": unlike,
    "baseline": _baseline,
    "sentence": _sentence,
}
_TEMPLATES.globals |= {
    "link": link,
    "config_link": config_link,
    "static": STATIC_PATH,
}
_TEMPLATES.globals["parts"] = _TEMPLATES.get_template("parts.html").module


def compile_templates() -> None:
    for name in _TEMPLATES.list_templates():
        _TEMPLATES.get_template(name)


def render(request: Request, template: str, **values: object) -> HTMLResponse:
    page = _TEMPLATES.get_template(template)
    asked = {"typed": request.query_params, "path_params": request.path_params}
    return HTMLResponse(page.render(here=partial(link_here, request), **asked, **values))
