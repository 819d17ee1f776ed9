"""This process's source of kernels, and its cache of what runs for each kind of call."""

from collections.abc import Hashable
from typing import Any

from tiletune.model.problems.layer import Layer
from tiletune.runtime.arrays.interface import Array, Arrays
from tiletune.runtime.planner import Decision, decide
from tiletune.runtime.products.operands import Terms
from tiletune.runtime.sources import Path, Source, open_source

_MOST_DECISIONS = 2**16

_source: Source | None = None
_decisions: dict[Hashable, Decision] = {}


def use_kernels(bundle: Path | None = None, *, db: Path | None = None) -> None:
    """Sets where `matmul` and `linear` take their kernels from, for the whole process.

    By default that is the bundle in TILETUNE_BUNDLE, or else the default database. CUDA graphs that
    were captured earlier keep their kernels.

    Args:
        bundle: A file that `export_bundle` wrote for this GPU model.
        db: A SQLite path or a PostgreSQL URL, in place of a bundle.
    """
    global _source, _decisions
    _source, _decisions = open_source(bundle, db), {}


def current_source() -> Source:
    global _source
    _source = _source or open_source(None, None)
    return _source


def decision_for(
    arrays: Arrays,
    x: Array,
    w: Array,
    bias: Array,
    x_scale: Array,
    w_scale: Array,
    out: Array,
    terms: Terms,
    packed: Layer | None = None,
) -> Decision:
    """With `packed`, `w` is the data of that layer's 4-bit weights."""
    signature, known = arrays.signature, _decisions
    try:
        key: Hashable = signature(x), signature(w)
        if not (bias is None and x_scale is None and w_scale is None and out is None):
            others = bias, x_scale, w_scale, out
            key = key, *[None if each is None else signature(each) for each in others]
        if terms or packed:
            key = key, terms, packed
    except AttributeError:
        # An argument is not an array of this library. `decide` reports which.
        key = None
    if decision := known.get(key):
        return decision
    given = x, w, bias, x_scale, w_scale, out
    decision = decide(current_source(), arrays, terms, *given, packed=packed)
    if decision.is_final:
        remember(known, key, decision)
    return decision


def cached_decisions() -> dict[Hashable, Any]:
    """`moe` keeps its own here too, so that `use_kernels` drops them."""
    return _decisions


def remember(known: dict[Hashable, Any], key: Hashable, decision: object) -> None:
    if len(known) >= _MOST_DECISIONS:
        known.clear()
    known[key] = decision
