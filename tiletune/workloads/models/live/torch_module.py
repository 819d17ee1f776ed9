"""Lists the linear layers of a PyTorch model, as `patch` finds them."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import nn
from torch.nn.utils.parametrize import ParametrizationList, is_parametrized

from tiletune.model.problems.kinds.dense import SCALE_BLOCK
from tiletune.model.problems.layer import Layer
from tiletune.model.problems.problem import parse_shape
from tiletune.workloads.call import Call
from tiletune.workloads.models.live.four_bit_modules import FourBitForm, four_bit_form
from tiletune.workloads.models.live.module_classes import class_path, original_class
from tiletune.workloads.models.live.module_experts import ModuleExperts, experts_of
from tiletune.workloads.models.live.mxfp4_experts import Mxfp4Experts, mxfp4_experts_of
from tiletune.workloads.models.live.torch_types import WEIGHT_TYPES
from tiletune.workloads.tally import Tally

_Read = TypeVar("_Read")

_NOT_MULTIPLIED = (nn.Embedding, nn.EmbeddingBag, nn.LayerNorm, nn.RMSNorm, ParametrizationList)
_LISTED_KINDS = 10
# Transformers is optional, so its classes are known by name. An FP8 one has its weight's scales.
_CONV1D = "transformers.pytorch_utils.Conv1D"
_FP8_LAYERS = {
    "transformers.integrations.finegrained_fp8.FP8Linear": "weight_scale_inv",
    "transformers.integrations.compressed_tensors.CompressedTensorsFP8Linear": "weight_scale",
}


class Fp8Form(NamedTuple):
    # The attribute that holds the weight's scales.
    scale_name: str
    # The epilogue term. It is "none" for one static scale of x and one of the weight.
    scales: str


class LayerWeights(NamedTuple):
    # As [N, K], however the layer stores it.
    weight: Any
    bias: Any
    fp8: Fp8Form | None = None


class ModuleGemm(NamedTuple):
    """One layer, or several that `patch` has fused. `first` has the first one's weights."""

    names: Sequence[str]
    n: int
    first: LayerWeights
    gate: str | None = None

    @property
    def terms(self) -> list[str]:
        _, bias, fp8 = self.first
        terms = [fp8.scales if fp8 else "none", "none" if bias is None else "bias"]
        return [*terms, self.gate or "none"]


def weights_of(module: Any) -> LayerWeights | None:
    """None unless `patch` takes the module. It takes no subclass, and no computed weight."""
    path = class_path(module)
    if original_class(module) is not nn.Linear and path != _CONV1D and path not in _FP8_LAYERS:
        return None
    weight, bias = getattr(module, "weight", None), module.bias
    if not _is_matrix(weight):
        return None
    if path in _FP8_LAYERS:
        form = _fp8_form(module, _FP8_LAYERS[path])
        is_taken = form and _is_bias_of(bias, weight, torch.bfloat16)
        return LayerWeights(weight, bias, form) if is_taken else None
    if path == _CONV1D:
        weight = module.weight.T
    is_taken = module.weight.itemsize > 1 and _is_bias_of(bias, weight, module.weight.dtype)
    return LayerWeights(weight, bias) if is_taken else None


def four_bit_layers(model: Any) -> Iterator[tuple[str, Any, FourBitForm]]:
    """The name, the module and the form of each 4-bit layer that `patch` can pack."""
    for name, module in model.named_modules():
        if form := _four_bit_form(module):
            yield name, module, form


def expert_layers(model: Any) -> list[ModuleExperts | Mxfp4Experts]:
    return [*experts_of(model), *mxfp4_experts_of(model)]


def gemms_of(model: Any) -> Iterator[ModuleGemm]:
    """What the model runs once it is patched, in a call that wants no gradient."""
    for paths, parts, gate in _fused_groups(model, weights_of):
        yield ModuleGemm(paths, sum(len(part.weight) for part in parts), parts[0], gate)


def four_bit_gemms_of(model: Any) -> Iterator[tuple[list[str], Layer]]:
    """The same for its 4-bit layers: their names, and the one GEMM that they are."""
    for paths, forms, _ in _fused_groups(model, _four_bit_form):
        yield paths, forms[0].layer._replace(n=sum(form.layer.n for form in forms))


def _four_bit_form(module: Any) -> FourBitForm | None:
    return four_bit_form(module, class_path(module))


def _fused_groups(
    model: Any, read: Callable[[Any], _Read | None]
) -> Iterator[tuple[list[str], list[_Read], str | None]]:
    """The paths, the readings and the gate of each GEMM whose layers can be read."""
    fused: set[Any] = set()
    for path, module in model.named_modules():
        # The class is asked, because a wrapper may pass on the attributes of what it wraps.
        is_fused = hasattr(type(module), "tiletune_fusions")
        for names, gate in module.tiletune_fusions() if is_fused else ():
            layers = [getattr(module, name) for name in names]
            parts = [part for part in map(read, layers) if part]
            if len(parts) == len(layers):
                fused.update(layers)
                yield [f"{path}.{name}".removeprefix(".") for name in names], parts, gate
        if module not in fused and (part := read(module)):
            yield [path], [part], None


