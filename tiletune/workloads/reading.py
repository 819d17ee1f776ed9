"""Detects a file's format from its content, and calls that format's reader."""

import gzip
import io
import os
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from tiletune.model.errors import InputError, at_least_one
from tiletune.model.problems.layer import TokenRange
from tiletune.workloads.lists.any_tokens import at_tokens, is_layer_list
from tiletune.workloads.lists.csv_list import read_csv_list
from tiletune.workloads.lists.json_list import is_json, load_documents, read_json_list
from tiletune.workloads.logs import (
    cublas,
    cublaslt,
    cutlass,
    hipblaslt_bench,
    inductor,
    profiler_trace,
    tunableop,
)
from tiletune.workloads.models.checkpoint import config_in, hub_advice, with_quantization
from tiletune.workloads.models.model_config import ModelOptions, read_model
from tiletune.workloads.models.settings import is_model_config
from tiletune.workloads.tally import Tally
from tiletune.workloads.workload import Coverage, Entry, Workload

if TYPE_CHECKING:
    from torch.nn import Module

# A list is read whole. A log may be of any length, but must be recognisable within this.
MAX_LIST_CHARACTERS = 16_000_000
MAX_LIST_LINES = 500_000
MAX_LINE_CHARACTERS = 2**16
MAX_TOKEN_COUNTS = 1000

_GZIP_MAGIC = b"\x1f\x8b"
_LogReader = Callable[[Iterable[tuple[int, str]], Tally], None]


def shapes(
    source: "str | os.PathLike[str] | Module",
    *,
    tokens: Sequence[int] | str | None = None,
    tensor_parallel: int | None = None,
    expert_parallel: int | None = None,
    unfused: bool = False,
    fuse_gate: bool = False,
    **variant: Any,
) -> Workload:
    """Reads the GEMMs of a workload, to inspect them or to pass to `tune`.

    Args:
        source: A `torch.nn.Module`, or the path of a Hugging Face model's folder or config.json, a
            CSV or JSON list, a library's log, or a profiler's report or trace.
        tokens: For a model, the token counts (M) at which to list its projections, or a range such
            as "1..8192" for `tune` to cover.
        tensor_parallel: For a config.json, the number of GPUs that each layer is split over.
        expert_parallel: For a config.json, the number of GPUs that a layer's experts are dealt to.
        unfused: For a config.json, list the layers as Transformers has them. By default q, k and v,
            gate and up, and the like are fused, as in vLLM and SGLang.
        fuse_gate: List each gate-up projection with the model's activation as its epilogue, as
            `matmul` runs it with `activation`. A module is listed as `patch` would leave it with
            `fuse_gate`, and is not changed.
        **variant: The rest of the problem, such as `dtype`, as for `tune`. They fill
            in what the file leaves out, and `dtype` also overrides a model's type. `routing` is
            that of every expert layer.

    Raises:
        InputError: The source cannot be read, or holds no GEMM that can be tuned.
    """
    tally = Tally(variant)
    token_range = TokenRange.parse(tokens) if isinstance(tokens, str) else None
    counts = token_range.searched if token_range else _counts(tokens)
    for keyword, gpus in ("tensor_parallel", tensor_parallel), ("expert_parallel", expert_parallel):
        if gpus is not None:
            at_least_one(keyword, gpus)
    options = ModelOptions(
        counts, bool(token_range), tensor_parallel, expert_parallel, unfused, fuse_gate
    )
    is_file = isinstance(source, str | os.PathLike)
    name = source if is_file else type(source).__name__
    coverage = None
    try:
        if is_file:
            path = config_in(Path(source)) if Path(source).is_dir() else Path(source)
            with _opened(path) as file:
                coverage = _read(file, path, options, tally)
        else:
            _read_module(source, options, tally)
    except (gzip.BadGzipFile, zlib.error, EOFError):
        raise InputError(f"{name}: the gzip file is damaged or cut short") from None
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}{hub_advice(name)}") from None
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    workload = tally.workload()
    if not workload.entries:
        sentences = [f"{name} holds no GEMM that can be tuned.", *workload.notes]
        if call := tally.first_untunable:
            shape = f"{call.m}x{call.n}x{call.k}"
            sentences.append(f"The first call of such a type is {shape} in {call.dtype!s:.60}.")
        raise InputError(" ".join(sentences))
    entries = _as_searched(workload.entries, token_range) if token_range else workload.entries
    return replace(workload, entries=entries, tokens=token_range, coverage=coverage)


def _as_searched(entries: Sequence[Entry], tokens: TokenRange) -> tuple[Entry, ...]:
    """Every layer was read at a dense one's counts of tokens, and its kind may search others."""
    layers = [entry for entry in entries if entry.m == tokens.searched[0]]
    listed = (
        replace(entry, m=m)
        for entry in layers
        for m in entry.problem.operation.token_counts.searched_in(*tokens)
    )
    return tuple(sorted(listed, key=lambda entry: entry.m))


