"""Times a gate-up projection with SwiGLU in its epilogue, beside cuBLAS and a compiled SwiGLU.

The set is `gate`, an 8B Llama's layer in bf16, and on request `gate-f16` and `gate-fp8`. Both sides
are timed in context by PyTorch's graphs, and checked against float32.
"""

from collections.abc import Callable
from functools import partial
from math import sqrt

import torch
from torch._inductor import config
from torch.nn.functional import linear, silu

import tiletune
from benchmarks import winners
from benchmarks.torch_timing import times_in_context_us, weight_count
from tiletune.cuda.baselines.torch_tensors import torch_type
from tiletune.cuda.discovery import find_gpus
from tiletune.model.gpu import Gpu
from tiletune.model.problems.problem import Problem

ROUNDS = 61
# Gate and up are about normal, and the unfused side rounds both to 16 bits.
TOLERANCE = {"rtol": 2**-5, "atol": 2**-5}
PEER = "unfused"

# Starting a pool of compilers takes longer than these few kernels do.
config.compile_threads = 1

Scales = dict[str, torch.Tensor]


def swiglu(gate_up: torch.Tensor) -> torch.Tensor:
    gate, up = gate_up.chunk(2, dim=-1)
    return silu(gate) * up


compiled_swiglu = torch.compile(swiglu, dynamic=False, fullgraph=True)


def unfused(x: torch.Tensor, w: torch.Tensor, scales: Scales) -> torch.Tensor:
    if not scales:
        return compiled_swiglu(linear(x, w))
    by_row = scales["x_scale"], scales["w_scale"].view(1, -1)
    return compiled_swiglu(torch._scaled_mm(x, w.T, *by_row, out_dtype=torch.bfloat16))


def fused(x: torch.Tensor, w: torch.Tensor, scales: Scales) -> torch.Tensor:
    return tiletune.matmul(x, w, activation="swiglu", **scales)


SIDES: dict[str, Callable[..., torch.Tensor]] = {"tiletune": fused, PEER: unfused}


def operands(problem: Problem, device: str) -> tuple[torch.Tensor, list[torch.Tensor], Scales]:
    """The input, a rotation of weights, and FP8's scales. They give a product of variance 1."""
    (m, n, k), dtype = problem.extents, torch_type(problem.dtype)
    scales, spread = {}, 1 / sqrt(k)
    if problem.dtype == "e4m3":
        x_scale, w_scale = (0.5 + torch.rand(rows, 1, device=device) for rows in (m, n))
        scales, spread = {"x_scale": x_scale, "w_scale": spread * w_scale}, 1
    count = weight_count(problem.operands["b"].bytes)
    weights = [(spread * torch.randn(n, k, device=device)).to(dtype) for _ in range(count)]
    return torch.randn(m, k, device=device).to(dtype), weights, scales


def check(x: torch.Tensor, w: torch.Tensor, scales: Scales) -> dict[str, float]:
    """Each side's relative error against float32. It raises if any element is wrong."""
    scaled = x.float() * scales.get("x_scale", 1), w.float() * scales.get("w_scale", 1)
    exact, errors = swiglu(linear(*scaled)), {}
    for name, side in SIDES.items():
        found = side(x, w, scales).float()
        torch.testing.assert_close(found, exact, **TOLERANCE, msg=partial("{}: {}".format, name))
        errors[name] = float((found - exact).norm() / exact.norm())
    return errors


def measure(gpu: Gpu, row: winners.Row) -> None:
    x, weights, scales = operands(winners.problem_of(row), "cuda")
    choice = tiletune.which_kernel(x, weights[0], activation="swiglu", **scales)
    # A plain kernel of ours with the gate after it has another problem.
    if (choice.runs, choice.problem) != ("tiletune", row["problem"]):
        raise RuntimeError(f"matmul would not run a fused kernel: {choice.reason}")
    row |= winners.dispatched(row, choice.config_id, gpu)
    row["errors"] = check(x, weights[0], scales)
    print("Relative errors:", *(f"{name} {error:.1e}." for name, error in row["errors"].items()))
    rotations = {name: [partial(f, x, w, scales) for w in weights] for name, f in SIDES.items()}
    row["times_us"] = times_in_context_us(rotations, ROUNDS)


def main() -> None:
    options = winners.parser(__doc__, ("gate",), "fused_gate.json").parse_args()
    gpu = find_gpus([0])[0]
    torch.manual_seed(0)
    with winners.database(options) as db:
        tiletune.use_kernels(db=db)
        winners.time_each(winners.rows_of(options.sets), partial(measure, gpu), options.out, gpu)


if __name__ == "__main__":
    main()
