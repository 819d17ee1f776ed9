"""Looks for the valid description that differs least from an invalid one."""

from collections.abc import Iterator, Sequence
from functools import partial
from heapq import heappop, heappush
from itertools import count
from typing import Any

from tiletune.cute.check.builder import with_builder_picks
from tiletune.cute.check.edits import contiguous_axis, cost, edits_of, unit_of
from tiletune.cute.check.reading import PER_OPERAND_FIELDS, for_operands
from tiletune.cute.element_types import ELEMENT_BYTES
from tiletune.cute.hardware.mma_atoms import has_wgmma, mma_sync_name, parse_mma_atom, wgmma_name
from tiletune.cute.hardware.schedules import AUTO
from tiletune.cute.hardware.umma import UMMA_ARCHS, Umma
from tiletune.cute.rules import ERROR_RULES, RULES, validate
from tiletune.cute.rules.layouts import (
    K_AXIS,
    ROW_AXIS,
    chunk_base,
    plain_copy_threads,
    plain_smem_atom,
)
from tiletune.cute.rules.rule import OPERANDS, Rule, of_operand
from tiletune.model.kernels.description import Description, PerOperand
from tiletune.model.outcomes.finding import Finding

# The search is limited by counts, not by time, so every machine gives the same answer.
_MOST_VISITS = 120
_MOST_EXPANSIONS = 14
_SECOND_EDITS = 4
# The estimated cost of each remaining error, and of each warning.
_ERROR_COST = 1.5
_WARNING_COST = 0.5
_WARNING_RULES = [rule for rule in RULES if rule not in ERROR_RULES and "problem" not in rule.reads]


def _finding(rule: Rule, kernel: Description) -> Finding | None:
    """A builder's picks follow the tile, so they are made anew for each edit."""
    return rule(with_builder_picks(kernel))


def _findings(kernel: Description, rules: Sequence[Rule] = ERROR_RULES) -> list[Finding]:
    return validate(with_builder_picks(kernel), rules)


def _fixes(kernel: Description, cause: Rule) -> Iterator[Description]:
    """The edits of one field that satisfy the rule, for both operands or for one."""
    found = partial(_finding, cause)
    behind_picks = ("tile", "schedule") if kernel.schedule or kernel.auto_stages else ()
    for field in dict.fromkeys((*cause.reads, *behind_picks)):
        edits = edits_of(kernel, field)
        fixes = [edited for edited in edits if not found(edited)]
        if not fixes:
            # A rule names one axis or operand at a time, so a field may need two edits.
            begun = [edited for edited in edits if found(edited) != found(kernel)]
            begun.sort(key=partial(cost, kernel))
            twice = (again for edited in begun[:_SECOND_EDITS] for again in edits_of(edited, field))
            fixes = [edited for edited in twice if not found(edited)]
            # The fix may also need a second field, which a later step edits.
            fixes += begun if field in ("a_major", "problem") else []
        yield from fixes


def _search(start: Description) -> Description | None:
    """Best-first search, ordered by edits made plus errors left. Root causes are fixed first."""
    order = count()
    # The last item says whether the priority counts all of the kernel's findings, or only those
    # that its parent had.
    queue = [(0.0, next(order), start, True)]
    seen = {start}
    visits = expansions = 0
    while queue and visits < _MOST_VISITS and expansions < _MOST_EXPANSIONS:
        visits += 1
        _, _, kernel, is_counted = heappop(queue)
        broken = [rule for rule in ERROR_RULES if _finding(rule, kernel)]
        if not is_counted:
            warnings = 0 if broken else len(_findings(kernel, _WARNING_RULES))
            left = _ERROR_COST * len(broken) + _WARNING_COST * warnings
            heappush(queue, (cost(start, kernel) + left, next(order), kernel, True))
            continue
        if not broken:
            return kernel
        expansions += 1
        for edited in _fixes(kernel, broken[0]):
            if edited not in seen:
                seen.add(edited)
                left = _ERROR_COST * sum(bool(_finding(rule, edited)) for rule in broken)
                heappush(queue, (cost(start, edited) + left, next(order), edited, False))
    counted = (kernel for _, _, kernel, is_counted in sorted(queue) if is_counted)
    return next((kernel for kernel in counted if not _findings(kernel)), None)


