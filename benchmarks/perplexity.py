"""Gives a pretrained model's perplexity in float32, and in 16 bits before and after `patch`.

    python -m benchmarks.perplexity pythia-14m/

The text is that of Python's own `help` topics. This is a check of accuracy, so nothing is tuned:
each layer runs the config that a search would try first, whether or not cuBLAS is faster. It
needs no Ray, and takes seconds. Without a GPU, the patched layers run PyTorch's own product.
"""

import argparse
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from math import exp
from pathlib import Path
from pydoc_data.topics import topics

import torch
import transformers

import tiletune
from tiletune.cuda.compiling.binary_cache import BinaryCache
from tiletune.cuda.discovery import find_gpus
from tiletune.evaluator.compiler import compile_source
from tiletune.evaluator.screening import rejection_of
from tiletune.kernels import families_for
from tiletune.kernels.space import Space
from tiletune.model.gpu import Gpu
from tiletune.model.problems.layer import KernelRange, Layer
from tiletune.model.problems.problem import Problem
from tiletune.runtime.bundle import BuiltKernel, Bundle, Table, write_bundle

MOST_CHANGE = 0.005
_WINDOW = 512
_DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16}


def windows_of(folder: Path, count: int) -> torch.Tensor:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, local_files_only=True)
    tokens = [token for name in sorted(topics) for token in tokenizer.encode(topics[name])]
    return torch.tensor(tokens[: min(count, len(tokens) // _WINDOW) * _WINDOW]).view(-1, 1, _WINDOW)


@torch.no_grad()
def perplexity(model: torch.nn.Module, windows: torch.Tensor) -> float:
    losses = [model(each, labels=each, use_cache=False).loss for each in windows.to(model.device)]
    return exp(torch.stack(losses).mean())


def first_guess(problem: Problem, arch: str) -> Table | None:
    """None if no built-in kernel can do the problem."""
    for family in (each for each in families_for(problem.operation) if arch in each.archs):
        for knobs in family.seed_configs(problem, Space.of(family, {}, problem).values):
            config = family.config(**knobs)
            if not rejection_of(family, config, arch, problem.operation, problem.extents):
                kernel = family.kernel(config, arch, problem.operation)
                cubin, _ = compile_source(kernel.source, arch, BinaryCache.from_environment())
                built = BuiltKernel(family.name, config.knobs, cubin, kernel.launch)
                return Table([KernelRange(problem.m, problem.m, config.id)], {config.id: built})
    return None


def use_first_guesses(model: torch.nn.Module, gpu: Gpu) -> None:
    problems = [each.problem for each in tiletune.shapes(model, tokens=[_WINDOW]).entries]
    with ThreadPoolExecutor() as threads:
        found = threads.map(lambda problem: first_guess(problem, gpu.arch), problems)
        tables = {Layer.of(p): table for p, table in zip(problems, found, strict=True) if table}
    with tempfile.NamedTemporaryFile() as file:
        write_bundle(Bundle(gpu.name, gpu.model.sm_count, tables), file)
        file.flush()
        tiletune.use_kernels(file.name)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model", type=Path, help="a folder with the weights and the tokenizer")
    parser.add_argument("--dtype", choices=_DTYPES, default="f16")
    parser.add_argument("--windows", type=int, default=128, help=f"of {_WINDOW} tokens each")
    options = parser.parse_args()
    gpu = find_gpus([0])[0] if torch.cuda.is_available() else None
    windows = windows_of(options.model, options.windows)

    def loaded(dtype: torch.dtype) -> torch.nn.Module:
        read = transformers.AutoModelForCausalLM.from_pretrained
        return read(options.model, dtype=dtype, local_files_only=True).to("cuda" if gpu else "cpu")

    precise, model = perplexity(loaded(torch.float32), windows), loaded(_DTYPES[options.dtype])
    before = perplexity(model, windows)
    # Fusing decides the sizes. The second call loads their kernels.
    tiletune.patch(model, fuse_gate=True)
    if gpu:
        use_first_guesses(model, gpu)
    report = tiletune.patch(model, fuse_gate=True)
    after = perplexity(model, windows)
    ours = sum(len(each.names) for each in report if any(span.config_id for span in each.spans))
    print(
        f"{options.model.name} on {gpu.name if gpu else 'the CPU'}, over {windows.numel():,} "
        f"tokens. {ours} of {sum(len(each.names) for each in report)} layers ran our kernels.\n"
        f"Perplexity: {precise:.3f} in float32. In {options.dtype}, {before:.3f} before patch and "
        f"{after:.3f} after: {after / before - 1:+.3%}"
    )
    return bool(ours or not gpu) and abs(after / before - 1) <= MOST_CHANGE


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
