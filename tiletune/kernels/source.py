"""Joins a family's CUDA files and a config's generated config.cuh into one source."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from tiletune.model.kernels.config import Config
from tiletune.model.kernels.kernel import (
    Argument,
    Extent,
    Factor,
    Launch,
    Pointer,
    Setting,
    SourceKernel,
)
from tiletune.model.problems.kinds.dense import Dense
from tiletune.model.problems.operation import ELEMENT_BYTES, Operation

# What OUTPUT_PARAMETERS in output.cuh stands for.
OUTPUT_ARGUMENTS: tuple[Argument, ...] = (
    *(Pointer("d"), Pointer("c"), Pointer("bias"), Pointer("a_scale"), Pointer("b_scale")),
    *(Factor("alpha"), Factor("beta")),
    *(Extent("m"), Extent("n"), Extent("k"), Extent("batch")),
)
SHARED_FOLDER = Path(__file__).with_name("csrc")
CONFIG_HEADER = "config.cuh"
_INCLUDE = re.compile(r'^#include "(.*)"$', re.MULTILINE)
_FILE_MARK = re.compile(r'^#line 1 "(.*)"\n', re.MULTILINE)
_DIRECTIVE = re.compile(r'^#(include ".*"|pragma once)$', re.MULTILINE)


def order_arguments(config: Config) -> tuple[Setting, ...]:
    """The fields of TileOrder in tile_order.cuh."""
    by_rows, group = config.knobs["cta_order"] == "row", int(config.knobs["cta_group"])
    return Setting("order_by_rows", int(by_rows)), Setting("cta_group", group)


def joined_source(entry: Path, config_header: str, *include_path: Path) -> str:
    """Inlines the includes, so that a worker or an export needs no other file.

    A file is looked for beside `entry`, then in `include_path`, then among the shared ones.
    """
    files = _in_include_order(entry, *include_path)
    files = files | {CONFIG_HEADER: _DIRECTIVE.sub("", config_header)}
    # The #line directives make compiler messages name the original file and line.
    return "\n".join(f'#line 1 "{name}"\n{text}' for name, text in files.items())


def split_source(source: str) -> dict[str, str]:
    """The inverse. The generated files come first, since they differ between configs."""
    _, *parts = _FILE_MARK.split(source)
    files = zip(parts[::2], parts[1::2], strict=True)
    return dict(sorted(files, key=lambda file: not file[0].endswith(CONFIG_HEADER)))


@cache
def _in_include_order(entry: Path, *include_path: Path) -> dict[str, str]:
    """The files by name, each after those that it includes."""
    files: dict[str, str] = {}

    def add(name: str) -> None:
        paths = (folder / name for folder in (entry.parent, *include_path))
        text = next(filter(Path.exists, paths), SHARED_FOLDER / name).read_text("utf-8")
        for included in _INCLUDE.findall(text):
            if included not in files:
                add(included)
        files[name] = _DIRECTIVE.sub("", text)

    add(entry.name)
    return files


@lru_cache(maxsize=1024)
def render_anyhow(
    render: Callable[[Config, Any], SourceKernel], config: Config, operation: Operation
) -> SourceKernel:
    """Renders a config. If an invalid one has no source, the result is an #error that says so."""
    try:
        return render(config, operation)
    except (ArithmeticError, LookupError, ValueError):
        source = "#error no source can be written for this config: see what the rules say of it\n"
        return SourceKernel(source, Launch("gemm", (), threads=1, tile=(1, 1)))


def cuda_struct(name: str, constants: Mapping[str, int], *members: str) -> str:
    lines = (
        f"  static constexpr {type(value).__name__} {key} = {str(value).lower()};"
        for key, value in constants.items()
    )
    return "\n".join([f"struct {name} {{", *lines, *members, "};\n"])


def config_header(
    config: Config,
    operation: Dense,
    own_constants: Mapping[str, int],
    macros: Iterable[str] = (),
    members: Iterable[str] = (),
) -> str:
    """The text of config.cuh. Its macros are for what C++ cannot take from a constant."""
    knobs = config.knobs
    constants = {
        "kElementBytes": ELEMENT_BYTES[operation.dtype],
        "kOutIsBf16": operation.out_dtype == "bf16",
        "kHasScales": operation.scales == "tensor",
        **{f"kHas{term.title()}": operation.has(term) for term in ("alpha", "beta", "bias")},
        "kEpiloguePrefetch": False,
        **{f"kTile{axis.upper()}": int(knobs[f"tile_{axis}"]) for axis in "mnk"},
        "kStages": int(knobs["stages"]),
        **own_constants,
    }
    out = f"  using Out = {'float' if operation.out_dtype == 'f32' else 'u16'};"
    return "\n".join(
        [
            # It does not name the config, because several share one source and so one compile.
            f"// Generated for the {config.family} family, {operation}.\n",
            '#pragma once\n\n#include "common.cuh"\n',
            *(f"#define {macro}" for macro in (f'PTX_TYPE "{operation.dtype}"', *macros)),
            "",
            cuda_struct("Config", constants, out, *members),
        ]
    )
