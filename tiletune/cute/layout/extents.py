"""Reads sizes such as a tile's, written 128x64 or in any of CuTe's ways."""

import re
from collections.abc import Sequence
from numbers import Integral

from tiletune.cute.layout.layout import LayoutError
from tiletune.cute.layout.notation import parse_integers
from tiletune.model.errors import InputError
from tiletune.model.problems.problem import MAX_EXTENT

Extents = str | Sequence[int]


def parse_extents(field: str, given: Extents, *forms: str) -> tuple[int, ...]:
    """Positive integers, as many as one of the forms, such as "ROWSxCOLS", has parts."""
    extents: Sequence[object] = given
    if isinstance(given, str):
        try:
            extents = parse_integers(re.sub(r"[xX\N{MULTIPLICATION SIGN}]", ",", given))
        except LayoutError:
            extents = ()
    sound = [int(x) for x in extents if isinstance(x, Integral) and 1 <= int(x) <= MAX_EXTENT]
    if len(sound) != len(extents) or all(len(sound) != form.count("x") + 1 for form in forms):
        raise InputError(
            f"{field} {given!r:.60} is not {' or '.join(forms)}, "
            f"in integers from 1 to {MAX_EXTENT:,}"
        )
    return tuple(sound)
