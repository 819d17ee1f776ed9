"""The steps around a peer's two GEMMs, as small Triton kernels: sort, gather, SwiGLU and sum."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

_SCAN, _GROUP = 4096, 128


class SortedPairs(NamedTuple):
    """Each expert's rows are padded to whole blocks."""

    # The count of pairs where a row is padding.
    pair_of_row: torch.Tensor
    row_of_pair: torch.Tensor
    # -1 past the last block.
    expert_of_block: torch.Tensor
    # Where each expert's own rows end, and then where all blocks do.
    ends: torch.Tensor


@triton.jit
def _count(ids, counts, pair_of_row, expert_of_block, pairs, rows, blocks, scan: tl.constexpr):
    expert, places = tl.program_id(0), tl.arange(0, scan)
    found = tl.zeros([scan], tl.int32)
    for first in range(0, pairs, scan):
        found += (tl.load(ids + first + places, first + places < pairs, -1) == expert).to(tl.int32)
    tl.store(counts + expert, tl.sum(found))
    for first in range(expert * scan, rows, tl.num_programs(0) * scan):
        tl.store(pair_of_row + first + places, pairs, first + places < rows)
        tl.store(expert_of_block + first + places, -1, first + places < blocks)


@triton.jit
def _place(
    ids,
    counts,
    pair_of_row,
    row_of_pair,
    expert_of_block,
    ends,
    pairs,
    height,
    most_experts: tl.constexpr,
    scan: tl.constexpr,
):
    expert, places, others = tl.program_id(0), tl.arange(0, scan), tl.arange(0, most_experts)
    first_block = tl.sum(tl.cdiv(tl.load(counts + others, others < expert, 0), height))
    count, row = tl.load(counts + expert), first_block * height
    blocks = tl.cdiv(count, height)
    tl.store(ends + expert, row + count)
    if expert == tl.num_programs(0) - 1:
        tl.store(ends + expert + 1, (first_block + blocks) * height)
    for first in range(0, blocks, scan):
        tl.store(expert_of_block + first_block + first + places, expert, first + places < blocks)
    for first in range(0, pairs, scan):
        is_own = tl.load(ids + first + places, first + places < pairs, -1) == expert
        rows = row + tl.cumsum(is_own.to(tl.int32)) - 1
        tl.store(pair_of_row + rows, first + places, is_own)
        tl.store(row_of_pair + first + places, rows, is_own)
        row += tl.sum(is_own.to(tl.int32))


def sort(ids: torch.Tensor, experts: int, height: int) -> SortedPairs:
    pairs = ids.numel()
    blocks = min(pairs, triton.cdiv(pairs + experts * (height - 1), height))
    counts, *arrays = (
        ids.new_empty(size, dtype=torch.int32)
        for size in (experts, blocks * height, pairs, blocks, experts + 1)
    )
    found, scan = SortedPairs(*arrays), 128 if pairs <= 128 else _SCAN
    options = {"scan": scan, "num_warps": 4 if scan < _SCAN else 16}
    lists = found.pair_of_row, found.expert_of_block
    _count[(experts,)](ids, counts, *lists, pairs, blocks * height, blocks, **options)
    most_experts = triton.next_power_of_2(experts)
    _place[(experts,)](ids, counts, *found, pairs, height, most_experts, **options)
    return found


@triton.jit
def _rows(
    source,
    out,
    scales,
    row_of_pair,
    row_stride,
    group_stride,
    width: tl.constexpr,
    top_k: tl.constexpr,
    is_gated: tl.constexpr,
    groups: tl.constexpr,
):
    pair = tl.program_id(0).to(tl.int64)
    row = pair
    if row_of_pair is not None:
        row = tl.load(row_of_pair + pair).to(tl.int64)
    group = tl.program_id(1) * groups + tl.arange(0, groups)
    columns = group[:, None] * 128 + tl.arange(0, 128)
    inside = columns < width
    if is_gated:
        gate = tl.load(source + row * 2 * width + columns, inside).to(tl.float32)
        values = gate * tl.sigmoid(gate) * tl.load(source + (row * 2 + 1) * width + columns, inside)
    else:
        values = tl.load(source + pair // top_k * width + columns, inside).to(tl.float32)
    if scales is not None:
        scale = tl.maximum(tl.max(tl.abs(values), 1), 1e-10) / 448
        tl.store(scales + row * row_stride + group * group_stride, scale, group * 128 < width)
        values /= scale[:, None]
    tl.store(out + row * width + columns, values.to(out.dtype.element_ty), inside)


def rows_for_gemm(
    source: torch.Tensor,
    pairs: int,
    routing: SortedPairs | None,
    is_gated: bool,
    is_fp8: bool,
) -> tuple[torch.Tensor, torch.Tensor | None]:
    """Gathers tokens, or applies SwiGLU, and perhaps quantises. Sorted scales are column-major."""
    width = source.shape[1] // (2 if is_gated else 1)
    rows, groups = len(routing.pair_of_row) if routing else pairs, triton.cdiv(width, _GROUP)
    out = source.new_empty(rows, width, dtype=torch.float8_e4m3fn if is_fp8 else source.dtype)
    scales = source.new_empty(rows, groups, dtype=torch.float32)
    scales = scales.view(groups, rows).T if routing else scales
    each = min(16, triton.next_power_of_2(groups))
    _rows[(pairs, triton.cdiv(groups, each))](
        *(source, out, scales if is_fp8 else None, routing.row_of_pair if routing else None),
        *(*scales.stride(), width, 1 if is_gated else pairs // len(source), is_gated, each),
        num_warps=max(1, each // 4),
    )
    return out, scales if is_fp8 else None


@triton.jit
def _sum(rows, out, row_of_pair, weights, width: tl.constexpr, top_k: tl.constexpr):
    token, columns = tl.program_id(0).to(tl.int64), tl.program_id(1) * 1024 + tl.arange(0, 1024)
    total = tl.zeros([1024], tl.float32)
    for slot in tl.static_range(top_k):
        row, weight = token * top_k + slot, 1.0
        if row_of_pair is not None:
            weight = tl.load(weights + row)
            row = tl.load(row_of_pair + row).to(tl.int64)
        total += weight * tl.load(rows + row * width + columns, columns < width).to(tl.float32)
    tl.store(out + token * width + columns, total.to(out.dtype.element_ty), columns < width)


def weighted_sum(
    rows: torch.Tensor, weights: torch.Tensor, routing: SortedPairs | None
) -> torch.Tensor:
    """Rows that are not sorted have their weights applied already."""
    (tokens, top_k), width = weights.shape, rows.shape[1]
    out, row_of_pair = rows.new_empty(tokens, width), routing.row_of_pair if routing else None
    _sum[(tokens, triton.cdiv(width, 1024))](rows, out, row_of_pair, weights, width, top_k)
    return out
