"""STAND-INS for what vLLM's Python files need around them. None replaces a class of vLLM's.

The compiled extension is built for one release of PyTorch, and for a GPU. Here its FP8 ops are
written in PyTorch, and the others are only declared.
Without a GPU, vLLM's CUDA platform runs on the CPU.
"""

import sys
from importlib import import_module
from inspect import signature
from types import ModuleType

import torch

HAS_GPU = torch.cuda.is_available()

_EXTENSIONS = """
    _C _C_stable_libtorch _moe_C_stable_libtorch vllm_flash_attn._vllm_fa2_C
    vllm_flash_attn._vllm_fa3_C
"""
# vLLM's compiler passes name these as they are imported.
_ONLY_DECLARED = """
    rotary_embedding dynamic_scaled_fp8_quant silu_and_mul_quant
    rms_norm fused_add_rms_norm
    rms_norm_static_fp8_quant fused_add_rms_norm_static_fp8_quant rms_norm_dynamic_per_token_quant
    rms_norm_per_block_quant fused_qk_norm_rope
"""
_GLOO_COMMUNICATOR = (
    "vllm.distributed.device_communicators.base_device_communicator.DeviceCommunicatorBase"
)
_extension = torch.library.Library("_C", "FRAGMENT")


def install_extension():
    for name in _EXTENSIONS.split():
        sys.modules[f"vllm.{name}"] = ModuleType(name)
    for name in _ONLY_DECLARED.split():
        _extension.define(f"{name}(Tensor x) -> ()")
    for name in ("fp8", "block_fp8"):
        _define(f"cutlass_scaled_mm_supports_{name}(int capability) -> bool", lambda _: True)
    for name in ("cutlass_group_gemm_supported", "cutlass_scaled_mm_supports_fp4"):
        _define(f"{name}(int capability) -> bool", lambda _: False)
    _define(
        "cutlass_scaled_mm(Tensor! out, Tensor a, Tensor b, Tensor a_scales, Tensor b_scales, "
        "Tensor? bias) -> ()",
        _scaled_mm,
    )
    _define(
        "static_scaled_fp8_quant(Tensor! out, Tensor x, Tensor scale, int[]? group) -> ()",
        _quantize_by,
    )
    _define(
        "per_token_group_fp8_quant(Tensor x, Tensor! out, Tensor! scales, int group, float eps, "
        "float low, float high, bool ue8m0, bool column_major, bool tma_aligned) -> ()",
        _quantize_groups,
    )
    _define("weak_ref_tensor(Tensor x) -> Tensor", torch.detach)
    _define("silu_and_mul(Tensor! out, Tensor x) -> ()", _swiglu)
    _define(
        "silu_and_mul_with_clamp(Tensor! out, Tensor x, float limit, float a, float b) -> ()",
        _swiglu,
    )
    _define(
        "silu_and_mul_per_block_quant(Tensor! out, Tensor x, Tensor! scales, int group, "
        "Tensor? bound, bool transposed) -> ()",
        _quantize_swiglu,
    )
    _define(
        "dynamic_per_token_scaled_fp8_quant(Tensor! out, Tensor x, Tensor! scales, "
        "Tensor? bound) -> ()",
        lambda out, x, scales, _: _quantize_groups(x, out, scales, x.shape[1]),
    )
    torch.library.register_fake("_C::cutlass_scaled_mm", lambda *_: None, lib=_extension)


def _define(schema, function):
    _extension.impl(_extension.define(schema), function, "CompositeExplicitAutograd")


def _scaled_mm(out, a, b, a_scales, b_scales, bias):
    if a_scales.ndim == 2 and a_scales.shape[1] > 1:
        a_scales = a_scales.repeat_interleave(128, 1)
        b_scales = b_scales.repeat_interleave(128, 0).repeat_interleave(128, 1)
    else:
        a_scales, b_scales = a_scales.reshape(-1, 1), b_scales.reshape(1, -1)
    out.copy_((a.float() * a_scales) @ (b.float() * b_scales) + (0 if bias is None else bias))


def _quantize_by(out, x, scale, group):
    out.copy_((x.float() / scale).clamp(-448, 448))


def _quantize_groups(x, out, scales, group, eps=1e-10, low=-448, high=448, ue8m0=False, *_):
    exact = x.float().unflatten(1, (-1, group)).abs().amax(2).clamp(min=eps) / high
    scales.copy_(exact.log2().ceil().exp2() if ue8m0 else exact)
    _quantize_by(out, x, scales.repeat_interleave(group, 1), None)


def _swiglu(out, x, limit=torch.inf, *_):
    gate, up = x.float().chunk(2, -1)
    out.copy_(torch.nn.functional.silu(gate.clamp(max=limit)) * up.clamp(-limit, limit))


def _quantize_swiglu(out, x, scales, group, *_):
    _swiglu(activated := torch.empty_like(out, dtype=torch.float32), x)
    _quantize_groups(activated, out, scales, group)


def install_expert_kernels():
    """The router, the sort and the sum. Without a GPU, also vLLM's Triton GEMM."""
    from vllm import _custom_ops as ops
    from vllm.model_executor.layers.fused_moe.experts import triton_moe

    ops.topk_softmax, ops.moe_align_block_size, ops.moe_sum = _route, _sort, _sum
    if not HAS_GPU:
        triton_moe.invoke_fused_moe_triton_kernel = _grouped_gemm
        triton_moe.tl = import_module("triton.language")


