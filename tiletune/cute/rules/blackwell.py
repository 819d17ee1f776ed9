"""Rules on UMMA: its shapes, CTA pairs and tensor memory."""

from tiletune.cute.hardware.mma_atoms import atom_for_type, parse_mma_atom
from tiletune.cute.hardware.pipeline import SCALE_BLOCK_ROWS
from tiletune.cute.hardware.umma import KINDS, TMEM_COLUMNS, Umma
from tiletune.cute.rules.rule import Pair, Triple, Violation, error, round_up

# One instruction's A takes 32 B of each lane, and its scales 4 columns for each block of rows.
_A_COLUMNS = 8
_SCALE_BLOCK_COLUMNS = 4


def umma_shapes(umma: Umma, b_major: str) -> str:
    """The shapes that an atom of this form may have, as a clause."""
    *_, before_last, most = widths = umma.allowed_n(b_major)
    step = most - before_last
    return (
        f"M is {' or '.join(map(str, umma.allowed_m))}, and N is "
        f"{f'{widths[0]} or ' if widths[0] < step else ''}a multiple of {step} up to {most}"
    )


def no_such_umma(umma: Umma, b_major: str) -> Violation | None:
    if not umma.has_its_types:
        kind = KINDS[umma.kind]
        return Violation(
            f"There is no {umma.name}: that kind takes {', '.join(kind.types)}, and accumulates "
            f"{umma.a_type} in {kind.accumulators[0]}."
            if umma.a_type in kind.types and umma.b_type in kind.types
            else f"There is no {umma.name}: that kind takes {', '.join(kind.types)}.",
            f'mma_atom = "{atom_for_type(parse_mma_atom(umma.name), umma.a_type)}"',
        )
    nearest = umma.with_nearest_shape(b_major)
    if nearest == umma:
        return None
    transposed = " with an N-major B" if umma.allowed_n(b_major) != umma.allowed_n() else ""
    return Violation(
        f"There is no {umma.m}x{umma.n} {umma.name.partition('<')[0]}{transposed}: "
        f"{umma_shapes(umma._replace(m=nearest.m), b_major)}.",
        f'mma_atom = "{nearest.name}"',
    )


@error
def umma_needs_k_major(operand: str, mma_atom: str, major: str = "k") -> Violation | None:
    umma = parse_mma_atom(mma_atom).umma
    if not umma or major == "k" or not (umma.is_packed or (umma.a_in_tmem and operand == "A")):
        return None
    what = "packed 4-bit elements" if umma.is_packed else "an A that is in tensor memory"
    return Violation(
        f"{operand} is {major.upper()}-major, and UMMA cannot transpose {what}.",
        f'transpose {operand} first: {operand.lower()}_major = "k"',
    )


@error
def cluster_splits_pair(mma_atom: str, cluster: Pair) -> Violation | None:
    ctas = parse_mma_atom(mma_atom).ctas
    if cluster[0] % ctas == 0:
        return None
    return Violation(
        "A 2-SM UMMA runs on a pair of CTAs that are neighbours along M in one cluster, and the "
        f"{cluster[0]}x{cluster[1]} cluster has {cluster[0]} along M.",
        f"cluster = {[round_up(cluster[0], ctas), cluster[1]]}",
    )


@error
def tensor_memory(mma_atom: str, tile: Triple, accumulator_stages: int = 1) -> Violation | None:
    umma = parse_mma_atom(mma_atom).umma
    if not umma:
        return None
    rows = -(-tile[0] // umma.ctas)
    accumulator = umma.accumulator_columns(*tile[:2])
    others = _A_COLUMNS * umma.a_in_tmem
    if umma.scale_vector:
        others = _SCALE_BLOCK_COLUMNS * (1 + -(-umma.n // SCALE_BLOCK_ROWS))
    needed = accumulator * accumulator_stages + others
    if needed <= TMEM_COLUMNS:
        return None
    items = f"{accumulator_stages} x {accumulator:,} for the {rows}x{tile[1]} accumulators"
    items += f" + {others} for {'A' if umma.a_in_tmem else 'scales'}" if others else ""
    fitting = (TMEM_COLUMNS - others) // accumulator
    return Violation(
        f"A CTA needs {needed:,} columns of tensor memory: {items}. An SM has {TMEM_COLUMNS}.",
        f"accumulator_stages = {fitting}, or a smaller tile" if fitting else "a smaller tile",
    )
