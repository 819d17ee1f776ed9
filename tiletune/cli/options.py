"""Options that several commands share, or that go to the library as they are.

A command's own parameters are the options that it reads itself. `with_options` adds the rest, under
the names of the library's arguments, and the command hands them on with `**`.
"""

import os
import re
from collections.abc import Callable
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from tiletune.model.errors import InputError
from tiletune.model.outcomes.objective import TIME
from tiletune.model.problems.kinds import all_options
from tiletune.model.problems.routing import NAMED_ROUTINGS

Command = Callable[..., None]

REQUIRED = Parameter.empty


def option(
    name: str, kind: type, help: str | None, default: Any = None, **settings: Any
) -> Parameter:
    """Declares the option for the argument `name`. `settings` are Typer's, and perhaps a `flag`."""
    flag = settings.pop("flag", f"--{name.replace('_', '-')}")
    annotation = Annotated[kind, typer.Option(flag, help=help, **settings)]  # type: ignore[valid-type]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def with_options(*options: Parameter) -> Callable[[Command], Command]:
    """Puts the options in the place of the command's `**` parameter, where Typer reads them."""

    def add(command: Command) -> Command:
        *own, _ = signature(command).parameters.values()
        command.__signature__ = Signature([*own, *options])  # type: ignore[attr-defined]
        return command

    return add


def _note_database(context: typer.Context, db: str | None) -> str | None:
    """Tells `run` where to look for a damaged row if the command fails."""
    context.ensure_object(list).append(db)
    return db


def _parse_devices(text: str | None) -> list[int] | None:
    if text is None:
        return None
    if not re.fullmatch(r"\s*[0-9]{1,9}\s*(,\s*[0-9]{1,9}\s*)*", text):
        raise InputError(f"--devices takes GPU numbers such as 0,1, not {text!r}")
    return [int(number) for number in text.split(",")]


def _read_routing(text: str | None) -> str | None:
    """Only the command line takes a file's name here, so that the service opens none."""
    if text is None or text in NAMED_ROUTINGS:
        return text
    # Unlike Path.is_file, this takes a list of counts that is too long for a file's name.
    if not os.path.isfile(text) and not re.search(r"/|\.[A-Za-z]", text):  # noqa: PTH113
        return text
    from tiletune.workloads.routing_file import read_routing

    return read_routing(Path(text))


DB = option(
    "db",
    str,
    "SQLite file, postgresql://USER@HOST/NAME, or :shipped: to read tiletune's own.",
    callback=_note_database,
    metavar="PATH|URL",
    show_default="TILETUNE_DB, else tiletune.db",
)
SHAPE = option("shape", str, "Only this size.", metavar="MxNxK")
KERNEL = option("kernel", str, "Only this kernel of yours.", metavar="FILE")
GPU = option("gpu", str, "Any part of a GPU's name.", metavar="NAME")
OBJECTIVE = option(
    "objective",
    str,
    "Rank the finalists by time, or by joules a call.",
    TIME,
    metavar="time|energy",
)
FAMILY = option("family", str, "The family of the knobs in --set.")
_ROUTING = option(
    "routing",
    str,
    "How tokens are spread over the experts: by name, a count for each, or recorded topk_ids.",
    callback=_read_routing,
    metavar="uniform|skewed|12,0,7|FILE",
    show_default="uniform",
)
# One for each option of each kind of problem.
PROBLEM = [
    _ROUTING
    if name == _ROUTING.name
    else option(
        name,
        type(each.default),
        each.help,
        metavar="|".join(each.choices) or None,
        show_default=str(each.default),
    )
    for name, each in all_options().items()
]
# Where a job runs.
WORKERS = [
    option(
        "devices",
        str,
        "GPUs to use.",
        callback=_parse_devices,
        metavar="0,1",
        show_default="all visible",
    ),
    option("cpus", int, "Cores to use.", show_default="all"),
    option("ray", str, "Run on this Ray cluster.", metavar="HOST:PORT|auto"),
    option("allow_busy", bool, "Also time on a GPU that another program is using.", False),
]

OneConfigOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KNOB=A", help="Name the config by its knobs. Repeatable."),
]
JobArgument = Annotated[int, typer.Argument(metavar="JOB", help="Its number in `tiletune jobs`.")]
