"""A STAND-IN for CuPy and the driver, so that the real bench's Python runs without a GPU.

Memory is the host's, kernels are NumPy functions, and every time is made up.
"""

import ctypes
from types import SimpleNamespace

import cupy
import numpy as np
from cuda.bindings import driver
from scipy.special import ndtr

from tiletune.evaluator.bench.inputs.harness import Harness
from tiletune.evaluator.bench.inputs.matrix import numpy_type
from tiletune.evaluator.bench.spacer import SpacerKernel
from tiletune.model.kernels.array_types import ARRAY_TYPES

SUCCESS = driver.CUresult.CUDA_SUCCESS
_TYPES = [numpy_type(dtype) for dtype in ARRAY_TYPES]


def array_at(address, shape, dtype=np.float32):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_char * size).from_address(int(address)), dtype).reshape(shape)


def _values(elements):
    address, count, kind = elements[0].tolist()
    return array_at(address, count, _TYPES[kind])


def _is_poison(values):
    return values.view(f"i{values.itemsize}") == -1


def _tally(address, *masks):
    for row, mask in zip(array_at(address, (2, 2), np.int64), masks, strict=False):
        row[:] = mask.sum() - 1, mask.argmax()


def _wrong(d, reference, relative, absolute, slack):
    got = _values(d)
    if got.dtype.kind in "iub":
        return got != array_at(reference, len(got), got.dtype)
    expected = array_at(reference, len(got))
    if slack:
        low, high = (expected + sign * array_at(slack, len(got)) for sign in (-1, 1))
        return ~((got >= low.astype(got.dtype)) & (got <= high.astype(got.dtype)))
    close = abs(got.astype(np.float32) - expected) <= relative * abs(expected) + absolute
    return ~(close | (got == expected.astype(got.dtype)))


def _scales(scales, rows, k):
    address, shared_by, _, row_stride, k_stride = scales[0].tolist()
    if not address:
        return 1
    places = np.arange(rows)[:, None] // shared_by * row_stride + np.arange(k) // 128 * k_stride
    return array_at(address, places.max() + 1)[places]


