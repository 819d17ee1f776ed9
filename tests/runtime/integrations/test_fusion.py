"""Which blocks `patch` fuses, and what a fused block does when it is changed afterwards."""

import copy
from concurrent.futures import ThreadPoolExecutor
from functools import partial, wraps

import pytest

import tiletune

torch = pytest.importorskip("torch")
nn, functional = torch.nn, torch.nn.functional
pytestmark = pytest.mark.filterwarnings("error:.*fused layers")


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.q_proj, self.k_proj, self.v_proj = (nn.Linear(16, 8) for _ in range(3))

    def forward(self, x):
        v = self.v_proj(x).view(x.shape[0] * 8)
        q, k = self.q_proj(x), self.k_proj(x)
        return (q - 2 * k).view(-1) * v


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate_proj, self.up_proj = nn.Linear(16, 8), nn.Linear(16, 8)
        self.down_proj, self.act = nn.Linear(8, 16), nn.SiLU()

    def forward(self, x):
        return self.down_proj(self.act(self.gate_proj(x)) * self.up_proj(x))


class OtherInputAttention(Attention):
    def forward(self, x):
        y = x.flip(0)
        return self.q_proj(x) + self.k_proj(y) * self.v_proj(y)


class RebindingAttention(Attention):
    def forward(self, x):
        q = self.q_proj(x)
        x = 2 * x
        return q + self.k_proj(x) * self.v_proj(x)


class MutatingAttention(Attention):
    def forward(self, x):
        alias = x = x.clone()
        q = self.q_proj(x)
        alias.mul_(2)
        return q + self.k_proj(x) * self.v_proj(x)


class InPlaceModuleAttention(Attention):
    def __init__(self):
        super().__init__()
        self.act = nn.ReLU(inplace=True)

    def forward(self, x):
        alias = x = x.clone()
        q = self.q_proj(x)
        alias = self.act(alias)
        return q + self.k_proj(x) * self.v_proj(x)


class SkippingAttention(Attention):
    def forward(self, x):
        return self.q_proj(x) + (self.k_proj(x) if len(x) > 1 else 0) * self.v_proj(x)


class ClampedMlp(Mlp):
    def forward(self, x):
        return self.down_proj(self.act(self.gate_proj(x).clamp(max=0.1)) * self.up_proj(x))


class ScaledMlp(Mlp):
    def forward(self, x):
        return self.down_proj(self.act(self.gate_proj(x)) * self.up_proj(x) * 3)


class SwappedMlp(Mlp):
    def forward(self, x):
        return self.down_proj(self.act(self.up_proj(x)) * self.gate_proj(x))


class SideEffectMlp(Mlp):
    def forward(self, x):
        gate = self.act(self.gate_proj(x))
        up = self.up_proj(x)
        _ = torch.relu_(gate)
        return self.down_proj(gate * up)


def negated(forward):
    return wraps(forward)(lambda self, x: -forward(self, x))


class DecoratedMlp(Mlp):
    forward = negated(Mlp.forward)


class FunctionalMlp(Mlp):
    def forward(self, x):
        """The same as a GeGLU, in other words."""
        up = self.up_proj(x)
        x = up * functional.gelu(self.gate_proj(x))
        return self.act(self.down_proj(x))


class TanhMlp(Mlp):
    def forward(self, x):
        gate = functional.gelu(self.gate_proj(x), approximate="tanh")
        return self.down_proj(gate * self.up_proj(x))


def built(kind):
    torch.manual_seed(0)
    return kind().bfloat16(), torch.randn(4, 16).bfloat16()


def assert_same(block, plain, x):
    with torch.no_grad():
        torch.testing.assert_close(block(x), plain(x), rtol=0.02, atol=0.005)


@pytest.mark.parametrize(
    ("kind", "gemms", "reason"),
    [
        (Attention, 1, None),
        (OtherInputAttention, 3, "different inputs"),
        (RebindingAttention, 3, "may change between"),
        (MutatingAttention, 3, "may change between"),
        (InPlaceModuleAttention, 3, "may change between"),
        (SkippingAttention, 3, "does not always call"),
        (Mlp, 2, None),
        (FunctionalMlp, 2, None),
        (TanhMlp, 2, None),
        *((kind, 2, "computes more") for kind in (ClampedMlp, ScaledMlp, SwappedMlp)),
        *((kind, 2, "computes more") for kind in (SideEffectMlp, DecoratedMlp)),
    ],
)
def test_only_the_same_computation_is_fused(asked, kind, gemms, reason):
    block, x = built(kind)
    plain = copy.deepcopy(block)
    reasons = list(tiletune.patch(block, fuse_gate=True).not_fused)
    assert [reason in each for each in reasons] == ([True] if reason else [])
    assert_same(block, plain, x)
    assert asked.total() == gemms
    assert any("glu" in problem for problem in asked) == (isinstance(block, Mlp) and not reason)


@pytest.mark.parametrize(("kind", "gate"), [(FunctionalMlp, "geglu"), (TanhMlp, "geglu_tanh")])
def test_a_gelu_keeps_its_form(kind, gate):
    assert tiletune.patch(built(kind)[0], fuse_gate=True)[0].layer.endswith(f"+{gate}")


def test_a_block_with_no_source_or_another_activation_says_so():
    names = {"Mlp": Mlp}
    exec("class TypedMlp(Mlp):\n def forward(self, x): return x", names)
    typed, relu = built(names["TypedMlp"])[0], built(Mlp)[0]
    relu.act = nn.ReLU()
    assert tiletune.patch(nn.Sequential(typed, relu), fuse_gate=True).not_fused.keys() == {
        "the source of the block's forward cannot be read",
        "the activation runs apart, because the source of the block's forward cannot be read",
        "the activation runs apart, because no kernel has the block's activation",
    }


