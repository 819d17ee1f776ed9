"""Makes a Transformers model's experts call `moe`, through its interface for them."""

import copy
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from tiletune.model.errors import InputError
from tiletune.model.problems.layer import KernelRange, Layer
from tiletune.runtime.arrays import torch_arrays
from tiletune.runtime.arrays.interface import Array
from tiletune.runtime.decisions import current_source
from tiletune.runtime.device import device_at

# The op must be defined before a compiler traces `moe`.
from tiletune.runtime.experts import op  # noqa: F401
from tiletune.runtime.experts.moe import moe
from tiletune.runtime.integrations.classes import mix_in
from tiletune.workloads.models.live.module_experts import ExpertsForm, ModuleExperts

_NAME = "tiletune"
_REPLACED = (
    "the weights of experts that tiletune.patch had laid out were replaced, as by offloading, so "
    "the order of their gate and up is not known: load or offload the model before patching it"
)
# Where Transformers keeps its interfaces: for 16-bit experts, and for FP8.
_INTERFACES = {
    False: ("transformers.integrations.moe", "ALL_EXPERTS_FUNCTIONS"),
    True: ("transformers.integrations.finegrained_fp8", "ALL_FP8_EXPERTS_FUNCTIONS"),
}


class TunedExperts(torch.nn.Module):  # type: ignore[misc]
    """Its `config` is a copy that names our implementation, so other modules keep theirs.

    Weights that were transposed keep their shape, as views of K-major memory. An interleaved gate
    cannot be such a view, so its order is changed, and changed back in the state dict.
    """

    tiletune_form: ExpertsForm
    # The model's own config, which still names the implementation that it had.
    tiletune_config: Any
    # The counts of tokens at which a kernel of ours runs. None if that was not known.
    tiletune_tokens: tuple[tuple[int, int], ...] | None

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        _register()

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, *others: Any) -> None:
        super()._save_to_state_dict(destination, prefix, *others)
        for name, axis in _interleaved(self):
            destination[prefix + name] = _alternated(destination[prefix + name], axis)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *others: Any) -> None:
        for name, axis in _interleaved(self):
            if prefix + name in state:
                state[prefix + name] = halved(state[prefix + name], axis)
        # With assign=True, these tensors become the parameters.
        for key in state.keys() & {prefix + name for name in _transposed(self)}:
            state[key] = _k_major(state[key])
        super()._load_from_state_dict(state, prefix, *others)


def experts_forward(
    self: Any, hidden_states: Array, top_k_index: Array, top_k_weights: Array
) -> Array:
    x, form, is_fp8 = hidden_states, self.tiletune_form, self.down_proj.dtype.itemsize == 1
    if not form.is_interleaved and not _suits_moe(self, x, is_fp8):
        own = self.tiletune_config._experts_implementation
        forward = _interface(is_fp8).get_interface(own, type(self).forward.__wrapped__)
        return forward(self, x, top_k_index, top_k_weights)
    w13, w2 = getattr(self, form.w13_name), self.down_proj
    if self.is_transposed:
        w13, w2 = w13.mT, w2.mT
        if form.is_interleaved and not w13.is_contiguous():
            raise InputError(_REPLACED)
    is_usual = top_k_weights.dtype == (x.dtype if is_fp8 else w2.dtype)
    return moe(
        x if is_fp8 else x.to(w2.dtype),
        w13,
        w2,
        top_k_index,
        top_k_weights if is_usual else top_k_weights.float(),
        activation=form.activation,
        limit=form.limit,
        w13_bias=getattr(self, f"{form.w13_name}_bias") if self.has_bias else None,
        w2_bias=self.down_proj_bias if self.has_bias else None,
        w13_scale=getattr(self, f"{form.w13_name}_scale_inv") if is_fp8 else None,
        w2_scale=self.down_proj_scale_inv if is_fp8 else None,
    )


def _suits_moe(module: Any, x: Array, is_fp8: bool) -> bool:
    """Where no kernel of ours would run, the model's own implementation is the better fallback."""
    if x.dtype != (torch.bfloat16 if is_fp8 else module.down_proj.dtype):
        return False
    if torch_arrays.wants_gradient(x, None if is_fp8 else module.down_proj):
        return False
    served, tokens = module.tiletune_tokens, x.numel() // x.shape[-1]
    return served is None or any(first <= tokens and tokens <= last for first, last in served)


