"""How an expert layer's tokens are spread over its experts, for tuning and benchmarks."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tiletune.model.errors import InputError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

NAMED_ROUTINGS = ("uniform", "skewed")
# In a skewed routing, one expert in this many is busy, and the busy ones take half of the tokens.
_EXPERTS_PER_BUSY_ONE = 10
_MOST_EXPERTS = 2**16
_COUNTS = re.compile(r"[0-9]{1,12}(,[0-9]{1,12})*")


def parse_routing(given: Any) -> str:
    """A name, or each expert's count of tokens. Recorded topk_ids become such counts."""
    text = given.replace(" ", "").lower() if isinstance(given, str) else _counts_of(given)
    if text in NAMED_ROUTINGS:
        return text
    if not _COUNTS.fullmatch(text) or not any(counts := list(map(int, text.split(",")))):
        raise InputError(
            "routing is uniform, skewed, or each expert's count of tokens as in 12,0,7,30, not "
            f"{given!r:.60}"
        )
    while not counts[-1]:
        counts.pop()
    return ",".join(map(str, counts))


def _counts_of(topk_ids: Any) -> str:
    import numpy as np

    try:
        # Tensors on a GPU do not convert by themselves.
        ids = np.asarray(topk_ids.tolist() if hasattr(topk_ids, "tolist") else topk_ids)
    except ValueError:
        ids = np.empty(0)
    wanted = "a recorded routing must be topk_ids: expert numbers, [tokens, top_k]"
    if ids.ndim > 2:
        # Each layer has busy experts of its own, so the sum over layers would look even.
        raise InputError(f"{wanted}, not {list(ids.shape)}: give one layer's, as in ids[:, 0]")
    if ids.ndim != 2 or ids.dtype.kind not in "iu" or ids.max(initial=0) >= _MOST_EXPERTS:
        raise InputError(wanted)
    if not (ids >= 0).any():
        raise InputError("the recorded routing sends no token to any expert")
    return ",".join(map(str, np.bincount(ids[ids >= 0].astype(np.int64)).tolist()))


def expert_loads(routing: str, own_experts: int, gpus: int = 1) -> list[float]:
    """Each expert's share of the tokens, up to a common factor. This GPU's come first."""
    experts = own_experts * gpus
    if routing == "uniform":
        return [1.0] * experts
    if routing == "skewed":
        busy = range(0, experts, _EXPERTS_PER_BUSY_ONE)
        quiet = max(1, experts - len(busy))
        return [1 / len(busy) if expert in busy else 1 / quiet for expert in range(experts)]
    counts = list(map(float, routing.split(",")))
    if len(counts) <= own_experts:
        # One GPU's recording has -1 for the others' experts. They are taken to be as busy.
        return (counts + [0.0] * (own_experts - len(counts))) * gpus
    return counts + [0.0] * (experts - len(counts))


def chances(loads: Sequence[float], top_k: int) -> "NDArray[np.float64]":
    """The chance that a token picks each expert. It picks none twice, so 1 is the most."""
    import numpy as np

    # The small addition gives the picks that the busy experts cannot take to the idle ones.
    shares = np.array(loads) / sum(loads) + 1e-12
    is_full = np.zeros(len(shares), bool)
    while not is_full.all():
        scaled = shares * (top_k - is_full.sum()) / shares[~is_full].sum()
        if (scaled[~is_full] <= 1).all():
            return np.where(is_full, 1.0, scaled)
        is_full |= scaled > 1
    return np.ones(len(shares))


def draw_topk_ids(
    loads: Sequence[float], top_k: int, tokens: int, rng: "np.random.Generator"
) -> "NDArray[np.int64]":
    """[tokens, top_k], with distinct experts for each token, and exactly those `chances`.

    It is systematic sampling: the experts lie along a line in random order, each as long as its
    chance, and the token takes those under points that are 1 apart.
    """
    import numpy as np

    order = rng.permuted(np.tile(np.arange(len(loads)), (tokens, 1)), axis=1)
    ends = np.cumsum(chances(loads, top_k)[order], axis=1)
    start = rng.uniform(1e-6, 1 - 1e-6, (tokens, 1))
    places = np.stack([(ends <= start + point).sum(axis=1) for point in range(top_k)], axis=1)
    return np.take_along_axis(order, places, axis=1)
