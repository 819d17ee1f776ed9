"""`tiletune export bundle`"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

import tiletune
from tiletune.cli.options import DB, GPU, with_options
from tiletune.cli.output import JsonFlag, new_table, print_json, stdout

if TYPE_CHECKING:
    from tiletune.results.dispatch_table import LayerReport


@with_options(GPU, DB)
def bundle(
    file: Annotated[str, typer.Argument(help="Any name, as in model.bundle.")],
    as_json: JsonFlag = False,
    **options: Any,
) -> None:
    """Write the binaries that `tiletune.matmul` runs, and the range of M that each serves."""
    exported = tiletune.export_bundle(file, **options)
    if as_json:
        print_json(exported)
        return
    _print_layers(exported.layers, exported.gpu)
    for note in exported.notes:
        stdout.print(note, style="yellow", soft_wrap=True)
    stdout.print(
        f"Wrote {file}. Layers: {len(exported.layers):,}; kernels: {exported.kernels:,}.",
        soft_wrap=True,
    )


def _print_layers(layers: "Sequence[LayerReport]", gpu: str) -> None:
    baselines = " or ".join(sorted({layer.baseline for layer in layers}))
    table = new_table("layer", "M>", "runs", "sizes timed>", f"{baselines}, at worst>", title=gpu)
    for layer in layers:
        for position, span in enumerate(layer.spans):
            table.add_row(
                "" if position else layer.layer,
                f"{span.first}..{span.last}" if span.last > span.first else str(span.first),
                span.config_id or layer.baseline,
                str(len(span.measured)),
                f"{span.vs_cublas:.3f}x" if span.vs_cublas else "-",
                style="" if span.config_id else "yellow",
            )
    stdout.print(table)
