"""Writes an sm80 config's CUDA source and launch."""

from pathlib import Path

from tiletune.cute.layout.swizzle import Swizzle
from tiletune.kernels.sm80.addressing import SharedTile, shared_tile
from tiletune.kernels.sm80.plan import ELEMENT_BYTES, Sm80Plan
from tiletune.kernels.source import (
    OUTPUT_ARGUMENTS,
    config_header,
    cuda_struct,
    joined_source,
    order_arguments,
)
from tiletune.model.kernels.config import Config
from tiletune.model.kernels.kernel import Launch, Pointer, SourceKernel
from tiletune.model.problems.kinds.dense import Dense

SOURCE = Path(__file__).with_name("csrc") / "gemm.cu"


def render(config: Config, operation: Dense) -> SourceKernel:
    plan = Sm80Plan.of(config)
    stage_elements = shared_tile(plan, 0).pitch + shared_tile(plan, 1).pitch
    shared_bytes = plan.stages * stage_elements * ELEMENT_BYTES
    arguments = (Pointer("a"), Pointer("b"), *order_arguments(config), *OUTPUT_ARGUMENTS)
    launch = Launch("gemm", arguments, plan.threads, plan.tile[:2], shared_bytes)
    return SourceKernel(joined_source(SOURCE, header(config, operation)), launch)


def header(config: Config, operation: Dense) -> str:
    plan = Sm80Plan.of(config)
    a, b = shared_tile(plan, 0), shared_tile(plan, 1)
    parts = [
        config_header(config, operation, _constants(plan)),
        _tile_struct("TileA", a, start=0),
        _tile_struct("TileB", b, start=plan.stages * a.pitch),
    ]
    return "\n".join(parts)


def _constants(plan: Sm80Plan) -> dict[str, int]:
    swizzle = Swizzle(*plan.swizzle)
    return {
        "kWarpsM": plan.warps[0],
        "kWarpsN": plan.warps[1],
        "kCopyElements": plan.copy_elements,
        "kCopyThreadsK": plan.copy_threads[1],
        "kMatricesB": plan.matrices_b,
        "kSwizzleReadMask": swizzle.read_mask,
        "kSwizzleChangedMask": swizzle.changed_mask,
        "kSwizzleRight": max(swizzle.shift, 0),
        "kSwizzleLeft": max(-swizzle.shift, 0),
    }


def _tile_struct(name: str, tile: SharedTile, start: int) -> str:
    constants = {
        "kRows": tile.rows.size,
        "kStart": start,
        "kPitch": tile.pitch,
        "kWritesSeparable": tile.writes_separable,
        "kReadsSeparable": tile.reads_separable,
    }
    offset = (
        f"  static DEVICE constexpr u32 offset(u32 row, u32 k) {{ return {tile.c_expression()}; }}"
    )
    return cuda_struct(name, constants, offset)
