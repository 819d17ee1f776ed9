"""Reads `smem_atom`, whose pasted text may also hold the swizzle, the tile and the stages."""

from functools import partial
from typing import Any, NamedTuple

from tiletune.cute.check import values
from tiletune.cute.check.reading import add_implied, each_operand, read_field
from tiletune.cute.hardware.mma_atoms import element_bits, parse_mma_atom
from tiletune.cute.layout.layout import Layout
from tiletune.cute.layout.smem_notation import split_smem_layout
from tiletune.cute.layout.stage import make_stage, smallest_atom, split_stages
from tiletune.cute.rules.rule import OPERANDS, Pair, Triple, of_operand
from tiletune.model.errors import InputError
from tiletune.model.kernels.description import PerOperand


class _Buffer(NamedTuple):
    atom: Layout
    swizzle: Triple | None
    whole: Layout
    # Only a whole buffer has these: the rows and K of a stage, and the number of stages.
    extents: Pair | None = None
    stages: int | None = None


def _buffer(value: object, bits: int | None) -> _Buffer:
    composed, layout, own_bits = split_smem_layout(values.text(value), bits)
    if own_bits and bits and own_bits != bits:
        raise InputError(f"its elements have {own_bits} bits, and those of dtype have {bits}")
    swizzle = composed and values.swizzle(composed, bits)
    stage, stages = split_stages(layout)
    if stage is layout:
        return _Buffer(layout, swizzle, layout)
    atom, extents = smallest_atom(stage), (stage[0].size, stage[1].size)
    if stages and stages.size > 1:
        pitch = make_stage(atom, extents).pitch
        if stages.stride != pitch:
            raise InputError(
                f"its stages are {stages}, and a description can only say that each follows the "
                f"last, {pitch:,} elements on: paste the atom that it was tiled from"
            )
    return _Buffer(atom, swizzle, layout, extents, stages.size if stages else None)


def _of_this_tile(buffers: Any, tile: Triple, ctas: int) -> Any:
    """Leaves a buffer whole if its stages are of another tile, so that a rule reports it.

    One buffer that is given for both operands need only be of one of them.
    """
    parts = [(rows // ctas, tile[2]) for rows in tile[:2]]

    def checked(buffer: _Buffer | None, *fitting: Pair) -> _Buffer | None:
        if buffer and buffer.extents and buffer.extents not in fitting:
            return _Buffer(buffer.whole, buffer.swizzle, buffer.whole)
        return buffer

    if isinstance(buffers, PerOperand):
        return PerOperand(*map(checked, buffers, parts))
    return checked(buffers, *parts)


def read_smem_fields(given: dict[str, Any], read: dict[str, Any]) -> None:
    """Adds `swizzle` and `smem_atom` to the other fields, which give the element's size."""
    mma = parse_mma_atom(read["mma_atom"]) if "mma_atom" in read else None
    dtype = read.get("dtype") or (mma and mma.dtype)
    bits = element_bits(dtype, read.get("mma_atom", "")) if dtype else None
    if "swizzle" in given:
        swizzles = read_field(
            "swizzle", given["swizzle"], partial(values.swizzle, element_bits=bits)
        )
        add_implied(read, "swizzle", swizzles, "swizzle")
    if "smem_atom" not in given:
        return
    buffers = read_field("smem_atom", given["smem_atom"], partial(_buffer, bits=bits))
    # A schedule's atom is not known yet, and may be of a pair.
    if "tile" in read and (mma or "schedule" not in read):
        buffers = _of_this_tile(buffers, read["tile"], mma.ctas if mma else 1)
    read["smem_atom"] = each_operand(lambda buffer: buffer and str(buffer.atom), buffers)
    add_implied(read, "swizzle", each_operand(lambda x: x and x.swizzle, buffers), "smem_atom")
    for operand, rows in zip(OPERANDS, "mn", strict=True):
        buffer = of_operand(operand, buffers)
        if not buffer or not buffer.extents:
            continue
        if "auto_stages" not in read:
            add_implied(read, "stages", buffer.stages, "smem_atom")
        # TMA does not transpose, so global memory lies as the buffer does.
        if mma and mma.reads_smem and buffer.atom[0].leaves[0][1] == 1:
            read.setdefault(f"{operand.lower()}_major", rows)