def _counts(tokens: object) -> list[int] | None:
    if tokens is None:
        return None
    if not isinstance(tokens, Sequence) or not 1 <= len(tokens) <= MAX_TOKEN_COUNTS:
        raise InputError(f"tokens takes a list of 1 to {MAX_TOKEN_COUNTS:,} counts")
    return list(dict.fromkeys(at_least_one("a token count", count) for count in tokens))


def is_module(source: object) -> bool:
    # PyTorch is optional. A caller who has a model has imported it already.
    return "torch" in sys.modules and isinstance(source, sys.modules["torch"].nn.Module)


def _read_module(model: object, options: ModelOptions, tally: Tally) -> None:
    if not is_module(model):
        raise InputError("it is neither the path of a file nor a torch.nn.Module")
    if not options.tokens:
        raise InputError("a model's sizes depend on the tokens: give them, as in tokens='1..8192'")
    flags = {
        "tensor_parallel": (options.tensor_parallel or 1) > 1,
        "expert_parallel": (options.expert_parallel or 1) > 1,
        "unfused": options.unfused,
    }
    given = [*(name for name in flags if flags[name]), *tally.given]
    if option := next((name for name in given if name != "dtype"), None):
        raise InputError(f"{option} is for a file: a model's layers are listed as they are")
    from tiletune.workloads.models.live.torch_module import read_module

    read_module(model, options.tokens, tally)


@contextmanager
def _opened(path: Path) -> Iterator[TextIO]:
    with path.open("rb") as file:
        stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP_MAGIC) else file
        # A log may hold other output in any encoding, and sizes are always ASCII.
        with io.TextIOWrapper(stream, encoding="utf-8-sig", errors="replace") as text:
            yield text


def _read(file: TextIO, path: Path, options: ModelOptions, tally: Tally) -> Coverage | None:
    head = file.read(MAX_LIST_CHARACTERS + 1)
    is_trace = is_json(head) and bool(profiler_trace.MARK.search(head))
    read_log = None if is_trace else _log_reader(head)
    documents = None
    if not read_log and not is_trace:
        if "\0" in head:
            raise InputError("it is not UTF-8 text: unpack it, or save it as UTF-8 CSV")
        if len(head) > MAX_LIST_CHARACTERS or head.count("\n") > MAX_LIST_LINES:
            raise InputError(
                f"it is past a list's limit of {MAX_LIST_CHARACTERS:,} characters "
                f"in {MAX_LIST_LINES:,} lines"
            )
        if not head.strip():
            raise InputError("it is empty")
        documents = load_documents(head) if is_json(head) else None
    if documents and len(documents) == 1 and is_model_config(documents[0][1]):
        return read_model(with_quantization(documents[0][1], path), options, tally)
    if documents and len(documents) == 1 and is_layer_list(documents[0][1]):
        documents = [(documents[0][0], at_tokens(documents[0][1], options.tokens))]
        options = options._replace(tokens=None, is_range=False)
    if option := next((name for name, value in options._asdict().items() if value), None):
        flag = f"--{option.replace('_', '-')}"
        raise InputError(f"{flag} is for a model's config.json, and this file is none")
    if tally.gate and (is_trace or read_log):
        raise InputError(
            f"a log does not say which GEMMs are gate-up projections: list it with --json, and "
            f"give those the epilogue {tally.gate}"
        )
    if is_trace:
        profiler_trace.read_trace(head, file, tally)
    elif read_log:
        read_log(_lines(head, file), tally)
    elif documents:
        read_json_list(documents, tally)
    else:
        read_csv_list(head, tally)
    return None


def _log_reader(head: str) -> _LogReader | None:
    # cuBLAS passes its calls to cuBLASLt, whose log also has their beta and epilogue.
    if mark := next((mark for mark in cublaslt.LIBRARIES if mark in head), None):
        return partial(cublaslt.read_cublaslt, mark=mark)
    if cublas.MARK in head:
        return cublas.read_cublas
    if hipblaslt_bench.MARK.search(head):
        return hipblaslt_bench.read_bench_lines
    # Inductor's lines may follow its statistics in JSON, or a prefix in brackets.
    if inductor.MARK.search(head):
        return inductor.read_inductor
    if is_json(head):
        return None
    lowered = head.lower()
    if cutlass.MARK.search(lowered):
        return cutlass.read_cutlass
    if ("tunableop_" in lowered or "pt_version" in lowered) and tunableop.MARK.search(head):
        return tunableop.read_tunableop
    return None


def _lines(head: str, file: TextIO) -> Iterator[tuple[int, str]]:
    """Numbered lines. Only the start of a very long one is kept, so that memory is bounded."""
    number, continued = 0, False
    for source in (io.StringIO(head + file.readline(MAX_LINE_CHARACTERS)), file):
        while piece := source.readline(MAX_LINE_CHARACTERS):
            if not continued:
                number += 1
                yield number, piece
            continued = piece[-1] != "\n"
