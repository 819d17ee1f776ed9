"""Assembles one header-free CUDA source from constants and the files of a family."""

import re
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from importlib.resources import files

from tiletune.model.config import Config
from tiletune.model.kernel import Argument, Extent, Factor, Kernel, Launch, Pointer
from tiletune.model.operation import ELEMENT_BYTES, Operation

# What OUTPUT_PARAMETERS in output.cuh stands for.
OUTPUT_ARGUMENTS: tuple[Argument, ...] = (
    *(Pointer("d"), Pointer("c"), Pointer("bias"), Pointer("a_scale"), Pointer("b_scale")),
    *(Factor("alpha"), Factor("beta")),
    *(Extent("m"), Extent("n"), Extent("k"), Extent("batch")),
)
_SECTION = re.compile(r"^#if (\w+)\n(.*?)(?:^#else\n(.*?))?^#endif\n", re.MULTILINE | re.DOTALL)


@cache
def cuda_file(path: str, features: frozenset[str] = frozenset()) -> str:
    """A file under `kernels`, marked so that the compiler's messages give its name and lines.

    Each `#if FEATURE` is settled here. A feature then leaves no trace in the kernels that lack it,
    and work on it does not make their results stale.
    """

    def settle(section: re.Match[str]) -> str:
        branch = 2 if section[1] in features else 3
        before = section.string.count("\n", section.start(), section.start(branch))
        kept = "\n" * before + section[branch] if section[branch] else ""
        return kept + "\n" * (section[0].count("\n") - kept.count("\n"))

    text = files("tiletune.kernels").joinpath(path).read_text("utf-8")
    return f'#line 1 "{path}"\n' + _SECTION.sub(settle, text)


@lru_cache(maxsize=1024)
def render_anyhow(
    render: Callable[[Config, Operation], Kernel], config: Config, operation: Operation
) -> Kernel:
    """A config that breaks the rules may have no source. It then fails to compile, and says why."""
    try:
        return render(config, operation)
    except (ArithmeticError, LookupError, ValueError):
        source = "#error no source can be written for this config: see what the rules say of it\n"
        return Kernel(source, Launch("gemm", (), threads=1, tile=(1, 1)))


def cuda_constants(constants: Mapping[str, int]) -> str:
    return "".join(
        f"constexpr {type(value).__name__} {name} = {str(value).lower()};\n"
        for name, value in constants.items()
    )


def shared_preamble(config: Config, operation: Operation, own_constants: Mapping[str, int]) -> str:
    """The constants and files that every built-in family starts with."""
    knobs = config.knobs
    constants = {
        "kElementBytes": ELEMENT_BYTES[operation.dtype],
        "kOutIsBf16": operation.out_dtype == "bf16",
        "kHasScales": operation.scales == "tensor",
        **{f"kHas{term.title()}": operation.has(term) for term in ("alpha", "beta", "bias")},
        **{f"kTile{axis.upper()}": int(knobs[f"tile_{axis}"]) for axis in "mnk"},
        "kStages": int(knobs["stages"]),
        "kOrderByRows": knobs["cta_order"] == "row",
        "kGroup": int(knobs["cta_group"]),
    }
    return "\n".join(
        [
            f"// {config.family}, {operation}: {config}",
            f'#define PTX_TYPE "{operation.dtype}"',
            f"#define OUTPUT_STORAGE {'float' if operation.out_dtype == 'f32' else 'u16'}",
            cuda_constants({**constants, **own_constants}),
            *map(cuda_file, ("common.cuh", "tile_order.cuh", "output.cuh")),
        ]
    )
