"""Times a decode step of Transformers' own model, before and after `tiletune.patch`.

Usage:
    tiletune tune --shapes Qwen3-8B/ --tokens 1,16,64 --fuse-gate --time 150s
    python -m benchmarks.transformers_decode Qwen3-8B/ [--bundle FILE] [--layers 8]

The weights are random, and both models share them. Each step is compiled whole, attends to a static
cache of 256 keys, and is replayed as one CUDA graph. With fewer layers it compiles sooner, but the
vocabulary projection has more than its real share. Without a GPU, only the logits are compared.
"""

import argparse
import copy
import time
from collections.abc import Callable
from statistics import geometric_mean

import torch
import transformers

import tiletune
from benchmarks.torch_timing import time_replays

KEYS = 256
MODES = {"apart": {}, "fuse": {"fuse": True}, "fuse_gate": {"fuse_gate": True}}
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

Step = Callable[[], torch.Tensor]


def pair(source: str, layers: int | None, mode: str) -> tuple[torch.nn.Module, torch.nn.Module]:
    config = transformers.AutoConfig.from_pretrained(source, local_files_only=True)
    if layers:
        config.num_hidden_layers = layers
        if getattr(config, "layer_types", None):
            config.layer_types = config.layer_types[:layers]
    with torch.device(DEVICE):
        plain = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    patched = copy.deepcopy(plain, {id(weight): weight for weight in plain.parameters()})
    report = tiletune.patch(patched, **MODES[mode])
    for each in report:
        ours = [f"{span.first}..{span.last}" for span in each.spans if span.config_id]
        print(f"{each.layer:32} our kernels at M = {', '.join(ours) or 'none'}")
    for reason, names in (*report.left_alone.items(), *report.not_fused.items()):
        print(f"{len(names)} layers: {reason}")
    return plain, patched


def decode_steps(models: tuple[torch.nn.Module, ...], batch: int) -> list[Step]:
    """Each model's step for the last token. They share one cache, which the first one fills."""
    config = models[0].config
    tokens = torch.randint(config.vocab_size, (batch, KEYS), device=DEVICE)
    cache = transformers.StaticCache(config=config, max_cache_len=KEYS)
    models[0](tokens[:, :-1], past_key_values=cache, use_cache=True, logits_to_keep=1)
    last = tokens[:, -1:].contiguous()
    lengths = [layer.cumulative_length for layer in cache.layers]
    filled = [length.clone() for length in lengths]

    def step_of(model: torch.nn.Module) -> Step:
        compiled = torch.compile(model, fullgraph=True, dynamic=False)

        def step() -> torch.Tensor:
            # The cache counts its tokens on the GPU, so a replay must take the last one back.
            torch._foreach_copy_(lengths, filled)
            return compiled(last, past_key_values=cache, use_cache=True).logits

        return step

    return list(map(step_of, models))


def captured(step: Step) -> Callable[[], None]:
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    return graph.replay


def speedup(models: tuple[torch.nn.Module, ...], batch: int) -> float | None:
    torch.compiler.reset()
    steps, started = decode_steps(models, batch), time.perf_counter()
    before, after = (step().float() for step in steps)
    print(
        f"Batch {batch}: compiled in {time.perf_counter() - started:.0f} s. "
        f"The logits differ by {(after - before).norm() / before.norm():.1e}",
        flush=True,
    )
    if DEVICE == "cpu":
        return None
    before_us, after_us = time_replays(dict(enumerate(map(captured, steps)))).values()
    print(f"  {before_us:.0f} µs, then {after_us:.0f} µs: {before_us / after_us:.3f}x", flush=True)
    return before_us / after_us


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model", help="a model's folder or config.json")
    parser.add_argument("--bundle", help="by default, the kernels come from the database")
    parser.add_argument("--layers", type=int, help="by default, all")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 16, 64])
    parser.add_argument("--mode", choices=MODES, default="fuse_gate")
    options = parser.parse_args()
    tiletune.use_kernels(options.bundle)
    torch.manual_seed(0)
    models = pair(options.model, options.layers, options.mode)
    with torch.no_grad():
        ratios = [speedup(models, batch) for batch in options.batches]
    if all(ratios):
        print(
            f"{models[0].config.num_hidden_layers} layers on {torch.cuda.get_device_name()}, with "
            f"PyTorch {torch.__version__} and Transformers {transformers.__version__}: "
            f"{geometric_mean(ratios):.3f}x as a geometric mean"
        )


if __name__ == "__main__":
    main()
