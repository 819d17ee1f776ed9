"""FP8 on a card where cuBLASLt refuses it, as it does row and block scales on all but sm90."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

import tiletune
from tests.support.stand_in import STAND_IN
from tiletune.cuda.baselines.cublas_library import CublasError
from tiletune.runtime import device
from tiletune.runtime.products import plans

torch = pytest.importorskip("torch")

M, N, K = 6, 208, 336
SCALES = {
    "tensor": ((), ()),
    "row": ((2, 3, 1), (N,)),
    "channel": ((1,), (1, N)),
    "block": ((2, 3, 3), (2, 3)),
}


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def place(request, monkeypatch):
    if request.param == "cpu":
        from tests.support import stand_in_driver

        stand_in_driver.install(monkeypatch)
        monkeypatch.setattr(device, "CublasLt", object)
    monkeypatch.setattr(plans, "LtMatmul", lambda *_: SimpleNamespace(candidates=lambda *_: []))
    torch.manual_seed(0)
    return request.param


def operands(kind, place):
    """Small integers and scales that are powers of two, so that every way gives the same bits."""
    x, w = (torch.randint(-2, 3, shape, device=place) for shape in ((2, 3, K), (N, K)))
    bias = torch.randint(-2, 3, (N,), device=place).bfloat16()
    x_scale, w_scale = (2.0 ** torch.randint(-1, 2, each, device=place) for each in SCALES[kind])
    of_x, of_w = x_scale.reshape(-1, 1), w_scale.reshape(-1, 1)
    if kind == "block":
        blocks = torch.arange(K, device=place) // 128
        of_x, of_w = x_scale.view(M, 3)[:, blocks], w_scale[blocks[:N]][:, blocks]
    exact = (x.view(M, K) * of_x).double() @ (w * of_w).double().T + bias
    given = x.to(torch.float8_e4m3fn), w.to(torch.float8_e4m3fn), bias
    return given, {"x_scale": x_scale, "w_scale": w_scale}, exact.bfloat16().view(2, 3, N)


def refuse(error, calls):
    def call(*_):
        calls.append(error)
        raise error

    return call


@pytest.mark.parametrize("kind", SCALES)
def test_pytorch_takes_over(place, kind):
    given, scales, exact = operands(kind, place)
    out = torch.empty_like(exact)
    assert torch.equal(tiletune.matmul(*given, **scales), exact)
    assert tiletune.matmul(*given, **scales, out=out) is out
    assert torch.equal(out, exact)


def test_row_scales_go_to_scaled_mm(place, monkeypatch):
    if place == "cpu" and torch.__version__ < "2.13":
        pytest.skip("an older PyTorch may take no row scales on a CPU")
    results, scaled_mm = [], torch._scaled_mm

    def watched(*arguments):
        results.append(scaled_mm(*arguments))
        return results[0]

    monkeypatch.setattr(torch, "_scaled_mm", watched)
    given, scales, _ = operands("row", place)
    assert tiletune.matmul(*given, **scales).data_ptr() == results[0].data_ptr()


def test_a_library_that_refuses_is_asked_once(place, monkeypatch):
    calls = []
    monkeypatch.setattr(plans, "LtMatmul", refuse(CublasError("no such attribute"), calls))
    monkeypatch.setattr(torch, "_scaled_mm", refuse(RuntimeError("needs sm89"), calls))
    given, scales, exact = operands("row", place)
    for _ in range(2):
        assert torch.equal(tiletune.matmul(*given, **scales), exact)
    assert len(calls) == 2


def test_an_unsupported_card_is_given_as_the_reason(monkeypatch):
    from tests.support import stand_in_driver

    stand_in_driver.install(monkeypatch)
    monkeypatch.setattr(device, "find_gpus", lambda _: [replace(STAND_IN, arch="sm75")])
    x = torch.ones(8, 8, dtype=torch.float16)
    assert tiletune.which_kernel(x, x).reason == "Stand-in GPU is sm75, which is unsupported"
    assert torch.equal(tiletune.matmul(x, x), 8 * x)
