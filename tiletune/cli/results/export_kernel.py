"""`tiletune export kernel`"""

from typing import Annotated, Any

import typer

import tiletune
from tiletune.cli.options import DB, FAMILY, GPU, PROBLEM, OneConfigOption, option, with_options
from tiletune.cli.output import JsonFlag, print_indented, print_json, stdout
from tiletune.model.kernels.settings import parse_settings


@with_options(
    option(
        "format",
        str,
        None,
        metavar="cuda|cute|json|table|python",
        show_default="by the file's name",
    ),
    option("shape", str, "Take this size's best config.", metavar="MxNxK"),
    option("config_id", str, "Take this config.", flag="--config", metavar="ID"),
    FAMILY,
    option("kernel", str, "Write the winners of this kernel of yours, as Python.", metavar="FILE"),
    *PROBLEM,
    GPU,
    DB,
)
def kernel(
    file: Annotated[
        str, typer.Argument(help="NAME.cu, NAME.hpp for CuTe and CUTLASS, NAME.json or NAME.py.")
    ],
    settings: OneConfigOption = None,
    as_json: JsonFlag = False,
    **options: Any,
) -> None:
    """Write a config as CUDA or as CuTe types, or each size's best as a table."""
    knobs = parse_settings(settings) if settings else None
    exported = tiletune.export_kernel(file, knobs=knobs, **options)
    if as_json:
        print_json(exported)
        return
    first, *others = exported.config_ids
    held = f"{len(others) + 1} configs" if others else f"config {first}"
    named = f", as {exported.name}" if exported.name else ""
    stdout.print(f"Wrote {file} ({exported.format}): {held}{named}.", soft_wrap=True)
    for note in exported.notes:
        print_indented(note, "yellow")
