"""Makes a model's linear layers call `linear`."""

import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from tiletune.model.errors import InputError
from tiletune.model.problems.kinds.dense import GATE_TERMS, Dense
from tiletune.model.problems.layer import KernelRange, Layer
from tiletune.runtime.arrays import torch_arrays
from tiletune.runtime.arrays.interface import View
from tiletune.runtime.decisions import current_source
from tiletune.runtime.device import device_at
from tiletune.runtime.integrations.classes import restore
from tiletune.runtime.integrations.experts import restore_experts, tune_experts, why_refused
from tiletune.runtime.integrations.four_bit import (
    load_dequantizer,
    pack_layer,
    resume_decompression,
    suspend_decompression,
    unpack_layer,
)
from tiletune.runtime.integrations.fusion.fusing import fuse_model, separate_weights
from tiletune.runtime.integrations.layers import tune_layer
from tiletune.runtime.integrations.left_alone import report_left_alone
from tiletune.runtime.integrations.mxfp4_experts import take_experts, unpack_experts
from tiletune.runtime.products.operands import Views, problem_of
from tiletune.workloads.models.live.module_experts import experts_of
from tiletune.workloads.models.live.mxfp4_experts import mxfp4_experts_of, mxfp4_obstacles
from tiletune.workloads.models.live.torch_module import (
    ModuleGemm,
    four_bit_gemms_of,
    four_bit_layers,
    gemms_of,
    weights_of,
)

_Item = TypeVar("_Item")
_NOT_TUNED = (
    "tiletune.patch has no kernel for these 4-bit layers, so each call dequantises them, which is "
    "slow. Tune the sizes that tiletune.shapes(model) now lists"
)


@dataclass(frozen=True)
class PatchedLayers:
    """The patched layers of one size.

    Attributes:
        layer: Their N, K and type, as text. For fused layers, that of the one GEMM.
        names: Their names in the model.
        spans: The kernel for each range of M. With none, cuBLAS runs at every M.
    """

    layer: str
    names: Sequence[str]
    spans: Sequence[KernelRange]


class PatchReport(list[_Item]):
    """A list of what `patch` took, which also says what it did not.

    Attributes:
        left_alone: For each reason, the names of the modules with matrices that run as before.
        not_fused: For each reason, the names of the layers that could not be fused as asked.
    """

    left_alone: Mapping[str, Sequence[str]]
    not_fused: Mapping[str, Sequence[str]]


def patch(model: Any, *, fuse: bool = False, fuse_gate: bool = False) -> PatchReport[PatchedLayers]:
    """Makes a model's linear layers call `linear`, and loads the kernels of those on a GPU.

    It takes nn.Linear, Transformers' Conv1D and FP8 layers, and the 4-bit layers of
    compressed-tensors and of GPTQModel's torch backend, but no subclass of these. Transformers'
    experts, gpt-oss's MXFP4 ones included, call `moe`. It warns if all these are under a tenth
    of the bytes of the model's matrices.

    Args:
        model: A `torch.nn.Module`. It is changed in place, and keeps one copy of its weights.
        fuse: Run q, k and v as one GEMM, and gate and up as another, where the block's source
            shows that to be the same computation. Their weights become views of one tensor.
        fuse_gate: As `fuse`, and put a gated MLP's activation into its GEMM too.
    """
    modules = _modules(model)
    for name, value in ("fuse", fuse), ("fuse_gate", fuse_gate):
        if not isinstance(value, bool):
            raise InputError(f"{name} is {value!r:.60}: give True or False")
    report = PatchReport[PatchedLayers]()
    taken, four_bit = list(filter(weights_of, modules)), list(four_bit_layers(model))
    held = [getattr(module, form.names[1]) for _, module, form in four_bit]
    all_experts = list(experts_of(model))
    refused = {each.path: why for each in all_experts if (why := why_refused(each))}
    experts = [each for each in all_experts if each.path not in refused]
    held += [each.module.down_proj for each in experts]
    refused |= mxfp4_obstacles(model)
    mxfp4 = list(mxfp4_experts_of(model))
    held += [each.module.down_proj_bias for each in mxfp4]
    if any(each.is_cuda for each in (*held, *(module.weight for module in taken))):
        # A bundle that cannot be opened must leave the model as it was.
        current_source()
    for name, module, form in four_bit:
        try:
            pack_layer(module, form)
        except InputError as error:
            refused[name] = str(error)
    packed_experts = take_experts(mxfp4, refused)
    suspend_decompression(model)
    report.left_alone = report_left_alone(model, refused)
    for module in taken:
        tune_layer(module)
    report.not_fused = fuse_model(model, fuse_gate) if fuse or fuse_gate else {}
    found: defaultdict[tuple[Layer, int | None], list[str]] = defaultdict(list)
    for gemm in gemms_of(model):
        found[_layer_of(gemm)] += gemm.names
    for names, layer in four_bit_gemms_of(model):
        if names[0] not in refused:
            data = model.get_submodule(names[0]).tiletune_data
            found[layer, torch_arrays.view(data).device] += names
    untuned = []
    for (layer, index), names in found.items():
        report.append(PatchedLayers(str(layer), names, spans := _load(layer, index)))
        if index is not None and not spans and not isinstance(layer.operation, Dense):
            untuned.append(layer)
    if untuned:
        warnings.warn(f"{_NOT_TUNED}: {'; '.join(map(str, untuned))}", stacklevel=2)
    for layer, names, spans in (*tune_experts(experts), *packed_experts):
        report.append(PatchedLayers(str(layer), names, spans))
    return report


def unpatch(model: Any) -> None:
    """Undoes `patch`. Weights that were fused get memory of their own again.

    Args:
        model: A `torch.nn.Module`. It is changed in place.
    """
    for module in _modules(model):
        separate_weights(module)
        unpack_layer(module)
        resume_decompression(module)
        unpack_experts(module)
        restore_experts(module)
        restore(module)


def _modules(model: Any) -> list[Any]:
    if not isinstance(model, torch.nn.Module):
        raise InputError(f"the model must be a torch.nn.Module, not {type(model).__name__}")
    return list(model.modules())


def _layer_of(gemm: ModuleGemm) -> tuple[Layer, int | None]:
    w = torch_arrays.view(gemm.first.weight)
    k = w.shape[1]
    if gemm.first.fp8:
        return Layer(gemm.n, k, Dense.parse(dtype="e4m3", epilogue=gemm.terms)), w.device
    token = View((k,), (1,), w.dtype, w.device)
    bias = None if gemm.first.bias is None else token._replace(shape=(gemm.n,))
    views = Views(token, w._replace(shape=(gemm.n, k)), bias, None, None, None)
    problem = problem_of(views, torch_arrays.allows_tf32(), (gemm.gate,) if gemm.gate else ())
    return Layer(problem.n, problem.k, problem.operation), w.device


def _load(layer: Layer, index: int | None) -> Sequence[KernelRange]:
    if index is None:
        return []
    device, operation = device_at(index), layer.operation
    table = current_source().table(layer, device.gpu, may_compile=True)
    assert table
    for kernel in table.kernels.values():
        device.function(kernel)
    if not isinstance(operation, Dense):
        load_dequantizer(index)
    elif operation.gate:
        # The plain product runs wherever no fused kernel won.
        _load(layer._replace(operation=operation.without(*GATE_TERMS)), index)
    return table.spans
