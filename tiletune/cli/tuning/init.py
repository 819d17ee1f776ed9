"""`tiletune init` and `tiletune include-path`"""

import shlex
from typing import Annotated

import typer

import tiletune
from tiletune.cli.output import stdout


def init(
    path: Annotated[str, typer.Argument(metavar="FILE")] = "my_gemm.py",
    language: Annotated[str, typer.Option(metavar="cuda|triton|cute-dsl")] = "cuda",
) -> None:
    """Write a kernel file and its source, to start your own from."""
    kernel_file, source = tiletune.init(path, language=language)
    command = ["tiletune", "tune", "--kernel", str(kernel_file), "--shape", "1024x1024x1024"]
    stdout.print(f"Wrote {kernel_file} and {source}. Tune them with:", soft_wrap=True)
    stdout.print(f"  {shlex.join(command)}", soft_wrap=True)


def include_path() -> None:
    """Print the folder that holds <tiletune/describe.hpp>."""
    from tiletune.cuda.compiling.toolchain import OWN_HEADERS

    print(OWN_HEADERS)
