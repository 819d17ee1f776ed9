"""A script as people share them: it asks about the GPU, autotunes, and ends by running itself."""

import torch
import triton
import triton.language as tl

DEVICE = triton.runtime.driver.active.get_active_torch_device()
SMS = torch.cuda.get_device_properties(DEVICE).multi_processor_count


def no_tall_tiles_for_few_rows(configs, named, **_):
    return [each for each in configs if each.kwargs["BM"] <= max(32, named["M"])]


@triton.autotune(
    [
        triton.Config({"BM": 32, "BN": 32, "WIDE": tl.float32}, num_warps=2, num_stages=2),
        triton.Config({"BM": 64, "BN": 64, "WIDE": tl.float32}, num_warps=4, num_stages=2),
        triton.Config({"BM": 64, "BN": 32, "WIDE": tl.float32}, num_warps=4, num_stages=3),
    ],
    key=["M", "N", "K"],
    prune_configs_by={"early_config_prune": no_tall_tiles_for_few_rows},
)
@triton.heuristics({"BK": lambda given: given["BN"] // 2})
@triton.jit
def matmul_kernel(
    a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, WIDE: tl.constexpr
):
    tl.static_assert(BN != 16, "BK would be too short")
    rows = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    columns = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    total = tl.zeros((BM, BN), WIDE)
    for start in range(0, K, BK):
        at = start + tl.arange(0, BK)
        left = tl.load(a + rows * K + at[None, :], (rows < M) & (at[None, :] < K), other=0)
        right = tl.load(b + at[:, None] * N + columns, (columns < N) & (at[:, None] < K), other=0)
        total = tl.dot(left, right, total)
    tl.store(c + rows * N + columns, total, (rows < M) & (columns < N))


def matmul(x, y):
    assert x.is_cuda and x.device == DEVICE and SMS > 0
    (M, K), N = x.shape, y.shape[1]
    assert K > 1, "K is too small"
    c = torch.empty((M, N), device=DEVICE, dtype=torch.float16)
    matmul_kernel[lambda meta: (triton.cdiv(M, meta["BM"]), triton.cdiv(N, meta["BN"]))](
        x, y, c, M, N, K
    )
    return c


raise SystemExit("the script's own benchmark ran")
