"""Times `moe` afresh beside vLLM's Triton kernel, DeepGEMM and `torch._grouped_mm`.

Each time is of a whole layer, from topk_ids to the summed output, in context, over several routings
that the search did not see. A peer's result is first checked against ours, and its time is that of
its best variant. `winner_checks` takes the file that this writes.
"""

import argparse
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import lru_cache, partial
from itertools import product
from math import sqrt
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch

import tiletune
from benchmarks import winners
from benchmarks.agreement import agreeing_with
from benchmarks.expert_models import MODELS, model_name, shape_of, variant_of
from benchmarks.expert_peers import DEEP_GEMM_LAYOUTS, peers_for
from benchmarks.scratch import printing_failure
from benchmarks.torch_timing import times_in_context_us
from tiletune.cuda.baselines.torch_experts import LayerTensors
from tiletune.cuda.discovery import find_gpus
from tiletune.kernels.engines.engine import ExpertLayer
from tiletune.model.gpu import Gpu
from tiletune.model.problems.kinds.dense import SCALE_BLOCK
from tiletune.model.problems.routing import draw_topk_ids, expert_loads

TOKENS = (1, 16, 128, 1024, 4096)
ROUTINGS = {"bf16": ("uniform", "skewed"), "e4m3": ("uniform",)}
# FlashInfer 0.7.6's time over that of vLLM's kernel, as once measured on an H100 with uniform
# routing. It is not run, so its column is an estimate.
FLASHINFER_OVER_VLLM = {
    "qwen": {1: 38 / 37, 16: 281 / 271, 128: 437 / 423, 1024: 491 / 512, 4096: 788 / 945},
    "mixtral": {1: 133 / 133, 16: 462 / 453, 128: 498 / 497, 1024: 947 / 902, 4096: 2519 / 3004},
}
# A cell in which one of these fails counts towards no mean against the best peer.
_NEEDED_PEERS = {"vLLM", "DeepGEMM"}
_MOST_ERROR = {"bf16": 0.02, "e4m3": 0.08}
_ROUNDS = 11


@lru_cache(maxsize=1)
def weights_of(layer: ExpertLayer) -> dict[str, torch.Tensor]:
    found, is_fp8 = {}, bool(layer.block_shape)
    sizes = {"w13": (2 * layer.width, layer.hidden), "w2": (layer.hidden, layer.width)}
    for name, (n, k) in sizes.items():
        dtype = torch.float8_e4m3fn if is_fp8 else torch.bfloat16
        found[name] = torch.empty(layer.experts, n, k, dtype=dtype, device="cuda")
        # One expert at a time, since many processes share the GPU while the peers compile.
        for expert in found[name]:
            expert.copy_(torch.randn(n, k, device="cuda") / (1 if is_fp8 else sqrt(k)))
        if is_fp8:
            blocks = layer.experts, n // SCALE_BLOCK, k // SCALE_BLOCK
            found[f"{name}_scale"] = (1 + torch.rand(blocks, device="cuda")) / sqrt(k)
    return found


def inputs_of(layer: ExpertLayer, tokens: int, routing: str) -> Iterator[LayerTensors]:
    """Few tokens read few experts, so they need more routings to outgrow L2."""
    rng, loads = np.random.default_rng(2**40 + tokens), expert_loads(routing, layer.experts)
    for _ in range(16 if tokens < 16 else 4 if tokens < 1024 else 2):
        ids = draw_topk_ids(loads, layer.top_k, tokens, rng)
        yield LayerTensors(
            x=torch.randn(tokens, layer.hidden, device="cuda", dtype=torch.bfloat16),
            topk_ids=torch.tensor(ids, dtype=torch.int32, device="cuda"),
            topk_weights=torch.rand(tokens, layer.top_k, device="cuda").softmax(-1),
            **weights_of(layer),
        )


def ours(given: LayerTensors) -> torch.Tensor:
    return tiletune.moe(**given._asdict())


