"""Times the steps of Transformers' own model, before and after `tiletune.patch`.

    python -m benchmarks.transformers_decode qwen3-8b
    python -m benchmarks.transformers_decode qwen3-30b-a3b --layers 8 --prefill 4096

With no --bundle, it first runs `tiletune tune` and `export bundle` for those counts of tokens. The
weights are random, and all sides share them. Each step is compiled whole, and replayed as one CUDA
graph. A decode step attends to a static cache of 256 keys. A mixture of experts is compared with
the fastest of Transformers' implementations that need no download. With fewer layers it compiles
sooner, but the vocabulary projection has more than its real share. Without a GPU, only the logits
are compared.
"""

import argparse
import copy
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import geometric_mean
from threading import Barrier, Lock
from typing import NamedTuple

import torch
import transformers

import tiletune
from benchmarks.agreement import relative_error
from benchmarks.scratch import printing_failure, run_command
from benchmarks.torch_timing import time_replays

KEYS = 256
_QWEN3 = {"vocab_size": 151936, "num_attention_heads": 32, "head_dim": 128, "dtype": "bfloat16"}
# The sizes in these models' own configs.
MODELS = {
    "qwen3-8b": {
        **{"model_type": "qwen3", "num_hidden_layers": 36, "num_key_value_heads": 8, **_QWEN3},
        **{"hidden_size": 4096, "intermediate_size": 12288},
    },
    "qwen3-30b-a3b": {
        **{"model_type": "qwen3_moe", "num_hidden_layers": 48, "num_key_value_heads": 4, **_QWEN3},
        **{"hidden_size": 2048, "moe_intermediate_size": 768, "norm_topk_prob": True},
        **{"num_experts": 128, "num_experts_per_tok": 8},
    },
}
# For each way to patch, its keywords and the options that tune for it.
MODES = {
    "apart": ({}, ["--unfused"]),
    "fuse": ({"fuse": True}, []),
    "fuse_gate": ({"fuse_gate": True}, ["--fuse-gate"]),
}
# batched_mm gathers an expert's weights for each token. Transformers' loop cannot be captured.
_MOST_TOKENS_OF_EXPERTS = {"grouped_mm": 2**31, "batched_mm": 64}

Step = Callable[[], torch.Tensor]


class Case(NamedTuple):
    tokens: int
    is_prefill: bool

    def __str__(self) -> str:
        return f"Prefill of {self.tokens:,}" if self.is_prefill else f"Batch {self.tokens}"


def config_of(model: str, layers: int | None) -> transformers.PretrainedConfig:
    if model in MODELS:
        config = transformers.AutoConfig.for_model(**MODELS[model])
    else:
        config = transformers.AutoConfig.from_pretrained(model, local_files_only=True)
    config.dtype = torch.bfloat16
    if layers:
        config.num_hidden_layers = layers
        if getattr(config, "layer_types", None):
            config.layer_types = config.layer_types[:layers]
    return config


def tuned_bundle(options: argparse.Namespace, cases: list[Case], folder: Path) -> Path:
    """The whole model is tuned, so that each layer gets its real share of the time."""
    config_of(options.model, None).save_pretrained(folder)
    # A prefill computes the logits of one token.
    counts = {1 if case.is_prefill else case.tokens for case in cases}
    tokens = ",".join(map(str, sorted(counts | {case.tokens for case in cases})))
    db, bundle = ("--db", folder / "tiletune.db"), options.keep_bundle or folder / "model.bundle"
    sizes = "--shapes", folder, "--tokens", tokens, *MODES[options.mode][1]
    tuning_s = run_command("tune", *sizes, "--time", options.time, *db)[1]
    export_s = run_command("export", "bundle", bundle, *db)[1]
    print(f"Tuned for {tokens} tokens and bundled in {tuning_s + export_s:.0f} s", flush=True)
    return bundle


def sides_of(options: argparse.Namespace, case: Case, device: str) -> dict[str, torch.nn.Module]:
    config = config_of(options.model, options.layers)
    with torch.device(device):
        plain = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()

    def twin() -> torch.nn.Module:
        return copy.deepcopy(plain, {id(weight): weight for weight in plain.parameters()})

    sides = {"Transformers": plain}
    if any(name.endswith("experts") for name, _ in plain.named_modules()):
        fitting = [name for name, most in _MOST_TOKENS_OF_EXPERTS.items() if case.tokens <= most]
        sides = {name: twin() for name in fitting}
        for name, model in sides.items():
            model.set_experts_implementation(name)
    sides["tiletune"] = twin()
    report = tiletune.patch(sides["tiletune"], **MODES[options.mode][0])
    lines = [
        f"  {len(names)} layers are left as they were: {reason}"
        for reason, names in (*report.left_alone.items(), *report.not_fused.items())
    ]
    for each in report:
        if not any(ours and first <= case.tokens <= last for first, last, ours in each.spans):
            lines.append(f"  {each.layer} has no kernel of ours at M = {case.tokens}")
    print(f"{case}:", *lines, sep="\n", flush=True)
    return sides


