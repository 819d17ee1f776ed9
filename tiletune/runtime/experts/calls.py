"""Runs a call on plain arrays, by a decision that is cached for its kind of call."""

import warnings
from collections.abc import Callable, Hashable, Sequence

from tiletune.runtime.arrays.interface import Array, Arrays
from tiletune.runtime.decisions import cached_decisions, current_source, remember
from tiletune.runtime.experts.planner import LayerDecision

# It takes the source of kernels, the array library, the arrays, and any options.
Decide = Callable[..., LayerDecision]

_warned: set[str] = set()


def cached_decision(
    decide: Decide, arrays: Arrays, given: Sequence[Array], *options: Hashable
) -> LayerDecision:
    signature, known = arrays.signature, cached_decisions()
    try:
        key: Hashable = decide, options, *[a if a is None else signature(a) for a in given]
        if decision := known.get(key):
            return decision  # type: ignore[no-any-return]
    except (AttributeError, TypeError):
        # An argument is of the wrong type. `decide` reports which.
        key = None
    decision = decide(current_source(), arrays, given, *options)
    if decision.is_final:
        remember(known, key, decision)
    return decision


def run_call(decide: Decide, arrays: Arrays, given: Sequence[Array], *options: Hashable) -> Array:
    decision = cached_decision(decide, arrays, given, *options)
    if decision.warning and decision.warning not in _warned:
        _warned.add(decision.warning)
        warnings.warn(f"tiletune: {decision.warning}", stacklevel=3)
    return decision.plan.run(given)
