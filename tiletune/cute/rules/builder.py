"""Rules that CUTLASS's collective builders and their kernels assert."""

from math import lcm, prod

from tiletune.cuda.architectures import WARPGROUP_THREADS
from tiletune.cute.element_types import ELEMENT_BYTES, NARROW_FLOATS
from tiletune.cute.hardware.mma_atoms import (
    WGMMA_K_BYTES,
    WGMMA_M,
    WGMMA_N_STEP,
    element_bits,
    has_wgmma,
    parse_mma_atom,
)
from tiletune.cute.hardware.schedules import (
    AUTO,
    COOPERATIVE,
    ONE_SM,
    PINGPONG,
    SCHEDULES,
    TWO_SM,
    Schedule,
    resolve,
)
from tiletune.cute.hardware.umma import KINDS, UMMA_ARCHS
from tiletune.cute.layout.algebra import tile_to_shape
from tiletune.cute.layout.notation import parse_layout
from tiletune.cute.layout.smem_notation import SWIZZLE_ATOM_ROWS, TMA_SWIZZLE_BYTES
from tiletune.cute.layout.swizzle import Swizzle
from tiletune.cute.rules.layouts import K_AXIS, ROW_AXIS, plain_smem_atom
from tiletune.cute.rules.rule import Pair, Triple, Violation, error, round_up, row_axis

MIN_STAGES = 2
_BLOCK_SCALED_N = (64, 128, 192, 256)
# A block of scale factors holds this many along K.
_SCALES_ALONG_K = 4
_TYPES_OF_VARIANT = {
    "FP8FastAccum": NARROW_FLOATS[:2],
    "FP8Blockwise": NARROW_FLOATS[:2],
    "Nvf4": ("e2m1",),
    "Mxf4": ("e2m1",),
    "Mxf8f6f4": NARROW_FLOATS,
}


@error
def schedule_not_on_arch(schedule: str, arch: str) -> Violation | None:
    generation = SCHEDULES[schedule].generation
    # sm120's builder takes Hopper's names too.
    if schedule in (AUTO, COOPERATIVE, PINGPONG) and arch in ("sm120", "sm121"):
        return None
    builder = 90 if arch == "sm90" else 100 if arch in UMMA_ARCHS else None
    if builder and generation in (0, builder):
        return None
    own = f"sm{generation or 90}"
    other = f'schedule = "{AUTO}", or ' if builder else ""
    return Violation(
        f"The collective builder has no {schedule} for {arch}. CUTLASS stops at "
        '"Could not build a collective for given parameters".',
        f'{other}arch = "{own}"',
    )


@error
def schedule_refuses_type(schedule: str, dtype: str, arch: str = "") -> Violation | None:
    chosen = resolve(schedule, arch, 2 * WGMMA_M, 1)
    if chosen.variant and dtype not in _TYPES_OF_VARIANT[chosen.variant]:
        plain = next(
            name
            for name, other in SCHEDULES.items()
            if other.uses_tma and other.is_warp_specialized
            if other[1:] == chosen._replace(variant="")[1:]
        )
        return Violation(
            f"{schedule} is for {', '.join(_TYPES_OF_VARIANT[chosen.variant])}, and the operands "
            f"are {dtype}.",
            f'schedule = "{plain}"',
        )
    if (chosen.generation == 90 and not has_wgmma(dtype)) or (chosen.generation and dtype == "f64"):
        return Violation(
            f"No {'WGMMA' if chosen.generation == 90 else 'UMMA'} takes {dtype}, so the builder "
            f"has no atom for {schedule}.",
            'dtype = "f16"',
        )
    return None


def _hopper_tile(chosen: Schedule, tile: Triple, dtype: str) -> Violation | None:
    k = WGMMA_K_BYTES // ELEMENT_BYTES[dtype] if dtype else 1
    if chosen.consumers == "Cooperative" and tile[0] % (2 * WGMMA_M):
        harm = (
            'CUTLASS stops at "Cooperative kernel requires Tile Size to be greater than or equal '
            'to 128 along the M-dimension"'
            if tile[0] < 2 * WGMMA_M
            else "It may compile, but the second warpgroup then works past the end of the tile"
        )
        return Violation(
            f"The cooperative schedule splits the tile between 2 warpgroups of {WGMMA_M} rows, so "
            f"it needs tile M of 128 or more, in steps of 128, and tile M = {tile[0]}. {harm}.",
            f"tile M = {round_up(tile[0], 2 * WGMMA_M)}, or "
            f'schedule = "{chosen.name.replace("Cooperative", "Pingpong")}"',
        )
    for axis, extent, step in zip("MNK", tile, (WGMMA_M, WGMMA_N_STEP, k), strict=True):
        if extent % step:
            return Violation(
                f"The builder finds no WGMMA for tile {axis} = {extent}. CuTe stops at "
                f'"Tile_{axis} must be a multiple of {step}".',
                f"tile {axis} = {round_up(extent, step)}",
            )
    return None


