"""Times gpt-oss-20b's MXFP4 expert layer through `moe`, beside Humming and its memory floor.

Each time is of the whole layer, in context, over routings that the search did not see. Both sides
are first checked against the dequantised layer. The floor is the time to read, at 3.0 TB/s, the
codes and scales of the experts that those routings pick, so its ratio is the share that is reached.
"""

from functools import partial
from pathlib import Path
from statistics import mean

import torch

import tiletune
from benchmarks import humming_peer, torch_timing, winners
from benchmarks.agreement import agreeing_with
from benchmarks.scratch import printing_failure
from tiletune.cuda.discovery import find_gpus
from tiletune.model.gpu import Gpu
from tiletune.model.problems.problem import Problem

SET = "gpt-oss"
_CONFIG = {"quant_method": "mxfp4"}
_GROUP_SIZE = 32
# Scales from 2^-9 to 2^-6 keep most of the gate's values within its clamp.
_EXPONENTS = 127 - 9, 127 - 5
_FLOOR_BYTES_PER_US = 3.0e6
_ROUTINGS = 16
_MOST_ERROR = 0.02

Routed = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


class Layer:
    """Random weights in the checkpoint's layout, and each side's call on them."""

    def __init__(self, problems: list[Problem]) -> None:
        (_, width, hidden), operation = problems[0].extents, problems[0].operation
        gate_up = _stored(operation.experts, 2 * width, hidden)
        down = _stored(operation.experts, hidden, width)
        self.expert_bytes = sum(
            each[name][0].nbytes for each in (gate_up, down) for name in ("blocks", "scales")
        )
        packed = tiletune.pack(gate_up, _CONFIG, interleaved=True), tiletune.pack(down, _CONFIG)
        bias = torch.cat([gate_up["bias"][:, ::2], gate_up["bias"][:, 1::2]], 1)
        terms = {"activation": operation.activation, "w13_bias": bias, "w2_bias": down["bias"]}
        self.choice = lambda x, *routing: tiletune.which_moe_kernel(x, *packed, *routing, **terms)
        self.calls = {"tiletune": lambda x, *routing: tiletune.moe(x, *packed, *routing, **terms)}
        self._weights = [
            (each.dequantize(), own) for each, own in zip(packed, (bias, down["bias"]), strict=True)
        ]
        with printing_failure("preparing Humming"):
            pairs = [problem.m * operation.top_k for problem in problems]
            self.calls["Humming"] = humming_peer.GptOssExperts(gate_up, down, pairs)

    def reference(self, x: torch.Tensor, ids: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        (w13, w13_bias), (w2, w2_bias) = self._weights
        out = torch.zeros_like(x, dtype=torch.float32)
        for expert in ids.unique().tolist():
            gate, up = (x.float() @ w13[expert].float().T + w13_bias[expert]).chunk(2, -1)
            gate, up = gate.clamp(max=7), up.clamp(-7, 7)
            rows = (gate * torch.sigmoid(1.702 * gate) * (up + 1)) @ w2[expert].float().T
            out += (weights * (ids == expert)).sum(1, keepdim=True) * (rows + w2_bias[expert])
        return out


def _stored(experts: int, n: int, k: int) -> dict[str, torch.Tensor]:
    groups, as_bytes = (experts, n, k // _GROUP_SIZE), {"dtype": torch.uint8, "device": "cuda"}
    return {
        "blocks": torch.randint(256, (*groups, _GROUP_SIZE // 2), **as_bytes),
        "scales": torch.randint(*_EXPONENTS, groups, **as_bytes),
        "bias": torch.randn(experts, n, device="cuda").bfloat16() / 4,
    }


def _routed(problem: Problem) -> Routed:
    operation = problem.operation
    scores, ids = torch.randn(problem.m, operation.experts, device="cuda").topk(operation.top_k)
    return torch.randn(problem.m, problem.k, device="cuda").bfloat16(), ids.int(), scores.softmax(1)


def measure(layer: Layer, gpu: Gpu, row: winners.Row) -> None:
    inputs = [_routed(winners.problem_of(row)) for _ in range(_ROUTINGS)]
    if (choice := layer.choice(*inputs[0])).runs != "tiletune":
        raise LookupError(choice.reason)
    row |= winners.dispatched(row, choice.config_id, gpu)
    calls = {name: partial(call, *inputs[0]) for name, call in layer.calls.items()}
    agreeing = agreeing_with(calls, layer.reference(*inputs[0]), _MOST_ERROR)
    rotations = {name: [partial(layer.calls[name], *each) for each in inputs] for name in agreeing}
    read_bytes = layer.expert_bytes * mean(len(ids.unique()) for _, ids, _ in inputs)
    floor = {"the memory floor": read_bytes / _FLOOR_BYTES_PER_US}
    row["times_us"] = torch_timing.times_in_context_us(rotations) | floor


def main() -> None:
    parser = winners.parser(__doc__, (SET,), "four_bit_experts.json")
    parser.add_argument("--humming", type=Path, default=Path(".peers"))
    options = parser.parse_args()
    if list(options.sets) != [SET]:
        parser.error(f"the only set is {SET}")
    humming_peer.load(options.humming)
    gpu, rows = find_gpus([0])[0], winners.rows_of(options.sets)
    with winners.database(options) as db:
        tiletune.use_kernels(db=db)
        torch.manual_seed(0)
        layer = Layer(list(map(winners.problem_of, rows)))
        winners.time_each(rows, partial(measure, layer, gpu), options.out, gpu)


if __name__ == "__main__":
    main()
