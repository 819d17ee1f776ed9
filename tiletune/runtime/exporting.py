"""The public way to make a bundle."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tiletune.db.engine.database import Location, database_path
from tiletune.db.queries.outcomes import Outcomes, reading_outcomes
from tiletune.model.errors import InputError, NotFoundError
from tiletune.model.files import replacing_bytes
from tiletune.model.gpu import GpuModel
from tiletune.results.dispatch_table import DispatchTable, LayerReport, layers_on
from tiletune.results.selection import Selection
from tiletune.runtime.bundle import Bundle, write_bundle
from tiletune.runtime.stored_tables import compile_gate, stale_warning, table_of


@dataclass(frozen=True)
class ExportedBundle:
    """What `export_bundle` wrote.

    Attributes:
        path: The file.
        gpu: The GPU model that it is for.
        kernels: The number of distinct GEMM binaries in it.
        layers: Each layer, with the kernel for each range of M.
        notes: Which stale results were left out.
    """

    path: str
    gpu: str
    kernels: int
    layers: Sequence[LayerReport]
    notes: Sequence[str] = ()


def export_bundle(
    path: str | os.PathLike[str], *, gpu: str | None = None, db: Location = None
) -> ExportedBundle:
    """Writes the binaries that `matmul` runs on one GPU model, for `use_kernels` to load.

    It needs no GPU.

    Args:
        path: The file to write.
        gpu: Any part of the GPU model's name. It is needed if the database has several.
        db: A SQLite path or a PostgreSQL URL. The default is TILETUNE_DB, or else tiletune.db.
    """
    with reading_outcomes(db) as outcomes:
        models = Selection.parse(None, {}, gpu).models(outcomes.scope_list.models)
        found = {model: each for model in models if (each := _dispatch_tables(outcomes, model))}
    if not found:
        raise NotFoundError(
            f"{database_path(db)} has no finished search of a built-in kernel"
            f"{f' on {gpu}' if gpu else ''}: run `tiletune tune` on a GPU"
        )
    if len(found) > 1:
        listed = "; ".join(sorted(map(str, found)))
        raise InputError(f"a bundle is for one GPU model, so give --gpu: {listed}")
    ((model, layers),) = found.items()
    tables = {each.layer: table for each in layers if (table := table_of(each)).spans}
    notes = [note for each in layers if (note := stale_warning(each, db))]
    if not tables:
        raise NotFoundError(f"there is no current result to export. {notes[0]}")
    bundle = Bundle(model.name, model.sm_count, tables, compile_gate(layers[0].arch))
    with replacing_bytes(Path(path)) as file:
        write_bundle(bundle, file)
    cubins = {kernel.cubin for table in tables.values() for kernel in table.kernels.values()}
    reports = [each.report() for each in layers if each.layer in tables]
    return ExportedBundle(str(path), model.name, len(cubins), reports, notes)


def _dispatch_tables(outcomes: Outcomes, model: GpuModel) -> list[DispatchTable]:
    layers = sorted(layers_on(outcomes, model).items())
    every = (DispatchTable(layer, scopes[0].arch, model).read(outcomes) for layer, scopes in layers)
    return [dispatch for dispatch in every if dispatch.finals or dispatch.stale]
