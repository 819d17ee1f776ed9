"""`tiletune shapes`"""

import re
from typing import TYPE_CHECKING, Annotated, Any

import typer

import tiletune
from tiletune.cli.options import PROBLEM, option, with_options
from tiletune.cli.output import JsonFlag, new_table, print_json, stderr, stdout
from tiletune.model.errors import InputError

if TYPE_CHECKING:
    from tiletune.workloads.workload import Entry

_LISTED_ENTRIES = 1000


def _parse_tokens(text: str | None) -> list[int] | str | None:
    """Parses a list of counts. A range is returned as text."""
    if text is None or ".." in text:
        return text
    counts = re.split(r"\s*,\s*|\s+", text.strip())
    # Refusing a leading zero catches a thousands separator, as in "1,024".
    if not all(re.fullmatch(r"[1-9][0-9]{0,9}", count) for count in counts):
        raise InputError(f"--tokens takes counts such as 1,16,4096, or 1..8192, not {text!r}")
    return [int(count) for count in counts]


# How a model's layers are listed.
MODEL = [
    option(
        "tokens",
        str,
        "A model's token counts: its values of M.",
        callback=_parse_tokens,
        metavar="1,16,4096|1..8192",
    ),
    option(
        "tensor_parallel", int, "GPUs that a model is split over.", metavar="N", show_default="1"
    ),
    option(
        "expert_parallel",
        int,
        "GPUs that a model's experts are dealt to.",
        metavar="N",
        show_default="1",
    ),
    option(
        "unfused", bool, "List a model's own layers, without fusing q, k, v, gate and up.", False
    ),
    option("fuse_gate", bool, "Fuse a model's activation into its gate-up projections.", False),
]
# An expert layer's own --expert-parallel is the same flag.
MODEL_PROBLEM = [each for each in PROBLEM if each.name != "expert_parallel"]


@with_options(*MODEL, *MODEL_PROBLEM)
def shapes(
    file: Annotated[
        str,
        typer.Argument(
            help="A model's folder or config.json, a CSV or JSON list, a PyTorch or CUTLASS "
            "profiler's output, or a log of cuBLAS, cuBLASLt, hipBLASLt, Inductor or TunableOp."
        ),
    ],
    as_json: JsonFlag = False,
    **options: Any,
) -> None:
    """List the GEMMs of a workload, each with its number of calls."""
    from tiletune.workloads.workload import json_fields

    workload = tiletune.shapes(file, **options)
    if as_json:
        print_json(list(map(json_fields, workload.entries)))
    else:
        _print_entries(workload.entries)
        # A share under 100% is among the notes.
        if workload.coverage and str(workload.coverage) not in workload.notes:
            stdout.print(str(workload.coverage))
    for note in workload.notes:
        (stderr if as_json else stdout).print(note, style="yellow", soft_wrap=True)


def _print_entries(entries: "tuple[Entry, ...]") -> None:
    total = sum(entry.problem.flops * entry.count for entry in entries)
    table = new_table("M>", "N>", "K>", "batch>", "operation", "calls>", "FLOPs>", "names")
    for entry in entries[:_LISTED_ENTRIES]:
        problem = entry.problem
        table.add_row(
            *map(str, (*problem.extents, problem.batch, problem.operation)),
            f"{entry.count:,}",
            f"{problem.flops * entry.count / total:.1%}",
            ", ".join(entry.names),
        )
    stdout.print(table)
    if len(entries) > _LISTED_ENTRIES:
        stdout.print(f"{len(entries) - _LISTED_ENTRIES:,} more are listed with --json.")
