"""vLLM's unquantised and FP8 linear layers.

Only the GEMM is replaced, on the instance that runs it. The classes, the weights, the quantisation
of the input and the collectives all stay vLLM's.
"""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from vllm.model_executor.layers import utils
from vllm.model_executor.layers.linear import RowParallelLinear
from vllm.model_executor.layers.quantization.utils import fp8_utils

from tiletune.model.problems.kinds.dense import SCALE_BLOCK, Dense, as_dense
from tiletune.model.problems.layer import Layer
from tiletune.runtime.arrays.interface import DTYPES, Array
from tiletune.runtime.integrations.pytorch import run_linear
from tiletune.runtime.integrations.vllm.op import Switch, form_of, switched, switches
from tiletune.runtime.integrations.vllm.product import (
    LeftToVllmError,
    Product,
    activations,
    vllm_class,
)

_CUTLASS = "CutlassFP8ScaledMMLinearKernel"
_FLASHINFER_OR_DEEP_GEMM = "FlashInferFp8DeepGEMMDynamicBlockScaledKernel"
# Below this M that kernel runs FlashInfer, which does not round the input's scales to UE8M0.
_FEWEST_DEEP_GEMM_TOKENS = 32


class _Gemm(Product):
    """Its operands are the op's: x and its scales, then w as [N, K], its scales and a bias."""

    def __init__(self, module: Any, out_dtype: torch.dtype) -> None:
        self._module, self._out_dtype = module, out_dtype

    @abstractmethod
    def _kernels(self, layer: Layer) -> tuple[Callable[..., Array], Callable[..., Array]]:
        """Ours and vLLM's. They outlive the model, so neither refers to its weights."""

    @abstractmethod
    def _reroute(self, key: str) -> None: ...

    def ours(self, layer: Layer, *operands: Array) -> Array:
        return self._kernels(layer)[0](*operands)

    def theirs(self, *operands: Array) -> Array:
        return self._kernels(self.layers[0])[1](*operands)

    def take(self, key: str, layer: Layer, tokens: frozenset[int]) -> None:
        w, w_scale, bias = self.weights()
        form = form_of(w.new_empty(0, 0, dtype=self._input_dtype()), w, w_scale, bias)
        switches[key] = Switch(*self._kernels(layer), tokens, form, self._out_dtype)
        self._reroute(key)

    def layer_on_other_ranks(self) -> Layer | None:
        module, layer = self._module, self.layers[0]
        if isinstance(module, RowParallelLinear) and module.tp_size > 1:
            return layer._replace(operation=as_dense(layer.operation).without("bias"))
        return None

    def _input_dtype(self) -> Any:
        return self._module.weight.dtype

    def _bias(self) -> Array:
        """The bias that the layer's `forward` gives to its GEMM."""
        module = self._module
        is_on_another_rank = isinstance(module, RowParallelLinear) and module.tp_rank > 0
        if is_on_another_rank or getattr(module, "skip_bias_add", False):
            return None
        return getattr(module, "bias", None)

    def _layer(self, dtype: str, *terms: str) -> Layer:
        w, _, bias = self.weights()
        if w.ndim != 2 or not w.is_contiguous():
            raise LeftToVllmError("the weight is no contiguous matrix")
        if bias is not None and bias.dtype != self._out_dtype:
            raise LeftToVllmError("the bias is of another type than the output")
        epilogue = [*terms, "none" if bias is None else "bias"]
        return Layer(w.shape[0], w.shape[1], Dense.parse(dtype=dtype, epilogue=epilogue))


class _Unquantized(_Gemm):
    def __init__(self, module: Any) -> None:
        dtype = module.weight.dtype
        super().__init__(module, dtype)
        if dtype not in (torch.bfloat16, torch.float16):
            raise LeftToVllmError("the weight is neither bf16 nor f16")
        # FlashInfer's kernels are autotuned after loading, so a timing now would wrong them.
        default = utils.cuda_unquantized_gemm
        if getattr(module.quant_method, "_gemm_impl", default) is not default:
            raise LeftToVllmError("--linear-backend chose the kernel")
        self.layers = [self._layer(DTYPES[str(dtype).removeprefix("torch.")])]
        is_skinny = getattr(module, "use_skinny_gemm", False)
        self.kernel_name = "its skinny GEMM or cuBLAS" if is_skinny else "cuBLAS"
        # All that vLLM's function reads of a layer.
        self._marks = SimpleNamespace(use_skinny_gemm=is_skinny)

    def weights(self) -> tuple[Array, ...]:
        return self._module.weight.data, None, self._bias()

    def inputs(self, tokens: int, random: torch.Generator) -> tuple[Array, ...]:
        return activations(tokens, self.layers[0].k, self._out_dtype, random), None

    def _kernels(self, layer: Layer) -> tuple[Callable[..., Array], Callable[..., Array]]:
        return partial(_our_gemm, False), partial(_their_unquantized, self._marks)

    def _reroute(self, key: str) -> None:
        def apply(layer: Any, x: Array, bias: Array = None) -> Array:
            return switched(key, x, None, layer.weight, None, bias)

        self._module.quant_method.apply = apply


