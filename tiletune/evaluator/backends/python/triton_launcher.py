"""Calls a user's launcher on PyTorch's views of the bench's arrays."""

import marshal
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from functools import cache, partial
from math import prod
from pathlib import Path
from typing import Any

import torch
import triton
from triton.runtime.cache import get_cache_manager, triton_key

from tiletune.cuda.baselines import torch_tensors
from tiletune.evaluator.backends.backend import SIZES_OF, Call, Loaded, Runnable
from tiletune.evaluator.backends.python.errors import explain, knobs_unused
from tiletune.evaluator.backends.python.returned_outputs import Allocations, Output, ReturnedOutputs
from tiletune.kernels.user.python.calling import BoundEntry, Caller, returned_tensors
from tiletune.kernels.user.python.program import Functions, load
from tiletune.kernels.user.python.triton_knobs import TritonSetting, applying, intercept_launches
from tiletune.model.errors import TiletuneError
from tiletune.model.kernels.python_kernel import Program, PythonLaunch
from tiletune.model.kernels.user_kernel import STREAM
from tiletune.model.outcomes.outcome import LaunchError


class TritonRuntime:
    """The user's modules, for one set of the bench's arrays. Configs share them where they can."""

    def __init__(self, program: Program, cache: Path, stream: int) -> None:
        self.program, self.stream, self._cache = program, stream, cache
        self._functions: Functions | None = None
        _prepare_process()
        torch.cuda.empty_cache()
        # An error here comes again in a trial, where it is filed.
        with suppress(LaunchError), self.running():
            self.functions()

    def functions(self, fresh: bool = False) -> Functions:
        if fresh or not self._functions:
            self._functions = load(self.program, self._cache)
        return self._functions

    def load(self, runnable: Runnable) -> Loaded:
        assert isinstance(runnable.launch, PythonLaunch)
        groups, launches = marshal.loads(runnable.cubin)
        for (key, name), files in groups.items():
            if len((manager := get_cache_manager(key)).get_group(name) or ()) < len(files):
                manager.put_group(name, {f: manager.put(data, f) for f, data in files.items()})
        return _LoadedLauncher(self, runnable.launch, launches)

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            with torch_tensors.on_stream(self.stream):
                yield
        except torch.OutOfMemoryError as error:
            raise TiletuneError(
                "the GPU ran out of memory: is another program using it?"
            ) from error
        except (Exception, SystemExit) as error:
            raise LaunchError(explain(error, self.program)) from error


class _LoadedLauncher(Loaded):
    clears_workspace = has_host_code = True

    def __init__(self, runtime: TritonRuntime, launch: PythonLaunch, launches: int) -> None:
        self._runtime, self._launch, self._traced_launches = runtime, launch, launches
        self.workspace_bytes = launch.workspace_bytes
        self._outputs: ReturnedOutputs | None = None
        self._is_fresh = False

    @property
    def reuses_output(self) -> bool:
        return bool(self._outputs and self._outputs.are_in_one_place)

    def restart(self) -> None:
        self._is_fresh, self._outputs = True, None

    def bind(self, arguments: Mapping[str, Any]) -> Call:
        with self._runtime.running():
            outputs = self._outputs or self._first_call(arguments)
            return partial(self._call, self._bound(arguments), outputs, self._targets(arguments))

    def reset(self, arguments: Mapping[str, Any]) -> None:
        with self._runtime.running():
            if self._outputs:
                self._outputs.poison(self._targets(arguments))

    def collect(self, arguments: Mapping[str, Any]) -> None:
        with self._runtime.running():
            if self._outputs:
                self._outputs.collect(self._targets(arguments))

    def _first_call(self, arguments: Mapping[str, Any]) -> ReturnedOutputs:
        """Loads the kernels, and sees which of the launcher's allocations it returns."""
        self._caller = Caller(self._runtime.functions(self._is_fresh), self._launch)
        bound = self._bound(arguments)
        self._setting = TritonSetting(bound.other_knobs, self._runtime.program.tuned_kernel)
        with Allocations() as made, applying(self._setting):
            result = bound.call()
        is_unused = bound.has_only_those and not self._setting.has_reached
        if (is_unused or self._setting.launches < self._traced_launches) and not self._is_fresh:
            # It has kept a compiled kernel, which may be another config's.
            self.restart()
            return self._first_call(arguments)
        if is_unused:
            raise LaunchError(knobs_unused(self._runtime.program))
        self._outputs = ReturnedOutputs(made, returned_tensors(bound.returned, result))
        return self._outputs

    def _call(
        self, bound: BoundEntry, outputs: ReturnedOutputs, targets: dict[str, Output]
    ) -> None:
        with self._runtime.running():
            is_captured = torch.cuda.is_current_stream_capturing()
            with (
                torch.cuda.use_mem_pool(_graph_pool()) if is_captured else nullcontext(),
                outputs.allocations(targets, poisons=not is_captured),
                applying(self._setting),
            ):
                result = bound.call()
            outputs.keep(targets, returned_tensors(bound.returned, result))

    def _bound(self, arguments: Mapping[str, Any]) -> BoundEntry:
        layouts = self._launch.layouts
        scalars = {name: value for name, value in arguments.items() if isinstance(value, float)}
        tensors = {name: _tensor(arguments[name], *layout) for name, layout in layouts.items()}
        return self._caller.bind({**scalars, **tensors, STREAM: self._runtime.stream})

    def _targets(self, arguments: Mapping[str, Any]) -> dict[str, Output]:
        return {
            name: Output(arguments[name], *arguments[SIZES_OF][name])
            for name in self._launch.outputs
        }


def _tensor(address: int, dtype: str, shape: tuple[int, ...]) -> Any:
    if not prod(shape):
        return torch.empty(shape, dtype=torch_tensors.torch_type(dtype), device="cuda")
    return torch_tensors.tensor_at(address, dtype, shape)


@cache
def _graph_pool() -> Any:
    """A graph goes on writing to memory that PyTorch thinks is free, so that is kept apart."""
    return torch.cuda.MemPool()


@cache
def _prepare_process() -> None:
    intercept_launches()
    # Both take a second or so: the first hashes Triton, and the second builds its driver module.
    triton_key()
    triton.runtime.driver.active.get_current_target()
    # A kernel that makes its own TMA descriptors needs this, and its program may set it elsewhere.
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
    wait = torch.cuda.synchronize
    # Waiting is an error during capture, and a graph orders its launches anyway.
    torch.cuda.synchronize = lambda *a, **k: (
        torch.cuda.is_current_stream_capturing() or wait(*a, **k)
    )
