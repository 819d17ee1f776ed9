"""`tiletune check`"""

from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import tiletune
from tiletune.cli.output import JsonFlag, print_findings, print_indented, print_json, stdout
from tiletune.model.kernels.settings import parse_settings

if TYPE_CHECKING:
    from tiletune.cute.check.verdict import Verdict


def check(
    file: Annotated[
        Path, typer.Argument(help="A description in TOML, JSON or JSON Lines, or a kernel file.")
    ],
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KNOB=A", help="In a kernel file, change the baseline."),
    ] = None,
    arch: Annotated[str | None, typer.Option(help="For a kernel file. Default: sm90.")] = None,
    shape: Annotated[
        str | None, typer.Option(metavar="MxNxK", help="For a kernel file, also check this size.")
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Say why a kernel cannot work, with no compiler and no GPU."""
    from tiletune.cute.check.verdict import check_descriptions

    if settings or arch or shape or file.suffix.lower() == ".py":
        knobs = parse_settings(settings or [])
        verdicts = tiletune.check_file(file, knobs=knobs, arch=arch, shape=shape)
    else:
        # This starts sooner, since it loads no kernel family.
        verdicts = check_descriptions(file)
    all_valid = True
    for verdict in verdicts:
        all_valid &= verdict.valid
        if json:
            print_json(verdict.as_json())
        else:
            _print(verdict)
    if not all_valid:
        raise typer.Exit(1)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _print(verdict: "Verdict") -> None:
    from tiletune.cute.check.verdict import changed_settings

    errors = sum(finding.severity == "error" for finding in verdict.findings)
    counts = {
        "error": errors,
        "warning": len(verdict.findings) - errors,
        "unapplied rule": len(verdict.not_applied),
    }
    details = ", ".join(_count(number, noun) for noun, number in counts.items() if number)
    place = f"line {verdict.line}: " if verdict.line else ""
    answer = "valid" if verdict.valid else "invalid"
    stdout.print(f"{place}{answer}{f' ({details})' if details else ''}", style="bold")
    print_findings(verdict.findings)
    if verdict.picked:
        stdout.print("the builder picks", style="bold")
        for field, value in verdict.picked.items():
            print_indented(f"{field} = {dumps(value)}")
    if verdict.nearest:
        stdout.print("nearest valid description", style="bold")
        for setting in changed_settings(verdict):
            print_indented(setting, "green")
    elif not verdict.valid:
        stdout.print("no valid description was found nearby", style="bold")
    rules_lacking: dict[str, list[str]] = {}
    for rule, fields in verdict.not_applied.items():
        rules_lacking.setdefault(", ".join(fields), []).append(rule)
    if rules_lacking:
        stdout.print("not applied", style="bold")
    for lacking, rules in rules_lacking.items():
        print_indented(f"without {lacking}: {', '.join(rules)}")
    if verdict.line:
        stdout.print()
