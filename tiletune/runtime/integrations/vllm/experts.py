"""vLLM's expert layers, from the router's choices to the weighted sum."""

from typing import Any

import torch
from vllm.model_executor.layers.fused_moe.activation import ApplyMoEActivationConfig

from tiletune.model.problems.kinds.dense import SCALE_BLOCK
from tiletune.model.problems.kinds.experts import Experts
from tiletune.model.problems.layer import Layer
from tiletune.runtime.arrays import torch_arrays
from tiletune.runtime.arrays.interface import Array
from tiletune.runtime.experts.moe import moe
from tiletune.runtime.integrations.vllm.product import (
    LeftToVllmError,
    Product,
    activations,
    vllm_class,
)

# These keep the weights as the checkpoint has them. FlashInfer's, Marlin and others repack them.
_KERNELS = (
    *("TritonExperts", "DeepGemmExperts", "CutlassExpertsFp8"),
    *("TritonOrDeepGemmExperts", "TritonOrCutlassExperts"),
)
# By vLLM's name, whether there is a clamp, and its alpha and beta.
_ACTIVATIONS = {
    ("silu", False, 1, 0): "swiglu",
    ("gelu", False, 1, 0): "geglu",
    ("gelu_tanh", False, 1, 0): "geglu_tanh",
    ("silu", True, 1, 0): "swiglu_clamped",
    ("swigluoai_uninterleave", True, 1.702, 1): "swiglu_oai",
    ("silu_no_mul", False, 1, 0): "silu",
    ("gelu_no_mul", False, 1, 0): "gelu",
    ("gelu_tanh_no_mul", False, 1, 0): "gelu_tanh",
    ("relu2_no_mul", False, 1, 0): "relu2",
}
_OTHER_WEIGHTS = "w13_bias", "w2_bias", "w13_scale", "w2_scale"
# Each side rounds the activations between the two GEMMs to e4m3 in its own way.
_FP8_TOLERANCE = 0.1


