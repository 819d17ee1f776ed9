"""An engine's expert kernel as a family: its space, its seed configs and its present configs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from importlib.resources import files

from tiletune.cuda.compiling.binary_cache import BinaryCache
from tiletune.kernels.engines.contract import reference_for, touched_bytes
from tiletune.kernels.engines.engine import KERNEL, Engine, ExpertLayer, Settings
from tiletune.kernels.family import Knobs, KnobValues
from tiletune.kernels.user.definition import Kernel
from tiletune.kernels.user.python_family import PythonFamily
from tiletune.model.files import replacing
from tiletune.model.gpu import GpuModel
from tiletune.model.kernels.config import Config
from tiletune.model.kernels.kernel import digest
from tiletune.model.kernels.user_kernel import ArrayContract
from tiletune.model.problems.problem import Problem

_TILE_HEIGHTS = (16, 32, 64, 128)
_KNOBS = {
    "BLOCK_SIZE_M": _TILE_HEIGHTS,
    "BLOCK_SIZE_N": (32, 64, 128, 256),
    "BLOCK_SIZE_K": (64, 128, 256),
    "GROUP_SIZE_M": (1, 16, 64),
    "num_warps": (4, 8),
    "num_stages": (2, 3, 4, 5, 6),
}
# What Triton takes where a config leaves an option out.
_TRITON_DEFAULTS = {"num_warps": 4, "num_stages": 3}
# N, K, warps and stages: for short tiles, which wait for the weights, and for WGMMA's.
_FOR_SHORT_TILES = (
    (64, 128, 4, 4),
    (128, 128, 8, 4),
    (64, 256, 4, 3),
    (32, 256, 4, 4),
    (128, 128, 4, 3),
)
_FOR_TALL_TILES = (
    (256, 64, 8, 4),
    (128, 64, 4, 4),
    (128, 128, 4, 4),
    (128, 64, 8, 3),
    (256, 128, 8, 3),
)
_WGMMA_M = 64


class EngineFamily(PythonFamily):
    def __init__(self, engine: Engine, layer: ExpertLayer) -> None:
        self._engine, self._layer = engine, layer
        launcher = files(__package__).joinpath("launcher.py").read_text("utf-8")
        text = f"{engine.kernel_source()}\n\n{launcher}"
        folder = BinaryCache.from_environment().folder / "engines" / digest(text)
        folder.mkdir(parents=True, exist_ok=True)
        with replacing(source := folder / f"{engine.name}_fused_moe.py") as file:
            file.write(text)
        knobs = dict(_KNOBS)
        if block := layer.block_shape:
            # One step of K has one scale.
            knobs["BLOCK_SIZE_K"] = tuple(k for k in knobs["BLOCK_SIZE_K"] if k <= block[1])
        kernel = Kernel(
            source=source,
            entry=f"ExpertGemms({KERNEL}).run",
            setup=f"ExpertGemms({KERNEL}).sort",
            computes=reference_for(layer),
            knobs=knobs,
        )
        name = f"{engine.name}-moe-{layer.experts}-top{layer.top_k}-{layer.dtype}"
        super().__init__(kernel, name, None)
        assert isinstance(self.contract, ArrayContract)
        self.contract = replace(self.contract, touched_bytes=partial(touched_bytes, layer))
        self.triton_version = self._found.compiler.split()[-1]
        self._shipped = engine.shipped(layer)

    def present_config(self, tokens: int, gpu: str | None) -> Settings:
        """The entry of the engine's own file for this GPU, or else its default."""
        name = gpu and self._engine.file_for(self._layer, gpu, self.triton_version).name
        own = (table for each, table in self._shipped if each == name)
        return next(_nearest(own, tokens), self._engine.default_config(self._layer, tokens))

    def configs_in_use(self, problem: Problem, gpu: GpuModel | None) -> Sequence[Config]:
        present = self.present_config(problem.m, gpu.name if gpu else None)
        return [self.config(**self.knobs_of(present))]

    def _shipped_knobs(self, problem: Problem) -> Iterator[Settings]:
        return map(self.knobs_of, _nearest((table for _, table in self._shipped), problem.m))

    def values_for(self, problem: Problem) -> KnobValues:
        """Tiles about as tall as an expert has tokens, and the values of the engine's configs."""
        known = [
            *(each.knobs for each in self.configs_in_use(problem, None)),
            *self._shipped_knobs(problem),
        ]
        values = {knob.name: knob.values for knob in self.knobs}
        values["BLOCK_SIZE_M"] = self._heights(problem)
        return {
            name: tuple(sorted({*each, *(k[name] for k in known)})) for name, each in values.items()
        }

    def seed_configs(self, problem: Problem, values: KnobValues) -> Iterable[Knobs]:
        yield from self._shipped_knobs(problem)
        for short, tall in zip(_FOR_SHORT_TILES, _FOR_TALL_TILES, strict=True):
            for height in self._heights(problem)[:2]:
                n, k, warps, stages = tall if height >= _WGMMA_M else short
                group = 16 if self._tokens_per_expert(problem) > height / 2 else 1
                yield self.knobs_of(
                    dict(zip(_KNOBS, (height, n, k, group, warps, stages), strict=True))
                )

    def _tokens_per_expert(self, problem: Problem) -> float:
        return problem.m * self._layer.top_k / self._layer.experts

    def _heights(self, problem: Problem) -> tuple[int, ...]:
        """First the lowest that holds an expert's tokens with some to spare."""
        wanted = 1.25 * self._tokens_per_expert(problem)
        best = next((each for each in _TILE_HEIGHTS if each >= wanted), _TILE_HEIGHTS[-1])
        near = [best // 2, best * 2] if wanted > _TILE_HEIGHTS[0] / 2 else []
        return (best, *(each for each in near if each in _TILE_HEIGHTS))

    def knobs_of(self, settings: Settings) -> Settings:
        knobs = {name: (_TRITON_DEFAULTS | settings)[name] for name in _KNOBS}
        if block := self._layer.block_shape:
            knobs["BLOCK_SIZE_K"] = min(knobs["BLOCK_SIZE_K"], block[1])
        return knobs


def _nearest(tables: Iterable[dict[int, Settings]], tokens: int) -> Iterator[Settings]:
    """The entry that an engine would take from each."""
    return (table[min(table, key=lambda m: abs(m - tokens))] for table in tables if table)