def why_refused(experts: ModuleExperts) -> str | None:
    """Offloaded weights are on `meta`, and come back in the checkpoint's order at each call."""
    if experts.form.is_interleaved and experts.module.down_proj.is_meta:
        return "its gate and up are interleaved, and weights on meta cannot be put in order"
    return None


def tune_experts(
    experts: Sequence[ModuleExperts],
) -> Iterator[tuple[Layer, list[str], Sequence[KernelRange]]]:
    """Gives each size of layer, with its modules' names and its kernels, which it loads."""
    found: defaultdict[tuple[Layer, int | None], list[ModuleExperts]] = defaultdict(list)
    for each in experts:
        found[each.layer_in(), torch_arrays.view(each.module.down_proj).device].append(each)
    for (layer, index), same in found.items():
        spans = [] if index is None else load_chains(layer, index)
        for each in same:
            _take(each.module, each.form)
            each.module.tiletune_tokens = None if index is None else _joined(spans)
        yield layer, [each.path for each in same], spans


def restore_experts(module: Any) -> None:
    """Call it before `restore`, which takes off the attributes that this reads."""
    if isinstance(module, TunedExperts):
        for name, axis in _interleaved(module):
            _rewrite(module, name, _alternated(getattr(module, name).data, axis))
        for name in _transposed(module):
            _rewrite(module, name, getattr(module, name).data.contiguous())
        module.config = module.tiletune_config


def _take(module: Any, form: ExpertsForm) -> None:
    if isinstance(module, TunedExperts):
        return
    _register()
    mix_in(module, TunedExperts)
    module.tiletune_form, module.tiletune_config = form, module.config
    module.config = copy.copy(module.config)
    # The setter would also change the sub-configs, which the copy shares.
    module.config._experts_implementation_internal = _NAME
    for name, axis in _interleaved(module):
        _rewrite(module, name, halved(getattr(module, name).data, axis))
    for name in _transposed(module):
        _rewrite(module, name, _k_major(getattr(module, name).data))


def _rewrite(module: Any, name: str, values: Array) -> None:
    """The parameter stays the same object, and its old memory is freed."""
    getattr(module, name).data = values


def _interleaved(module: Any) -> list[tuple[str, int]]:
    """The parameters in which the gate and up alternate, and the axis along which they do."""
    form = module.tiletune_form
    if not form.is_interleaved:
        return []
    bias = [(f"{form.w13_name}_bias", 1)] if module.has_bias else []
    return [(form.w13_name, 2 if module.is_transposed else 1), *bias]


def _transposed(module: Any) -> tuple[str, ...]:
    return (module.tiletune_form.w13_name, "down_proj") if module.is_transposed else ()


def _k_major(transposed: Array) -> Array:
    return transposed.mT.contiguous().mT


def halved(values: Array, axis: int) -> Array:
    return values.unflatten(axis, (-1, 2)).transpose(axis, axis + 1).flatten(axis, axis + 1)


def _alternated(values: Array, axis: int) -> Array:
    halves = values.unflatten(axis, (2, -1))
    return halves.transpose(axis, axis + 1).flatten(axis, axis + 1).contiguous()


def _interface(is_fp8: bool) -> Any:
    module, name = _INTERFACES[is_fp8]
    return getattr(sys.modules.get(module), name, None)


def _register() -> None:
    """An interface that is not imported has no modules that use it."""
    for interface in map(_interface, _INTERFACES):
        if interface is not None:
            interface.register(_NAME, experts_forward)


def load_chains(layer: Layer, index: int) -> Sequence[KernelRange]:
    device, called = device_at(index), layer._replace(operation=layer.operation.as_called)
    table = current_source().table(called, device.gpu, may_compile=True)
    assert table
    for kernel in table.kernels.values():
        device.chain_function(kernel)
    return table.spans


def _joined(spans: Sequence[KernelRange]) -> tuple[tuple[int, int], ...]:
    """Neighbours are joined, since a compiled model gets a guard for each range."""
    joined: list[tuple[int, int]] = []
    for first, last, _ in (span for span in spans if span.config_id):
        if joined and joined[-1][1] + 1 == first:
            first = joined.pop()[0]
        joined.append((first, last))
    return tuple(joined)
