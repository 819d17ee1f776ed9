"""Times each 4-bit winner afresh, in context, beside Humming and `torch._weight_int4pack_mm`.

All three take the same GPTQ checkpoint, and are checked against its dequantised weights first.
--humming names the folder that holds Humming's package.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

import tiletune
from benchmarks import humming_peer, torch_timing, winners
from benchmarks.agreement import agreeing_with
from benchmarks.scratch import printing_failure
from tiletune.cuda.discovery import find_gpus
from tiletune.cuda.launching.driver_calls import Addresses, Function, Launcher
from tiletune.model.gpu import Gpu

_GROUP_SIZE = 128
_CONFIG = {"quant_method": "gptq", "bits": 4, "group_size": _GROUP_SIZE, "sym": True}
_SYMMETRIC_ZEROS = 0x77777777
# PyTorch's kernel reads its weights again for every 16 tokens.
_MOST_INT4PACK_TOKENS = 128
_INNER_K_TILES = 8
_MOST_ERROR = 0.01

Multiply = Callable[[torch.Tensor], torch.Tensor]


class Weights(NamedTuple):
    """One layer: its reference, and each library's rotation of copies."""

    dequantized: torch.Tensor
    packed: list[torch.Tensor]
    peers: dict[str, list[Multiply]]


def checkpoint(n: int, k: int) -> dict[str, torch.Tensor]:
    groups, words = k // _GROUP_SIZE, {"dtype": torch.int32, "device": "cuda"}
    return {
        "qweight": torch.randint(-(2**31), 2**31, (k // 8, n), **words),
        "qzeros": torch.full((groups, n // 8), _SYMMETRIC_ZEROS, **words),
        "scales": (0.002 + 0.004 * torch.rand(groups, n, device="cuda")).bfloat16(),
    }


def int4pack(tensors: dict[str, torch.Tensor], copies: int) -> list[Multiply]:
    pairs = tensors["qweight"].T.contiguous().view(torch.uint8)
    packed = torch._convert_weight_to_int4pack(pairs << 4 | pairs >> 4, _INNER_K_TILES)
    scales = torch.stack([tensors["scales"], torch.zeros_like(tensors["scales"])], -1)

    def multiply(weights: torch.Tensor, scales: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        return torch._weight_int4pack_mm(x, weights, _GROUP_SIZE, scales)

    return [partial(multiply, packed.clone(), scales.clone()) for _ in range(copies)]


def weights_of(n: int, k: int, tokens: list[int]) -> Weights:
    tensors = checkpoint(n, k)
    packed = tiletune.pack(tensors, _CONFIG)
    copies = torch_timing.weight_count(packed.data.numel())
    peers = {"int4pack": int4pack(tensors, copies)}
    with printing_failure("preparing Humming"):
        peers["Humming"] = humming_peer.gptq_layers(tensors, _CONFIG, tokens, copies)
    return Weights(packed.dequantize(), [packed.data.clone() for _ in range(copies)], peers)


def prepare(rows: Iterable[winners.Row]) -> dict[tuple[int, int], Weights]:
    tokens: dict[tuple[int, int], list[int]] = {}
    for problem in map(winners.problem_of, rows):
        tokens.setdefault((problem.n, problem.k), []).append(problem.m)
    # Humming takes seconds to compile a kernel.
    with ThreadPoolExecutor() as threads:
        made = threads.map(lambda layer: weights_of(*layer, tokens[layer]), tokens)
        return dict(zip(tokens, made, strict=True))


def ours(row: winners.Row, gpu: Gpu, rotation: list[torch.Tensor]) -> list[Multiply]:
    problem, runnable = winners.problem_of(row), winners.runnable_of(row, gpu.arch)
    # Only other threads may have used the GPU so far, and loading needs a current context.
    torch.cuda.synchronize()
    function = Function(runnable.cubin, runnable.launch, gpu.model.sm_count)

    def multiply(data: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        out = x.new_empty(problem.m, problem.n)
        workspace = data.new_empty(runnable.launch.workspace_bytes(problem))
        at = Addresses(
            x.data_ptr(), data.data_ptr(), out.data_ptr(), workspace=workspace.data_ptr()
        )
        Launcher(function, problem, at, {}).launch(torch.cuda.current_stream().cuda_stream)
        return out

    return [partial(multiply, data) for data in rotation]


def measure(layers: dict[tuple[int, int], Weights], gpu: Gpu, row: winners.Row) -> None:
    problem = winners.problem_of(row)
    weights = layers[problem.n, problem.k]
    rotations = {"tiletune": ours(row, gpu, weights.packed), **weights.peers}
    if problem.m > _MOST_INT4PACK_TOKENS:
        del rotations["int4pack"]
    x = torch.randn(problem.m, problem.k, device="cuda").bfloat16()
    bound = {name: [partial(call, x) for call in calls] for name, calls in rotations.items()}
    last = {name: calls[-1] for name, calls in bound.items()}
    agreeing = agreeing_with(last, x @ weights.dequantized.T, _MOST_ERROR)
    row["times_us"] = torch_timing.times_in_context_us({name: bound[name] for name in agreeing})


def main() -> None:
    parser = winners.parser(__doc__, ("int4-decode", "int4-prefill"), "four_bit.json")
    winners.add_reuse(parser)
    parser.add_argument("--humming", type=Path, default=Path(".peers"))
    options = parser.parse_args()
    if not all(name.startswith("int4-") for name in options.sets):
        parser.error("it takes only the sets whose names start with int4-")
    humming_peer.load(options.humming)
    gpu = find_gpus([0])[0]
    rows = winners.find(options, gpu)
    winners.time_each(rows, partial(measure, prepare(rows), gpu), options.out, gpu)


if __name__ == "__main__":
    main()
