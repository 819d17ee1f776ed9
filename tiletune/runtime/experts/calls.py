"""Runs a call of `moe` on plain arrays, by a decision that is cached for its kind of call."""

import warnings
from collections.abc import Hashable, Sequence

from tiletune.runtime.arrays.interface import Array, Arrays
from tiletune.runtime.decisions import cached_decisions, current_source, remember
from tiletune.runtime.experts.planner import LayerDecision, decide_layer

_warned: set[str] = set()


def layer_decision(
    arrays: Arrays, given: Sequence[Array], activation: str, limit: float
) -> LayerDecision:
    signature, known = arrays.signature, cached_decisions()
    try:
        key: Hashable = activation, limit, *[a if a is None else signature(a) for a in given]
        if decision := known.get(key):
            return decision  # type: ignore[no-any-return]
    except (AttributeError, TypeError):
        # An argument is of the wrong type. `decide_layer` reports which.
        key = None
    decision = decide_layer(current_source(), arrays, given, activation, limit)
    if decision.is_final:
        remember(known, key, decision)
    return decision


def run_layer(arrays: Arrays, given: Sequence[Array], activation: str, limit: float) -> Array:
    decision = layer_decision(arrays, given, activation, limit)
    if decision.warning and decision.warning not in _warned:
        _warned.add(decision.warning)
        warnings.warn(f"tiletune: {decision.warning}", stacklevel=3)
    return decision.plan.run(given)
