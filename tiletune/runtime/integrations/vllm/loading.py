"""Runs when vLLM has loaded a model: before it compiles, captures graphs or sizes its KV cache."""

import os
import time
from collections.abc import Callable
from functools import partial, wraps
from hashlib import sha256
from pathlib import Path
from typing import Any
from weakref import WeakSet

import torch
from vllm import envs
from vllm.distributed import get_pp_group, get_tensor_model_parallel_rank
from vllm.model_executor.model_loader import BaseModelLoader

from tiletune.model.errors import TiletuneError
from tiletune.runtime.decisions import use_kernels
from tiletune.runtime.integrations.vllm.comparison import WonTokens, compare
from tiletune.runtime.integrations.vllm.product import LeftToVllmError, failure
from tiletune.runtime.integrations.vllm.settings import BUNDLE, SIZES, logger
from tiletune.runtime.integrations.vllm.sizes import write_sizes
from tiletune.runtime.integrations.vllm.survey import GroupKey, Survey, survey

# vLLM hashes all of its variables into the key of its compile cache. Without this one, it would
# load a graph that was traced with other layers taken, or none.
_TAKEN = "TILETUNE_TAKEN_LAYERS"
_taken = sha256()
_loaded: WeakSet[Any] = WeakSet()


def watch_loaders() -> None:
    """vLLM has no hook for a model that has been loaded, so each loader's method is wrapped."""
    if _TAKEN in envs.environment_variables:
        return
    envs.environment_variables[_TAKEN] = _taken.hexdigest
    # vLLM copies its variables to its Ray workers.
    for name in BUNDLE, SIZES:
        envs.environment_variables[name] = partial(os.environ.get, name)
    for loader in BaseModelLoader, *BaseModelLoader.__subclasses__():
        if "load_model" in vars(loader):
            loader.load_model = _followed_by_us(loader.load_model)


def _followed_by_us(load_model: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(load_model)
    def wrapper(self: Any, vllm_config: Any, *args: Any, **keywords: Any) -> Any:
        model = load_model(self, vllm_config, *args, **keywords)
        # One loader may call another.
        if model not in _loaded:
            _loaded.add(model)
            _after_loading(model, vllm_config)
        return model

    return wrapper


def _after_loading(model: Any, config: Any) -> None:
    """Nothing that goes wrong here may keep the server from starting."""
    for name, step in (SIZES, _write_sizes), (BUNDLE, _take_layers):
        if not (path := os.environ.get(name)):
            continue
        try:
            step(Path(path), model, config)
        except (TiletuneError, LeftToVllmError) as reason:
            logger.warning("tiletune ignores %s, because %s.", name, reason)
        except Exception:
            logger.exception("tiletune ignores %s, because of this error.", name)


def _write_sizes(path: Path, model: Any, config: Any) -> None:
    if get_tensor_model_parallel_rank() > 0:
        return
    if stage := get_pp_group().rank_in_group:
        path = path.with_stem(f"{path.stem}.{stage}")
    count = write_sizes(path, survey(model, config))
    logger.info(
        "tiletune wrote %d sizes. To tune them: tiletune tune --shapes %s --tokens 1..%d",
        *(count, path, config.scheduler_config.max_num_batched_tokens),
    )


def _take_layers(bundle: Path, model: Any, config: Any) -> None:
    started = time.monotonic()
    _check_engine(config)
    use_kernels(bundle)
    found, verdicts = survey(model, config), {}
    captured = config.compilation_config.cudagraph_capture_sizes or ()
    for key, products in found.groups.items():
        try:
            with torch.inference_mode():
                verdict = compare(list(products.values()), key.most_tokens, captured)
        except LeftToVllmError as reason:
            found.left[str(reason)] += products
        except Exception as error:
            found.left[failure("the comparison", error)] += products
        else:
            verdicts[key], name = verdict, " / ".join(map(str, key))
            for product in products.values():
                product.take(name, verdict.layer, verdict.tokens)
            _taken.update(repr((name, *products)).encode())
        # vLLM counts what is reserved from here on as the model's.
        torch.cuda.empty_cache()
    # The ranks of tensor parallelism have the same sizes, so one speaks for all.
    log = logger.info if verdicts else logger.warning
    log = logger.debug if get_tensor_model_parallel_rank() > 0 else log
    log("%s", _summary(model, found, verdicts, time.monotonic() - started))


def _check_engine(config: Any) -> None:
    offload = config.offload_config
    if envs.VLLM_BATCH_INVARIANT:
        raise LeftToVllmError("VLLM_BATCH_INVARIANT is set, and its kernels change with the batch")
    if offload.uva.cpu_offload_gb or offload.prefetch.offload_group_size:
        raise LeftToVllmError("weights are offloaded, and its kernels were tuned for GPU memory")
    if config.model_config.enable_cumem_allocator:
        raise LeftToVllmError("a model loads into sleep mode's pool, where it cannot time kernels")


def _summary(model: Any, found: Survey, verdicts: dict[GroupKey, WonTokens], seconds: float) -> str:
    taken = sum(len(found.groups[key]) for key in verdicts)
    total = taken + sum(map(len, found.left.values()))
    parts = [
        f"{len(found.groups[key])} of {verdict.layer}, faster than {key.kernel_name} at "
        f"{verdict.wins} of {verdict.timed} timed token counts"
        for key, verdict in verdicts.items()
    ]
    left = [f"{len(names)} such as {names[0]}, because {why}" for why, names in found.left.items()]
    return (
        f"tiletune took {taken} of the {total} layers of {type(model).__name__} in {seconds:.1f} s"
        f"{': ' if parts else ''}{'; '.join(parts)}."
        f"{' Left to vLLM: ' + '; '.join(left) + '.' if left else ''}"
    )
