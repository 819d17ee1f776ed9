"""Says in words how far a kernel is ahead of its baseline."""


def lead_in_words(speedup: float) -> str:
    """It comes before the name of what was beaten. Hundreds of percent are hard to read."""
    return f"{speedup - 1:.1%} faster than" if speedup < 2 else f"{speedup:.2f} times as fast as"
