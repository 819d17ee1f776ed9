"""A config as CuTe types, and as parameters of CUTLASS's collective builders."""

from collections.abc import Mapping
from pathlib import Path

from tiletune.cute.hardware.mma_atoms import WGMMA_M
from tiletune.kernels.family import CuteExport
from tiletune.kernels.sm90.plan import Sm90Plan
from tiletune.model.errors import InputError
from tiletune.model.kernels.config import Config, KnobValue
from tiletune.model.problems.kinds.dense import SCALE_BLOCK, Dense

_SMEM_ATOMS = {16: "INTER", 32: "SW32", 64: "SW64", 128: "SW128"}
_RASTER_GROUPS = (1, 2, 4, 8)
_COLUMNS_PER_OUT_BYTE = 8
# For 64 rows to a warpgroup. CUTLASS's FP8 promotion keeps a second set of accumulators.
_MOST_COLUMNS, _MOST_PROMOTED_COLUMNS = 256, 128


def cutlass_export(config: Config, operation: Dense) -> CuteExport:
    if operation.gate:
        raise InputError(
            f"CUTLASS's collective builders have no {operation.gate} epilogue: export a .cu file, "
            "or the header of the problem without its gate"
        )
    is_swapped = Sm90Plan.of(config.knobs, operation).swapped
    knobs = _unswapped(config.knobs, operation) if is_swapped else config.knobs
    plan = Sm90Plan.of(knobs, operation)
    rows = max(plan.tile[0], WGMMA_M)
    # CUTLASS's epilogue does not compile for other widths.
    columns = plan.tile[1] + -plan.tile[1] % (_COLUMNS_PER_OUT_BYTE * plan.out_bytes)
    depth, needs = plan.tile[2], "epilogue needs"
    if operation.scales == "block":
        # Rounded down, because the partial sums of a wider tile would spill.
        columns = max(plan.tile[1] // SCALE_BLOCK, 1) * SCALE_BLOCK
        depth, needs = SCALE_BLOCK, "block scales need"
    # CUTLASS has two consumer warpgroups: cooperative along M, or ping-pong.
    is_cooperative = plan.consumer_groups == 1 and rows % (2 * WGMMA_M) == 0
    warpgroups = (2, 1) if is_cooperative else (1, 1)
    group = max(size for size in _RASTER_GROUPS if size <= int(knobs["cta_group"]))
    reasons = {
        "swap_ab": is_swapped
        and f"CUTLASS cannot fit its tile to M, so it takes {rows}x{columns} on the problem's own "
        f"axes, with {plan.stages} stages",
        "tile_m": rows != plan.tile[0] and f"a tile has at least {WGMMA_M} rows",
        "tile_n": columns != plan.tile[1] and f"CUTLASS's {needs} {columns}",
        "tile_k": depth != plan.tile[2] and f"CUTLASS's {needs} {depth}",
        "stages": operation.scales == "block"
        and "with block scales, CUTLASS's builder takes as many as fit",
        "atom_layout": warpgroups != plan.warpgroups
        and f"CUTLASS's builder takes {warpgroups[0]}x1x1",
        "swizzle": plan.swizzle_bytes != max(_SMEM_ATOMS)
        and "CUTLASS's builder takes the widest that fits",
        "cluster": any(ctas & (ctas - 1) for ctas in plan.cluster)
        and "CUTLASS takes powers of two",
        "cta_group": group != knobs["cta_group"] and f"CUTLASS's nearest is {group}",
        "schedule": plan.consumer_groups == 1
        and not is_cooperative
        and "for this tile M, CUTLASS's persistent kernel is ping-pong",
        "split_k": plan.splits > 1 and "this kernel does not split K",
        "prefetch": knobs["prefetch"] != 0 and "CUTLASS does not prefetch into L2",
        "l2_policy": knobs["l2_policy"] != "normal" and "CUTLASS gives no hint",
        "edges": plan.overlaps_edges and "CUTLASS fills a tile that overhangs with zeros",
        "launch": knobs["launch"] == "dependent"
        and "build with -DCUTLASS_ENABLE_GDC_FOR_SM90, and run with launch_with_pdl",
    }
    values = {
        "plan": plan,
        "rows": rows,
        "columns": columns,
        "depth": depth,
        "cluster": [1 << ctas.bit_length() - 1 for ctas in plan.cluster],
        "smem_atom": _SMEM_ATOMS[plan.swizzle_bytes],
        "is_cooperative": is_cooperative,
        "group": group,
        "raster_axis": "N" if knobs["cta_order"] == "row" else "M",
    }
    lost = {knob: reason for knob, reason in reasons.items() if reason}
    return CuteExport(Path(__file__).with_name("export.hpp.jinja"), values, lost)


def _unswapped(knobs: Mapping[str, KnobValue], operation: Dense) -> Mapping[str, KnobValue]:
    """A config on the problem's own axes, whose tile has about the same area."""
    plan = Sm90Plan.of(knobs, operation)
    weights, tokens, _ = plan.tile
    warpgroups = 2 if tokens > WGMMA_M else 1
    rows, step = warpgroups * WGMMA_M, _COLUMNS_PER_OUT_BYTE * plan.out_bytes
    most = _MOST_PROMOTED_COLUMNS if plan.promotes else _MOST_COLUMNS
    columns = min(max(round(weights * tokens / rows / step), 1) * step, most)
    return {
        **knobs,
        "swap_ab": "no",
        "tile_m": rows,
        "tile_n": columns,
        "atom_layout": f"{warpgroups}x1x1",
        "schedule": "cooperative" if warpgroups == 2 else "pingpong",
        # The stages take no more shared memory than they did.
        "stages": max(1, min(plan.stages, plan.stages * (weights + tokens) // (rows + columns))),
        "cluster": f"{plan.cluster[1]}x{plan.cluster[0]}",
        "cta_order": "column" if knobs["cta_order"] == "row" else "row",
    }
