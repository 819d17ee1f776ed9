"""Tunes vLLM's or SGLang's expert kernel, and writes the file that the engine loads."""

import json
import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

from tiletune.db.engine.database import Location
from tiletune.kernels.engines.engine import Engine, ExpertLayer, Settings, entries_in
from tiletune.kernels.engines.family import EngineFamily
from tiletune.model.errors import InputError, at_least_one
from tiletune.model.files import replacing
from tiletune.model.problems.kinds.experts import Experts
from tiletune.model.problems.problem import parse_shape
from tiletune.search.job.progress.report import JobReport, Progress
from tiletune.search.tune import tune
from tiletune.workloads.reading import shapes

# The batch sizes that both engines' own files have.
TOKENS = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024, 1536, 2048, 3072, 4096)
TIME_S = 150.0
# From this many tokens most experts are read whole, and many configs come near the best.
_LEAST_DEMANDING = 16


def moe_configs(
    model: str | PathLike[str],
    folder: str | PathLike[str] = "moe_configs",
    *,
    engine: str = "vllm",
    tensor_parallel: int | None = None,
    tokens: Sequence[int] = TOKENS,
    time_s: float = TIME_S,
    devices: Sequence[int] | None = None,
    cpus: int | None = None,
    ray: str | None = None,
    allow_busy: bool = False,
    db: Location = None,
    on_progress: Callable[[Progress], None] | None = None,
) -> JobReport:
    """Tunes an installed engine's Triton MoE kernel for a model, and writes the engine's JSON file.

    Args:
        model: A Hugging Face model's folder or config.json, in bf16, f16 or block-scaled FP8.
        folder: Where to write. Name it in VLLM_TUNED_CONFIG_FOLDER or SGLANG_MOE_CONFIG_DIR.
        engine: "vllm" or "sglang".
        tensor_parallel: The GPUs that each expert is split over.
        tokens: The batch sizes to tune.
        time_s: How long the whole job may search.
        devices: The GPUs to use. The default is all of the first usable model.
        cpus: How many workers to start. The default is one for each core.
        ray: The address of a Ray cluster to run on. Its nodes need Triton, but not the engine.
        allow_busy: Whether to time on a GPU that another program is using.
        db: A SQLite path or a PostgreSQL URL. The default is TILETUNE_DB, or else tiletune.db.
        on_progress: Called with a `Progress` several times a second.

    Returns:
        The job's report. Its notes name the file, which is written once every size has a winner.

    Example:
        >>> tiletune.moe_configs("Mixtral-8x7B/config.json", tensor_parallel=2)
    """
    installed, layer = Engine.installed(engine), _expert_layer(model, tensor_parallel)
    if isinstance(tokens, str):
        raise InputError(f"an engine's file holds single batch sizes, so list them, not {tokens!r}")
    # The first search shares its time with the workers' start, so it is of an undemanding size.
    counts = sorted(
        {at_least_one("tokens", m) for m in tokens}, key=lambda m: (m < _LEAST_DEMANDING, m)
    )
    if Path(folder).exists() and not Path(folder).is_dir():
        raise InputError(f"{folder} is a file, and a folder is needed")
    family = EngineFamily(installed, layer)
    report = tune(
        *((m, layer.width, layer.hidden) for m in counts),
        kernel=family,
        time_s=time_s,
        devices=devices,
        cpus=cpus,
        ray=ray,
        allow_busy=allow_busy,
        db=db,
        on_progress=on_progress,
    )
    notes = []
    for gpu in dict.fromkeys(each.gpu for each in report.results if each.gpu):
        winners = {
            parse_shape(each.shape)[0]: dict(each.best.config)
            for each in report.results
            if each.gpu == gpu and each.best
        }
        if report.state != "done" or len(winners) < len(counts):
            notes.append(f"No file was written for {gpu}, since not every size was tuned.")
            continue
        path = Path(folder, installed.file_for(layer, gpu, family.triton_version))
        # An engine takes the nearest entry, so a size that was not tuned keeps its present config.
        present = {m: family.present_config(m, gpu) for m in TOKENS}
        _write(path, present | _read(path) | winners)
        setting = f"{installed.folder_variable}={shlex.quote(str(Path(folder).absolute()))}"
        notes.append(f"Wrote {path}. Start {installed.name} with {setting}")
    return replace(report, notes=[*report.notes, *notes])


def _expert_layer(model: str | PathLike[str], tensor_parallel: int | None) -> ExpertLayer:
    workload = shapes(model, tokens=[1], tensor_parallel=tensor_parallel)
    found = [(each, each.problem.operation) for each in workload.entries]
    layers = [(entry, experts) for entry, experts in found if isinstance(experts, Experts)]
    if not layers:
        raise InputError(" ".join([f"{model} lists no expert layer.", *workload.notes]))
    entry, experts = max(layers, key=lambda each: each[0].count)
    is_16_bit = experts.dtype in ("bf16", "f16") and experts.weights == "none"
    if not (is_16_bit or experts.has("block_scales")) or experts.matrices != 3:
        raise InputError(
            f"its experts are {experts}: only gated ones in bf16, f16 or block-scaled FP8 are tuned"
        )
    return ExpertLayer(experts.experts, experts.top_k, entry.n, entry.k, experts.dtype)


def _read(path: Path) -> dict[int, Settings]:
    """A file that is missing, or that no engine could load, has nothing to keep."""
    try:
        return entries_in(path)
    except (OSError, ValueError, AttributeError):
        return {}


def _write(path: Path, table: dict[int, Settings]) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {error.filename}: {error.strerror}") from error
    with replacing(path) as file:
        json.dump(dict(sorted(table.items())), file, indent=4)
        file.write("\n")
