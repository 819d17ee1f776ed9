"""Kinds of knob, and the knobs that families share."""

import re
from collections.abc import Sequence
from functools import cache, partial

from tiletune.model.errors import InputError, one_of
from tiletune.model.kernels.config import Knob, KnobValue

# This is far above any GPU's limits. Below it, the rules explain what is wrong with a value.
MAX_KNOB_VALUE = 4096


def _parse_count(name: str, least: int, text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text.strip()) or not least <= int(text) <= MAX_KNOB_VALUE:
        raise InputError(
            f"{name} takes whole numbers from {least} to {MAX_KNOB_VALUE}, not {text!r}"
        )
    return int(text)


def _parse_grid(name: str, suffix: str, text: str) -> str:
    match = re.fullmatch(r"([1-9][0-9]?)x([1-9][0-9]?)(x1)?", text.strip().lower())
    if not match:
        raise InputError(f"{name} takes MxN{suffix}, as in 2x1{suffix}, not {text!r}")
    return f"{match[1]}x{match[2]}{suffix}"


def count_knob(
    name: str, meaning: str, default: int, values: Sequence[int], least: int = 1
) -> Knob:
    return Knob(name, meaning, default, tuple(values), partial(_parse_count, name, least))


def grid_knob(name: str, meaning: str, default: str, values: Sequence[str]) -> Knob:
    """Values are MxN. If the default is written MxNx1, as AtomLayouts are, all of them are."""
    suffix = "x1" if default.count("x") == 2 else ""
    return Knob(name, meaning, default, tuple(values), partial(_parse_grid, name, suffix))


def choice_knob(
    name: str, meaning: str, default: str, values: Sequence[str], others: Sequence[str] = ()
) -> Knob:
    """`others` are searched only when they are asked for."""
    return Knob(
        name, meaning, default, tuple(values), partial(one_of, name, known=(*values, *others))
    )


@cache
def grid_of(value: KnobValue) -> tuple[int, int]:
    m, n, *_ = map(int, str(value).split("x"))
    return m, n


CTA_ORDER = choice_knob(
    "cta_order", "whether CTAs take tiles along rows or columns of D", "row", ("row", "column")
)
CTA_GROUP = count_knob("cta_group", "rows or columns that are swept together", 8, (1, 8, 16))
