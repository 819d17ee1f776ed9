"""Times a whole decoder's decode step and prefill, before and after `tiletune.patch`.

Usage: python -m benchmarks.patched_model CONFIG.json BUNDLE

Both models share their weights, and each block is compiled with fullgraph=True and dynamic=True.
First, a stack of two layers is compiled whole, and compared with the unpatched one.
"""

import copy
import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

import tiletune
from benchmarks.decoder_stack import LAYERS, Decoder
from benchmarks.torch_timing import time_replays

CONTEXT = 256
DECODES, PREFILLS = (1, 16, 128), (300, 1000, 2048, 4096)
WHOLE = {"fullgraph": True, "dynamic": True}


def pair(config: dict, layers: int) -> tuple[Decoder, Decoder]:
    with torch.device("cuda"):
        plain = Decoder(config, layers).requires_grad_(False)
    patched = copy.deepcopy(plain, {id(weight): weight for weight in plain.parameters()})
    assert all(each.spans for each in tiletune.patch(patched)), "the bundle lacks a layer"
    return plain, patched


def error(found: torch.Tensor, exact: torch.Tensor) -> str:
    return f"{(found.float() - exact).norm() / exact.norm():.2e}"


def compare(config: dict) -> None:
    plain, patched = pair(config, layers=2)
    precise, compiled = copy.deepcopy(plain).float(), torch.compile(patched, **WHOLE)
    print("Relative error against float32: unpatched, patched, patched and compiled")
    for shape in ((2, 8), (3, 43), (3, 100), (2, 1024)):
        inputs = plain.inputs(*shape)
        exact = precise(*inputs)
        print(f"  {shape!s:10}", *(error(m(*inputs), exact) for m in (plain, patched, compiled)))


def captured(step: Callable[[], torch.Tensor]) -> tuple[Callable[[], None], torch.Tensor]:
    step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        logits = step()
    graph.replay()
    return graph.replay, logits


def time_steps(config: dict) -> None:
    models = pair(config, config.get("num_hidden_layers", LAYERS))
    for model in models:
        for block in model.blocks:
            block.compile(**WHOLE)
    cases = [("decode", (tokens, 1, CONTEXT)) for tokens in DECODES]
    cases += [("prefill", (1, tokens)) for tokens in PREFILLS]
    print(f"{len(models[0].blocks)} layers on {torch.cuda.get_device_name()}, in CUDA graphs")
    for name, shape in cases:
        inputs = models[0].inputs(*shape)
        steps, logits = zip(*(captured(partial(m, *inputs)) for m in models), strict=True)
        times_us = time_replays(dict(enumerate(steps)))
        before, after = (time_us / 1000 for time_us in times_us.values())
        print(
            f"  {name:8}{shape[0] * shape[1]:5} tokens: {before:8.3f} ms, then {after:8.3f} ms, "
            f"{before / after:.3f}x. The logits differ by {error(logits[1], logits[0].float())}"
        )


def main(config_path: str, bundle: str) -> None:
    config = json.loads(Path(config_path).read_text())
    tiletune.use_kernels(bundle)
    torch.manual_seed(0)
    torch.set_default_dtype(torch.bfloat16)
    with torch.no_grad():
        compare(config)
        time_steps(config)


if __name__ == "__main__":
    main(*sys.argv[1:])
