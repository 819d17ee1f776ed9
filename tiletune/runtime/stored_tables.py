"""Builds a layer's table from the results in a database."""

from pathlib import Path

from tiletune.cuda.baselines.gate import gate_source
from tiletune.cuda.compiling.binary_cache import BinaryCache
from tiletune.db.engine.database import Location
from tiletune.db.engine.location import SHIPPED, locate
from tiletune.db.queries.outcomes import reading_outcomes
from tiletune.evaluator.compiler import compile_source
from tiletune.kernels import FAMILIES
from tiletune.model.errors import InputError
from tiletune.model.gpu import Gpu
from tiletune.model.kernels.config import Config
from tiletune.model.problems.layer import Layer
from tiletune.results.dispatch_table import DispatchTable, layers_on
from tiletune.results.reproduce import command
from tiletune.results.validity.verified_cubins import verified_cubin
from tiletune.runtime.bundle import BuiltKernel, Table


def require_database(db: Location) -> None:
    """Refuses a mistyped path, which would read as empty and leave everything to cuBLAS."""
    if isinstance(place := locate(db), Path) and not place.is_file():
        raise InputError(f"there is no database at {place}")


def look_up(layer: Layer, gpu: Gpu, db: Location) -> tuple[Table, str | None]:
    """The database's own results come before those that are shipped for the same GPU model.

    With the table comes a warning, if stale results leave some sizes to cuBLAS.
    """
    dispatch = DispatchTable(layer, gpu.arch, gpu.model)
    for place in (SHIPPED, db):
        with reading_outcomes(place) as outcomes:
            tuned = layer.as_tuned(layers_on(outcomes, gpu.model))
            if tuned and tuned != dispatch.layer:
                dispatch = DispatchTable(tuned, gpu.arch, gpu.model)
            dispatch.read(outcomes)
    return table_of(dispatch), stale_warning(dispatch, db)


def stale_warning(dispatch: DispatchTable, db: Location) -> str | None:
    """Call it after `table_of`, which may find more that is stale."""
    if lost := sorted(dispatch.stale - dispatch.finals.keys()):
        return (
            f"The results for {dispatch.layer} are stale at {len(lost):,} values of M, from "
            f"{lost[0]}: their binaries have changed, with tiletune or with NVRTC. "
            f"{dispatch.layer.operation.baseline} runs in their place until "
            f"`{command(db, 'refresh')}` has verified the new ones."
        )
    return None


def table_of(dispatch: DispatchTable) -> Table:
    """A final is dropped from `dispatch` if its winner's verified binary cannot be rebuilt."""
    spans, configs = dispatch.spans(), dispatch.configs
    kernels = {}
    for config_id in dict.fromkeys(span.config_id for span in spans if span.config_id):
        config = configs[config_id]
        if (kernel := _build(config, dispatch)) is None:
            lost = {m for m, final in dispatch.finals.items() if config in final.times_us}
            dispatch.stale |= lost
            dispatch.finals = {m: final for m, final in dispatch.finals.items() if m not in lost}
            return table_of(dispatch)
        kernels[config_id] = kernel
    return Table(spans, kernels)


def compile_gate(arch: str) -> bytes:
    return compile_source(gate_source(), arch, BinaryCache.from_environment())[0]


def _build(config: Config, dispatch: DispatchTable) -> BuiltKernel | None:
    kernel = FAMILIES[config.family].cuda_kernel(config, dispatch.arch, dispatch.layer.operation)
    assert kernel
    cubin = verified_cubin(kernel, dispatch.arch, dispatch.versions[config])
    return BuiltKernel(config.family, config.knobs, cubin, kernel.launch) if cubin else None
