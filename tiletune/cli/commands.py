"""The command tree."""

from collections.abc import Callable
from importlib import metadata
from typing import Annotated, cast

import typer

from tiletune.cli.cute.banks import banks
from tiletune.cli.cute.check import check
from tiletune.cli.cute.show import show
from tiletune.cli.cute.swizzle import swizzle
from tiletune.cli.results.best import best
from tiletune.cli.results.bundle import bundle
from tiletune.cli.results.compare import compare
from tiletune.cli.results.export_kernel import kernel
from tiletune.cli.results.failures import failures
from tiletune.cli.results.transfer import export, import_results
from tiletune.cli.results.why import why
from tiletune.cli.results.withdraw import withdraw
from tiletune.cli.tuning.init import include_path, init
from tiletune.cli.tuning.jobs import cancel, jobs
from tiletune.cli.tuning.replay import replay
from tiletune.cli.tuning.serve import serve
from tiletune.cli.tuning.shapes import shapes
from tiletune.cli.tuning.tune import moe_configs, refresh, resume, tune
from tiletune.model.errors import InputError

# Typer does not export this class. By default it prints such an error in a multi-line box.
_UsageError = cast(type[typer.BadParameter], typer.BadParameter.__base__)

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
command: Callable[..., None]
for command in (tune, best, failures, why, compare):
    app.command()(command)
for command in (jobs, resume, refresh, cancel, withdraw, serve, shapes):
    app.command()(command)
export.command()(kernel)
export.command()(bundle)
app.add_typer(export, name="export")
app.command("import")(import_results)
for command in (moe_configs, replay, init, include_path, check, banks, swizzle):
    app.command()(command)
app.add_typer(show, name="show")


def _print_version(asked: bool) -> None:
    if asked:
        print("tiletune", metadata.version("tiletune"))
        raise typer.Exit


@app.callback()
def tiletune(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """An autotuner for tiled GPU GEMM kernels, which explains every config that fails."""


def run(arguments: list[str]) -> int | None:
    """Runs one command, and returns its exit status."""
    databases: list[str | None] = []
    try:
        status = app(arguments, prog_name="tiletune", standalone_mode=False, obj=databases)
    except _UsageError as error:
        raise InputError(error.format_message()) from None
    except Exception as error:
        for db in databases:
            from tiletune.db.engine.database import refuse_if_damaged

            refuse_if_damaged(db, error)
        raise
    return cast(int | None, status)
