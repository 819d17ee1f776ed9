"""Finds the token counts at which a bundle's kernel is faster than vLLM's own, by timing both.

A bundle knows only how its kernels did against cuBLAS, and vLLM often runs something else.
"""

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import torch

from tiletune.model.problems.layer import Layer, TokenRange
from tiletune.model.problems.token_counts import FEWEST_DISTINCT_TOKENS
from tiletune.runtime.arrays import torch_arrays
from tiletune.runtime.arrays.interface import Array
from tiletune.runtime.decisions import current_source
from tiletune.runtime.device import device_at
from tiletune.runtime.integrations.vllm.product import LeftToVllmError, Product
from tiletune.runtime.integrations.vllm.settings import logger
from tiletune.runtime.integrations.vllm.timing import GraphTimer

# A smaller lead is within the noise of so short a timing.
_LEAST_LEAD = 1.01
# A timed graph runs this many of the model's layers at most, and no more tokens in all than this.
_MOST_LAYERS, _MOST_GRAPH_TOKENS = 12, 2048
_COMPARED_ROWS = 256


class WonTokens(NamedTuple):
    layer: Layer
    tokens: frozenset[int]
    # The counts of the token counts at which ours won, and at which both were timed.
    wins: int
    timed: int


def compare(products: Sequence[Product], most_tokens: int, captured: Collection[int]) -> WonTokens:
    """`captured` has the token counts of vLLM's CUDA graphs. Raises LeftToVllmError for no win."""
    first = products[0]
    layer, spans = _tuned_spans(first, most_tokens)
    device = first.weights()[0].device
    # Our own generator, so that the engine's seed gives the samples that it would without us.
    timer, random = GraphTimer(device), torch.Generator(device).manual_seed(0)
    # vLLM has kernels of its own for single counts up to 16.
    wanted = {*captured, *TokenRange(1, most_tokens).ladder, *range(FEWEST_DISTINCT_TOKENS)}
    probes = [sorted({*span, *(m for m in wanted if span.first < m < span.last)}) for span in spans]
    won = set()
    # From the largest down, so that each graph fits in the memory of the one before.
    for m in sorted((m for each in probes for m in each), reverse=True):
        inputs = first.inputs(m, random)
        rotation = products[: min(_MOST_LAYERS, max(1, _MOST_GRAPH_TOKENS // m))]
        ours = [partial(each.ours, layer, *inputs, *each.weights()) for each in rotation]
        theirs = [partial(each.theirs, *inputs, *each.weights()) for each in rotation]
        if not _agree(ours[0](), theirs[0](), first.tolerance):
            raise LeftToVllmError(f"the two results differ at M = {m}")
        ours_us, theirs_us = timer.times_us(ours, theirs)
        logger.debug("%s: tiletune %.2f µs, vLLM %.2f µs", layer.at(m), ours_us, theirs_us)
        if _LEAST_LEAD * ours_us < theirs_us:
            won.add(m)
    if not won:
        raise LeftToVllmError(f"vLLM's kernel ({first.kernel_name}) is as fast or faster")
    tokens = frozenset(won.union(*(_between_wins(each, won) for each in probes)))
    return WonTokens(layer, tokens, len(won), sum(map(len, probes)))


def _tuned_spans(product: Product, most_tokens: int) -> tuple[Layer, list[TokenRange]]:
    """The first of the product's forms that the bundle has kernels for, and the range of each."""
    index = torch_arrays.view(product.weights()[0]).device
    if index is None:
        raise LeftToVllmError("the weights are not on an NVIDIA GPU")
    for layer in product.layers:
        called = layer._replace(operation=layer.operation.as_called)
        table = current_source().table(called, device_at(index).gpu, may_compile=False)
        spans = [
            TokenRange(span.first, min(span.last, most_tokens))
            for span in (table.spans if table else ())
            if table and span.config_id and not table.kernels[span.config_id].can_hang
            if span.first <= most_tokens
        ]
        if spans:
            return layer, spans
    raise LeftToVllmError("the bundle has no kernel for the size")


def _between_wins(probes: Sequence[int], won: Collection[int]) -> Iterator[int]:
    for low, high in pairwise(probes):
        if low in won and high in won:
            yield from range(low, high)


def _agree(ours: Array, theirs: Array, tolerance: float) -> bool:
    """A NaN never agrees. A few rows are converted at a time, since logits can take gigabytes."""
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return False
    rows = [
        (a.float() - b).norm(dim=1) <= tolerance * b.float().norm(dim=1)
        for a, b in zip(ours.split(_COMPARED_ROWS), theirs.split(_COMPARED_ROWS), strict=True)
    ]
    return bool(torch.cat(rows).all())
