"""Launches an engine's kernel for both GEMMs of an expert layer, as that engine does.

This text is appended to the engine's kernel, so that an edit here makes older timings stale too.
"""

from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

# vLLM does not sort the tokens if there are this many experts for each choice, or more.
_EXPERTS_FOR_NO_SORT = 4
_SCALE_BLOCK = 128
_WGMMA_M = 64
# The parameters for features that are not tuned here: biases, other types and fused epilogues.
_UNUSED = {
    **dict.fromkeys(("a_desc", "b_bias_ptr", "bias_ptr", "add_mask_ptr")),
    **dict.fromkeys(("stride_bbe", "stride_bbn", "stride_bias_e", "stride_bias_n"), 0),
    **dict.fromkeys(("use_int8_w8a8", "use_int8_w8a16", "HAS_BIAS", "c_sorted"), False),
    **dict.fromkeys(("per_channel_quant", "per_out_ch_quant", "MASK_OUTPUT"), False),
    **dict.fromkeys(("FUSE_ADD_TO_OUTPUT", "FUSE_SUM_ALL_REDUCE"), False),
    **dict.fromkeys(("SPLIT_K", "ROUTER_TOPK"), 1),
}


class ExpertGemms:
    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel

    def sort(self, ids: Any, w2: Any, BLOCK_SIZE_M: int) -> dict[str, Any]:
        """Groups the choices by expert, each group padded to whole tiles."""
        experts, choices = w2.shape[0], ids.cpu().numpy().ravel()
        rows = min(len(choices) + experts * (BLOCK_SIZE_M - 1), len(choices) * BLOCK_SIZE_M)
        may_skip = "naive_block_assignment" in self._kernel.arg_names
        if may_skip and len(choices) * _EXPERTS_FOR_NO_SORT <= experts:
            order, owners, used = None, choices, len(choices) * BLOCK_SIZE_M
            rows = used
        else:
            counts = np.bincount(choices, minlength=experts)
            tiles = -(-counts // BLOCK_SIZE_M)
            padding = np.cumsum(tiles * BLOCK_SIZE_M - counts) - (tiles * BLOCK_SIZE_M - counts)
            by_expert = np.argsort(choices, kind="stable")
            order = np.full(rows, len(choices))
            order[np.arange(len(choices)) + padding[choices[by_expert]]] = by_expert
            owners = np.zeros(-(-rows // BLOCK_SIZE_M), int)
            owners[: tiles.sum()] = np.repeat(np.arange(experts), tiles)
            used = int(tiles.sum()) * BLOCK_SIZE_M

        def on_gpu(values: Any) -> Any:
            return torch.from_numpy(np.asarray(values, np.int32)).to(ids.device)

        routing = {
            "sorted_token_ids_ptr": None if order is None else on_gpu(order),
            "naive_block_assignment": order is None,
            "expert_ids_ptr": on_gpu(owners),
            "num_tokens_post_padded_ptr": on_gpu([used]),
            "num_valid_tokens": len(choices),
            "EM": rows,
        }
        return {"routing": routing}

    def run(
        self,
        x: Any,
        w13: Any,
        gate_up: Any,
        activated: Any,
        w2: Any,
        down: Any,
        weights: Any,
        routing: dict[str, Any],
        x_scale: Any = None,
        w13_scale: Any = None,
        activated_scale: Any = None,
        w2_scale: Any = None,
        **config: int,
    ) -> None:
        shared = {**routing, "topk_weights_ptr": weights, **config}
        first = {"top_k": weights.shape[1], "MUL_ROUTED_WEIGHT": False, **shared}
        self._launch(x, w13, gate_up, x_scale, w13_scale, first)
        second = {"top_k": 1, "MUL_ROUTED_WEIGHT": True, **shared}
        self._launch(activated, w2, down, activated_scale, w2_scale, second)

    def _launch(
        self, a: Any, b: Any, c: Any, a_scale: Any, b_scale: Any, given: dict[str, Any]
    ) -> None:
        names, (_, n, k) = self._kernel.arg_names, b.shape
        block_m, block_n, block_k = (given[f"BLOCK_SIZE_{axis}"] for axis in "MNK")
        is_fp8, capability = b_scale is not None, torch.cuda.get_device_capability()
        swaps = is_fp8 and capability == (9, 0) and block_m < _WGMMA_M <= block_n
        uses_tma = is_fp8 and "USE_TMA_B" in names and capability[0] in (9, 10)
        uses_tma = uses_tma and n % block_n == 0 and k % block_k == 0
        strides = {
            ("stride_am", "stride_ak"): a.stride(),
            ("stride_be", "stride_bn", "stride_bk"): b.stride(),
            ("stride_cm", "stride_cn"): c.stride(),
            ("stride_asm", "stride_ask"): a_scale.stride() if is_fp8 else (0, 0),
            ("stride_bse", "stride_bsn", "stride_bsk"): b_scale.stride() if is_fp8 else (0, 0, 0),
        }
        values = {
            **_UNUSED,
            **{
                name: at
                for group, each in strides.items()
                for name, at in zip(group, each, strict=True)
            },
            **{"a_ptr": a, "b_ptr": b, "c_ptr": c, "a_scale_ptr": a_scale, "b_scale_ptr": b_scale},
            **{"N": n, "K": k, "even_Ks": k % block_k == 0, "use_fp8_w8a8": is_fp8},
            **dict.fromkeys(("group_n", "group_k"), _SCALE_BLOCK if is_fp8 else 0),
            **dict.fromkeys(("SWAP_AB", "swap_ab"), swaps),
            "compute_type": tl.float16 if c.dtype == torch.float16 else tl.bfloat16,
            "USE_TMA_B": uses_tma,
            "b_desc": TensorDescriptor.from_tensor(b, [1, block_n, block_k]) if uses_tma else None,
            **given,
        }
        tiles = triton.cdiv(given["EM"], block_m) * triton.cdiv(n, block_n)
        taken = (*names, "num_warps", "num_stages")
        self._kernel[(tiles,)](**{name: values[name] for name in taken if name in values})