class ExpertsProduct(Product):
    """Its inputs are x, and the router's weights and ids."""

    def __init__(self, module: Any) -> None:
        self._module, self._method, config = module, module.quant_method, module.moe_config
        self.kernel_name = _kernel_name(module)
        if config.is_lora_enabled:
            raise LeftToVllmError("LoRA is applied inside vLLM's expert kernel")
        if module.apply_router_weight_on_input:
            raise LeftToVllmError("the router's weights scale the experts' input")
        quantization = self._method.moe_quant_config
        self._activation, self._limit = _activation_of(module, quantization)
        scales = _scale_term(quantization, config)
        w13, w2, w13_bias, _, w13_scale, _ = self.weights()
        if not (w13.is_contiguous() and w2.is_contiguous()) or w2.shape[1] != config.hidden_dim:
            raise LeftToVllmError("vLLM pads or reshapes the experts' weights")
        operation = Experts.parse(
            dtype=torch_arrays.view(w2).dtype,
            experts=len(w2),
            top_k=config.experts_per_token,
            expert_parallel=-(-config.num_experts // len(w2)),
            activation=self._activation,
            epilogue=[scales, "none" if w13_bias is None else "bias"],
        )
        self.layers = [Layer(w2.shape[2], w2.shape[1], operation)]
        if w13_scale is not None:
            self.tolerance = _FP8_TOLERANCE

    def weights(self) -> tuple[Array, ...]:
        """They are looked up at each call, since loading new weights may replace them."""
        module, of = self._module, self._method.moe_quant_config
        others = of.w1_bias, of.w2_bias, of.w1_scale, of.w2_scale
        weights = module.w13_weight, module.w2_weight, *others
        # `moe` would take vLLM's class of parameters for a tensor that is being traced.
        return tuple(None if each is None else each.data for each in weights)

    def inputs(self, tokens: int, random: torch.Generator) -> tuple[Array, ...]:
        """The routing is uniform."""
        config = self._module.moe_config
        scores = activations(tokens, config.num_experts, torch.float32, random)
        scores, ids = scores.topk(config.experts_per_token)
        x = activations(tokens, config.hidden_dim, config.in_dtype, random)
        return x, scores.softmax(1), ids.int()

    def ours(self, layer: Layer, *operands: Array) -> Array:
        x, topk_weights, topk_ids, w13, w2, *others = operands
        if (local_ids := self._module.expert_map) is not None:
            # A padding token has the id -1, which must not pick the map's last expert.
            topk_ids = torch.nn.functional.pad(local_ids, (0, 1), value=-1)[topk_ids]
        named = dict(zip(_OTHER_WEIGHTS, others, strict=True))
        return moe(
            x,
            w13,
            w2,
            topk_ids,
            topk_weights,
            activation=self._activation,
            limit=self._limit,
            **named,
        )

    def theirs(self, *operands: Array) -> Array:
        return type(self._method).apply(self._method, self._module, *operands[:3], None, None)

    def take(self, key: str, layer: Layer, tokens: frozenset[int]) -> None:
        """vLLM runs an expert layer inside an op of its own, so this needs none."""
        theirs = self._method.apply

        def apply(
            layer: Any, x: Array, topk_weights: Array, topk_ids: Array, *more: Any, **named: Any
        ) -> Any:
            is_traced = torch.compiler.is_compiling()
            if is_traced or len(x) not in tokens or not self._is_as_timed(x, topk_ids):
                return theirs(layer, x, topk_weights, topk_ids, *more, **named)
            return self.ours(self.layers[0], x, topk_weights, topk_ids, *self.weights())

        self._method.apply = apply

    def _is_as_timed(self, x: Array, topk_ids: Array) -> bool:
        config = self._module.moe_config
        return bool(
            (x.shape[1:], x.dtype) == ((config.hidden_dim,), config.in_dtype)
            and x.is_contiguous()
            and topk_ids.shape == (len(x), config.experts_per_token)
            and topk_ids.dtype in (torch.int32, torch.int64)
            # Some models ask for the experts' rows before they are summed.
            and not config.should_defer_moe_finalize(len(x))
            and self._method.moe_kernel.fused_experts.post_gemm2_hook is None
        )


def _kernel_name(module: Any) -> str:
    method, config = module.quant_method, module.moe_config
    kernel = getattr(method, "moe_kernel", None)
    if not vllm_class(method) or kernel is None:
        raise LeftToVllmError(f"tiletune does not know {type(method).__name__}")
    if (name := vllm_class(kernel.fused_experts)) not in _KERNELS:
        raise LeftToVllmError(
            f"tiletune cannot read the weights of {type(kernel.fused_experts).__name__} "
            "(--moe-backend triton leaves them as they are)"
        )
    is_local = vllm_class(kernel.prepare_finalize) == "MoEPrepareAndFinalizeNoDPEPModular"
    if not is_local or config.dp_size * config.pcp_size > 1:
        raise LeftToVllmError("the layer exchanges tokens with other GPUs")
    return str(name)


def _activation_of(module: Any, quantization: Any) -> tuple[str, float]:
    """Our name for it, and its limit. Random inputs may not reach a clamp, so none is guessed."""
    form = ApplyMoEActivationConfig.from_configs(module.moe_config, quantization)
    name, is_clamped = module.activation.value, form.clamp_limit is not None
    if not (ours := _ACTIVATIONS.get((name, is_clamped, form.alpha, form.beta))):
        raise LeftToVllmError(f"tiletune does not have this form of {name}")
    return ours, float(form.clamp_limit) if is_clamped else 1.0


def _scale_term(quantization: Any, config: Any) -> str:
    is_unquantized = not quantization.is_quantized and quantization.weight_quant_dtype is None
    if is_unquantized and config.in_dtype in (torch.bfloat16, torch.float16):
        return "none"
    if quantization.use_fp8_w8a8 and config.in_dtype == torch.bfloat16:
        if quantization.block_shape == [SCALE_BLOCK, SCALE_BLOCK]:
            return "block_scales"
        if quantization.per_act_token_quant and quantization.per_out_ch_quant:
            return "row_scales"
    raise LeftToVllmError("the experts are not bf16, f16, or FP8 with block or per-channel scales")
