"""Compiles and records what a CuTe DSL launcher does for one trial. It runs in a tracer."""

import pickle
from typing import Any

import torch
from cuda.bindings.driver import CUstream
from cutlass.utils import HardwareInfo

from tiletune.cuda.architectures import ARCHITECTURES
from tiletune.cuda.compiling.binary_cache import BinaryCache
from tiletune.evaluator.backends.python.cute_dsl_functions import Built, record_calls
from tiletune.evaluator.backends.python.errors import explain, out_of_shared_memory
from tiletune.evaluator.backends.python.recording import (
    Address,
    Argument,
    Clearing,
    HostCall,
    RecordedCalls,
)
from tiletune.evaluator.backends.python.trace import binary_of, nothing_launched, traced_arguments
from tiletune.evaluator.compiler import Binary
from tiletune.kernels.user.python.calling import Caller, returned_tensors
from tiletune.kernels.user.python.program import load
from tiletune.kernels.user.python.torch_tracing import (
    ALLOCATIONS,
    STREAM_HANDLE,
    ZEROED_ALLOCATIONS,
    TracedTensors,
)
from tiletune.model.errors import InputError
from tiletune.model.kernels.python_kernel import Card, PythonKernel
from tiletune.model.kernels.user_kernel import STREAM, WORKSPACE
from tiletune.model.outcomes.outcome import Failure

_ADDRESS_BYTES = 8
_ALIGNMENT = 1024


class _Recorder(TracedTensors):
    """Notes each call and each clearing, with the trace's own addresses."""

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[tuple[Built, list[bytes]] | range] = []

    def on_call(self, built: Built, arguments: list[bytes]) -> None:
        self.steps.append((built, arguments))

    def on_operation(self, name: str, arguments: tuple[Any, ...], result: Any) -> None:
        target = arguments[0] if name == "__setitem__" else result
        if not (isinstance(target, torch.Tensor) and target.is_meta) or name in ALLOCATIONS:
            return
        is_in_place = name == "__setitem__" or name.startswith("__i") or name[-2:].count("_") == 1
        is_view = any(torch._C._is_alias_of(target, a) for a in arguments[:1] if torch.is_tensor(a))
        if name in (*ZEROED_ALLOCATIONS, "zero_") and target.is_contiguous():
            start = self.address_of(target)
            self.steps.append(range(start, start + target.nbytes))
        elif (is_in_place or not is_view) and name not in ("__get__", "requires_grad_"):
            raise InputError(
                f"it computes a tensor with PyTorch's {name}, and beside CuTe DSL's functions only "
                "views, empty and zeros can be replayed; make that tensor one of the inputs"
            )


def trace(kernel: PythonKernel, cache: BinaryCache) -> Binary | Failure:
    assert kernel.launch and kernel.card
    _describe_card(kernel.card)
    recorder = _Recorder()
    record_calls(cache, recorder.on_call)
    try:
        with TracedTensors():
            caller = Caller(load(kernel.program, cache.folder), kernel.launch)
        with recorder:
            tensors = traced_arguments(kernel.launch)
            bound = caller.bind({**tensors, STREAM: CUstream(STREAM_HANDLE)})
            if not all(isinstance(step, range) for step in recorder.steps):
                raise InputError("beside CuTe DSL, setup may compile and allocate, but not launch")
            # What it allocates is in the workspace, which starts as zeros.
            recorder.steps.clear()
            returned = returned_tensors(bound.returned, bound.call())
        arrays = {name: tensors[name] for name in kernel.launch.layouts if name not in returned}
        recording = _Addresses(recorder, arrays, returned, kernel).recording()
    except (Exception, SystemExit) as error:
        return explain(error, kernel.program)
    functions = [step[0] for step in recorder.steps if not isinstance(step, range)]
    if not (cubins := list(dict.fromkeys(each["cubin"] for each in functions if each["cubin"]))):
        return nothing_launched(kernel)
    shared_bytes = max(int(each["shared"]) for each in functions)
    if shared_bytes > (limit := ARCHITECTURES[kernel.card.arch].shared_bytes_per_block):
        return out_of_shared_memory(shared_bytes, limit)
    return binary_of(kernel, pickle.dumps(recording), cubins, shared_bytes)


class _Addresses:
    """Turns the trace's addresses into places in the bench's arrays."""

    def __init__(
        self,
        recorder: _Recorder,
        arrays: dict[str, Any],
        returned: dict[str, Any],
        kernel: PythonKernel,
    ) -> None:
        assert kernel.launch
        for name, tensor in returned.items():
            if not tensor.is_contiguous() or tensor.nbytes != tensor.untyped_storage().nbytes():
                raise InputError(f"it must return the whole of a contiguous tensor for {name}")
        named = {**returned, **arrays}
        self._starts = {recorder.address_of(each): Address(name, 0) for name, each in named.items()}
        if len(self._starts) < len(named):
            raise InputError("it returns one of its arguments: name that output among them")
        self._recorder, self._workspace_bytes = recorder, kernel.launch.workspace_bytes

    def recording(self) -> RecordedCalls:
        steps: list[HostCall | Clearing] = []
        for step in self._recorder.steps:
            if not isinstance(step, range):
                built, values = step
                arguments = tuple(Argument(each, self._pointed_to(each)) for each in values)
                steps.append(HostCall(built["library"], built["name"].decode(), arguments))
            elif step and (address := self._address(step.start)):
                steps.append(Clearing(address, len(step)))
        return RecordedCalls(tuple(steps), self._workspace_bytes)

    def _pointed_to(self, value: bytes) -> Address | None:
        return self._address(int.from_bytes(value[:_ADDRESS_BYTES], "little"))

    def _address(self, traced: int) -> Address | None:
        if not (storage := self._recorder.locate(traced)):
            return None
        start, size = storage
        if start not in self._starts:
            offset = self._workspace_bytes + -self._workspace_bytes % _ALIGNMENT
            self._starts[start], self._workspace_bytes = Address(WORKSPACE, offset), offset + size
        array, offset = self._starts[start]
        return Address(array, offset + traced - start)


def _describe_card(card: Card) -> None:
    """A persistent kernel asks the driver how many clusters run at once. This is an upper bound."""
    HardwareInfo.__init__ = lambda *_, **__: None
    HardwareInfo.get_device_multiprocessor_count = lambda _: card.sm_count
    HardwareInfo.get_max_active_clusters = lambda _, cluster_size, *__: (
        card.sm_count // cluster_size
    )
