"""Times `moe` afresh beside vLLM's Triton kernel, DeepGEMM and `torch._grouped_mm`.

Each time is of a whole layer, from topk_ids to the summed output, in context, over several routings
that the search did not see. Every peer's result is first checked against ours.
"""

import argparse
import json
import os
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import cache, partial
from itertools import product
from math import sqrt
from multiprocessing import get_context
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import torch

import tiletune
from benchmarks.expert_peers import peers_for
from benchmarks.scratch import printing_failure
from benchmarks.torch_timing import times_in_context_us
from tiletune.cuda.torch_experts import LayerTensors
from tiletune.kernels.engines.engine import ExpertLayer
from tiletune.model.routing import draw_topk_ids, expert_loads

MODELS = {
    "qwen": ExpertLayer(128, 8, 768, 2048, "bf16"),
    # One of two GPUs, and one of eight.
    "mixtral": ExpertLayer(8, 2, 7168, 4096, "bf16"),
    "qwen-fp8": ExpertLayer(128, 8, 768, 2048, "e4m3"),
    "deepseek-fp8": ExpertLayer(256, 8, 256, 7168, "e4m3"),
}
TOKENS = (1, 16, 128, 1024, 4096)
# FlashInfer 0.7.6's time over that of vLLM's kernel, as once measured on an H100 with uniform
# routing. Its kernels cannot be loaded here, so its column is an estimate.
FLASHINFER_OVER_VLLM = {
    "qwen": (38 / 37, 281 / 271, 437 / 423, 491 / 512, 788 / 945),
    "mixtral": (133 / 133, 462 / 453, 498 / 497, 947 / 902, 2519 / 3004),
}
_MOST_ERROR = {"bf16": 0.02, "e4m3": 0.08}


def tune(model: str, db: Path) -> None:
    layer, started = MODELS[model], time.monotonic()
    tiletune.tune(
        f"1..8192x{layer.width}x{layer.hidden}",
        **{"kind": "experts", "experts": layer.experts, "top_k": layer.top_k, "dtype": layer.dtype},
        epilogue="block_scales" if layer.block_shape else None,
        db=db,
    )
    print(f"{model}: tuned for 1 to 8,192 tokens in {time.monotonic() - started:.0f} s", flush=True)


@cache
def weights_of(layer: ExpertLayer) -> dict[str, torch.Tensor]:
    found = {}
    for name, (n, k) in {
        "w13": (2 * layer.width, layer.hidden),
        "w2": (layer.hidden, layer.width),
    }.items():
        values = torch.randn(layer.experts, n, k, device="cuda", dtype=torch.bfloat16)
        if layer.block_shape:
            scales = 1 + torch.rand(layer.experts, n // 128, k // 128, device="cuda")
            found |= {name: values.to(torch.float8_e4m3fn), f"{name}_scale": scales / sqrt(k)}
        else:
            found[name] = values.div_(sqrt(k))
    return found


def inputs_of(layer: ExpertLayer, tokens: int, routing: str) -> list[LayerTensors]:
    rng, loads = np.random.default_rng(2**40 + tokens), expert_loads(routing, layer.experts)
    return [
        LayerTensors(
            x=torch.randn(tokens, layer.hidden, device="cuda", dtype=torch.bfloat16),
            topk_ids=torch.from_numpy(draw_topk_ids(loads, layer.top_k, tokens, rng)).int().cuda(),
            topk_weights=torch.rand(tokens, layer.top_k, device="cuda").softmax(-1),
            **weights_of(layer),
        )
        for _ in range(16 if tokens < 16 else 4 if tokens < 1024 else 2)
    ]


def ours(given: LayerTensors) -> torch.Tensor:
    return tiletune.moe(**given._asdict())


def warm(peers: Path, model: str, tokens: int, names: tuple[str, ...]) -> None:
    """Runs some peers once, so that their kernels are in the compilers' caches."""
    given = inputs_of(MODELS[model], tokens, "uniform")[0]
    for name, peer in peers_for(peers, MODELS[model], tokens).items():
        # The timing reports any failure.
        with suppress(Exception):
            if name[0] in names:
                peer(given)


def time_cell(peers: Path, model: str, tokens: int, routing: str, rounds: int) -> dict[str, float]:
    layer = MODELS[model]
    inputs, runners = inputs_of(layer, tokens, routing), {("tiletune", ""): ours}
    choice = tiletune.which_moe_kernel(**inputs[0]._asdict())
    assert choice.runs == "tiletune", choice.reason
    wanted = ours(inputs[0]).float()
    for name, peer in peers_for(peers, layer, tokens).items():
        with printing_failure(f"{name} at {model}, {tokens} tokens"):
            error = float((peer(inputs[0]).float() - wanted).norm() / wanted.norm())
            assert error < _MOST_ERROR[layer.dtype], f"it differs from ours by {error:.1%}"
            runners[name] = peer
    rotations = {name: [partial(run, each) for each in inputs] for name, run in runners.items()}
    best: dict[str, float] = {}
    for (name, _), time_us in times_in_context_us(rotations, rounds).items():
        best[name] = min(time_us, best.get(name, time_us))
    if model in FLASHINFER_OVER_VLLM and tokens in TOKENS and "vLLM" in best:
        ratio = FLASHINFER_OVER_VLLM[model][TOKENS.index(tokens)]
        best["FlashInfer (estimated)"] = best["vLLM"] * ratio
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    parser.add_argument("--tokens", type=int, nargs="+", default=TOKENS)
    parser.add_argument("--routings", nargs="+", default=["uniform", "skewed"])
    parser.add_argument("--peers", type=Path, default=Path(".peers"))
    parser.add_argument("--db", type=Path, help="the default is the shipped results")
    parser.add_argument("--bundle", type=Path)
    parser.add_argument("--tune", action="store_true", help="first tune each model into --db")
    parser.add_argument("--warm", action="store_true", help="only compile the peers' kernels")
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--out", type=Path, help="a JSON file for the times")
    options = parser.parse_args()
    if options.warm:
        # Forked before this process touches the GPU, so that PyTorch is imported only once.
        with ProcessPoolExecutor(len(os.sched_getaffinity(0)), get_context("fork")) as processes:
            for names in (("DeepGEMM",), ("vLLM", "_grouped_mm")):
                for model, tokens in product(options.models, options.tokens):
                    processes.submit(warm, options.peers, model, tokens, names)
        return
    for model in options.models if options.tune else ():
        tune(model, options.db)
    tiletune.use_kernels(options.bundle, db=options.db)

    rows, leads = [], defaultdict(list)
    for routing, model, tokens in product(options.routings, options.models, options.tokens):
        with printing_failure(f"{model}, {tokens} tokens"):
            times_us = time_cell(options.peers, model, tokens, routing, options.rounds)
            others = (time_us for name, time_us in times_us.items() if name != "tiletune")
            lead = min(others) / times_us["tiletune"]
            leads[MODELS[model].dtype, routing].append(lead)
            rows.append({"model": model, "tokens": tokens, "routing": routing, **times_us})
            listed = ", ".join(f"{name} {time_us:.1f}" for name, time_us in times_us.items())
            print(f"{model} {routing} {tokens}: {lead:.3f} of the best peer. {listed}", flush=True)
    for (dtype, routing), each in leads.items():
        mean = geometric_mean(each)
        print(f"{dtype}, {routing}: {mean:.3f} over {len(each)} cells, at least {min(each):.3f}")
    if options.out:
        options.out.write_text(json.dumps({"gpu": torch.cuda.get_device_name(), "rows": rows}))


if __name__ == "__main__":
    main()