def _plain_atom(kernel: Description, dtype: str) -> str:
    """A small atom of the kernel's own kind, if the architecture has that kind."""
    unit = unit_of(kernel)
    if unit == "warpgroup" and kernel.arch in (None, "sm90") and has_wgmma(dtype):
        return wgmma_name(64, dtype)
    if unit == "CTA" and kernel.arch in (None, *UMMA_ARCHS) and dtype != "f64":
        return Umma("F16BF16", "f16", "f16", "f32", 64, 64).with_type(dtype).name
    return mma_sync_name(dtype)


def _plain_kernel(kernel: Description) -> Description:
    """A small conventional kernel for the same problem, with only the fields that were given."""
    dtype = kernel.dtype or "f16"
    per_chunk = 16 // ELEMENT_BYTES[dtype]
    atom = _plain_atom(kernel, dtype)
    reads_smem = parse_mma_atom(atom).reads_smem
    # Only 2-byte types can be transposed on their way to the MMA.
    transposable = ELEMENT_BYTES[dtype] == 2
    axes = [contiguous_axis(kernel, operand) if transposable else K_AXIS for operand in OPERANDS]

    def each(along_k: object, along_rows: object) -> Any:
        return for_operands(*(along_k if axis == K_AXIS else along_rows for axis in axes))

    plain = Description(
        tile=(128 if kernel.schedule else 64, 64, 8 * per_chunk),
        predicated=True,
        stages=3,
        mma_atom=atom,
        atom_layout=(1, 1, 1) if reads_smem else (2, 2, 1),
        mma_tile=(64, 64, 2 * per_chunk) if reads_smem else (32, 32, 2 * per_chunk),
        swizzle=(3, chunk_base(dtype), 3),
        smem_atom=each(*(plain_smem_atom(axis, 8 * per_chunk) for axis in (K_AXIS, ROW_AXIS))),
        copy_bits=128,
        copy_threads=each(*(plain_copy_threads(axis, 128, 8) for axis in (K_AXIS, ROW_AXIS))),
        copy_values=each((1, per_chunk), (per_chunk, 1)),
        smem_copy_atom=each("SM75_U32x4_LDSM_N", "SM75_U16x8_LDSM_T"),
        cluster=(1, 1),
        producer_threads=128 if kernel.producer_threads else 0,
        consumer_teams=1,
        split_k=1,
        accumulator_stages=1,
        num_warps=4,
        schedule=AUTO,
        epilogue_bytes=0,
        smem_offset=0,
        a_major=None if transposable else "k",
        b_major=None if transposable else "k",
    )
    pairs = zip(kernel, plain, strict=True)
    return Description._make(old if old is None or new is None else new for old, new in pairs)


def _steps_back(original: Description, edited: Description) -> Iterator[Description]:
    for field, old, new in zip(Description._fields, original, edited, strict=True):
        values: list[Any] = [old]
        if field in PER_OPERAND_FIELDS and isinstance(new, PerOperand):
            old_a, old_b = (of_operand(operand, old) for operand in OPERANDS)
            values += [for_operands(old_a, new.b), for_operands(new.a, old_b)]
        yield from (edited._replace(**{field: value}) for value in values if value != new)


def _move_back(original: Description, valid: Description) -> Description:
    """Undoes every edit that is not needed. Undoing one can make another needless."""
    for restored in _steps_back(original, valid):
        if not _findings(restored):
            return _move_back(original, restored)
    return valid


def nearest_valid(kernel: Description) -> Description | None:
    """Returns None if no edit helps, as for a type that the architecture lacks."""
    found = _search(kernel) or _search(_plain_kernel(kernel))
    return found and _move_back(kernel, found)
