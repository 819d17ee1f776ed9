"""Checks each side's result before it is timed."""

from collections.abc import Callable, Mapping

import torch

from benchmarks.scratch import printing_failure


def relative_error(found: torch.Tensor, expected: torch.Tensor) -> float:
    return float((found.float() - expected.float()).norm() / expected.float().norm())


def agreeing_with(
    calls: Mapping[str, Callable[[], torch.Tensor]], expected: torch.Tensor, most_error: float
) -> list[str]:
    """The names of those that give it. A peer that fails is left out, but tiletune may not fail."""
    names = []
    for name, call in calls.items():
        with printing_failure(name):
            if not (error := relative_error(call(), expected)) < most_error:
                raise ValueError(f"it is off by {error:.1%}")
            names.append(name)
    if "tiletune" not in names:
        raise ValueError("tiletune has no right result to time")
    return names