def steps_of(models: dict[str, torch.nn.Module], case: Case, device: str) -> dict[str, Step]:
    """In a decode step the models share one cache, which the first one fills."""
    first = next(iter(models.values()))
    compiled = {
        name: torch.compile(model, fullgraph=True, dynamic=False) for name, model in models.items()
    }
    shape = (1, case.tokens) if case.is_prefill else (case.tokens, KEYS)
    tokens = torch.randint(first.config.vocab_size, shape, device=device)
    if case.is_prefill:

        def step(model: torch.nn.Module) -> torch.Tensor:
            return model(tokens, use_cache=False, logits_to_keep=1).logits

    else:
        cache = transformers.StaticCache(config=first.config, max_cache_len=KEYS)
        first(tokens[:, :-1], past_key_values=cache, use_cache=True, logits_to_keep=1)
        last = tokens[:, -1:].contiguous()
        lengths = [layer.cumulative_length for layer in cache.layers]
        filled = [length.clone() for length in lengths]

        def step(model: torch.nn.Module) -> torch.Tensor:
            # The cache counts its tokens on the GPU, so a replay must take the last one back.
            torch._foreach_copy_(lengths, filled)
            return model(last, past_key_values=cache, use_cache=True).logits

    return {name: partial(step, model) for name, model in compiled.items()}


def compiled_replays(options: argparse.Namespace, case: Case) -> dict[str, Callable[[], None]]:
    """Compiles, compares the logits and captures. A side that fails is left out."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    if options.bundle:
        tiletune.use_kernels(options.bundle)
    replays, logits = {}, []
    for name, step in steps_of(sides_of(options, case, device), case, device).items():
        with printing_failure(f"{case} with {name}"):
            started = time.perf_counter()
            logits.append(step())
            seconds, error = time.perf_counter() - started, relative_error(logits[-1], logits[0])
            print(f"{case}, {name}: compiled in {seconds:.0f} s, logits differ by {error:.1e}")
            if device == "cuda":
                replays[name] = Replay(step)
    return replays


class Replay:
    def __init__(self, step: Step) -> None:
        # The step holds the weights and the cache, which the graph only points to.
        self._step, self._graph = step, torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph):
            step()

    def __call__(self) -> None:
        self._graph.replay()


def speedup(options: argparse.Namespace, case: Case, ready: Barrier, turn: Lock) -> float | None:
    """The cases compile side by side, each in a process of its own, and are then timed in turn."""
    try:
        with torch.no_grad():
            replays = compiled_replays(options, case)
        if replays:
            torch.cuda.synchronize()
    finally:
        ready.wait()
    if "tiletune" not in replays or len(replays) < 2:
        return None
    with turn:
        times_us = time_replays(replays)
    listed = ", ".join(f"{name} {time_us:,.0f} µs" for name, time_us in times_us.items())
    ours_us = times_us.pop("tiletune")
    ratio = min(times_us.values()) / ours_us
    print(f"{case} on {torch.cuda.get_device_name()}: {ratio:.3f}x. {listed}", flush=True)
    return ratio


def speedups(options: argparse.Namespace, cases: list[Case]) -> list[float]:
    context, ratios = get_context("spawn"), []
    with context.Manager() as shared, ProcessPoolExecutor(len(cases), context) as pool:
        ready, turn = shared.Barrier(len(cases)), shared.Lock()
        for case, done in [(c, pool.submit(speedup, options, c, ready, turn)) for c in cases]:
            with printing_failure(str(case)):
                ratios += filter(None, [done.result()])
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model", help=f"a model's folder or config.json, or {', '.join(MODELS)}")
    parser.add_argument("--layers", type=int, help="by default, all")
    parser.add_argument("--batches", type=int, nargs="*", default=[1, 16, 64])
    parser.add_argument("--prefill", type=int, nargs="*", default=[], help="counts of tokens")
    parser.add_argument("--mode", choices=MODES, default="fuse_gate")
    parser.add_argument("--time", default="60s", help="for the search")
    parser.add_argument("--bundle", type=Path, help="take the kernels from it, and do not tune")
    parser.add_argument("--keep-bundle", type=Path, help="where to write the one that is tuned")
    options = parser.parse_args()
    cases = [Case(tokens, False) for tokens in options.batches]
    cases += [Case(tokens, True) for tokens in options.prefill]
    with tempfile.TemporaryDirectory() as folder:
        if not options.bundle and torch.cuda.is_available():
            options.bundle = tuned_bundle(options, cases, Path(folder))
        ratios = speedups(options, cases)
    if ratios:
        print(
            f"{config_of(options.model, options.layers).num_hidden_layers} layers, with PyTorch "
            f"{torch.__version__} and Transformers {transformers.__version__}: "
            f"{geometric_mean(ratios):.3f}x as a geometric mean of {len(ratios)} of {len(cases)}"
        )


if __name__ == "__main__":
    main()
