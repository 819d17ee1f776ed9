"""Whole expert layers around the GEMMs of vLLM, DeepGEMM and PyTorch.

The peers are no dependencies. Their folder holds `vllm_moe.py` (vLLM's `fused_moe_kernel` alone),
`vllm_fused_moe.py` (the module that it is from), vLLM's `configs/`, and `deep_gemm.txz`.
"""

from collections.abc import Callable
from functools import cache, partial
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

import torch

from benchmarks import deep_gemm_peer
from benchmarks import expert_steps as steps
from tiletune.cuda.baselines.torch_experts import LayerTensors
from tiletune.kernels.engines.engine import ExpertLayer, default_config_in, entries_in
from tiletune.kernels.engines.launcher import ExpertGemms

Peer = Callable[[LayerTensors], torch.Tensor]

DEEP_GEMM_LAYOUTS = ("ends", "indices")
# vLLM does not sort the tokens if there are this many experts for each pair, or more.
_EXPERTS_FOR_NO_SORT = 4
_DEEP_GEMM_BLOCK = 128
_KNOBS = ("BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K", "GROUP_SIZE_M", "num_warps", "num_stages")


def peers_for(folder: Path, layer: ExpertLayer, tokens: int) -> dict[str, Peer]:
    """Each name is a peer's, and then perhaps a variant's after a space."""
    peers: dict[str, Peer] = {
        f"vLLM {list(config.values())}": partial(_vllm, folder, config)
        for config in _vllm_configs(folder, layer, tokens)
    }
    for layout in DEEP_GEMM_LAYOUTS:
        peers[f"DeepGEMM {layout}"] = partial(_deep_gemm, folder, layout)
    if not layer.block_shape:
        peers["_grouped_mm"] = _grouped_mm
    return peers


def _vllm_configs(folder: Path, layer: ExpertLayer, tokens: int) -> list[dict[str, int]]:
    """Its default, and what it ships for this layer on an H100 or an H200."""
    configs = [default_config_in(folder / "vllm_fused_moe.py", layer, tokens)]
    kind = "dtype=fp8_w8a8,block_shape=[128,128].json"
    for path in sorted((folder / "configs").glob(f"E={layer.experts},N={layer.width},*.json")):
        if path.name.endswith(kind) if layer.block_shape else "dtype" not in path.name:
            table = entries_in(path)
            configs.append(table[min(table, key=lambda size: abs(size - tokens))])
    configs = [{name: each[name] for name in _KNOBS} for each in configs]
    for each in configs if layer.block_shape else ():
        each["BLOCK_SIZE_K"] = min(each["BLOCK_SIZE_K"], 128)
    return configs


@cache
def _vllm_gemms(folder: Path) -> ExpertGemms:
    spec = spec_from_file_location("vllm_moe", folder / "vllm_moe.py")
    spec.loader.exec_module(module := module_from_spec(spec))
    return ExpertGemms(module.fused_moe_kernel)


def _vllm(folder: Path, config: dict[str, int], given: LayerTensors) -> torch.Tensor:
    x, ids, height = given.x, given.topk_ids, config["BLOCK_SIZE_M"]
    (experts, hidden, width), pairs, is_fp8 = given.w2.shape, ids.numel(), given.w2.itemsize == 1
    if skips_sort := pairs * _EXPERTS_FOR_NO_SORT <= experts:
        order, owners, used = None, ids, _constant(pairs * height)
    else:
        order, _, owners, ends = steps.sort(ids, experts, height)
        used = ends[-1:]
    shared = {
        **{"sorted_token_ids_ptr": order, "expert_ids_ptr": owners, "num_valid_tokens": pairs},
        **{"num_tokens_post_padded_ptr": used, "naive_block_assignment": skips_sort},
        **{"EM": owners.numel() * height, "topk_weights_ptr": given.topk_weights, **config},
    }
    launch = _vllm_gemms(folder)._launch
    gate_up, down = x.new_empty(pairs, 2 * width), x.new_empty(pairs, hidden)
    rows, scales = steps.rows_for_gemm(x, len(x), None, False, True) if is_fp8 else (x, None)
    first = shared | {"top_k": ids.shape[1], "MUL_ROUTED_WEIGHT": False}
    launch(rows, given.w13, gate_up, scales, given.w13_scale, first)
    rows, scales = steps.rows_for_gemm(gate_up, pairs, None, True, is_fp8)
    second = shared | {"top_k": 1, "MUL_ROUTED_WEIGHT": True}
    launch(rows, given.w2, down, scales, given.w2_scale, second)
    return steps.weighted_sum(down, given.topk_weights, None)


@cache
def _constant(value: int) -> torch.Tensor:
    return torch.tensor([value], dtype=torch.int32, device="cuda")


def _sorted_layer(
    given: LayerTensors, routing: steps.SortedPairs, multiply: Callable[..., torch.Tensor]
) -> torch.Tensor:
    pairs, is_fp8 = given.topk_ids.numel(), given.w2.itemsize == 1
    rows = steps.rows_for_gemm(given.x, pairs, routing, False, is_fp8)
    gate_up = multiply(*rows, given.w13, given.w13_scale)
    rows = steps.rows_for_gemm(gate_up, pairs, routing, True, is_fp8)
    return steps.weighted_sum(
        multiply(*rows, given.w2, given.w2_scale), given.topk_weights, routing
    )


def _deep_gemm(folder: Path, layout: str, given: LayerTensors) -> torch.Tensor:
    """Its groups are given by their ends, or as vLLM gives them, by an index for each row."""
    library = deep_gemm_peer.load(folder / "deep_gemm.txz")
    routing = steps.sort(given.topk_ids, len(given.w2), _DEEP_GEMM_BLOCK)
    if by_ends := layout == "ends":
        groups = routing.ends[:-1]
    else:
        groups = routing.expert_of_block[:, None].expand(-1, _DEEP_GEMM_BLOCK).flatten()

    def multiply(rows, scales, weights, weight_scales) -> torch.Tensor:
        out = given.x.new_empty(len(rows), weights.shape[1])
        if scales is None:
            gemm, operands = library.m_grouped_bf16_gemm_nt_contiguous, (rows, weights)
        else:
            gemm = library.m_grouped_fp8_gemm_nt_contiguous
            operands = (rows, scales), (weights, weight_scales)
        gemm(*operands, out, groups, use_psum_layout=by_ends)
        return out

    return _sorted_layer(given, routing, multiply)


def _grouped_mm(given: LayerTensors) -> torch.Tensor:
    routing = steps.sort(given.topk_ids, len(given.w2), 1)
    return _sorted_layer(
        given, routing, lambda a, _, b, __: torch._grouped_mm(a, b.mT, offs=routing.ends[:-1])
    )
