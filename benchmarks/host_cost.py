"""Times what a call costs the host, beside `torch.mm`. The GPU's own time is left out.

Usage: python -m benchmarks.host_cost [BUNDLE]

With no bundle, the kernel is the shipped winner.
"""

import random
import sys
import time
from statistics import median

import torch

import tiletune

M, N, K = 16, 6144, 4096
# Few enough that the driver's queue never fills, so that no call waits for the GPU.
CALLS, ROUNDS = 200, 41


def main(bundle: str | None = None) -> None:
    tiletune.use_kernels(bundle)
    pool = torch.randn(N + CALLS * ROUNDS * 5, K, device="cuda", dtype=torch.bfloat16)
    choice = tiletune.which_kernel(pool[:M], pool[:N])
    assert choice.runs == "tiletune", choice
    contestants = {
        "torch.mm": (torch.mm, True),
        "tiletune.matmul": (tiletune.matmul, False),
        "F.linear": (torch.nn.functional.linear, False),
        "tiletune.linear": (tiletune.linear, False),
        "the op": (torch.ops.tiletune.linear.default, False),
    }
    samples = {name: [] for name in contestants}
    # Every call gets tensors, and addresses of x and w, that no call has had.
    rows, shuffler = iter(range(len(pool) - N)), random.Random(0)
    with torch.inference_mode():
        for _ in range(ROUNDS):
            for name in shuffler.sample(list(contestants), len(contestants)):
                function, wants_transpose = contestants[name]
                starts = [next(rows) for _ in range(CALLS)]
                pairs = [(pool[row : row + M], pool[row : row + N]) for row in starts]
                pairs = [(x, w.T if wants_transpose else w) for x, w in pairs]
                torch.cuda.synchronize()
                started = time.perf_counter()
                for x, w in pairs:
                    function(x, w)
                samples[name].append((time.perf_counter() - started) / CALLS * 1e6)
    print(f"{choice.problem} on {torch.cuda.get_device_name()}, config {choice.config_id}")
    for name, times in samples.items():
        ratio = median(times) / median(samples["torch.mm"])
        print(f"{name:16} {median(times):6.2f} µs a call, {ratio:.2f} of torch.mm")


if __name__ == "__main__":
    main(*sys.argv[1:])
