"""Printing that every command shares."""

import json
from collections.abc import Iterable
from dataclasses import asdict
from typing import Annotated

import typer
from rich import box
from rich.console import Console, ConsoleOptions, RenderableType
from rich.padding import Padding
from rich.segment import Segment
from rich.table import Table
from rich.text import Text

from tiletune.model.outcomes.finding import Finding
from tiletune.model.text import printable


class _SafeConsole(Console):
    """Prints no control character of any text, however deep in a table or a padding it is."""

    def render(
        self, renderable: RenderableType, options: ConsoleOptions | None = None
    ) -> Iterable[Segment]:
        if isinstance(renderable, str):
            renderable = printable(renderable)
        elif isinstance(renderable, Text):
            renderable.plain = printable(renderable.plain)
        return super().render(renderable, options)


# Markup is off, so that brackets in names and compiler logs stay text.
stdout = _SafeConsole(markup=False, emoji=False, highlight=False)
stderr = _SafeConsole(markup=False, emoji=False, highlight=False, stderr=True)

JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON alone on standard output.")]


def print_json(value: object) -> None:
    print(json.dumps(value, allow_nan=False, default=asdict))


def new_table(*headers: str, title: str | None = None) -> Table:
    """A header that ends in ">" marks a column of numbers."""
    table = Table(
        box=box.SIMPLE_HEAD,
        title=title,
        title_justify="left",
        title_style="bold",
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
    )
    for header in headers:
        justify = "right" if header.endswith(">") else "left"
        table.add_column(header.removesuffix(">"), justify=justify, overflow="fold")  # type: ignore[arg-type]
    return table


def print_indented(text: str, style: str = "") -> None:
    stdout.print(Padding(Text(text, style), (0, 0, 0, 2), expand=False))


def print_findings(findings: Iterable[Finding]) -> None:
    for finding in findings:
        colour = "red" if finding.severity == "error" else "yellow"
        stdout.print(Text.assemble((finding.severity, f"bold {colour}"), f"  {finding.rule}"))
        print_indented(finding.message)
        print_indented(f"fix: {finding.fix}", "green")
