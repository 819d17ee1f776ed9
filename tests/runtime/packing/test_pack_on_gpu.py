"""Packed weights through `matmul` on a GPU: by a kernel, and by the fallback."""

import json

import pytest

import tiletune
from tests.support.store import made_up_job
from tiletune.cuda.discovery import find_gpus
from tiletune.kernels import FAMILIES
from tiletune.runtime.packing.weights import layer_of

torch = pytest.importorskip("torch")
four_bit = pytest.importorskip("tests.support.four_bit")
pytestmark = pytest.mark.gpu

CONFIG = FAMILIES["sm90_mixed"].config(tile_m=64, tile_n=24, atom_layout="1x1x2", cluster="1x1x2")
FORMATS = "awq, 64", "gptq, activation order", "compressed-tensors", "gpt-oss"


def packed(name, **keywords):
    tensors, config = four_bit.CHECKPOINTS[name]()
    return tiletune.pack({key: each.cuda() for key, each in tensors.items()}, config, **keywords)


def crown(db, w, m, **variant):
    """Stores a MADE-UP final that CONFIG wins."""
    problem = layer_of(w).at(m)
    with made_up_job(db, problem.shape, find_gpus([0])[0], **problem.variant | variant) as job:
        job.measured(CONFIG, 10)
        job.final((20,) * 21, {CONFIG: 10})
    tiletune.use_kernels(db=db)


@pytest.mark.parametrize("name", [*FORMATS, "compressed-tensors, per channel"])
def test_an_identity_gives_the_weights_of_the_formats_own_dequantiser(db, name):
    w, expected = packed(name), json.loads(four_bit.DIGESTS.read_text())[name]
    identity = torch.eye(w.shape[1], dtype=w.dequantize().dtype, device="cuda")
    assert tiletune.which_kernel(identity, w).runs == "cublas"
    assert four_bit.digest(tiletune.matmul(identity, w).T) == expected
    if w.shape[1] % 8 == 0:
        crown(db, w, w.shape[1])
        assert tiletune.which_kernel(identity, w).config_id == CONFIG.id
        assert four_bit.digest(tiletune.matmul(identity, w).T) == expected


@pytest.mark.parametrize("is_tuned", [False, True])
def test_a_gated_call_from_a_bundle_is_compiled_and_captured(db, tmp_path, is_tuned):
    w = packed("gptq, activation order", dtype="bf16")
    crown(db, w, 5 if is_tuned else 500, epilogue="bias")
    tiletune.use_kernels(tiletune.export_bundle(tmp_path / "bundle", db=db).path)
    x, bias = (torch.randn(shape, device="cuda").bfloat16() for shape in ((5, 2880), (96,)))
    assert (tiletune.which_kernel(x, w, bias).runs == "tiletune") == is_tuned
    call = torch.compile(
        lambda x: tiletune.linear(x, w, bias, activation="swiglu"), backend="eager", fullgraph=True
    )
    call(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = call(x)
    x.normal_()
    graph.replay()
    gates, ups = (x.float() @ w.dequantize().float().T + bias).chunk(2, -1)
    expected = torch.nn.functional.silu(gates) * ups
    torch.testing.assert_close(out.float(), expected, rtol=2**-5, atol=2**-4)


@pytest.mark.parametrize("name", ["gptq, activation order", "gpt-oss"])
def test_cupy_packs_and_multiplies_alike(db, name):
    cupy = pytest.importorskip("cupy")
    tensors, config = four_bit.CHECKPOINTS[name]()
    arrays = {key: cupy.asarray(each.numpy()) for key, each in tensors.items()}
    w, weights = tiletune.pack(arrays, config, dtype="f16"), packed(name, dtype="f16").dequantize()
    assert (w.dequantize().get() == weights.cpu().numpy()).all()
    identity = cupy.eye(w.shape[1], dtype=cupy.float16)
    by_fallback = tiletune.matmul(identity, w)
    crown(db, w, w.shape[1])
    for product in (by_fallback, tiletune.matmul(identity, w)):
        assert (product.T.get() == weights.cpu().numpy()).all()