def compile_peers(folder: Path, models: Sequence[str], tokens: Sequence[int]) -> None:
    """Call it before this process touches the GPU. It forks, so that PyTorch is imported once."""
    # DeepGEMM compiles slowest, and most of its kernels serve several counts of tokens.
    tasks = list(product(models, [tokens], [f"DeepGEMM {each}" for each in DEEP_GEMM_LAYOUTS]))
    tasks += product(models, [[count] for count in tokens], [("vLLM", "_grouped_mm")])
    with ProcessPoolExecutor(len(os.sched_getaffinity(0)), get_context("fork")) as processes:
        for done in [processes.submit(_run_once, folder, *task) for task in tasks]:
            with printing_failure("compiling a peer"):
                done.result()


def _run_once(folder: Path, model: str, counts: Sequence[int], names: str | tuple[str]) -> None:
    for tokens in counts:
        given = next(inputs_of(MODELS[model], tokens, "uniform"))
        for name, peer in peers_for(folder, MODELS[model], tokens).items():
            if name.startswith(names):
                with printing_failure(f"compiling {name} for {model}"):
                    peer(given)
        torch.cuda.empty_cache()


def cells(models: Sequence[str], counts: Sequence[int]) -> Iterator[winners.Row]:
    """A row's variant has no routing, since `moe` cannot tell one either."""
    for model in models:
        layer = MODELS[model]
        for routing, tokens in product(ROUTINGS[layer.dtype], counts):
            row = winners.new_row(
                f"{layer.dtype}, {routing}", shape_of(layer, tokens), variant_of(layer)
            )
            problem = f"{model}, {tokens} tokens, {routing}"
            yield row | {"problem": problem, "model": model, "routing": routing}


def measure(folder: Path, gpu: Gpu, row: winners.Row) -> None:
    layer, tokens = MODELS[row["model"]], winners.problem_of(row).m
    inputs = list(inputs_of(layer, tokens, row["routing"]))
    if (choice := tiletune.which_moe_kernel(**inputs[0]._asdict())).runs == "tiletune":
        row |= winners.dispatched(row, choice.config_id, gpu)
    else:
        print(f"PyTorch runs {row['problem']}, because {choice.reason}.")
    runs = {"tiletune": ours, **peers_for(folder, layer, tokens)}
    checked = {name: partial(run, inputs[0]) for name, run in runs.items()}
    agreeing = agreeing_with(checked, ours(inputs[0]), _MOST_ERROR[layer.dtype])
    rotations = {name: [partial(runs[name], each) for each in inputs] for name in agreeing}
    timed = times_in_context_us(rotations, _ROUNDS)
    own_us, peers_us = timed.pop("tiletune"), {}
    for name in sorted(timed, key=timed.__getitem__):
        peers_us.setdefault(name.split()[0], timed[name])
    if peers_us.keys() >= _NEEDED_PEERS:
        if ratio := FLASHINFER_OVER_VLLM.get(row["model"], {}).get(tokens):
            peers_us["FlashInfer (estimated)"] = peers_us["vLLM"] * ratio
        peers_us["the best peer"] = min(peers_us.values())
    row["times_us"] = {"tiletune": own_us, **peers_us}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=model_name, help=", ".join(MODELS))
    parser.add_argument("--tokens", type=int, nargs="+", default=TOKENS)
    parser.add_argument("--peers", type=Path, default=Path(".peers"))
    parser.add_argument("--db", type=Path, help="take the winners from what expert_tuning filled")
    parser.add_argument("--out", type=Path, default=Path("expert_layers.json"))
    options = parser.parse_args()
    if not (options.peers / "vllm_moe.py").is_file():
        parser.error(f"{options.peers} lacks the files that expert_peers.py names")
    models = options.models or list(MODELS)
    compile_peers(options.peers, models, options.tokens)
    tiletune.use_kernels(db=options.db)
    gpu, rows = find_gpus([0])[0], list(cells(models, options.tokens))
    winners.time_each(rows, partial(measure, options.peers, gpu), options.out, gpu)


if __name__ == "__main__":
    main()