class HarnessKernels:
    def fill_constant(elements, value):
        _values(elements)[:] = value

    def fill_integers(elements, seed, limit, density):
        random, values = np.random.default_rng(seed), _values(elements)
        signed = random.integers(1, limit + 1, len(values)) * random.choice([-1, 1], len(values))
        values[:] = signed * (random.random(len(values)) < density)

    def fill_normal(elements, seed):
        _values(elements)[:] = np.random.default_rng(seed).normal(size=len(_values(elements)))

    def multiply_f64(a, b, d, m, n, k, a_is_k_major, b_is_k_major, a_scales, b_scales):
        a = _values(a).reshape((m, k), order="C" if a_is_k_major else "F").astype(float)
        b = _values(b).reshape((n, k), order="C" if b_is_k_major else "F").astype(float)
        array_at(d, (m, n))[:] = (a * _scales(a_scales, m, k)) @ (b * _scales(b_scales, n, k)).T

    multiply_f32 = multiply_f64

    def apply_epilogue(d, scale, beta, c, bias):
        added = np.resize(_values(bias).astype(float), len(_values(d))) if bias["count"] else 0
        _values(d)[:] = _values(d).astype(float) * scale + added

    def apply_gate(product, d, slack, width, kind, sum_error):
        count = len(_values(d))
        x, up = np.hsplit(array_at(product, (count // width, 2 * width)).astype(float), 2)
        tanh = np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))
        activated = x * (1 / (1 + np.exp(-x)), ndtr(x), (1 + tanh) / 2)[kind]
        _values(d)[:] = (activated * up).ravel()
        error = 1.2 * sum_error + 2.0**-18 * abs(x)
        array_at(slack, x.shape)[:] = (abs(up) + sum_error) * error + abs(activated) * sum_error

    def compare(d, reference, relative, absolute, slack, tallies):
        wrong = _wrong(d, reference, relative, absolute, slack)
        _tally(tallies, wrong, wrong & _is_poison(_values(d)))

    def count_by_tile(
        d, reference, relative, absolute, slack, rows, columns, tall, wide, counts, nans
    ):
        wrong = _wrong(d, reference, relative, absolute, slack)
        row, column = np.nonzero(wrong.reshape(rows, columns))
        tiles = array_at(counts, (-(-rows // tall), -(-columns // wide)), np.uint32)
        np.add.at(tiles, (row // tall, column // wide), 1)
        _tally(nans, wrong & np.isnan(_values(d)) & ~_is_poison(_values(d)))

    def find_strays(guard, tally):
        _tally(tally, ~_is_poison(_values(guard)))

    def checksum(words, count, tally):
        weights = 2 * np.arange(count, dtype=np.uint64) + 1
        array_at(tally, 1, np.uint64)[0] = array_at(words, count, np.uint64) @ weights


class Stream:
    ptr = 2

    def __init__(self, **_):
        self.captured = None

    def queue(self, work):
        self.captured.append(work) if self.captured is not None else work()

    def begin_capture(self):
        self.captured = []

    def end_capture(self):
        graph, self.captured = self.captured, None
        return SimpleNamespace(upload=id, launch=lambda _: [work() for work in graph])

    def record(self):
        return self

    def synchronize(self):
        pass


class Memory:
    def __init__(self, size):
        self._bytes = np.zeros(size, np.uint8)
        self.ptr, self.size = self._bytes.ctypes.data, size


class Module:
    def load(self, cubin):
        pass

    def get_function(self, name):
        return SimpleNamespace(ptr=1)


def launch_on(stream, work):
    """A test replaces it to have the kernel under test run elsewhere."""
    stream.queue(work)


def install(patch, kernel, parameters):
    """`kernel` stands for the user's, and `parameters` are its ctypes. Returns the stream."""
    Stream.ptds = stream = Stream()

    def launch(function, *options):
        pointers = array_at(options[-2], len(parameters), np.uint64).tolist()
        values = [
            kind.from_address(at).value for kind, at in zip(parameters, pointers, strict=True)
        ]
        launch_on(stream, lambda: kernel(*values))
        return (SUCCESS,)

    def parameter(function, index):
        if index >= len(parameters):
            return driver.CUresult.CUDA_ERROR_INVALID_VALUE, None, None
        return SUCCESS, 0, ctypes.sizeof(parameters[index])

    def copy(target, source, size, *_):
        ctypes.memmove(target, source, size)

    def harness_kernel(self, name, *arguments, blocks=None):
        self.stream.queue(lambda: getattr(HarnessKernels, name)(*arguments))

    def no_cublas(stream):
        return SimpleNamespace(calls=lambda problem, rotation: [lambda: None] * len(rotation))

    for name, value in {"Stream": Stream, "Memory": Memory, "Module": Module}.items():
        patch.setattr(cupy.cuda, name, value)
    patch.setattr(cupy.cuda, "get_elapsed_time", lambda start, end: 5.0)
    patch.setattr(cupy.cuda.runtime, "memsetAsync", lambda *x: ctypes.memset(*x[:3]))
    patch.setattr(cupy.cuda.runtime, "memcpy", copy)
    patch.setattr(cupy.cuda.runtime, "memcpyAsync", copy)
    patch.setattr(cupy.cuda.runtime, "deviceSynchronize", lambda: None)
    patch.setattr(driver, "cuFuncSetAttribute", lambda *_: (SUCCESS,))
    patch.setattr(driver, "cuFuncGetParamInfo", parameter)
    patch.setattr(driver, "cuLaunchKernel", launch)
    patch.setattr(Harness, "_launch", harness_kernel)
    patch.setattr(SpacerKernel, "__call__", lambda self: None)
    patch.setattr("tiletune.evaluator.bench.inputs.harness.Cublas", no_cublas)
    return stream
