"""Where `matmul` finds a layer's kernels: in a bundle, or else in a database."""

import os
import warnings
from typing import Protocol

from tiletune.cuda.discovery import NoGpuError, find_gpus
from tiletune.model.errors import InputError
from tiletune.model.gpu import Gpu, GpuModel
from tiletune.model.problems.layer import Layer
from tiletune.runtime.bundle import Table, read_bundle

Path = str | os.PathLike[str]

_NOTHING = Table((), {})


class Source(Protocol):
    def table(self, layer: Layer, gpu: Gpu, may_compile: bool) -> Table | None:
        """Returns None if a kernel would have to be compiled and `may_compile` is false."""

    def gate_cubin(self, gpu: Gpu, may_compile: bool) -> bytes | None:
        """The binary of the unfused gate, or None if it cannot be had."""


class BundleSource:
    def __init__(self, path: Path) -> None:
        self._bundle = bundle = read_bundle(path)
        self._model = GpuModel(bundle.gpu, bundle.sm_count, 0, 0)
        try:
            models = {gpu.model for gpu in find_gpus()}
        except NoGpuError as error:
            raise InputError(f"{path} is a bundle for {self._model}, but {error}") from None
        if self._model not in models:
            raise InputError(
                f"{path} is a bundle for {self._model}, and this machine has "
                f"{'; '.join(sorted(map(str, models)))}: tune on that, and export a bundle for it"
            )

    def table(self, layer: Layer, gpu: Gpu, may_compile: bool) -> Table:
        tuned = layer.as_tuned(self._bundle.tables) if gpu.model == self._model else None
        return self._bundle.tables[tuned] if tuned else _NOTHING

    def gate_cubin(self, gpu: Gpu, may_compile: bool) -> bytes | None:
        return self._bundle.gate_cubin if gpu.model == self._model else None


class DatabaseSource:
    def __init__(self, db: Path | None) -> None:
        if db is not None:
            from tiletune.runtime.stored_tables import require_database

            require_database(db)
        self._db = db
        self._tables: dict[tuple[Layer, GpuModel], Table] = {}
        self._gate_cubins: dict[str, bytes] = {}
        self._has_warned = False

    def table(self, layer: Layer, gpu: Gpu, may_compile: bool) -> Table | None:
        if may_compile and (layer, gpu.model) not in self._tables:
            # Imported here, so that a process with a bundle loads neither SQLAlchemy nor NVRTC.
            from tiletune.runtime.stored_tables import look_up

            self._tables[layer, gpu.model], warning = look_up(layer, gpu, self._db)
            if warning and not self._has_warned:
                self._has_warned = True
                warnings.warn(f"tiletune: {warning}", stacklevel=1)
        return self._tables.get((layer, gpu.model))

    def gate_cubin(self, gpu: Gpu, may_compile: bool) -> bytes | None:
        if may_compile and gpu.arch not in self._gate_cubins:
            from tiletune.runtime.stored_tables import compile_gate

            self._gate_cubins[gpu.arch] = compile_gate(gpu.arch)
        return self._gate_cubins.get(gpu.arch)


def open_source(bundle: Path | None, db: Path | None) -> Source:
    if bundle is not None and db is not None:
        raise InputError("kernels come from a bundle or from a database: give only one")
    if bundle is None and db is None:
        bundle = os.environ.get("TILETUNE_BUNDLE") or None
    return DatabaseSource(db) if bundle is None else BundleSource(bundle)