class _Fp8(_Gemm):
    def __init__(self, module: Any, kernel: Any) -> None:
        super().__init__(module, kernel.config.out_dtype)
        self._kernel, self.kernel_name = kernel, type(kernel).__name__
        w, w_scale, _ = self.weights()
        if (w.dtype, w_scale.dtype) != (torch.float8_e4m3fn, torch.float32):
            raise LeftToVllmError("the weight is not e4m3 with float32 scales")
        if self._out_dtype != torch.bfloat16:
            raise LeftToVllmError("the FP8 product is not bf16")
        if w.shape != tuple(kernel.config.weight_shape) or kernel.get_output_padding():
            raise LeftToVllmError("vLLM pads or reshapes the FP8 operands")

    def inputs(self, tokens: int, random: torch.Generator) -> tuple[Array, ...]:
        x = activations(tokens, self.layers[0].k, self._out_dtype, random)
        # Outside a compiled model, vLLM would compile its quantisation by itself.
        with torch.compiler.set_stance("force_eager"):
            return tuple(self._kernel.quant_fp8(x, getattr(self._module, "input_scale", None)))


class _RowScaled(_Fp8):
    """Per-tensor, per-token and per-channel scales."""

    def __init__(self, module: Any, kernel: Any) -> None:
        super().__init__(module, kernel)
        w, w_scale, _ = self.weights()
        if w_scale.numel() not in (1, len(w)):
            raise LeftToVllmError("the weight's scales are neither per-tensor nor per-channel")
        is_x_per_tensor = kernel.config.activation_quant_key.scale.group_shape.is_per_tensor()
        terms = () if is_x_per_tensor and w_scale.numel() == 1 else ("row_scales",)
        self.layers = [self._layer("e4m3", *terms)]
        # On Hopper, vLLM's CUTLASS kernels never promote their accumulators either.
        if self.kernel_name == _CUTLASS:
            self.layers = [self._layer("e4m3", *terms, "fast_accum"), *self.layers]

    def weights(self) -> tuple[Array, ...]:
        w, w_scale, *_ = self._kernel._get_layer_params(self._module)
        return w.data.t(), w_scale.data, self._bias()

    def _kernels(self, layer: Layer) -> tuple[Callable[..., Array], Callable[..., Array]]:
        ours = _our_row_scaled if layer.operation.has("row_scales") else _our_gemm
        is_fast = layer.operation.has("fast_accum")
        return partial(ours, is_fast), partial(_their_row_scaled, self._kernel)

    def _reroute(self, key: str) -> None:
        def apply_scaled_mm(
            *, A: Array, B: Array, As: Array, Bs: Array, bias: Array, output_shape: Any, **_: Any
        ) -> Array:
            return switched(key, A, As, B.t(), Bs, bias).view(*output_shape)

        self._kernel.apply_scaled_mm = apply_scaled_mm


