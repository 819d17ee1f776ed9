"""Humming, vLLM's quantised GEMM, set up as vLLM 0.35 sets it up, with its own choice of kernels.

It is no dependency: `load` takes the folder that holds its package.
"""

import copy
import stat
import sys
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch

from benchmarks import expert_steps as steps

_PADDING = {"pad_n_to_multiple": 256, "pad_k_to_multiple": 128}
_INDEXED = {"gemm_type": "indexed"}
# Humming compiles this C++ into its kernel for activations. `a` is the gate, and `b` is up.
_SWIGLU_OAI = (
    "__fdividef(fminf(a, 7.f), 1.f + __expf(-1.702f * fminf(a, 7.f)))"
    " * (fminf(fmaxf(b, -7.f), 7.f) + 1.f)"
)

Tensors = Mapping[str, torch.Tensor]


def load(folder: Path) -> None:
    if not (folder / "humming").is_dir():
        raise SystemExit(f"there is no humming package in {folder}")
    sys.path.append(str(folder.resolve()))
    # It compiles through this program, which an unzipped wheel leaves without its mode.
    for program in folder.glob("humming/_native/*/nvrtc_compile"):
        program.chmod(program.stat().st_mode | stat.S_IXUSR)


def gptq_layers(
    tensors: Tensors, config: Mapping[str, object], tokens: list[int], copies: int
) -> list[Callable[[torch.Tensor], torch.Tensor]]:
    """Each copy has weights of its own."""
    words, n = tensors["qweight"].shape
    layer = _layer(n, 8 * words, tensors, config)
    chosen = _kernels(layer, "dense", tokens)
    layer(tensors["scales"].new_zeros(tokens[0], 8 * words), tuning_config=chosen)
    return [partial(copy.deepcopy(layer), tuning_config=chosen) for _ in range(copies)]


class GptOssExperts:
    """A sort, an indexed GEMM, Humming's activation, a second such GEMM, and the weighted sum."""

    def __init__(self, gate_up: Tensors, down: Tensors, pair_counts: list[int]) -> None:
        """Each has gpt-oss's blocks, scales and bias. A pair is a token and one of its experts."""
        # Humming takes seconds to compile a kernel.
        with ThreadPoolExecutor() as threads:
            made = threads.map(partial(_IndexedGemm, pair_counts=pair_counts), (gate_up, down))
            self._gate_up, self._down = made
        self._pairs = torch.arange(max(pair_counts), dtype=torch.int32, device="cuda")

    def __call__(self, x: torch.Tensor, ids: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        from humming.forward import may_process_input

        heights = [gemm.tile_rows(ids.numel()) for gemm in (self._gate_up, self._down)]
        sorts = {each: steps.sort(ids, self._down.layer.num_experts, each) for each in {*heights}}
        rows, _, _ = may_process_input(
            self._down.layer.humming_config,
            self._gate_up(x, sorts[heights[0]], ids.shape[1]),
            activation_type="binary_interleaved",
            activation_impl=_SWIGLU_OAI,
        )
        rows = self._down(rows, sorts[heights[1]], 1)
        # An indexed GEMM leaves its rows in the order of the pairs.
        unsorted = sorts[heights[1]]._replace(row_of_pair=self._pairs)
        return steps.weighted_sum(rows, weights, unsorted)


class _IndexedGemm:
    def __init__(self, stored: Tensors, pair_counts: list[int]) -> None:
        blocks = stored["blocks"].flatten(2)
        experts, n, k = len(blocks), blocks.shape[1], 2 * blocks.shape[2]
        tensors = {"weight": blocks, "weight_scale": stored["scales"], "bias": stored["bias"]}
        config = {"quant_method": "mxfp4"}
        self.layer = _layer(n, k, tensors, config, num_experts=experts, has_bias=True)
        self._chosen = _kernels(self.layer, "indexed", pair_counts)
        ids = torch.zeros(pair_counts[0], dtype=torch.int32, device="cuda")
        routing = steps.sort(ids, experts, self.tile_rows(len(ids)))
        self(stored["bias"].new_zeros(len(ids), k), routing, 1)

    def tile_rows(self, pairs: int) -> int:
        return next(
            each["block_shape"][0] for low, high, each in self._chosen if low < pairs <= high
        )

    def __call__(self, x: torch.Tensor, routing: steps.SortedPairs, top_k: int) -> torch.Tensor:
        pairs = len(x) * top_k
        return self.layer(
            x,
            outputs=x.new_empty(pairs, self.layer.shape_n),
            sorted_ids=routing.pair_of_row,
            expert_ids=routing.expert_of_block,
            num_tokens_padded=routing.ends[-1:],
            top_k=top_k,
            valid_shape_m=pairs,
            compute_config=_INDEXED,
            tuning_config=self._chosen,
        )


def _layer(
    n: int, k: int, tensors: Tensors, config: Mapping[str, object], **options: object
) -> torch.nn.Module:
    from humming.layer import HummingLayer

    layer = HummingLayer(n, k, dict(config), torch_dtype=torch.bfloat16, **_PADDING, **options)
    layer.cuda().load_from_tensors(dict(tensors))
    layer.transform()
    return layer


def _kernels(layer: torch.nn.Module, gemm_type: str, rows: Iterable[int]) -> list:
    """Its heuristic's kernels for these counts of rows alone, so that no other is compiled."""
    from humming.tune import get_heuristics_config

    every = get_heuristics_config(layer.humming_config, gemm_type=gemm_type)
    return [entry for entry in every if any(entry[0] < count <= entry[1] for count in rows)]
