"""`tiletune best`"""

from itertools import groupby
from typing import Annotated, Any

import typer

import tiletune
from tiletune.cli.formatting import print_predictions, print_results
from tiletune.cli.options import DB, GPU, KERNEL, OBJECTIVE, PROBLEM, with_options
from tiletune.cli.output import JsonFlag, print_json, stdout


@with_options(OBJECTIVE, KERNEL, *PROBLEM, GPU, DB)
def best(
    shape: Annotated[
        str | None, typer.Option(metavar="MxNxK", help="Leave it out for every tuned size.")
    ] = None,
    top: Annotated[int | None, typer.Option(metavar="N", help="List the N best.")] = None,
    as_json: JsonFlag = False,
    **options: Any,
) -> None:
    """Show the fastest verified config for a size, or predict one if it was never tuned."""
    if as_json and shape is not None and top is None:
        print_json(tiletune.best(shape, **options))
        return
    results = tiletune.leaderboard(shape, top=1 if top is None else top, **options)
    if as_json:
        print_json(results)
        return
    for position, (_, group) in enumerate(groupby(results, lambda r: (r.problem, r.gpu))):
        if position:
            stdout.print()
        answers = list(group)
        if measured := [each for each in answers if each.match != "predicted"]:
            print_results(measured)
        else:
            print_predictions([each for each in answers if each.match == "predicted"])
