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
    rotary_embedding dynamic_scaled_fp8_quant silu_and_mul silu_and_mul_quant
    dynamic_per_token_scaled_fp8_quant silu_and_mul_per_block_quant rms_norm fused_add_rms_norm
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


def _quantize_groups(x, out, scales, group, eps, low, high, ue8m0, *_):
    exact = x.float().unflatten(1, (-1, group)).abs().amax(2).clamp(min=eps) / high
    scales.copy_(exact.log2().ceil().exp2() if ue8m0 else exact)
    _quantize_by(out, x, scales.repeat_interleave(group, 1), None)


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
        device_count = classmethod(lambda _: 2)

    vllm.platforms._current_platform = HopperOnCpu()
    torch.accelerator.empty_cache = lambda: None
    torch.accelerator.max_memory_allocated = lambda: 0
