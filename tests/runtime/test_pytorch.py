"""The op itself, on the CPU."""

import copy
import pickle

import pytest

import tiletune

torch = pytest.importorskip("torch")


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


def test_autocast_works_as_it_does_for_linear():
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(tiletune.linear(*operands()), torch.nn.functional.linear(*operands()))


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


def test_only_a_module_can_be_patched():
    with pytest.raises(tiletune.InputError, match="not dict"):
        tiletune.patch({})
