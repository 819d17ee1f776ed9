"""A backend compiles a kernel on a CPU worker. On a GPU worker it loads it, and binds it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from tiletune.cuda.compiling.binary_cache import BinaryCache
from tiletune.evaluator.compiler import Binary
from tiletune.model.gpu import Gpu
from tiletune.model.kernels.kernel import AnyLaunch, Compilable, SourceKernel
from tiletune.model.outcomes.outcome import Failure
from tiletune.model.problems.problem import Problem

K = TypeVar("K", bound=Compilable)

# Among the arguments of `bind`: the type and the count of each operand's elements, by name.
SIZES_OF = "sizes of operands"

# Queues one launch on the bench's stream. It is captured in CUDA graphs.
Call = Callable[[], None]


@dataclass(frozen=True)
class Runnable:
    """Everything that a GPU worker needs to run one config."""

    config_id: str
    cubin: bytes
    launch: AnyLaunch
    # The kernel's name in the binary, where the launch does not give it.
    symbol: str = ""
    # It is timed in the final however slow it is in the first round.
    skips_first_round: bool = False
    backend: str = SourceKernel.backend


class Loaded(ABC):
    """A binary on the GPU, ready to run one problem."""

    # The number of CTAs, or 0 if it is not known.
    grid = 0
    # The tile's rows, if the launch fits them to the problem.
    tile_rows: int | None = None
    # The bench allocates this much, and checks the guard bands around it.
    workspace_bytes = 0
    # Whether the workspace must hold zeros before the first launch.
    clears_workspace = False
    # Whether a user's host code runs at each launch. It may keep the addresses of its first call.
    has_host_code = False
    # Whether each `bind` undoes the one before it.
    binds_once = False

    @property
    def reuses_output(self) -> bool:
        """Whether its launches have all left their result in one place, whatever the arrays."""
        return False

    def restart(self) -> None:
        """Makes its host code forget all earlier calls, those of other configs included."""
        return

    def reset(self, arguments: Mapping[str, Any]) -> None:
        """Poisons any result that the last launch on these arrays left outside them."""
        return

    def collect(self, arguments: Mapping[str, Any]) -> None:
        """Copies such a result into its output."""
        return

    @abstractmethod
    def bind(self, arguments: Mapping[str, Any]) -> Call:
        """`arguments` has each operand's address by name, `workspace`, and any scalars."""


class Backend(ABC, Generic[K]):
    """The driver and the CPU workers import a backend too, so they must not import CuPy."""

    name: str
    # The modules that it needs on a GPU worker, and that take seconds to import.
    slow_imports: tuple[str, ...] = ()

    @abstractmethod
    def compiler(self, kernel: K) -> str:
        """The compiler's name and version, which are stored with every outcome."""

    @abstractmethod
    def compile(self, kernel: K, arch: str, cache: BinaryCache, *options: str) -> Binary | Failure:
        """Compiles without a GPU. `options` are NVRTC's, and another compiler may ignore them."""

    def shared_source(self, kernel: K) -> Hashable | None:
        """Kernels for which this is equal are compiled once. None if each needs its own compile."""
        return None

    def relaunched(self, binary: Binary, kernel: K) -> Binary:
        """What `compile` would give for this kernel, from that of one with the same source."""
        raise NotImplementedError

    def warm_up(self, kernel: K, stream: Any) -> None:
        """Does slow set-up on a GPU worker, for each new set of arrays and outside any deadline."""
        return

    @abstractmethod
    def load(self, runnable: Runnable, problem: Problem, gpu: Gpu, stream: Any) -> Loaded:
        """Loads the binary. `stream` is CuPy's. Raises LaunchError if it cannot be launched."""
