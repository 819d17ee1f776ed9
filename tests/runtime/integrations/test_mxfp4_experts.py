"""`patch` on gpt-oss's MXFP4 experts, as Transformers holds them for triton_kernels."""

import copy
import weakref
from functools import partial
from types import MethodType

import pytest

import tiletune

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")

# Hopper's layout, and ours, pad both of these sizes.
SMALL = {"hidden_size": 96, "intermediate_size": 96, "num_hidden_layers": 1}
NAME = "model.layers.0.mlp.experts"
LAYER = "Mx128x96 bf16, 4 experts, top 2, swiglu_oai, mxfp4 weights in groups of 32, bias"


def tensors_of(experts):
    """Transformers' tensors for the codes and the scales."""
    scales = experts.gate_up_proj_precision_config, experts.down_proj_precision_config
    return experts.gate_up_proj, experts.down_proj, *(each.weight_scale for each in scales)


def saved(model):
    """What `save_pretrained` reads."""
    storages = (each.storage for each in tensors_of(model.get_submodule(NAME)))
    return dict(model.state_dict()), [each.layout.unswizzle_data(each.data) for each in storages]


def assert_same_block(model, twin, call=None):
    block, plain = model.model.layers[0].mlp, twin.model.layers[0].mlp
    x = torch.randn(2, 5, plain.experts.hidden_size).to(plain.router.weight)
    output, expected = (block if call is None else call)(x)[0], plain(x)[0]
    assert output.shape == x.shape and (output - expected).norm() < 0.02 * expected.norm()


@pytest.mark.parametrize(
    "layout", ["HopperMXValueLayout", "BlackwellMXValueLayout", "StridedLayout"]
)
def test_they_are_packed_with_no_second_copy_and_come_back_as_they_were(mxfp4_lm, layout):
    model, twin = mxfp4_lm(layout, **SMALL)
    block, before = model.model.layers[0].mlp, copy.deepcopy(saved(model))
    tensors, forward = tensors_of(block.experts), block.forward
    stored = [copy.deepcopy(each.storage.data) for each in tensors]
    old = [weakref.ref(each.storage.data) for each in tensors]
    [listed] = (each for each in tiletune.shapes(model, tokens=[1]).entries if each.experts)

    for _ in range(2):
        report = tiletune.patch(model)
        assert (report[-1].layer, report[-1].names) == (LAYER, [NAME])
        assert NAME not in str(report.left_alone)
    assert str(listed.problem) == LAYER.replace("M", "1") and not any(each() for each in old)
    assert_same_block(model, twin)
    torch.testing.assert_close(saved(model), before, rtol=0, atol=0)

    tiletune.unpatch(model)
    now = [each.storage.data for each in tensors_of(block.experts)]
    torch.testing.assert_close(now, stored, rtol=0, atol=0, check_stride=True)
    torch.testing.assert_close(saved(model), before, rtol=0, atol=0)
    assert block.forward == forward and not list(block.buffers())


def test_they_follow_a_state_dict_and_can_be_copied_and_compiled(mxfp4_lm):
    model, twin = mxfp4_lm(**SMALL)
    tiletune.patch(model)
    for name in "gate_up_proj_bias", "down_proj_bias":
        torch.nn.init.normal_(getattr(twin.get_submodule(NAME), name))
    model.load_state_dict({name: twin.state_dict()[name] for name in model.state_dict()})
    other = copy.deepcopy(model)
    tiletune.unpatch(model)
    compiled = torch.compile(other.model.layers[0].mlp, backend="eager", fullgraph=True)
    assert_same_block(other, twin, compiled)


def test_a_forward_that_transformers_bound_to_the_block_is_taken_over_under_a_hook(mxfp4_lm):
    def mlp_forward(self, hidden_states):
        raise AssertionError("as in Transformers 5.17, this would call triton_kernels")

    model, twin = mxfp4_lm(**SMALL)
    block = model.model.layers[0].mlp
    block._old_forward = bound = MethodType(mlp_forward, block)
    block.forward = lambda x: block._old_forward(x)
    tiletune.patch(model)
    assert_same_block(model, twin)
    tiletune.unpatch(model)
    assert block._old_forward == bound


def lose_the_layout(block):
    block.experts.down_proj.storage.layout.swizzle_data = torch.zeros_like


@pytest.mark.filterwarnings("ignore:tiletune.patch took only")
@pytest.mark.parametrize(
    ("change", "why"),
    [
        (lambda block: block.float(), "take bf16 or f16 inputs"),
        (lambda block: block.experts.to("meta"), "offloaded"),
        (lambda block: setattr(block.experts, "_is_hooked", True), "several GPUs"),
        (lambda block: setattr(block.experts, "alpha", 1.0), "no kernel has its activation"),
        (lambda block: setattr(block, "forward", partial(print)), "another forward"),
        (lambda block: setattr(block, "router", torch.nn.Identity()), "gpt-oss's router"),
        (lambda block: tensors_of(block.experts)[3].storage.data.fill_(255), "scale of NaN"),
        (lose_the_layout, "could not give back"),
    ],
)
def test_what_cannot_be_taken_is_named_and_unchanged(mxfp4_lm, change, why):
    model, _ = mxfp4_lm(**SMALL)
    change(block := model.model.layers[0].mlp)
    kinds = type(block), type(block.experts)
    data = [each.storage.data for each in tensors_of(block.experts)]
    report = tiletune.patch(model)
    assert [names for reason, names in report.left_alone.items() if why in reason] == [[NAME]]
    assert NAME not in str(list(report)) and (type(block), type(block.experts)) == kinds
    assert all(a.storage.data is b for a, b in zip(tensors_of(block.experts), data, strict=True))


@pytest.mark.gpu
@pytest.mark.filterwarnings("error:tiletune. PyTorch runs", "ignore:tiletune.patch took only")
def test_on_a_gpu_they_are_taken_once_a_kernel_is_tuned(mxfp4_lm, tmp_path):
    from tests.support.experts import use_one_config

    model, twin = mxfp4_lm(device="cuda", **SMALL | {"hidden_size": 2880, "intermediate_size": 192})
    block, before = model.model.layers[0].mlp, copy.deepcopy(saved(model))
    left_alone = tiletune.patch(model).left_alone
    assert [names for why, names in left_alone.items() if "no kernel is tuned" in why] == [[NAME]]

    [entry] = (each for each in tiletune.shapes(model, tokens=[1]).entries if each.experts)
    use_one_config(tmp_path, entry.problem)
    assert tiletune.patch(model)[-1].spans

    def replayed(x):
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            output = block(x)
        graph.replay()
        torch.cuda.synchronize()
        return output

    with torch.no_grad():
        for call in block, torch.compile(block, fullgraph=True, backend="aot_eager"), replayed:
            assert_same_block(model, twin, call)
    tiletune.unpatch(model)
    torch.testing.assert_close(saved(model), before, rtol=0, atol=0)
