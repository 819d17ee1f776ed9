"""`tiletune tune`, `tiletune resume`, `tiletune refresh` and `tiletune moe-configs`"""

import re
from collections.abc import Callable
from typing import Annotated, Any

import typer

import tiletune
from tiletune.cli.options import DB, OBJECTIVE, WORKERS, JobArgument, option, with_options
from tiletune.cli.output import JsonFlag
from tiletune.cli.progress import progress_display
from tiletune.cli.tuning.job_report import end_with
from tiletune.cli.tuning.shapes import MODEL, MODEL_PROBLEM
from tiletune.model.errors import InputError
from tiletune.model.kernels.settings import parse_settings
from tiletune.model.problems.kinds.experts import Experts

_UNIT_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}


def _parse_duration(given: typer.CallbackParam, text: str | None) -> float | None:
    if text is None:
        return None
    match = re.fullmatch(r"([0-9]*\.?[0-9]+) ?(|s|m|min|h)", text.strip().lower())
    if not match:
        raise InputError(f"{given.opts[0]} takes a time such as 90, 90s, 5m or 1h, not {text!r}")
    return float(match[1]) * _UNIT_SECONDS[match[2]]


_DURATION: dict[str, Any] = {"callback": _parse_duration, "metavar": "90|5m|1h"}


@with_options(
    *MODEL,
    option("kernel", str, "Tune your own kernel: see `tiletune init`.", metavar="FILE"),
    *MODEL_PROBLEM,
    option("arch", str, None, show_default="the GPU's, else sm90"),
    option("family", str, "The kernel family."),
    option("strategy", str, "guided (Bayesian optimisation), exhaustive, random or tpe.", "guided"),
    OBJECTIVE,
    option("trials", int, "New configs to try for each size.", show_default="64 to 256"),
    option("time_s", str, "Stop searching after this long.", flag="--time", **_DURATION),
    option("seed", int, None, show_default="a new one"),
    *WORKERS,
    option("remeasure", bool, "Run configs that already have an outcome.", False),
    option(
        "deadline_s",
        str,
        "Kill a trial after this long.",
        flag="--deadline",
        show_default="by size",
        **_DURATION,
    ),
    DB,
)
def tune(
    shape: Annotated[
        list[str] | None,
        typer.Option(metavar="MxNxK", help="Repeat it for more sizes. M may be 1..8192."),
    ] = None,
    shapes: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="A workload, as `tiletune shapes` reads it."),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KNOB=A,B", help="Search these values. Repeatable."),
    ] = None,
    no_validate: Annotated[
        bool, typer.Option("--no-validate", help="Also run what the rules reject, after the rest.")
    ] = False,
    as_json: JsonFlag = False,
    **options: Any,
) -> None:
    """Search for the fastest config of each size, and store every outcome."""
    model = {each.name: options.pop(each.name) for each in MODEL}
    variant = {each.name: options[each.name] for each in MODEL_PROBLEM}
    if not shapes and options["kind"] == Experts.kind:
        options["expert_parallel"], model["expert_parallel"] = model["expert_parallel"], None
    if not shape and not shapes:
        raise InputError("give a size with --shape MxNxK, or a workload with --shapes FILE")
    if not shapes and any(model[each.name] is not each.default for each in MODEL):
        raise InputError(
            "--tokens, --tensor-parallel, --expert-parallel, --unfused and --fuse-gate are for "
            "a model's --shapes config.json"
        )
    sizes = [*(shape or ()), *(tiletune.shapes(file, **model, **variant) for file in shapes or ())]
    knobs = parse_settings(settings or [])
    _run(as_json, tiletune.tune, *sizes, knobs=knobs, validate=not no_validate, **options)


@with_options(*WORKERS, DB)
def resume(job: JobArgument, as_json: JsonFlag = False, **options: Any) -> None:
    """Run what is left of a job that was stopped or killed."""
    _run(as_json, tiletune.resume, job, **options)


@with_options(
    option("kernel", str, "Refresh your own kernel.", metavar="FILE"), OBJECTIVE, *WORKERS, DB
)
def refresh(as_json: JsonFlag = False, **options: Any) -> None:
    """Verify and time again the leaders of every size whose binaries have changed."""
    _run(as_json, tiletune.refresh, **options)


@with_options(
    option("folder", str, "Where to write.", "moe_configs", flag="--out", metavar="FOLDER"),
    option("engine", str, None, "vllm", metavar="vllm|sglang"),
    *(each for each in MODEL if each.name in ("tokens", "tensor_parallel")),
    option("time_s", str, "Stop searching after this long.", "150", flag="--time", **_DURATION),
    *WORKERS,
    DB,
)
def moe_configs(
    model: Annotated[str, typer.Argument(help="A model's folder or config.json.")],
    as_json: JsonFlag = False,
    **options: Any,
) -> None:
    """Tune vLLM's or SGLang's own MoE kernel for a model, and write the file that it loads."""
    given = {name: value for name, value in options.items() if value is not None}
    _run(as_json, tiletune.moe_configs, model, **given)


def _run(as_json: bool, job: Callable[..., Any], *arguments: object, **options: object) -> None:
    with progress_display() as on_progress:
        report = job(*arguments, on_progress=on_progress, **options)
    end_with(report, as_json)
