"""A config's pictures, as its page shows them."""

from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

from markupsafe import Markup

from tiletune.cute.check.fields import write_description
from tiletune.cute.hardware.mma_atoms import parse_mma_atom
from tiletune.cute.pictures.banks import draw_banks
from tiletune.cute.pictures.kernel import draw_kernel
from tiletune.cute.pictures.picture import Picture
from tiletune.cute.rules.rule import of_operand
from tiletune.model.errors import InputError
from tiletune.model.kernels.description import Description
from tiletune.model.problems.operation import ELEMENT_BYTES

_CORE_MATRIX_BYTES = 16
_CORE_MATRIX_NOTES = [
    "16 rows of one swizzle atom. A cell is 16 B, and shows its first bank.",
    "A WGMMA reads core matrices of 8 rows of 16 B. The marked cells are one of them, modelled as "
    "one matrix of an ldmatrix: equal banks there conflict.",
]


@lru_cache(maxsize=64)
def pictures_of(kernel: Description, operand: str, window: str) -> list[Markup]:
    """Inline SVG, whose text is already escaped. An invalid config may have no pictures."""
    pictures = []
    with suppress(InputError):
        if banks := _wgmma_banks(kernel, operand):
            pictures.append(banks)
    with suppress(InputError):
        drawn = draw_kernel(write_description(kernel), operand=operand, window=window)
        # Drop the notes that make no sense on a page: missing parts, and the --window flag.
        notes = [note for note in drawn.notes if "not drawn: it needs" not in note]
        panels = [
            replace(panel, cropping=panel.cropping.replace(": see --window", ""))
            for panel in drawn.panels
        ]
        pictures.append(Picture(drawn.title, panels, notes))
    return [Markup(picture.svg()) for picture in pictures]


def _wgmma_banks(kernel: Description, operand: str) -> Picture | None:
    swizzle = of_operand(operand, kernel.swizzle)
    if not (swizzle and kernel.dtype and kernel.mma_atom):
        return None
    # Packed weights reach the WGMMA in registers, and not through a swizzled tile.
    if not parse_mma_atom(kernel.mma_atom).is_wgmma or (operand == "A" and kernel.packed_a_bytes):
        return None
    columns = (_CORE_MATRIX_BYTES << swizzle[0]) // ELEMENT_BYTES[kernel.dtype]
    drawn = draw_banks((16, columns), dtype=kernel.dtype, swizzle=str(swizzle))
    return Picture(f"Banks of operand {operand}", drawn.panels, _CORE_MATRIX_NOTES)
