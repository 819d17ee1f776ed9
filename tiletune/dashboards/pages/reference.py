"""The OpenAPI document, for a person to read."""

import json
import shlex
from collections.abc import Mapping
from itertools import starmap
from typing import Any, NamedTuple

from fastapi import APIRouter, Request, Response

from tiletune.dashboards.rendering import render
from tiletune.dashboards.views.kinds import kinds_of_problem
from tiletune.model.problems.kinds import all_options
from tiletune.model.problems.operation import Option

router = APIRouter()

Json = Mapping[str, Any]

_JOB = {"shape": "4096x4096x4096", "trials": 64, "set": {"stages": [3, 4]}}
# By operation: a path, and any body.
EXAMPLES: Mapping[str, tuple[str, Json | None]] = {
    "jobs": ("/api/jobs?limit=10", None),
    "launch": ("/api/jobs", _JOB),
    "preview": ("/api/jobs/preview", {"workload": "m,n,k\n16,6144,4096\n512,6144,4096"}),
    "job": ("/api/jobs/1", None),
    "cancel": ("/api/jobs/1/cancel", None),
    "resume": ("/api/jobs/1/resume", None),
    "best": ("/api/best?shape=4096x4096x4096&gpu=H100", None),
    "failures": ("/api/failures?status=fault&knobs=stages=3,4", None),
    "why": ("/api/why/ID", None),
    "compare": ("/api/compare/ID/ID", None),
    "kernels": ("/api/kernels", None),
    "export": ("/api/results.csv?top=5", None),
}
_LIMITS = {"minimum": "from", "exclusiveMinimum": "above", "maximum": "to"}
_UNBOUNDED = 2**31 - 1


class Parameter(NamedTuple):
    name: str
    type: str
    default: str
    description: str


class Route(NamedTuple):
    method: str
    path: str
    description: str
    parameters: list[Parameter]
    answer: str
    example: str


@router.get("/docs")
def reference(request: Request) -> Response:
    document = request.app.openapi()
    schemas = document["components"]["schemas"]
    calls = [
        _call(method, path, operation, schemas, str(request.base_url).rstrip("/"))
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
    ]
    answers = {
        name: [(field, _type_of(each)) for field, each in schema["properties"].items()]
        for name, schema in schemas.items()
        if "properties" in schema and name != "JobRequest"
    }
    about = document["info"]["description"]
    kinds = [(kind, list(starmap(_option, kind.options.items()))) for kind in kinds_of_problem()]
    return render(request, "reference.html", about=about, calls=calls, kinds=kinds, answers=answers)


def _call(method: str, path: str, operation: Json, schemas: Json, server: str) -> Route:
    parameters = [
        _parameter(each["name"], each["schema"], each.get("required", False))
        for each in operation.get("parameters", [])
    ]
    if "requestBody" in operation:
        fields = schemas["JobRequest"]["properties"]
        parameters += [_parameter(name, schema, False) for name, schema in fields.items()]
    # Each kind lists its own options.
    options = all_options().keys() - {"kind"}
    parameters = [each for each in parameters if each.name not in options]
    ((media, answer),) = next(iter(operation["responses"].values()))["content"].items()
    gives = _type_of(answer["schema"]) if "json" in media else media
    example = _curl(method, server, *EXAMPLES[operation["operationId"]])
    return Route(method.upper(), path, operation["description"], parameters, gives, example)


def _parameter(name: str, schema: Json, is_required: bool) -> Parameter:
    default = json.dumps(schema["default"]) if "default" in schema else ""
    described = schema.get("description", "")
    return Parameter(name, _type_of(schema), "required" if is_required else default, described)


def _option(name: str, option: Option) -> Parameter:
    plain = "integer" if isinstance(option.default, int) else "string"
    type_ = " or ".join(map(json.dumps, option.choices)) or plain
    return Parameter(name, type_, json.dumps(option.default), option.help)


def _type_of(schema: Json) -> str:
    if "$ref" in schema:
        return str(schema["$ref"]).rpartition("/")[2]
    if "anyOf" in schema:
        return " or ".join(map(_type_of, schema["anyOf"]))
    if "enum" in schema:
        return " or ".join(map(json.dumps, schema["enum"]))
    if schema.get("type") == "array":
        return f"list of ({_type_of(schema['items'])})" if "items" in schema else "list"
    limits = (
        f"{word} {schema[key]:,.0f}"
        for key, word in _LIMITS.items()
        if schema.get(key, _UNBOUNDED) != _UNBOUNDED
    )
    return " ".join([schema.get("type", "any"), *limits])


def _curl(method: str, server: str, path: str, body: Json | None) -> str:
    words = ["curl"]
    if method == "post":
        words.append('-X POST -H "Authorization: Bearer $TILETUNE_TOKEN"')
    if body:
        words.append(f"-H 'Content-Type: application/json' -d {shlex.quote(json.dumps(body))}")
    return " ".join([*words, shlex.quote(server + path)])
