"""Takes the place of CuTe DSL's compiled functions: a call is recorded, and nothing runs."""

import ctypes
import inspect
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import torch
from cuda.bindings.driver import CUstream
from cutlass import cute
from cutlass.base_dsl.compiler import CompileOptions
from cutlass.base_dsl.jit_executor import ExecutionArgs
from cutlass.cute.export.aot_config import get_libdir
from cutlass.cute.runtime import _Tensor
from cutlass.cutlass_dsl.cutlass import CutlassBaseDSL

from tiletune.cuda.compiling.binary_cache import BinaryCache
from tiletune.evaluator.backends.python.recording import PREFIX
from tiletune.kernels.user.python.torch_tracing import STREAM_HANDLE

# The library, the cubin, the function's name, the bytes of each argument, and its shared memory.
Built = dict[str, bytes]
OnCall = Callable[[Built, list[bytes]], None]

_COMPILE, _NEW_TENSOR = CutlassBaseDSL.compile_and_cache, _Tensor.__init__
_CUBIN = re.compile(r'llvm\.mlir\.global internal constant @\w*binary\("(.*)"\)')
# The store of a launch's dynamic shared memory, which is the third field of cudaLaunchConfig_t.
_SHARED = re.compile(r"\[0, 2\].*array<3 x i32>, i64, ptr.*\n\s*llvm\.store (%\d+),")
_FIELD = re.compile(r"\b(?:ptr|b?[if](\d+))\b")
_POINTER_BITS = 64

# A library may keep a compiled function from one trace to the next.
_on_call: OnCall


def record_calls(cache: BinaryCache, on_call: OnCall) -> None:
    """From now on, in this process. `on_call` gets the function and its arguments' bytes."""
    global _on_call
    _on_call = on_call

    def compile_and_cache(dsl: Any, module: Any, *others: Any, **given: Any) -> _Function:
        _, name, pipeline, signature, *_ = others
        link_source = files(__package__).joinpath("cute_dsl_link.c").read_text("utf-8")
        # The traced module shows exactly which sizes the kernel is specialised on.
        key = cache.key(dsl.get_module_hash(module, name), link_source)
        if not (built := cache.read(key)):
            compiled = _COMPILE(dsl, module, None, name, pipeline, signature, True, False, **given)
            cache.write(key, built := _build(compiled, link_source))
        examples = signature.bind(*given["full_args"], **given["full_kwargs"])
        return _Function(ExecutionArgs(signature, name), examples, built)

    def new_tensor(tensor: Any, *arguments: Any, **keywords: Any) -> None:
        _NEW_TENSOR(tensor, *arguments, **{**keywords, "enable_tvm_ffi": False})

    CutlassBaseDSL.compile_and_cache, _Tensor.__init__ = compile_and_cache, new_tensor
    # Only the plain calling convention can be replayed without the DSL's Python.
    CompileOptions.enable_tvm_ffi = property(lambda _: False)


def _build(compiled: Any, link_source: str) -> Built:
    lowered, name = str(compiled.ir_module), compiled.function_name
    header = lowered.partition(f"llvm.func @{name}(")[2].partition("\n")[0].rpartition(" -> ")[0]
    sizes = [_bytes_of(each) for each in re.split(r"%arg\d+:", header)[1:]]
    constants = (rf"{each} = llvm\.mlir\.constant\((\d+) " for each in _SHARED.findall(lowered))
    body = lowered.partition(f"llvm.func @{name}(")[2]
    shared = (int(found[1]) for each in constants if (found := re.search(each, body)))
    binary = _CUBIN.search(lowered)
    return {
        "library": _link(compiled.dump_to_object(PREFIX), link_source),
        "cubin": _unescaped(binary[1]) if binary else b"",
        "name": name.encode(),
        "sizes": bytes(sizes),
        "shared": str(max(shared, default=0)).encode(),
    }


def _bytes_of(llvm_type: str) -> int:
    """Of a scalar, or of a struct whose fields are aligned to their own width."""
    end = 0
    for bits in _FIELD.findall(llvm_type.partition("{")[0]):
        width = -(-int(bits or _POINTER_BITS) // 8)
        end += -end % width + width
    return end


def _unescaped(text: str) -> bytes:
    def byte(escape: re.Match[bytes]) -> bytes:
        return escape[1] if escape[1] == b"\\" else bytes.fromhex(escape[1].decode())

    data = re.sub(rb"\\(\\|[0-9A-F]{2})", byte, text.encode())
    # A fat binary has headers before its cubin.
    return data[data.index(b"\x7fELF") :]


def _link(compiled: bytes, link_source: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "function.o").write_bytes(compiled)
        Path(folder, "link.c").write_text(link_source, "utf-8")
        runtime = str(Path(get_libdir(), "libcuda_dialect_runtime_static.a"))
        command = ["gcc", "-shared", "-fPIC", "-O2", "-Wl,--wrap=cudaLaunchKernelExC,-Bsymbolic"]
        command += ["function.o", "link.c", runtime, "-o", "library.so"]
        try:
            subprocess.run(command, cwd=folder, check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            raise OSError(f"gcc could not link it: {error}") from None
        return Path(folder, "library.so").read_bytes()


class _Function:
    def __init__(self, parameters: Any, examples: inspect.BoundArguments, built: Built) -> None:
        self._parameters, self._built = parameters, built
        examples.apply_defaults()
        # The arguments that it was compiled with, less the compile-time constants.
        self._examples = [examples.arguments[name] for name in parameters.signature.parameters]

    def __call__(self, *arguments: Any, **keywords: Any) -> None:
        given = list(arguments)
        for position, example in enumerate(self._examples):
            # TVM FFI takes such a stream from the environment, and not from the caller.
            if getattr(example, "use_tvm_ffi_env_stream", False):
                given.insert(position, CUstream(STREAM_HANDLE))
        given = self._parameters.get_rectified_args(tuple(given), keywords)
        described = tuple(map(_as_compiled, self._examples, given))
        addresses, _kept_alive = self._parameters.generate_execution_args(described, {})
        self.run_compiled_program(addresses)

    def run_compiled_program(self, addresses: Sequence[Any]) -> None:
        sized = zip(addresses, self._built["sizes"], strict=True)
        _on_call(self._built, [ctypes.string_at(*each) for each in sized])

    def to(self, device: object = None) -> "_Function":
        return self

    def seal_specialization(self, specialization: object) -> None:
        return None


def _as_compiled(example: Any, given: Any) -> Any:
    """A tensor is passed with the sizes that were dynamic in the example, and no others."""
    if not (isinstance(example, cute.Tensor) and isinstance(given, torch.Tensor)):
        return given
    stride_type = ctypes.c_int32 if example._use_32bit_stride else ctypes.c_int64
    fields: list[Any] = [
        ctypes.c_void_p(given.data_ptr()),
        *map(ctypes.c_int32, _masked(given.shape, example.dynamic_shapes_mask)),
        *map(stride_type, _masked(given.stride(), example.dynamic_strides_mask)),
    ]
    members = {"_fields_": [(f"field{index}", type(each)) for index, each in enumerate(fields)]}
    descriptor = type("Descriptor", (ctypes.Structure,), members)(*fields)
    descriptor.__c_pointers__ = partial(_address_in_list, descriptor)
    return descriptor


def _masked(values: Sequence[int], mask: Sequence[int]) -> Iterator[int]:
    return (value for value, is_dynamic in zip(values, mask, strict=True) if is_dynamic)


def _address_in_list(descriptor: Any) -> list[int]:
    return [ctypes.addressof(descriptor)]