class _BlockScaled(_Fp8):
    def __init__(self, module: Any, kernel: Any) -> None:
        super().__init__(module, kernel)
        w, w_scale, _ = self.weights()
        groups = kernel.config.activation_quant_key, kernel.config.weight_quant_key
        blocks = [tuple(key.scale.group_shape) for key in groups]
        has_our_blocks = blocks == [(1, SCALE_BLOCK), (SCALE_BLOCK, SCALE_BLOCK)]
        if not has_our_blocks or w_scale.shape != tuple(-(-n // SCALE_BLOCK) for n in w.shape):
            raise LeftToVllmError("the scales are not for blocks of 1x128 and 128x128")
        self.layers = [self._layer("e4m3", "block_scales")]

    def weights(self) -> tuple[Array, ...]:
        """vLLM adds a bias after this GEMM."""
        parameters = self._kernel._get_layer_params(self._module)
        return parameters.weight.data, parameters.block_scale.data, None

    def _kernels(self, layer: Layer) -> tuple[Callable[..., Array], Callable[..., Array]]:
        return partial(_our_gemm, False), partial(_their_block_scaled, self._kernel)

    def _reroute(self, key: str) -> None:
        def apply_block_scaled_mm(A: Array, B: Array, As: Array, Bs: Array) -> Array:
            return switched(key, A, As, B, Bs, None)

        self._kernel.apply_block_scaled_mm = apply_block_scaled_mm


class _BlockScaledFromBf16(_BlockScaled):
    """This kernel quantises its own input, so our side does too, and is timed with that."""

    def inputs(self, tokens: int, random: torch.Generator) -> tuple[Array, ...]:
        x = activations(tokens, self.layers[0].k, self._out_dtype, random)
        return x, x.new_empty(1)

    def _input_dtype(self) -> Any:
        return self._out_dtype

    def _kernels(self, layer: Layer) -> tuple[Callable[..., Array], Callable[..., Array]]:
        ours = partial(_our_quantizing, self._kernel.fallback.use_deep_gemm_e8m0)
        return ours, super()._kernels(layer)[1]


# These keep the weights as the checkpoint has them. Marlin, Humming and others repack them.
_FP8_KERNELS: dict[str | None, type[_Fp8]] = {
    _CUTLASS: _RowScaled,
    "PerTensorTorchFP8ScaledMMLinearKernel": _RowScaled,
    "ChannelWiseTorchFP8ScaledMMLinearKernel": _RowScaled,
    _FLASHINFER_OR_DEEP_GEMM: _BlockScaledFromBf16,
    "DeepGemmFp8BlockScaledMMKernel": _BlockScaled,
    "CutlassFp8BlockScaledMMKernel": _BlockScaled,
    "TritonFp8BlockScaledMMKernel": _BlockScaled,
    "BlockWiseTorchFP8ScaledMMLinearKernel": _BlockScaled,
}


def linear_product(module: Any) -> Product:
    method = module.quant_method
    if vllm_class(method) in ("UnquantizedLinearMethod", "UnquantizedEmbeddingMethod"):
        return _Unquantized(module)
    # compressed-tensors keeps the kernel in a scheme, and ModelOpt gives it another name.
    owner = getattr(module, "scheme", method)
    kernel = getattr(owner, "fp8_linear", None) or getattr(owner, "kernel", None)
    if kind := _FP8_KERNELS.get(vllm_class(kernel)):
        return kind(module, kernel)
    raise LeftToVllmError(f"tiletune does not know {type(kernel or owner).__name__}")


def _our_gemm(
    fast_accum: bool, x: Array, x_scale: Array, w: Array, w_scale: Array, bias: Array
) -> Array:
    return run_linear(x, w, bias, x_scale, w_scale, None, fast_accum)


def _our_row_scaled(
    fast_accum: bool, x: Array, x_scale: Array, w: Array, w_scale: Array, bias: Array
) -> Array:
    # With one scale of the weight, a call of one token would look per-tensor.
    return _our_gemm(fast_accum, x, x_scale, w, w_scale.reshape(-1).expand(w.shape[0]), bias)


def _our_quantizing(
    rounds_scales: bool, x: Array, _: Array, w: Array, w_scale: Array, bias: Array
) -> Array:
    is_rounded = rounds_scales and x.shape[0] >= _FEWEST_DEEP_GEMM_TOKENS
    x, x_scale = fp8_utils.per_token_group_quant_fp8(
        x, SCALE_BLOCK, column_major_scales=True, use_ue8m0=is_rounded
    )
    return _our_gemm(False, x, x_scale, w, w_scale, bias)


def _their_unquantized(marks: Any, x: Array, _: Array, w: Array, __: Array, bias: Array) -> Array:
    return utils.cuda_unquantized_gemm(marks, x, w, bias)


def _their_row_scaled(
    kernel: Any, x: Array, x_scale: Array, w: Array, w_scale: Array, bias: Array
) -> Array:
    given = {"A": x, "B": w.t(), "As": x_scale, "Bs": w_scale, "bias": bias}
    output = {"out_dtype": kernel.config.out_dtype, "output_shape": [x.shape[0], w.shape[0]]}
    return type(kernel).apply_scaled_mm(kernel, **given, **output)


def _their_block_scaled(
    kernel: Any, x: Array, x_scale: Array, w: Array, w_scale: Array, _: Array
) -> Array:
    return type(kernel).apply_block_scaled_mm(kernel, A=x, B=w, As=x_scale, Bs=w_scale)
