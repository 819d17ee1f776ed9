"""Warnings that only the compiled kernel can give: spills and index arithmetic."""

from collections.abc import Iterator, Sequence

from tiletune.model.outcomes.finding import Finding
from tiletune.model.outcomes.outcome import Build

# A 128x128 tile with good addressing takes about 0.5.
_MANY_INTEGER_OPS_PER_MMA = 1.5


def judge_build(build: Build, known: Sequence[Finding] = ()) -> list[Finding]:
    """The build's warnings, without those that the static rules already gave."""
    return [each for each in _findings(build) if all(each.rule != other.rule for other in known)]


def _findings(build: Build) -> Iterator[Finding]:
    if build.spill_bytes:
        yield Finding(
            "register-spill",
            "warning",
            f"At {build.registers} registers a thread, the compiler stores {build.spill_bytes:,} B "
            "in local memory.",
            "a smaller tile for each thread, or fewer threads in the block",
        )
    per_mma = build.integer_ops_per_mma
    if per_mma is not None and per_mma > _MANY_INTEGER_OPS_PER_MMA:
        yield Finding(
            "index-arithmetic",
            "warning",
            f"The main loop has {per_mma:.1f} integer instructions for each MMA. Past about "
            f"{_MANY_INTEGER_OPS_PER_MMA}, they compete with the MMAs for issue slots. The usual "
            "cause is a run-time loop index into a swizzled tensor, so that each address is worked "
            "out anew.",
            "unroll the loops that index it; or wider copies, a larger tile for each warp, or a "
            "swizzle over an unpadded atom, whose addresses are a base and constants",
        )
