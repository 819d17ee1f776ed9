"""Tunes vLLM's MoE kernel from a cold cache, and times the file beside the configs it replaces.

    python -m benchmarks.engine_configs qwen|mixtral FOLDER

vLLM's files must be importable by name, and SGLang's too if its configs are to count. The timing
goes through vLLM's own launcher, over several routings that the search did not see.
"""

import ast
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean

from tiletune.cuda.compiling.binary_cache import BinaryCache
from tiletune.db.records import Scope
from tiletune.evaluator.backends import compile_kernel
from tiletune.kernels.engines import engine
from tiletune.kernels.engines.engine import Engine, ExpertLayer
from tiletune.kernels.engines.family import EngineFamily
from tiletune.kernels.user.python.tracer import triton_settings

_SHARED = {"num_attention_heads": 32, "num_hidden_layers": 1, "torch_dtype": "bfloat16"}
# The parts of config.json that matter, the GPUs that the model is split over, and one GPU's layer.
MODELS = {
    "qwen": (
        {
            **{"model_type": "qwen3_moe", "hidden_size": 2048, "moe_intermediate_size": 768},
            **{"num_experts": 128, "num_experts_per_tok": 8, "intermediate_size": 6144},
            **{"num_key_value_heads": 4, "head_dim": 128, "vocab_size": 151936},
        },
        1,
        ExpertLayer(128, 8, 768, 2048, "bf16"),
    ),
    "mixtral": (
        {
            **{"model_type": "mixtral", "hidden_size": 4096, "intermediate_size": 14336},
            **{"num_local_experts": 8, "num_experts_per_tok": 2},
            **{"num_key_value_heads": 8, "vocab_size": 32000},
        },
        2,
        ExpertLayer(8, 2, 7168, 4096, "bf16"),
    ),
}
_LAUNCHER = "invoke_fused_moe_triton_kernel"


def tune(model: str, folder: Path, scratch: Path) -> dict[int, dict]:
    settings, gpus, layer = MODELS[model]
    (scratch / "config.json").write_text(json.dumps(_SHARED | settings))
    command = [sys.executable, "-m", "tiletune", "moe-configs", scratch / "config.json", "--json"]
    flags = [f"--tensor-parallel={gpus}", f"--out={folder}", f"--db={scratch / 'results.db'}"]
    started = time.monotonic()
    report = json.loads(subprocess.check_output([*command, *flags]))
    print(f"{model}: tuned in {time.monotonic() - started:.1f} s, {report['counts']}")
    print("tried:", *(each["tried"] for each in report["results"]))
    path = folder / Engine.installed("vllm").file_for(layer, report["gpu"], "")
    return {int(m): config for m, config in json.loads(path.read_text()).items()}


def rivals(family: EngineFamily, layer: ExpertLayer, m: int) -> tuple[dict, list[dict]]:
    """vLLM's default, and what either engine ships for this layer on any NVIDIA card."""
    engines = [Engine.installed(name) for name in ("vllm", "sglang") if find_spec(name)]
    tables = [table for each in engines for _, table in each.shipped(layer)]
    shipped = [table[min(table, key=lambda size: abs(size - m))] for table in tables]
    default = engines[0].default_config(layer, m)
    return family.knobs_of(default), list(map(family.knobs_of, shipped))


def vllms_launcher(family: EngineFamily, cache: Path):
    """vLLM's function, with its platform switches off, around the kernel that was tuned."""
    import torch
    import triton

    from tiletune.kernels.user.python.program import load

    path = engine._module_with(Engine.installed("vllm").package, _LAUNCHER)
    [function] = (
        n for n in ast.parse(path.read_bytes()).body if getattr(n, "name", "") == _LAUNCHER
    )
    used = {node.id for node in ast.walk(function) if isinstance(node, ast.Name)}
    module = load(family.program, cache).module
    names = dict.fromkeys(used - {"bool", "min", "all", "ValueError"}, engine._Off())
    names |= {"torch": torch, "triton": triton, engine.KERNEL: module.fused_moe_kernel}
    names["resolve_moe_use_td"] = lambda: False
    exec(f"from __future__ import annotations\n{ast.unparse(function)}", names)
    return names[_LAUNCHER], module.ExpertGemms(module.fused_moe_kernel).sort


def time_layer(invoke, sort, layer: ExpertLayer, m: int, configs: list[dict]) -> list[float]:
    import torch
    import triton.language as tl

    from benchmarks.torch_timing import times_us

    experts, top_k, width, hidden, _ = layer
    new = partial(torch.randn, dtype=torch.bfloat16, device="cuda")
    x, w13, gate_up = new(m, hidden), new(experts, 2 * width, hidden), new(m, top_k, 2 * width)
    activated, w2, down = new(m * top_k, width), new(experts, hidden, width), new(m, top_k, hidden)
    weights = torch.rand(m, top_k, device="cuda")
    routings = [torch.rand(m, experts).topk(top_k)[1].cuda() for _ in range(16 if m < 16 else 4)]
    names = "sorted_token_ids_ptr", "expert_ids_ptr", "num_tokens_post_padded_ptr"

    def launch_all(config: dict, sorted_routings: list[dict]) -> None:
        for routing in sorted_routings:
            given = [routing[name] for name in names]
            options = config, tl.bfloat16, *[False] * 5
            invoke(x, w13, gate_up, None, None, weights, *given, False, top_k, *options)
            invoke(activated, w2, down, None, None, weights, *given, True, 1, *options)

    calls = {
        str(each): partial(
            launch_all, each, [sort(ids, w2, each["BLOCK_SIZE_M"])["routing"] for ids in routings]
        )
        for each in configs
    }
    timed = times_us(calls, len(routings))
    return [timed[str(each)] for each in configs]


def main(model: str, folder: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TILETUNE_CACHE"] = scratch
        ours, layer = tune(model, Path(folder), Path(scratch)), MODELS[model][2]
        family, cache = EngineFamily(Engine.installed("vllm"), layer), BinaryCache(Path(scratch))
        entries = {}
        with ProcessPoolExecutor() as workers:
            for m, config in ours.items():
                default, shipped = rivals(family, layer, m)
                problem = family.problem((m, layer.width, layer.hidden))
                scope = Scope("sm90", problem.operation, problem)
                kernels = (
                    family.kernel_at(family.config(**each), scope) for each in (default, *shipped)
                )
                builds = [workers.submit(compile_kernel, each, "sm90", cache) for each in kernels]
                entries[m] = config, default, list(zip(shipped, builds[1:], strict=True))
        os.environ.update(triton_settings(cache.folder))
        invoke, sort = vllms_launcher(family, cache.folder)
        over_default, over_shipped = [], []
        for m, (config, default, shipped) in entries.items():
            fitting = [each for each, built in shipped if hasattr(built.result(), "build")]
            own_us, default_us, *others = time_layer(
                invoke, sort, layer, m, [config, default, *fitting]
            )
            over_default.append(default_us / own_us)
            over_shipped.append(min(others) / own_us)
            print(
                m,
                *config.values(),
                f"{own_us:.1f} µs {over_default[-1]:.3f} {over_shipped[-1]:.3f}",
            )
    for name, ratios in ("vLLM's default", over_default), ("the best shipped", over_shipped):
        print(
            f"{geometric_mean(ratios):.3f} of {name}, from {min(ratios):.3f} to {max(ratios):.3f}"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
