"""An expert layer in PyTorch's own operators: `moe`'s fallback, and the bench's baseline.

No size in it depends on the routing, so it never synchronises and a CUDA graph can capture it.
"""

from typing import Any, NamedTuple

import torch
from torch.nn import functional

from tiletune.model.problems.kinds.dense import SCALE_BLOCK
from tiletune.workloads.models.live.torch_activations import activate

Tensor = Any

_GROUPED_GEMM_MAJORS = (9, 10)
_GROUPED_GEMM_MOST_GROUPS = 1023
_ALIGNMENT = 16
# The most weights that are copied at once.
_CHUNK_ELEMENTS = 2**28


class LayerTensors(NamedTuple):
    """x is [tokens, H]. Scales are [E, N / 128, K / 128], [E, N, 1] or [E, 1, 1]."""

    x: Tensor
    w13: Tensor
    w2: Tensor
    topk_ids: Tensor
    topk_weights: Tensor
    w13_bias: Tensor = None
    w2_bias: Tensor = None
    w13_scale: Tensor = None
    w2_scale: Tensor = None


def has_grouped_gemm_for(groups: int, *extents: int, device: Any = None) -> bool:
    """Whether PyTorch has a kernel for bf16 of these sizes. If not, `_grouped_mm` synchronises."""
    if not (torch.version.cuda and torch.cuda.is_available() and hasattr(torch, "_grouped_mm")):
        return False
    return (
        torch.cuda.get_device_capability(device)[0] in _GROUPED_GEMM_MAJORS
        and groups <= _GROUPED_GEMM_MOST_GROUPS
        and all(extent * torch.bfloat16.itemsize % _ALIGNMENT == 0 for extent in extents)
    )


def has_grouped_gemm(given: LayerTensors) -> bool:
    weights = given.w13, given.w2
    return (
        all(w.is_cuda and w.dtype == torch.bfloat16 and w.is_contiguous() for w in weights)
        and all(w.data_ptr() % _ALIGNMENT == 0 for w in weights)
        and has_grouped_gemm_for(*given.w2.shape, device=given.w2.device)
    )


def grouped_gemm(rows: Tensor, weights: Tensor, ends: Tensor) -> Tensor:
    """`weights` is [groups, N, K]."""
    return torch._grouped_mm(rows, weights.transpose(1, 2), offs=ends)


def expert_layer(
    given: LayerTensors, activation: str, limit: float, for_autograd: bool = False
) -> Tensor:
    """FP8 weights are converted to x's type, and x is not quantised."""
    x, (tokens, top_k), experts = given.x, given.topk_ids.shape, len(given.w13)
    ids = given.topk_ids.reshape(-1).long()
    is_here = (ids >= 0) & (ids < experts)
    # The grouped GEMM leaves rows of no expert unwritten, which would spoil the gradients.
    kind = _SortedRows if not for_autograd and has_grouped_gemm(given) else _PaddedBlocks
    rows = kind(torch.where(is_here, ids, experts), experts)
    gathered = x[rows.pair_of_row // top_k]
    if for_autograd:
        # A padding token may hold NaNs, which would reach the weights' gradients as 0 * NaN.
        gathered = torch.where(is_here[rows.pair_of_row, None], gathered, 0)
    products = rows.multiply(gathered, given.w13, given.w13_scale)
    activated = activate(rows.with_bias(products, given.w13_bias), activation, limit)
    products = rows.with_bias(rows.multiply(activated, given.w2, given.w2_scale), given.w2_bias)
    terms = torch.where(is_here[:, None], products[rows.row_of_pair], 0)
    weights = torch.where(is_here, given.topk_weights.reshape(-1), 0)
    weights = weights.to(torch.promote_types(x.dtype, torch.float32))
    return (terms * weights[:, None]).view(tokens, top_k, -1).sum(1).to(x.dtype)


class _SortedRows:
    """A row for each pair of a token and an expert, sorted by expert. Pairs of none come last."""

    def __init__(self, ids: Tensor, experts: int) -> None:
        self._experts = experts
        self._sorted_ids, self.pair_of_row = ids.sort(stable=True)
        self._ends = torch.searchsorted(self._sorted_ids, _count(experts, ids), right=True)
        self.row_of_pair = torch.empty_like(ids).scatter_(
            0, self.pair_of_row, _count(len(ids), ids)
        )
        self._expert_of_row = self._sorted_ids

    def multiply(self, rows: Tensor, weights: Tensor, scales: Tensor) -> Tensor:
        return grouped_gemm(rows, weights, self._ends.int())

    def with_bias(self, rows: Tensor, bias: Tensor) -> Tensor:
        if bias is None:
            return rows
        return rows + bias[self._expert_of_row.clamp(max=self._experts - 1)]


class _PaddedBlocks(_SortedRows):
    """Each expert's rows are padded to whole blocks, and one batched GEMM multiplies every block.

    That needs a copy of the weights for each block. With blocks of an expert's mean count of rows,
    there are at most twice as many blocks as experts.
    """

    def __init__(self, ids: Tensor, experts: int) -> None:
        super().__init__(ids, experts)
        pairs = len(ids)
        self._height = height = -(-pairs // experts)
        blocks = min(pairs, pairs // height + experts)
        starts = functional.pad(self._ends, (1, 0))
        block_starts = functional.pad(((starts.diff() + height - 1) // height).cumsum(0), (1, 0))
        found = torch.searchsorted(block_starts[1:], _count(blocks, ids), right=True)
        self._expert_of_block = found.clamp(max=experts - 1)
        self._expert_of_row = self._expert_of_block.repeat_interleave(height)
        shifts = block_starts * height - starts
        # A row of padding takes some other pair, and a pair of no expert some other row.
        unpadded = _count(blocks * height, ids) - shifts[self._expert_of_row]
        self.pair_of_row = self.pair_of_row[unpadded.clamp(max=pairs - 1)]
        self.row_of_pair = (self.row_of_pair + shifts[ids]).clamp(max=blocks * height - 1)

    def multiply(self, rows: Tensor, weights: Tensor, scales: Tensor) -> Tensor:
        step = max(1, _CHUNK_ELEMENTS // weights[0].numel())
        blocks = rows.view(-1, self._height, rows.shape[1])
        products = [
            torch.bmm(some, _weights_of(experts, weights, scales, rows.dtype).transpose(1, 2))
            for some, experts in zip(
                blocks.split(step), self._expert_of_block.split(step), strict=True
            )
        ]
        return torch.cat(products).flatten(0, 1)


def _weights_of(experts: Tensor, weights: Tensor, scales: Tensor, dtype: Any) -> Tensor:
    if scales is None:
        return weights[experts]
    # Not every version can index FP8.
    chosen, scales = weights.view(torch.uint8)[experts].view(weights.dtype), scales[experts]
    for axis in (1, 2):
        if scales.shape[axis] not in (1, weights.shape[axis]):
            scales = scales.repeat_interleave(SCALE_BLOCK, axis).narrow(
                axis, 0, weights.shape[axis]
            )
    return (chosen.float() * scales).to(dtype)


def _count(end: int, like: Tensor) -> Tensor:
    return torch.arange(end, device=like.device)
