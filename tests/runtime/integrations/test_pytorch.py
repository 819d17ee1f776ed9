"""The op itself, on the CPU."""

import copy
import pickle
from functools import partial

import pytest

import tiletune
from tests.support.gates import ACTIVATIONS, gated

torch = pytest.importorskip("torch")
forward_ad = torch.autograd.forward_ad


def operands(**options):
    torch.manual_seed(0)
    x = torch.randn(5, 2, 8, **options).transpose(0, 1)
    return x, torch.randn(3, 8, **options), torch.randn(3, **options)


@pytest.mark.parametrize("count", [2, 3])
def test_the_op_keeps_pytorchs_contract(count):
    given = [each.requires_grad_() for each in operands()[:count]]
    assert torch.equal(tiletune.linear(*given), torch.nn.functional.linear(*given))
    report = torch.library.opcheck(torch.ops.tiletune.linear.default, given)
    assert set(report.values()) == {"SUCCESS"}


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_gradients_are_right(dtype):
    given = [each.requires_grad_() for each in operands(dtype=dtype)]
    assert torch.autograd.gradcheck(tiletune.linear, given)
    assert torch.autograd.gradcheck(tiletune.matmul, given[:2])


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_gate_and_its_gradients_are_right(activation):
    x, w, bias = operands(dtype=torch.float64)
    given, layer = (x, w[:2], bias[:2]), partial(tiletune.linear, activation=activation)
    right = gated(torch.nn.functional.linear(*given), activation)
    torch.testing.assert_close(layer(*given), right)
    torch.testing.assert_close(torch.vmap(layer, (0, None, None))(*given), right)
    with torch.autocast("cpu", torch.bfloat16):
        assert layer(*(each.float() for each in given)).dtype == torch.bfloat16
    assert torch.autograd.gradcheck(layer, [each.requires_grad_() for each in given])


def test_the_fused_op_is_for_inference():
    x, w, _ = operands()
    op = torch.ops.tiletune.linear.default
    report = torch.library.opcheck(op, (x, w[:2], None, None, None, "swiglu"))
    assert set(report.values()) == {"SUCCESS"}
    with pytest.raises(tiletune.InputError, match="fused for inference"):
        op(x.requires_grad_(), w[:2], activation="swiglu").sum().backward()


@pytest.mark.parametrize(("m", "n", "k"), [(0, 4, 8), (3, 0, 8), (3, 4, 0)])
def test_a_gate_of_an_empty_product(m, n, k):
    x, w, bias = torch.ones(m, k), torch.ones(n, k), torch.arange(n).float()
    right = gated(torch.nn.functional.linear(x, w, bias), "swiglu")
    torch.testing.assert_close(tiletune.matmul(x, w, bias, activation="swiglu"), right)


def test_forward_gradients_and_transforms_are_right():
    x, w, _ = (each.contiguous() for each in operands())
    for product in (tiletune.linear, tiletune.matmul):
        assert torch.allclose(torch.func.jvp(partial(product, w=w), (x,), (x,))[1], x @ w.T)
        assert torch.allclose(torch.vmap(partial(product, w=w))(x), x @ w.T)
        with forward_ad.dual_level():
            tangent = forward_ad.unpack_dual(product(forward_ad.make_dual(x, x), w)).tangent
        assert torch.allclose(tangent, x @ w.T)


def test_nested_tensors_are_left_to_pytorch():
    x, w, _ = operands()
    nested = torch.nested.nested_tensor([x[0], x[1, :2]], layout=torch.jagged)
    assert torch.allclose(tiletune.linear(nested, w).unbind()[1], x[1, :2] @ w.T)


def test_a_trace_and_an_export_hold_the_op():
    from torch.fx.experimental.proxy_tensor import make_fx

    x, w, _ = operands()
    assert "tiletune.linear" in make_fx(lambda x, w: tiletune.matmul(x, w))(x, w).code
    tiletune.patch(model := torch.nn.Linear(8, 3))
    assert "tiletune.linear" in str(torch.export.export(model, (x,)).graph)


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no torch.jit.trace")
def test_a_jit_trace_holds_the_op():
    x, w, _ = operands()
    assert "tiletune::linear" in str(torch.jit.trace(lambda x: tiletune.matmul(x, w), x).graph)


def test_a_hook_that_holds_forward_follows_the_patch():
    layer = torch.nn.Linear(8, 3)
    layer._old_forward = layer.forward
    layer.forward = lambda x: layer._old_forward(x)
    tiletune.patch(layer)
    assert layer._old_forward.__qualname__ == "TunedLinear.forward"
    tiletune.unpatch(layer)
    assert layer._old_forward.__qualname__ == "Linear.forward"


def test_a_layer_that_the_op_cannot_run_is_left_alone():
    model = torch.nn.Sequential(
        torch.nn.Linear(8, 8).to(torch.float8_e4m3fn), torch.nn.Linear(8, 8)
    )
    assert [layers.names for layers in tiletune.patch(model)] == [["1"]]
    assert type(model[0]) is torch.nn.Linear


def test_autocast_works_as_it_does_for_linear():
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(tiletune.linear(*operands()), torch.nn.functional.linear(*operands()))
        assert tiletune.matmul(*operands()).dtype == torch.bfloat16


def test_patching_changes_no_weight_and_can_be_undone():
    class Own(torch.nn.Linear):
        pass

    model = torch.nn.Sequential(torch.nn.Linear(8, 8), Own(8, 8), torch.nn.Linear(8, 8))
    x, before = operands()[0], copy.deepcopy(model)
    for _ in range(2):
        (layers,) = tiletune.patch(model)
        assert (layers.layer, layers.names, layers.spans) == ("Mx8x8 f32, bias", ["0", "2"], [])
    assert [type(each).__name__ for each in model] == ["TunedLinear", "Own", "TunedLinear"]
    assert model.state_dict().keys() == before.state_dict().keys()
    assert torch.equal(model(x), before(x))
    assert torch.equal(pickle.loads(pickle.dumps(model[0]))(x), before[0](x))
    tiletune.unpatch(model)
    assert list(map(type, model)) == list(map(type, before))


def test_a_patched_layer_that_the_first_release_pickled_still_loads():
    layer, x = torch.nn.Linear(8, 8), operands()[0]
    tiletune.patch(layer)
    # Protocol 2, which torch.save uses, names a class in plain text.
    today = pickle.dumps(layer, protocol=2)
    released = today.replace(type(layer).__module__.encode(), b"tiletune.runtime.patching")
    loaded = pickle.loads(released)
    assert released != today and type(loaded) is type(layer)
    assert torch.equal(loaded(x), layer(x))


def test_only_a_module_can_be_patched():
    with pytest.raises(tiletune.InputError, match="not dict"):
        tiletune.patch({})