def second(block):
    return "k_proj" if isinstance(block, Attention) else "up_proj"


def hook(block, layer):
    layer.register_forward_hook(lambda module, inputs, output: output + 1)


def pre_hook(block, layer):
    layer.register_forward_pre_hook(lambda module, inputs: -inputs[0])


def replace_forward(block, layer):
    layer.forward = partial(lambda forward, x: -forward(x), layer.forward)


def wrap(block, layer):
    setattr(block, second(block), nn.Sequential(layer, nn.Tanh()))


def parametrize(block, layer):
    nn.utils.parametrize.register_parametrization(layer, "weight", nn.Tanh())


def drop_bias(block, layer):
    layer.bias = None


def tie(block, layer):
    block.register_buffer("rows", layer.weight.detach()[2:])


@pytest.mark.parametrize("kind", [Attention, Mlp])
@pytest.mark.parametrize(
    ("change", "reason"),
    [
        *((change, "a hook") for change in (hook, pre_hook, replace_forward)),
        *((change, "is wrapped") for change in (wrap, parametrize)),
        (drop_bias, "only some of them have a bias"),
        (tie, "shares its weights"),
    ],
)
def test_a_change_before_or_after_fusing_is_respected(kind, change, reason):
    (plain, x), (early, _), (late, _) = (built(kind) for _ in range(3))
    tiletune.patch(late, fuse_gate=True)
    for block in (plain, early, late):
        change(block, getattr(block, second(block)))
    (found,) = tiletune.patch(early, fuse_gate=True).not_fused
    assert reason in found
    assert_same(early, plain, x)
    assert_same(late, plain, x)


def test_swapped_layers_and_a_new_activation_are_respected():
    for kind in (Attention, Mlp):
        (plain, x), (block, _) = built(kind), built(kind)
        tiletune.patch(block, fuse_gate=True)
        for each in (plain, block):
            if kind is Mlp:
                each.act = nn.Tanh()
            else:
                each.q_proj, each.k_proj = each.k_proj, each.q_proj
        assert_same(block, plain, x)


def test_layers_of_different_types_stay_apart():
    block, _ = built(Attention)
    block.k_proj.half()
    assert list(tiletune.patch(block, fuse=True).not_fused) == ["their types or devices differ"]


@pytest.mark.parametrize("kind", [Attention, Mlp])
def test_new_weights_are_always_used(asked, kind):
    (block, x), gemms = built(kind), 1 if kind is Attention else 2
    tiletune.patch(block, fuse_gate=True)
    torch.compiler.reset()
    compiled = torch.compile(block, fullgraph=True, dynamic=True, backend="aot_eager")
    block.load_state_dict((other := kind().bfloat16()).state_dict())
    assert_same(compiled, other, x)
    assert asked.total() == gemms
    for each in (block, other):
        layer = getattr(each, second(each))
        layer.weight.data = -layer.weight.data
    with pytest.warns(UserWarning, match="moved or replaced"):
        assert_same(compiled, other, x)
    with pytest.warns(UserWarning, match="moved or replaced"):
        assert_same(copy.deepcopy(block).half(), other.half(), x.half())
    tiletune.patch(block.half(), fuse_gate=True)
    asked.clear()
    assert_same(block, other, x.half())
    assert asked.total() == gemms


def test_patching_again_moves_no_weight():
    block, x = built(Mlp)
    tiletune.patch(block, fuse=True)
    addresses = [parameter.data_ptr() for parameter in block.parameters()]
    assert tiletune.patch(block, fuse_gate=True)[0].layer == "Mx16x16 bf16, bias+swiglu"
    assert tiletune.patch(block)[0].names == ["gate_proj", "up_proj"]
    assert addresses == [parameter.data_ptr() for parameter in block.parameters()]
    assert_same(lambda x: block(x=x), built(Mlp)[0], x)


def test_a_layer_called_alone_or_in_threads_gives_its_own_output():
    (plain, x), (block, _) = built(Attention), built(Attention)
    tiletune.patch(block, fuse=True)
    with torch.no_grad():
        block(x), block.v_proj(x)
        assert_same(block.k_proj, plain.k_proj, x.neg_())
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(partial(assert_same, block, plain), torch.randn(100, 4, 16).bfloat16()))


def test_autocast_converts_as_it_did():
    (plain, x), (block, _) = built(Mlp), built(Mlp)
    tiletune.patch(block, fuse_gate=True)
    with torch.autocast("cpu", torch.float16):
        assert_same(block, plain, x.float())


def test_training_compiles_whole_with_activation_checkpointing():
    from torch.utils.checkpoint import checkpoint

    (plain, x), (block, _) = built(Attention), built(Attention)
    tiletune.patch(block, fuse=True)
    step = torch.compile(
        lambda x: checkpoint(block, x, use_reentrant=False), fullgraph=True, backend="eager"
    )
    for each in (step, plain):
        each(x).sum().backward()
    torch.testing.assert_close(block.k_proj.weight.grad, plain.k_proj.weight.grad)


def test_a_trace_for_inference_has_no_gradient():
    block, x = built(Attention)
    tiletune.patch(block, fuse=True)
    with torch.no_grad():
        exported = torch.export.export(block, (x,))
    with pytest.raises(tiletune.InputError, match="fused for inference"):
        exported.module()(x).sum().backward()


def test_bad_input_is_named():
    with pytest.raises(tiletune.InputError, match="fuse is 'qkv': give True or False"):
        tiletune.patch(Mlp(), fuse="qkv")
    with pytest.warns(UserWarning, match="found no linear layer"):
        tiletune.patch(nn.ReLU())
