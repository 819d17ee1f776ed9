"""Gives a model's gate-up projections their activation, as an epilogue term."""

from tiletune.workloads.models.activations import expert_activation
from tiletune.workloads.models.projection import Projection
from tiletune.workloads.models.roles import GATE_UP_ROLES
from tiletune.workloads.models.settings import Settings
from tiletune.workloads.models.storing import roles_in
from tiletune.workloads.tally import Tally

# Where a config has several, the first is the one that its MLP uses.
_ACTIVATION_KEYS = ("hidden_activation", "dense_act_fn", "hidden_act")
# With one of these, the MLP computes more than act(gate) * up.
_VARIANT_KEYS = ("swiglu_limit", "swiglu_alpha", "activation_sparsity_pattern")
# As T5's config class reads its feed_forward_proj.
_T5_ACTIVATIONS = {"gated-gelu": "gelu_new"}


def with_gates(projections: list[Projection], settings: Settings, tally: Tally) -> list[Projection]:
    """The gate is the one that --epilogue names, or else the model's own."""
    gate_ups = [each for each in projections if each.role in GATE_UP_ROLES]
    if not gate_ups:
        tally.note("No gate is fused: the model has no dense gate-up projection.")
        return projections
    name = _activation_name(settings)
    own = None if any(map(settings.get, _VARIANT_KEYS)) else expert_activation(name, is_gated=True)
    if not (gate := tally.gate or own):
        tally.note(f"No gate is fused: no kernel has the model's form of {name:.40}.")
        return projections
    if gate != own:
        tally.note(f"{gate} is listed as --epilogue asks, but the model has {own or name:.40}.")
    if unable := [each for each in gate_ups if not _can_fuse(each)]:
        tally.note(f"{roles_in(unable)}: not gated where the weights are 4-bit or tf32.")
    return [
        each._replace(gate=gate) if each.role in GATE_UP_ROLES and _can_fuse(each) else each
        for each in projections
    ]


def _activation_name(settings: Settings) -> str:
    usual = "gelu_pytorch_tanh" if "gemma" in settings.family else "silu"
    name = str(next(filter(None, map(settings.get, _ACTIVATION_KEYS)), usual))
    return _T5_ACTIVATIONS.get(name, name)


def _can_fuse(projection: Projection) -> bool:
    return not projection.storage.weights and projection.storage.dtype != "tf32"