def own_parameters(module: Any) -> list[Any]:
    """With those that a parametrization, such as weight norm, has moved into a child module."""
    moved = module.parametrizations.parameters() if is_parametrized(module) else ()
    return [*module.parameters(recurse=False), *moved]


def kind_of_matrices(module: Any) -> str | None:
    """Names a module that has weight matrices. None if it has no such weights."""
    if original_class(module) is nn.Linear:
        weight = getattr(module, "weight", None)
        if _is_matrix(weight) and _is_bias_of(module.bias, weight, module.weight.dtype):
            return f"Linear of {str(module.weight.dtype).removeprefix('torch.')}"
        return "Linear with computed, sparse or mixed weights"
    # A quantized layer's weights are not nn.Parameters.
    has_matrix = hasattr(module, "in_features") or any(
        nn.parameter.is_lazy(weight) or sum(extent > 1 for extent in weight.shape) > 1
        for weight in own_parameters(module)
    )
    return module._get_name() if has_matrix and not isinstance(module, _NOT_MULTIPLIED) else None


def read_module(model: Any, tokens: Sequence[int], tally: Tally) -> None:
    layers: dict[Call, list[str]] = {}
    listed: set[str] = set()
    for gemm in gemms_of(model):
        if gemm.first.weight.dtype in WEIGHT_TYPES:
            layers.setdefault(_call_of(gemm, tally), []).append("+".join(map(_role, gemm.names)))
            listed.update(gemm.names)
    packed: dict[Layer, list[str]] = {}
    for names, layer in four_bit_gemms_of(model):
        packed.setdefault(layer, []).append("+".join(map(_role, names)))
        listed.update(names)
    for count in tokens:
        for layer, roles in packed.items():
            m, _, _ = parse_shape((count, layer.n, layer.k))
            tally.add_problem(layer.at(m), len(roles), tuple(roles))
        for call, roles in layers.items():
            tally.add(0, call._replace(m=count), len(roles), tuple(roles))
    for experts in expert_layers(model):
        listed.add(experts.path)
        layer = experts.layer_in(tally.defaults["dtype"] if "dtype" in tally.given else None)
        for count in tokens:
            tally.add_problem(layer.at(count), 1, (_role(experts.path),))
    others = (module for name, module in model.named_modules() if name not in listed)
    if left_out := Counter(filter(None, map(kind_of_matrices, others))):
        kinds = (f"{count:,} {kind:.80}" for kind, count in left_out.most_common(_LISTED_KINDS))
        tally.note(f"Left out, as `patch` has no kernels for them: {', '.join(kinds)}.")


def _is_matrix(weight: Any) -> bool:
    is_plain = type(weight) is nn.Parameter and weight.layout == torch.strided
    return bool(is_plain and weight.ndim == 2 and weight.numel())


def _is_bias_of(bias: Any, weight: Any, dtype: Any) -> bool:
    fitting = dtype, weight.shape[:1], weight.get_device()
    return bias is None or (bias.dtype, bias.shape, bias.get_device()) == fitting


def _fp8_form(module: Any, scale_name: str) -> Fp8Form | None:
    weight, scale = module.weight, getattr(module, scale_name)
    is_e4m3 = weight.dtype == torch.float8_e4m3fn and weight.is_contiguous()
    if not is_e4m3 or type(scale) is not nn.Parameter or scale.dtype != torch.float32:
        return None
    static = getattr(module, "activation_scale", None)
    if block := getattr(module, "block_size", None):
        blocks = tuple(-(-extent // SCALE_BLOCK) for extent in weight.shape)
        fits = tuple(block) == (SCALE_BLOCK, SCALE_BLOCK) and scale.shape == blocks
        return Fp8Form(scale_name, "block_scales") if fits and static is None else None
    if static is not None:
        fits = static.numel() == scale.numel() == 1
        return Fp8Form(scale_name, "none") if fits else None
    return Fp8Form(scale_name, "row_scales") if scale.numel() in (1, len(weight)) else None


def _role(name: str) -> str:
    """The layer's name within its block. In a Sequential that is only a number, so use the path."""
    last = name.rpartition(".")[2]
    return (name if last.isdigit() else last) or "Linear"


def _call_of(gemm: ModuleGemm, tally: Tally) -> Call:
    weight = gemm.first.weight
    is_given = "dtype" in tally.given
    dtype = tally.defaults["dtype"] if is_given else WEIGHT_TYPES[weight.dtype]
    if dtype == "tf32" and not is_given:
        tally.note(
            "float32 layers are listed as tf32, which runs only where PyTorch allows it. For a "
            "model that will be converted, give its dtype."
        )
    scales, bias, gate = gemm.terms
    terms = scales if dtype == "e4m3" else "none", bias, "none" if dtype == "tf32" else gate
    is_transposed = weight.T.is_contiguous() and not weight.is_contiguous()
    return Call(
        m=1,
        n=gemm.n,
        k=weight.shape[1],
        dtype=dtype,
        b_major="n" if is_transposed else "k",
        epilogue="+".join(term for term in terms if term != "none") or "none",
    )
