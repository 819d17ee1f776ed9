"""Lets a launcher run with no GPU. Its CUDA tensors have shapes and addresses, but no values."""

import ctypes
import traceback
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from tiletune.cuda.architectures import ARCHITECTURES, MAX_THREADS, REGISTERS_PER_SM, WARP_THREADS
from tiletune.model.kernels.python_kernel import Card

# cudaStreamPerThread, which is also the stream that the bench runs a user's kernel on.
STREAM_HANDLE = 2
ALLOCATIONS = {"empty", "empty_like", "empty_strided", "new_empty"}
ZEROED_ALLOCATIONS = {"zeros", "zeros_like", "new_zeros"}

# Each storage has its own range of addresses, far above any size or stride.
_ADDRESS_BITS = 40
_FIRST_RANGE = 0x7A
_HOST_READS = {"item", "tolist", "cpu", "numpy", "__bool__", "__int__", "__float__", "__index__"}
_DLPACK_CUDA = 2
_DEVICE = torch.device("cuda", 0)
_PROPERTIES = {"device": _DEVICE, "is_cuda": True, "is_meta": False}
_METHODS = {"get_device": 0, "__dlpack_device__": (_DLPACK_CUDA, 0)}
_GPU_KEYS = ("CUDA", "CompositeExplicitAutograd")

# The Python function behind each custom operator. On the meta device its fake would run instead.
_implementations: dict[str, Any] = {}
# Each storage's range, by its identity. A library may keep a tensor from one trace to the next.
_ranges: dict[int, int] = {}
_storages: list[Any] = []


class _DlTensor(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("device_type", ctypes.c_int32))


def capability(card: Card) -> tuple[int, int]:
    return divmod(int(card.arch.removeprefix("sm")), 10)


def describe_card(card: Card) -> None:
    """Makes torch.cuda answer for this card, for the rest of the process."""
    arch, (major, minor) = ARCHITECTURES[card.arch], capability(card)
    properties = SimpleNamespace(
        name=card.name,
        major=major,
        minor=minor,
        multi_processor_count=card.sm_count,
        total_memory=arch.max_memory_bytes,
        warp_size=WARP_THREADS,
        max_threads_per_block=MAX_THREADS,
        regs_per_multiprocessor=REGISTERS_PER_SM,
        shared_memory_per_block_optin=arch.shared_bytes_per_block,
    )
    stream = SimpleNamespace(cuda_stream=STREAM_HANDLE, synchronize=lambda: None)
    answers = {
        **{"is_available": True, "device_count": 1, "current_device": 0, "is_bf16_supported": True},
        **{"get_device_properties": properties, "get_device_name": card.name},
        **{"get_device_capability": (major, minor), "is_current_stream_capturing": False},
        **dict.fromkeys(("current_stream", "default_stream"), stream),
        **dict.fromkeys(("device", "device_of", "stream"), nullcontext()),
        **dict.fromkeys(("set_device", "synchronize"), None),
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    torch.accelerator.current_device_index = lambda: 0
    torch.library.Library.impl = _noting_implementations(torch.library.Library.impl)


def _noting_implementations(register: Any) -> Any:
    def impl(library: Any, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any) -> Any:
        if isinstance(op_name, str) and (dispatch_key or library.dispatch_key) in _GPU_KEYS:
            _implementations[f"{library.ns}::{op_name.rpartition('::')[2]}"] = fn
        return register(library, op_name, fn, dispatch_key, **options)

    return impl


class TracedTensors(TorchFunctionMode):  # type: ignore[misc]
    """Puts CUDA tensors on the meta device, and hides that. A value that the host reads is 1."""

    # Whether the host has read such a value.
    has_guessed = False

    def may_have_caused(self, error: BaseException) -> bool:
        """Whether a launcher might not raise this on a real GPU."""
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        is_in_torch = frame.f_globals.get("__name__", "").startswith("torch.")
        is_unanswered = isinstance(getattr(error, "obj", None), SimpleNamespace)
        return self.has_guessed or is_in_torch or is_unanswered or isinstance(error, RuntimeError)

    def address_of(self, tensor: Any) -> int:
        storage = tensor.untyped_storage()
        if storage._cdata not in _ranges:
            _ranges[storage._cdata] = _FIRST_RANGE + len(_storages)
            _storages.append(storage)
        offset = int(tensor.storage_offset() * tensor.element_size())
        return (_ranges[storage._cdata] << _ADDRESS_BITS) + offset

    def locate(self, address: int) -> tuple[int, int] | None:
        """The address and the bytes of the storage that an address lies in."""
        if not 0 <= (index := (address >> _ADDRESS_BITS) - _FIRST_RANGE) < len(_storages):
            return None
        return address >> _ADDRESS_BITS << _ADDRESS_BITS, _storages[index].nbytes()

    def on_operation(self, name: str, arguments: tuple[Any, ...], result: Any) -> None:
        """Called after each of PyTorch's functions."""

    def __torch_function__(
        self, function: Any, types: Any, arguments: tuple[Any, ...] = (), keywords: Any = None
    ) -> Any:
        name, keywords = function.__name__, dict(keywords or {})
        operator = getattr(function, "_name", None) or getattr(function, "_qualified_op_name", "")
        if implementation := _implementations.get(operator):
            with self:
                return implementation(*arguments, **keywords)
        first = arguments[0] if arguments else None
        if isinstance(first, torch.Tensor) and first.is_meta:
            if name == "__get__" and getattr(function.__self__, "__name__", "") in _PROPERTIES:
                return _PROPERTIES[function.__self__.__name__]
            if name in _METHODS:
                return _METHODS[name]
            if name == "data_ptr":
                return self.address_of(first)
            if name == "__dlpack__":
                return self._capsule(first)
            if name in _HOST_READS:
                self.has_guessed = True
                return function(torch.ones(first.shape, dtype=first.dtype))
        if name == "cuda":
            function, arguments, keywords = torch.Tensor.to, (first, "meta"), {}
        if name == "to":
            arguments = tuple(map(_meta_for_cuda, arguments))
        if "device" in keywords:
            is_index = isinstance(keywords["device"], int)
            keywords["device"] = "meta" if is_index else _meta_for_cuda(keywords["device"])
        result = function(*arguments, **keywords)
        self.on_operation(name, arguments, result)
        return result

    def _capsule(self, tensor: Any) -> Any:
        """DLPack has no meta device, so this changes the header of untouched host memory."""
        capsule = torch.empty_strided(
            tensor.shape, tensor.stride(), dtype=tensor.dtype
        ).__dlpack__()
        pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
            ("PyCapsule_GetPointer", ctypes.pythonapi)
        )
        header = _DlTensor.from_address(pointer_in(capsule, b"dltensor"))
        header.data, header.device_type = self.address_of(tensor), _DLPACK_CUDA
        return capsule


def _meta_for_cuda(value: Any) -> Any:
    is_cuda = isinstance(value, str | torch.device) and str(value).startswith("cuda")
    return "meta" if is_cuda else value
