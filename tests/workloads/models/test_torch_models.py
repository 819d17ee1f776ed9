import pytest

import tiletune
from tiletune.model.problems.layer import Layer, TokenRange

torch = pytest.importorskip("torch")
nn = torch.nn


class Own(nn.Linear):
    pass


@pytest.fixture
def model():
    """With no memory, as a model too large to load would be."""
    with torch.device("meta"):
        blocks = [
            nn.ModuleDict({"q": nn.Linear(64, 32), "k": nn.Linear(64, 32, bias=False)})
            for _ in range(3)
        ]
        head = nn.Linear(64, 999, bias=False)
        head.weight = nn.Parameter(torch.empty(64, 999).T)
        model = nn.Sequential(nn.Embedding(999, 64), *blocks, nn.LayerNorm((4, 64)))
    model.head = head
    return model.bfloat16()


def test_each_layer_is_listed_with_its_own_bias_and_layout(model, counted):
    workload = tiletune.shapes(model, tokens=[16])
    assert counted(workload) == {
        "16x32x64 bf16, bias": 3,
        "16x32x64 bf16": 3,
        "16x999x64 bf16, B N-major": 1,
    }
    assert [entry.names for entry in workload.entries] == [("q",), ("k",), ("head",)]
    assert not workload.notes


def unusual_linears():
    from torch.nn.utils import prune

    mixed, sparse, stacked, flat = (nn.Linear(8, 16, dtype=torch.bfloat16) for _ in range(4))
    mixed.bias = nn.Parameter(mixed.bias.float())
    sparse.weight = nn.Parameter(sparse.weight.to_sparse())
    stacked.weight = nn.Parameter(stacked.weight.view(2, 8, 8))
    flat.weight = nn.Parameter(flat.weight.flatten())
    return [mixed, sparse, stacked, flat, prune.identity(nn.Linear(8, 16), "weight").bfloat16()]


def test_they_are_the_layers_that_patch_looks_for_before_and_after_it(model, monkeypatch):
    monkeypatch.setattr("tiletune.runtime.arrays.torch_arrays.allows_tf32", lambda: True)
    model.extend([Own(8, 8), nn.Linear(8, 1, dtype=torch.float16), nn.Linear(4, 4)])
    model.extend(unusual_linears())
    workload = tiletune.shapes(model, tokens="1..100")
    patched = {layers.layer for layers in tiletune.patch(model)}
    assert {str(Layer.of(entry.problem)) for entry in workload.entries} == patched
    assert workload.tokens == TokenRange(1, 100)
    assert tiletune.shapes(model, tokens="1..100") == workload


def test_other_layers_with_matrices_are_named(model):
    model.extend([Own(8, 8), Own(8, 8), nn.Conv1d(4, 4, 3), nn.LazyLinear(8)])
    model.append(nn.Linear(8, 8).to(torch.float8_e4m3fn))
    model.append(nn.utils.parametrizations.weight_norm(nn.Linear(8, 8))).extend(unusual_linears())
    (note,) = tiletune.shapes(model, tokens=[1]).notes
    assert note.endswith(
        "5 Linear with computed, sparse or mixed weights, 2 Own, 1 Conv1d, 1 LazyLinear, "
        "1 Linear of float8_e4m3fn, 1 ParametrizedLinear."
    )


def test_a_convolution_is_named_even_if_a_parametrization_holds_its_weight(model):
    model.append(nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 4, 3)))
    assert tiletune.shapes(model, tokens=[1]).notes[0].endswith(": 1 ParametrizedConv1d.")
    assert list(tiletune.patch(model).left_alone.values()) == [[str(len(model) - 1)]]


def test_float32_is_tf32_unless_a_type_is_given(counted):
    stored, converted = (
        tiletune.shapes(nn.Linear(8, 4), tokens=[2], dtype=dtype)
        for dtype in (None, torch.bfloat16)
    )
    assert counted(stored) == {"2x4x8 tf32, bias": 1}
    assert "listed as tf32" in stored.notes[0]
    assert (counted(converted), converted.notes) == ({"2x4x8 bf16, bias": 1}, ())


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (nn.Linear(8, 8), {}, "depend on the tokens"),
        (nn.Linear(8, 8), {"tokens": [1], "tensor_parallel": 2}, "tensor_parallel is for a file"),
        (nn.Linear(8, 8), {"tokens": [1], "batch": 4}, "batch is for a file"),
        (nn.Linear(8, 8), {"tokens": [1], "unfused": True}, "unfused is for a file"),
        (nn.Conv1d(4, 4, 3), {"tokens": [1]}, "Conv1d holds no GEMM .* 1 Conv1d"),
        ({"hidden_size": 8}, {"tokens": [1]}, "dict: it is neither the path of a file nor"),
    ],
)
def test_bad_input_is_named(source, options, message):
    with pytest.raises(tiletune.InputError, match=message):
        tiletune.shapes(source, **options)