def _blackwell_tile(chosen: Schedule, tile: Triple, dtype: str, b_major: str) -> Violation | None:
    umma = chosen.umma(dtype or "f16", *tile[:2])
    heights = (128 * umma.ctas,) if umma.scale_vector else umma.allowed_m
    if tile[0] not in heights:
        other = f', or schedule = "{ONE_SM if umma.ctas == 2 else TWO_SM}"'
        return Violation(
            f"With {chosen.name}, the tile is one UMMA of {umma.ctas} "
            f"CTA{'s together' if umma.ctas == 2 else ''}, so tile M is "
            f"{' or '.join(map(str, heights))}, not {tile[0]}. CUTLASS stops at "
            '"Invalid TileShape_M".',
            f"tile M = {min(heights, key=lambda m: abs(m - tile[0]))}"
            f"{other if chosen.name in (ONE_SM, TWO_SM) else ''}",
        )
    widths = _BLOCK_SCALED_N if umma.scale_vector else umma.allowed_n(b_major)
    k_step = max(KINDS[umma.kind].k, _SCALES_ALONG_K * umma.scale_vector) if dtype else 1
    bits = element_bits(umma.a_type, umma.name)
    if b_major != "k":
        # A CTA's part of a row of B is whole smem atoms: of 128 B for tf32, and else of 16 B.
        step = umma.ctas * (1024 if bits == 32 else 128) // bits
        widths = tuple(n for n in widths if n % step == 0) or widths
    elif dtype in NARROW_FLOATS[2:] and not umma.is_packed:
        # TMA unpacks elements to bytes 128 at a time.
        k_step = lcm(k_step, 128)
    if tile[1] not in widths:
        listed = ", ".join(map(str, widths if len(widths) < 5 else (*widths[:3], "…", widths[-1])))
        return Violation(
            f"With {chosen.name}, the tile is one UMMA, so for these operands tile N is one of "
            f"{listed}, not {tile[1]}.",
            f"tile N = {min(widths, key=lambda n: (abs(n - tile[1]), -n))}",
        )
    if tile[2] % k_step:
        return Violation(
            f"With {chosen.name}, a stage of {dtype} is a multiple of {k_step} deep, and "
            f"tile K = {tile[2]}.",
            f"tile K = {round_up(tile[2], k_step)}",
        )
    return None


@error
def schedule_refuses_tile(
    schedule: str,
    tile: Triple,
    arch: str = "",
    dtype: str = "",
    cluster: Pair = (2, 1),
    b_major: str = "k",
) -> Violation | None:
    chosen = resolve(schedule, arch, tile[0], cluster[0])
    if chosen.generation == 90 and arch not in ("sm120", "sm121"):
        return _hopper_tile(chosen, tile, dtype)
    return _blackwell_tile(chosen, tile, dtype, b_major) if chosen.generation == 100 else None


@error
def schedule_threads_differ(schedule: str, mma_atom: str, atom_layout: Triple) -> Violation | None:
    """For a TiledMMA that was built by hand."""
    chosen, atom = SCHEDULES[schedule], parse_mma_atom(mma_atom)
    if not chosen.consumers or not chosen.uses_tma or not atom.is_wgmma:
        return None
    warpgroups = 2 if chosen.consumers == "Cooperative" else 1
    if prod(atom_layout) == warpgroups:
        return None
    return Violation(
        f"{schedule} needs a TiledMMA of {warpgroups * WARPGROUP_THREADS} threads, and the "
        f"AtomLayout makes {prod(atom_layout) * WARPGROUP_THREADS}.",
        f"atom_layout = {[warpgroups, 1, 1]}",
    )


@error
def builder_stages_not_sliceable(
    operand: str,
    schedule: str,
    mma_atom: str,
    dtype: str,
    extents: Pair,
    stages: int,
    major: str = "k",
) -> Violation | None:
    """A builder slices a stage off its layout, which takes the swizzle's M in elements."""
    atom, bits = parse_mma_atom(mma_atom), element_bits(dtype, mma_atom)
    if not atom.reads_smem or not SCHEDULES[schedule].uses_tma or stages < MIN_STAGES:
        return None
    # These operands have layouts of their own.
    if major != "k" and (bits == 32 or (bits == 8 and atom.is_wgmma)):
        return None
    rows, k = -(-extents[0] // atom.ctas), extents[1]
    row_bytes = (k if major == "k" else rows) * bits // 8
    modes = (b for b, width in enumerate(TMA_SWIZZLE_BYTES) if row_bytes % width == 0)
    swizzle = Swizzle(max(modes, default=0), 4, 3)
    width = 8 * TMA_SWIZZLE_BYTES[swizzle.bits] // bits
    smem_atom = parse_layout(plain_smem_atom(K_AXIS if major == "k" else ROW_AXIS, width))
    if rows % smem_atom[0].size or k % smem_atom[1].size:
        return None
    # The builder repeats an MN-major atom along K first.
    whole = tile_to_shape(smem_atom, (rows, k, stages), (1, 2, 3) if major == "k" else (2, 1, 3))
    if not swizzle.straddling_mode(whole):
        return None
    return Violation(
        f"{operand}'s {stages} stages of {rows}x{k} are not in step with the builder's "
        f"{swizzle}, whose pattern repeats every {swizzle.period:,}. CuTe stops at a "
        '"Divisibility Condition".',
        f"tile {row_axis(operand)} = {round_up(extents[0], 2 * SWIZZLE_ATOM_ROWS * atom.ctas)}",
    )


@error
def builder_needs_stages(
    stages: int, schedule: str = "", auto_stages: str = ""
) -> Violation | None:
    if stages >= MIN_STAGES or not (schedule or auto_stages):
        return None
    source = f"{auto_stages} finds room for {stages}" if auto_stages else f"there is {stages}"
    return Violation(
        f"The builder's main loop needs {MIN_STAGES} stages or more, and {source}.",
        "a smaller tile" if auto_stages else f"stages = {MIN_STAGES}",
    )