def _route(weights, ids, _, logits, renormalize=False, *others, **named):
    top, chosen = logits.float().softmax(1).topk(ids.shape[1])
    weights.copy_(top / top.sum(1, keepdim=True) if renormalize else top)
    ids.copy_(chosen)


def _sort(ids, experts, block, order, of_blocks, total, local_ids=None, _=None):
    """It never synchronises, so that it can be captured."""
    ids = (ids if local_ids is None else local_ids[ids]).flatten()
    is_chosen = ids[:, None] == torch.arange(experts, device=ids.device)
    padded = (is_chosen.sum(0) + block - 1) // block * block
    ends = padded.cumsum(0)
    places = ((ends - padded + is_chosen.cumsum(0) - 1) * is_chosen).sum(1)
    # The rows of other GPUs' experts go to one place past the end.
    rows = order.new_full((len(order) + 1,), len(ids))
    numbers = torch.arange(len(ids), device=ids.device, dtype=order.dtype)
    order.copy_(rows.scatter_(0, places.where(ids >= 0, len(order)), numbers)[:-1])
    starts = block * torch.arange(len(of_blocks), device=ids.device)
    of_blocks.copy_(torch.searchsorted(ends, starts, right=True).clamp(max=experts - 1))
    total.copy_(ends[-1:])


def _sum(rows, out, ids=None, local_ids=None):
    is_here = True if local_ids is None else local_ids[ids][..., None] >= 0
    out.copy_((rows if is_here is True else rows.where(is_here, 0)).sum(1))


def _grouped_gemm(a, b, c, a_scale, b_scale, weights, order, of_blocks, total, *given, **named):
    is_weighted, top_k, config = given[:3]
    out = c.view(-1, c.shape[-1])
    for block, rows in enumerate(order[:total].split(config["BLOCK_SIZE_M"])):
        rows, expert = rows[rows < len(out)].long(), of_blocks[block]
        x, w = a.float()[rows // top_k], b[expert].float()
        if a_scale is not None:
            x, w = _scaled(x, a_scale[rows // top_k]), _scaled(w, b_scale[expert])
        factor = weights.view(-1, 1)[rows] if is_weighted else 1
        out[rows] = (x @ w.T * factor).to(out.dtype)


def _scaled(matrix, scales):
    for axis in 0, 1:
        scales = scales.repeat_interleave(matrix.shape[axis] // scales.shape[axis], axis)
    return matrix * scales


def install_block_libraries(patch, has_flashinfer):
    """Makes vLLM find DeepGEMM, with UE8M0 scales, and perhaps FlashInfer."""
    from vllm.model_executor.kernels.linear.scaled_mm import deep_gemm, flashinfer

    def fp8_gemm_nt(a, b, out, **_):
        _scaled_mm(out, a[0], b[0].T, a[1], b[1].T, None)

    def quantizing_gemm(input, weight, weight_scale, out_dtype):
        out = input.new_empty(len(input), len(weight))
        x = flashinfer.per_token_group_quant_fp8(input, 128, use_ue8m0=False)
        fp8_gemm_nt(x, (weight, weight_scale), out)
        return out

    for module in deep_gemm, flashinfer:
        patch.setattr(module, "fp8_gemm_nt", fp8_gemm_nt)
    for name in "is_deep_gemm_supported", "is_deep_gemm_e8m0_used":
        patch.setattr(deep_gemm, name, lambda: True)
    patch.setattr("vllm.utils.deep_gemm.is_deep_gemm_supported", lambda: True)
    patch.setattr(deep_gemm, "deepgemm_post_process_fp8_weight_block", lambda wq, ws, **_: (wq, ws))
    patch.setattr(flashinfer, "is_flashinfer_fp8_blockscale_gemm_supported", lambda: has_flashinfer)
    patch.setattr(flashinfer, "flashinfer_fp8_blockscale_gemm", quantizing_gemm)


def allow_older_pytorch():
    """vLLM splits its graphs with an option that PyTorch 2.11 lacks, and can do without."""
    module = import_module("torch.fx.passes.split_module")
    split = module.split_module
    if "tuple_return" not in signature(split).parameters:
        module.split_module = lambda *given, tuple_return=False, **named: split(*given, **named)


def install_platform():
    import vllm.platforms

    if HAS_GPU:
        return
    from vllm.platforms.cuda import NonNvmlCudaPlatform
    from vllm.platforms.interface import DeviceCapability

    class HopperOnCpu(NonNvmlCudaPlatform):
        device_type, dispatch_key, dist_backend = "cpu", "CPU", "gloo"
        get_device_capability = classmethod(lambda *_, **__: DeviceCapability(9, 0))
        get_device_name = classmethod(lambda *_: "Stand-in GPU")
        get_device_total_memory = classmethod(lambda *_: 2**33)
        get_device_communicator_cls = classmethod(lambda _: _GLOO_COMMUNICATOR)
        use_custom_op_collectives = classmethod(lambda _: False)
        num_compute_units = classmethod(lambda *_: 4)
        is_integrated_gpu = classmethod(lambda *_: False)
        device_count = classmethod(lambda _: 2)

    vllm.platforms._current_platform = HopperOnCpu()
    torch.accelerator.empty_cache = lambda: None
    torch.accelerator.max_memory_allocated = lambda: 0
