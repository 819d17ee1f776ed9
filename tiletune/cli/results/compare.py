"""`tiletune compare`"""

from typing import Annotated, Any

import typer

from tiletune.cli.formatting import format_config
from tiletune.cli.options import DB, GPU, KERNEL, PROBLEM, with_options
from tiletune.cli.output import JsonFlag, new_table, print_indented, print_json, stdout

ConfigId = Annotated[str, typer.Argument(metavar="ID", help="A config id, or its start.")]


@with_options(KERNEL, *PROBLEM, GPU, DB)
def compare(
    first: ConfigId,
    second: ConfigId,
    shape: Annotated[
        list[str] | None,
        typer.Option(metavar="MxNxK", help="The size of both, or give it twice: one for each."),
    ] = None,
    as_json: JsonFlag = False,
    **question: Any,
) -> None:
    """Show two configs side by side: their times, their resources and the knobs that differ."""
    # Imported here, so that other commands do not wait for the database code.
    from tiletune.results import comparison

    found = comparison.compare(first, second, shapes=shape or (), **question)
    if as_json:
        print_json(found)
        return
    sides = found.first, found.second
    table = new_table("", *(each.config_id for each in sides))
    table.add_row("problem", *(each.problem for each in sides))
    table.add_row("GPU", *(each.gpu or "any" for each in sides))
    table.add_row("family", *(each.family for each in sides))
    table.add_row("status", *(f"{s.status} (stale)" if s.stale else s.status for s in sides))
    for row in comparison.figures_of(found):
        table.add_row(*(text or "-" for text in row))
    for name, values in found.differences.items():
        table.add_row(name, *("-" if each is None else str(each) for each in values), style="bold")
    stdout.print(table)
    if same := {k: v for k, v in found.first.config.items() if k not in found.differences}:
        stdout.print(f"Both have {format_config(same)}", style="dim")
    stdout.print(found.summary, style="bold", soft_wrap=True)
    for each in sides:
        stdout.print(f"\n{each.config_id}", style="bold")
        messages = [remark["message"] for remark in (*each.assessment, *each.findings)]
        for message in dict.fromkeys([each.reason, *messages]):
            print_indented(message)
