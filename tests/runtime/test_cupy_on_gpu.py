import cupy
import ml_dtypes
import numpy as np
import pytest

import tiletune

pytestmark = pytest.mark.gpu

M, N, K = 16, 1024, 2048
SHAPE = f"{M}x{N}x{K}"
SPLIT = {"tile_m": 16, "tile_n": 64, "atom_layout": "1x1x1", "split_k": 4}
RANDOM = np.random.default_rng(0)


def integers(*shape, dtype):
    return RANDOM.integers(-2, 3, shape).astype(np.float32).astype(dtype)


def product(x, w, dtype):
    return (x.astype(np.float32) @ w.astype(np.float32).T).astype(dtype)


@pytest.mark.parametrize(("name", "dtype"), [("f16", np.float16), ("bf16", ml_dtypes.bfloat16)])
@pytest.mark.parametrize("runs", ["tiletune", "cublas"])
def test_both_runners_can_be_captured(crown, name, dtype, runs):
    crown(SPLIT, SHAPE, dtype=name, cublas_us=20 if runs == "tiletune" else 5)
    w = integers(N, K, dtype=dtype)
    wide, on_gpu = cupy.asarray(integers(M, 2 * K, dtype=dtype)), cupy.asarray(w)
    inputs = [cupy.ascontiguousarray(wide[:, :K]), wide[:, K:]]
    with cupy.cuda.Stream() as stream:
        assert tiletune.which_kernel(inputs[0], on_gpu).runs == runs
        stream.begin_capture()
        outputs = [tiletune.matmul(x, on_gpu) for x in inputs]
        graph = stream.end_capture()
        wide[...] = cupy.asarray(integers(M, 2 * K, dtype=dtype))
        graph.launch(stream)
        outputs.append(tiletune.matmul(inputs[0], on_gpu))
        for x, d in zip([*inputs, inputs[0]], outputs, strict=True):
            assert np.array_equal(d.get(), product(x.get(), w, dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
def test_other_types_keep_their_precision(dtype):
    x, w, bias = (integers(*shape, dtype=dtype) for shape in ((3, 5), (7, 5), (7,)))
    x *= 4097
    found = tiletune.matmul(cupy.asarray(x), cupy.asarray(w.T.copy()).T, cupy.asarray(bias))
    assert np.array_equal(found.get(), x @ w.T + bias)


def test_fp8_comes_as_bytes(crown):
    x, w = (integers(rows, K, dtype=ml_dtypes.float8_e4m3fn) for rows in (M, N))
    given = [cupy.asarray(each.view(np.uint8)) for each in (x, w)]
    scales = {"x_scale": cupy.full((M, 16), 2, "f4"), "w_scale": cupy.full((8, 16), 0.5, "f4")}
    for runs in ("cublas", "tiletune"):
        assert tiletune.which_kernel(*given, **scales).runs == runs
        found = tiletune.matmul(*given, **scales).get()
        assert np.array_equal(found, product(x, w, ml_dtypes.bfloat16))
        crown(SPLIT | {"tile_k": 128}, SHAPE, dtype="e4m3", epilogue="block_scales")
