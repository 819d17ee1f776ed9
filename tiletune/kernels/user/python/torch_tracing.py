"""Lets a launcher run with no GPU. Its CUDA tensors have shapes and addresses, but no values."""

import ctypes
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from tiletune.cuda.architectures import ARCHITECTURES, REGISTERS_PER_SM, WARP_THREADS
from tiletune.model.python_kernel import Card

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
        regs_per_multiprocessor=REGISTERS_PER_SM,
        shared_memory_per_block_optin=arch.shared_bytes_per_block,
    )
    stream = SimpleNamespace(cuda_stream=STREAM_HANDLE, synchronize=lambda: None)
    answers = {
        **{"is_available": True, "device_count": 1, "current_device": 0, "is_bf16_supported": True},
        **{"get_device_properties": properties, "get_device_name": card.name},
        **{"get_device_capability": (major, minor), "is_current_stream_capturing": False},
        **dict.fromkeys(("current_stream", "default_stream"), stream),
        **dict.fromkeys(("device", "stream"), nullcontext()),
        **dict.fromkeys(("set_device", "synchronize"), None),
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)


class TracedTensors(TorchFunctionMode):  # type: ignore[misc]
    """Puts CUDA tensors on the meta device, and hides that. A value that the host reads is 1."""

    def __init__(self) -> None:
        super().__init__()
        # By their identity. Holding them keeps that from being used again.
        self._storages: dict[int, Any] = {}

    def address_of(self, tensor: Any) -> int:
        storage = tensor.untyped_storage()
        self._storages.setdefault(storage._cdata, storage)
        start = _FIRST_RANGE + list(self._storages).index(storage._cdata) << _ADDRESS_BITS
        return start + int(tensor.storage_offset() * tensor.element_size())

    def locate(self, address: int) -> tuple[int, int] | None:
        """The address and the bytes of the storage that an address lies in."""
        index, storages = (address >> _ADDRESS_BITS) - _FIRST_RANGE, list(self._storages.values())
        if not 0 <= index < len(storages):
            return None
        return address >> _ADDRESS_BITS << _ADDRESS_BITS, storages[index].nbytes()

    def on_operation(self, name: str, arguments: tuple[Any, ...], result: Any) -> None:
        """Called after each of PyTorch's functions."""

    def __torch_function__(
        self, function: Any, types: Any, arguments: tuple[Any, ...] = (), keywords: Any = None
    ) -> Any:
        name, keywords = function.__name__, dict(keywords or {})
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
                return function(torch.ones(first.shape, dtype=first.dtype))
        if name == "cuda":
            function, arguments, keywords = torch.Tensor.to, (first, "meta"), {}
        if name == "to":
            arguments = tuple(map(_meta_for_cuda, arguments))
        if "device" in keywords:
            keywords["device"] = _meta_for_cuda(keywords["device"])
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
