"""`tiletune why`"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.text import Text

import tiletune
from tiletune.cli.formatting import format_config
from tiletune.cli.options import (
    DB,
    FAMILY,
    GPU,
    KERNEL,
    PROBLEM,
    SHAPE,
    OneConfigOption,
    with_options,
)
from tiletune.cli.output import JsonFlag, print_findings, print_indented, print_json, stdout
from tiletune.model.kernels.settings import parse_settings
from tiletune.model.outcomes.finding import Finding

if TYPE_CHECKING:
    from tiletune.results.failures.why import Explanation


@with_options(FAMILY, KERNEL, SHAPE, *PROBLEM, GPU, DB)
def why(
    config_id: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="A config id, or its start.")
    ] = None,
    settings: OneConfigOption = None,
    diagnose: Annotated[
        bool, typer.Option("--diagnose", help="Run experiments to find the cause of a failure.")
    ] = False,
    log: Annotated[bool, typer.Option("--log", help="Also print the whole logs.")] = False,
    as_json: JsonFlag = False,
    **question: Any,
) -> None:
    """Explain one config's outcome, and how to fix a failure."""
    question["knobs"] = parse_settings(settings) if settings else None
    if diagnose:
        from tiletune.cli.progress import progress_display

        with progress_display() as on_progress:
            explanation = tiletune.diagnose(config_id, on_progress=on_progress, **question)
    else:
        explanation = tiletune.why(config_id, **question)
    if as_json:
        print_json(explanation)
    else:
        _print_explanation(explanation, log)


def _print_explanation(answer: "Explanation", with_log: bool) -> None:
    _print_config(answer)
    stdout.print()
    is_slower = answer.evidence.get("verdict") == "slower"
    colour = "bold red" if answer.cause else "bold yellow" if is_slower else "bold green"
    cause = f"  {answer.cause}, at the stage {answer.stage}" if answer.cause else ""
    age = "  stale" if answer.stale else ""
    stdout.print(Text.assemble((answer.status, colour), (age, "bold yellow"), cause))
    print_indented(answer.reason)
    for remark in answer.assessment:
        print_indented(remark["message"])
    _print_evidence(answer.evidence, with_log)
    if answer.fix and (answer.status != "ok" or answer.stale):
        print_indented(f"fix: {answer.fix}", "green")
    if answer.rule_gap:
        print_indented(
            "The static rules missed this failure, or the kernel's description is wrong.", "yellow"
        )
    print_findings(Finding(**f) for f in answer.findings if f["message"] != answer.reason)  # type: ignore[arg-type]
    _print_nearest(answer)
    if answer.diagnosis:
        _print_diagnosis(answer.diagnosis, with_log)
    if answer.elsewhere:
        _print_heading("Elsewhere")
    for other in answer.elsewhere:
        print_indented(f"{other['status']}: {_where(other['problem'], other['gpu'])}")
    if answer.reproduce and answer.status != "ok":
        _print_heading("To reproduce it" if answer.cause else "To run it")
        stdout.print(f"  {answer.reproduce}", soft_wrap=True)


def _print_heading(text: str) -> None:
    stdout.print(f"\n{text}", style="bold")


def _print_config(answer: "Explanation") -> None:
    family = "" if answer.problem.endswith(answer.family) else f"{answer.family}, "
    job = f", job {answer.job}" if answer.job else ""
    stdout.print(
        f"{answer.config_id}  {family}{_where(answer.problem, answer.gpu)}{job}", style="bold"
    )
    print_indented(format_config(answer.config))
    if build := answer.build:
        shared = f", {size:,} B of shared memory" if (size := build["shared_bytes"]) else ""
        print_indented(
            f"{build['registers']} registers a thread at launch, {build['spill_bytes']:,} B "
            f"spilled{shared} ({build['compiler']})"
        )
        if (per_mma := build["integer_ops_per_mma"]) is not None:
            print_indented(f"{per_mma:.2f} integer instructions for each MMA in the main loop")


def _print_evidence(evidence: Mapping[str, Any], with_log: bool) -> None:
    if "source" in evidence:
        stdout.print(f"  {evidence['source']}\n    {evidence['source_line']}", soft_wrap=True)
    if "map" in evidence and evidence["where"] != "everywhere":
        print_indented("\n".join(["The output's tiles, with x for a wrong one:", *evidence["map"]]))
    if evidence.get("stderr"):
        print_indented(f"standard error:\n{evidence['stderr']}", "dim")
    if "log" in evidence:
        print_indented(evidence["log"] if with_log else "--log prints the whole log.", "dim")


def _print_nearest(answer: "Explanation") -> None:
    if (nearest := answer.nearest) is None:
        return
    timed = (
        f", {nearest.time_us:,.2f} µs in the search at {nearest.shape}" if nearest.time_us else ""
    )
    role = f"nearest that {'worked' if timed else 'compiled'}"
    if answer.status == "ok":
        role, timed = "winner", ""
    _print_heading(f"The {role}: {nearest.config_id}{timed}")
    for name, value in nearest.changes.items():
        print_indented(f"- {name}={answer.config.get(name)}", "red")
        print_indented(f"+ {name}={value}", "green")


def _print_diagnosis(diagnosis: Mapping[str, Any], with_log: bool) -> None:
    _print_heading("Diagnosis")
    for experiment in diagnosis["experiments"]:
        changes = f" ({format_config(experiment['changes'])})" if experiment["changes"] else ""
        print_indented(f"{experiment['status']:14} {experiment['title']}{changes}")
    if sanitizer := diagnosis["sanitizer"]:
        print_indented(f"compute-sanitizer: {sanitizer['summary']}")
        if with_log:
            print_indented(sanitizer["log"], "dim")
    for suspect, reason in diagnosis["cleared"].items():
        print_indented(f"cleared: {suspect}, as {reason}", "green")
    print_indented(diagnosis["conclusion"], "bold")


def _where(problem: object, gpu: object) -> str:
    return f"{problem} on {gpu}" if gpu else str(problem)
