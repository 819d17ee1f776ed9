"""Rules on what the source of a built-in kernel assumes. They never concern a user's kernel."""

from tiletune.cute.rules.rule import Triple, Violation, error, round_up

_LEAST_SPAN = 8


@error
def source_limit(source_limit: tuple[str, str]) -> Violation:
    return Violation(*source_limit)


@error
def gate_splits_scale_block(problem: Triple, gate_scale_span: int) -> Violation | None:
    half = problem[1] // 2
    if half % gate_scale_span == 0:
        return None
    # A tile's span is the largest power of two that divides half of its N.
    span = half & -half
    fix = (
        f"a tile N that is an odd multiple of {2 * span}"
        if span >= _LEAST_SPAN
        else f"pad the gate and up to {round_up(half, _LEAST_SPAN):,} rows each"
    )
    return Violation(
        f"Up starts at row {half:,} of B, which is no multiple of the {gate_scale_span} columns "
        "to which this tile gives one block scale.",
        fix,
    )
