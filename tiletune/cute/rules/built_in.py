"""Rules on what the source of a built-in kernel assumes. They never concern a user's kernel."""

from tiletune.cute.rules.rule import Triple, Violation, error


@error
def source_limit(source_limit: tuple[str, str]) -> Violation:
    return Violation(*source_limit)


@error
def gate_splits_scale_block(problem: Triple, gate_scale_span: int) -> Violation | None:
    half = problem[1] // 2
    if half % gate_scale_span == 0:
        return None
    return Violation(
        f"Up starts at row {half:,} of B, which is no multiple of the {gate_scale_span} columns "
        "to which this tile gives one block scale.",
        f"a tile N whose half has no larger power of two in it than {half:,} has",
    )
