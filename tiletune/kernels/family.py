"""A family is a kernel with knobs. The rest of the package knows kernels only through this."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from math import prod
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from tiletune.db.records import Scope, Stored, StoredKernel
from tiletune.kernels.source import split_source
from tiletune.model.errors import InputError
from tiletune.model.gpu import GpuModel
from tiletune.model.kernels.config import Config, Knob, KnobValue, make_config
from tiletune.model.kernels.description import Description
from tiletune.model.kernels.kernel import AnyLaunch, Compilable, SourceKernel
from tiletune.model.kernels.user_kernel import Contract
from tiletune.model.outcomes.finding import Finding
from tiletune.model.problems.kinds.dense import Dense
from tiletune.model.problems.operation import Operation
from tiletune.model.problems.problem import Problem

KnobValues = Mapping[str, tuple[KnobValue, ...]]
Knobs = Mapping[str, KnobValue]


class CostFactor(NamedTuple):
    """One factor of a cost model. A search computes it once for each setting of `reads`."""

    reads: tuple[str, ...]
    # A function of all the knobs, the problem and the architecture.
    value: Callable[[Knobs, Problem, str], float]


class CuteExport(NamedTuple):
    """A config as a header of CuTe types."""

    template: Path
    values: Mapping[str, object]
    # The reason for each knob that does not carry over.
    lost: Mapping[str, str]


class Family(ABC):
    """A subclass must define `name`, `archs`, `knobs` and `kernel`. The rest has defaults."""

    name: str
    # The kind of problem that its kernels compute.
    kind = Dense.kind
    archs: tuple[str, ...]
    knobs: tuple[Knob, ...]
    # A digest of `violation` and `describe`, for a family whose rules can change between jobs.
    rules_edition = ""
    # The arrays and reference that verify its kernels, if the problem does not define them.
    contract: Contract | None = None
    # What the database must keep about it, for queries that cannot load the family itself.
    record: StoredKernel | None = None
    # Its author's own files, by path. A sanitizer's report names a line of one of these.
    files: Mapping[str, bytes] = MappingProxyType({})
    # About how long one core takes to compile a config.
    compile_s = 0.75
    # The trials that a size gets by default, for a family that is too slow to compile for more.
    usual_trials: int | None = None
    # Whether a config may give another binary, or another compile error, at each size.
    compiles_by_size = False
    # Whether its default config runs before any other, for the winner to be compared with.
    has_baseline = False
    # The knobs that set the tiling. The others only fine-tune it.
    cutting_knobs: tuple[str, ...] = ()
    # The knobs that only the launch reads. Configs that differ in no other share a compile.
    launch_knobs: tuple[str, ...] = ()
    # Their product is its analytic cost model, in microseconds.
    cost_factors: tuple[CostFactor, ...] = ()
    # The knob values for a kernel that must serve many sizes, including ones that overhang the
    # tile.
    for_ragged_sizes: KnobValues = MappingProxyType({})

    @property
    def defaults(self) -> Knobs:
        return {knob.name: knob.default for knob in self.knobs}

    @cached_property
    def fixed_defaults(self) -> Knobs:
        """The defaults that never change, and that config ids therefore leave out."""
        return self.defaults

    def config(self, **chosen: KnobValue) -> Config:
        """Knobs that are left out take their defaults."""
        knobs = {knob.name: chosen.get(knob.name, knob.default) for knob in self.knobs}
        return make_config(self.name, knobs, self.fixed_defaults)

    # Compiling and launching.

    def serves(self, operation: Operation) -> bool:
        return operation.kind == self.kind and not operation.kernel

    @abstractmethod
    def kernel(self, config: Config, arch: str, operation: Operation) -> Compilable:
        """Returns what to compile, for every size. It also selects the backend."""

    def kernel_at(self, config: Config, scope: Scope) -> Compilable:
        """What to compile for one problem. A family that `compiles_by_size` overrides it."""
        return self.kernel(config, scope.arch, scope.operation)

    def build_scope(self, scope: Scope) -> Scope:
        """What the outcome of a compile holds for."""
        return scope.for_any_gpu if self.compiles_by_size else scope.for_any_problem

    def cuda_kernel(self, config: Config, arch: str, operation: Operation) -> SourceKernel | None:
        """The kernel, if it is one CUDA source with a declarative launch, as `matmul` needs."""
        kernel = self.kernel(self.completed(config), arch, operation)
        return kernel if isinstance(kernel, SourceKernel) else None

    def launch(self, config: Config, arch: str, problem: Problem) -> AnyLaunch:
        kernel = self.cuda_kernel(config, arch, problem.operation)
        assert kernel, f"the {self.name} family must say how to launch its kernels"
        return kernel.launch

    def tile(self, config: Config, arch: str, operation: Operation) -> tuple[int, ...] | None:
        return self.describe(config, arch, operation).tile

    def tile_at(self, config: Config, arch: str, problem: Problem) -> tuple[int, ...] | None:
        """The tile that a launch at this size has, along the problem's own M, N and K."""
        return self.tile(self.completed(config), arch, problem.operation)

    def effect_at(self, config: Config, problem: Problem) -> Hashable:
        """Configs for which this is equal do the very same at this size, so only one is run."""
        return config

    def try_out(self, arch: str, problems: Sequence[Problem]) -> None:
        """Raises InputError, before any worker starts, for a fault in the family's definition."""
        return

    # Validation.

    def describe(self, config: Config, arch: str, operation: Operation) -> Description:
        """The input of the static rules. It must work for any config, even an invalid one."""
        return Description()

    def violation(self, config: Config, arch: str, problem: Problem | None) -> Finding | None:
        """The family's own reason to reject a config: at every size, or at this one."""
        return None

    def undescribed_error(self, config: Config, arch: str, operation: Operation) -> Finding | None:
        """An error of the shared rules in a kernel of the chain that `describe` does not cover.

        Unlike a `violation`, it is lifted by --no-validate.
        """
        return None

    def refusal(self, operation: Operation) -> Finding | None:
        """Why no config can do this operation, if the static rules would not find that out."""
        return None

    # Search.

    def values_for(self, problem: Problem) -> KnobValues:
        """The knob values to search for this problem, where they differ from the usual ones."""
        return {}

    def values_for_a_range(self, problem: Problem) -> KnobValues:
        """The same, for seed configs that must also serve the values of M around this one."""
        return {**self.values_for(problem), **self.for_ragged_sizes}

    def estimate_us(self, config: Config, problem: Problem, arch: str) -> float | None:
        """The cost model's time, good for ranking valid configs.

        None if the family has no model.
        """
        factors = [factor.value(config.knobs, problem, arch) for factor in self.cost_factors]
        return prod(factors) if factors else None

    def predict_us(self, config: Config, problem: Problem, arch: str) -> float | None:
        """A more accurate estimate, which may be too slow to compute for a whole space."""
        return self.estimate_us(config, problem, arch)

    def learned_us(self, configs: Sequence[Config], problem: Problem) -> Sequence[float] | None:
        """Times that rank valid configs at one size, from a model that has learned such problems.

        None if it has not. Predictions and the first guesses of a search both go by these.
        """
        return None

    def seed_configs(self, problem: Problem, values: KnobValues) -> Iterable[Knobs]:
        """Configs to try before a search has learned anything, the most promising first."""
        return [{}]

    def configs_in_use(self, problem: Problem, gpu: GpuModel | None) -> Sequence[Config]:
        """What its user runs or autotunes now. They go first, and the fastest is the baseline."""
        return ()

    # Queries, pages and exports.

    def completed(self, stored: Config) -> Config:
        """The same config, with any knob that was added since it was stored."""
        return self.config(**stored.knobs)

    def description(self, stored: Config, scope: Scope) -> Description | None:
        """The description that a stored config was validated with, or None if there was none."""
        if self.refusal(scope.operation):
            return None
        return self.describe(self.completed(stored), scope.arch, scope.operation)

    def source_now(self, stored: Stored) -> str | None:
        """The fingerprint of today's source for a stored outcome. None if it cannot be known."""
        return todays_fingerprint(self, stored.config, stored.scope.arch, stored.scope.operation)

    @property
    def flags(self) -> list[str]:
        """The flags that name it to `tiletune tune`. A kernel with no file has none."""
        return ["--family", self.name]

    def macros(self, knobs: Knobs) -> str | None:
        """A config as its author would paste it into their source."""
        return None

    def sources(self, config: Config, arch: str, operation: Operation) -> Mapping[str, str]:
        """The text of each file, by name, for the config's page."""
        kernel = self.cuda_kernel(config, arch, operation)
        return split_source(kernel.source) if kernel else {}

    def cute_export(self, config: Config, arch: str, operation: Dense) -> CuteExport:
        raise InputError(f"the {self.name} family cannot be written as CuTe types")


@lru_cache(maxsize=2**16)
def todays_fingerprint(family: Family, config: Config, arch: str, operation: Operation) -> str:
    return family.kernel(family.completed(config), arch, operation).fingerprint
