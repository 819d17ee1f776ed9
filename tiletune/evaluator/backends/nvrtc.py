"""One CUDA source with no headers, and a declarative launch: the built-in families' backend."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from math import prod
from typing import Any

from tiletune.cuda.compiling.binary_cache import BinaryCache
from tiletune.cuda.compiling.nvrtc import CompileError, compiler_version
from tiletune.cuda.launching.chains import ChainFunction, ChainLauncher
from tiletune.cuda.launching.driver_calls import Addresses, Function, Launcher
from tiletune.evaluator.backends.backend import SIZES_OF, Backend, Call, Loaded, Runnable
from tiletune.evaluator.binary_hash import binary_hash, cubin_hash
from tiletune.evaluator.compile_errors import explain_compile_error
from tiletune.evaluator.compiler import Binary, compile_source, integer_ops, read_build, reports_in
from tiletune.evaluator.factors import FACTORS
from tiletune.model.gpu import Gpu
from tiletune.model.kernels.array_types import ARRAY_TYPES
from tiletune.model.kernels.chain import Chain
from tiletune.model.kernels.kernel import Launch, SourceKernel
from tiletune.model.outcomes.outcome import Failure
from tiletune.model.problems.problem import Problem


class NvrtcBackend(Backend[SourceKernel]):
    name = SourceKernel.backend
    _last: tuple[Hashable, Function] | None = None

    def compiler(self, kernel: SourceKernel) -> str:
        return compiler_version()

    def compile(
        self, kernel: SourceKernel, arch: str, cache: BinaryCache, *options: str
    ) -> Binary | Failure:
        try:
            cubin, log = compile_source(kernel.source, arch, cache, *options)
        except CompileError as error:
            return explain_compile_error(str(error), {})
        per_mma = integer_ops(cubin, cache) if "mma.sync" in kernel.source else None
        steps = kernel.launch.steps if isinstance(kernel.launch, Chain) else (kernel.launch,)
        reports = [(reports_in(log).get(step.entry, ""), step.shared_bytes) for step in steps]
        build = read_build(compiler_version(), binary_hash(cubin, kernel), reports, per_mma)
        shared = cubin_hash(cubin, kernel.launch.entry)
        return Binary(cubin, build, kernel.fingerprint, cubin_hash=shared)

    def shared_source(self, kernel: SourceKernel) -> Hashable:
        return kernel.source, kernel.launch.entry, kernel.launch.shared_bytes

    def relaunched(self, binary: Binary, kernel: SourceKernel) -> Binary:
        if binary.fingerprint == kernel.fingerprint:
            return binary
        build = replace(binary.build, binary_hash=binary_hash(binary.cubin, kernel))
        return replace(binary, build=build, fingerprint=kernel.fingerprint)

    def load(self, runnable: Runnable, problem: Problem, gpu: Gpu, stream: Any) -> Loaded:
        assert isinstance(runnable.launch, Launch)
        if isinstance(runnable.launch, Chain):
            chain = ChainFunction(runnable.cubin, runnable.launch, gpu.model.sm_count)
            return _LoadedChain(chain, problem, stream.ptr)
        key = runnable.cubin, runnable.launch.entry, runnable.launch.shared_bytes, gpu.uuid
        if self._last and self._last[0] == key:
            # Configs that share a cubin come one after another.
            function = self._last[1].launched_as(runnable.launch)
        else:
            function = Function(runnable.cubin, runnable.launch, gpu.model.sm_count)
            self._last = key, function
        return _LoadedFunction(function, problem, stream.ptr)


class _LoadedFunction(Loaded):
    def __init__(self, function: Function, problem: Problem, stream: int) -> None:
        self._function, self._problem, self._stream = function, problem, stream
        self.grid = prod(function.grid(problem))
        self.tile_rows = function.tile_rows(problem)
        self.workspace_bytes = function.launch.workspace_bytes(problem)
        self._launchers: dict[Hashable, Launcher] = {}

    def bind(self, arguments: Mapping[str, Any]) -> Call:
        """A launch copies its arguments, so one launcher serves a whole rotation of arrays."""
        addresses = Addresses._make(arguments.get(name, 0) for name in Addresses._fields)
        key = *map(bool, addresses), *map(arguments.get, FACTORS)
        if key not in self._launchers:
            self._launchers[key] = Launcher(self._function, self._problem, addresses, arguments)
        launcher = self._launchers[key]

        def call() -> None:
            launcher.set_addresses(addresses)
            launcher.launch(self._stream)

        return call


class _LoadedChain(Loaded):
    def __init__(self, function: ChainFunction, problem: Problem, stream: int) -> None:
        self._function, self._problem, self._stream = function, problem, stream
        self.grid = function.ctas(function.launch.main_step, problem)
        self.workspace_bytes = function.launch.workspace_bytes(problem)

    def bind(self, arguments: Mapping[str, Any]) -> Call:
        operands = arguments[SIZES_OF]
        addresses = {name: arguments[name] for name in (*operands, "workspace")}
        widths = {name: ARRAY_TYPES[dtype].bytes for name, (dtype, _) in operands.items()}
        launcher = ChainLauncher(self._function, self._problem, addresses, widths, arguments)
        return lambda: launcher.launch(self._stream)
