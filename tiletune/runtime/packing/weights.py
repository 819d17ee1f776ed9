"""4-bit weights in the kernels' layout."""

from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

from tiletune.model.errors import InputError
from tiletune.model.problems.kinds.mixed_input import MixedInput, as_mixed_input
from tiletune.model.problems.layer import Layer
from tiletune.model.problems.operation import Operation
from tiletune.runtime.arrays.interface import Array, Arrays
from tiletune.runtime.arrays.libraries import arrays_of
from tiletune.runtime.packing.conversions import converted, reinterpreted, zeros

_E2M1_VALUES = (0, 0.5, 1, 1.5, 2, 3, 4, 6)
_EXPONENT_SHIFT = 23


@dataclass(frozen=True, eq=False)
class PackedWeights:
    """What `pack` returns. `matmul`, `linear` and `moe` take it as weights.

    Attributes:
        data: The codes, scales and zero points, as one uint8 array. Experts lie along a first axis.
        n: The rows of a matrix.
        k: Its columns.
        operation: The inputs' type and the weights' format.
        order: With activation order, the column of x that each packed column multiplies.
    """

    data: Array = field(repr=False)
    n: int
    k: int
    operation: Operation
    order: Array = field(default=None, repr=False)

    @property
    def shape(self) -> tuple[int, ...]:
        """[N, K], or [experts, N, K]."""
        return *self.data.shape[:-3], self.n, self.k

    def __getitem__(self, expert: int) -> "PackedWeights":
        """One expert's matrix, which shares this one's memory."""
        if len(self.shape) < 3:
            raise InputError("these weights are one matrix, and have no experts to choose from")
        return replace(self, data=self.data[expert])

    def to(self, device: Any) -> "PackedWeights":
        """Returns them on another device. It is for PyTorch.

        Args:
            device: What `torch.Tensor.to` takes as a device.
        """
        order = None if self.order is None else self.order.to(device=device)
        return replace(self, data=self.data.to(device=device), order=order)

    def dequantize(self) -> Array:
        """Returns the weights that the kernels multiply, as an array of the inputs' type."""
        arrays = arrays_of(self.data)
        out = arrays.empty(self.data, self.shape, arrays.dtype(self.operation.dtype))
        if len(self.shape) > 2:
            for expert, matrix in enumerate(out):
                matrix[...] = self[expert].dequantize()
        else:
            columns = slice(None) if self.order is None else self.order
            out[:, columns] = dequantized(arrays, self.data, layer_of(self))
        return out


def layer_of(weights: PackedWeights) -> Layer:
    return Layer(weights.n, weights.k, weights.operation)


def form_of(weights: PackedWeights) -> tuple[str, str, int, int]:
    """The inputs' type and the format, as values that a PyTorch op can take."""
    operation = as_mixed_input(weights.operation)
    return operation.dtype, operation.weights, operation.group_size, operation.zero_points


@cache
def layer_in_form(
    n: int, k: int, dtype: str, weights: str, group_size: int, zero_points: int
) -> Layer:
    form = {"weights": weights, "group_size": group_size, "zero_points": zero_points}
    return Layer(n, k, MixedInput.parse(dtype=dtype, **form))


def dequantized(arrays: Arrays, data: Array, layer: Layer) -> Array:
    """One matrix with its columns as they are packed, by the array library's own operations."""
    operation, (n, k, _) = as_mixed_input(layer.operation), layer
    codes, scales, zero_points = operation.layout.unpack(data, n, k, partial(zeros, arrays, data))
    groups = [column // (operation.group_size or k) for column in range(k)]
    if operation.weights == "mxfp4":
        values = zeros(arrays, data, (n, k), "f32")
        for code, value in enumerate(_E2M1_VALUES):
            values += converted(arrays, codes & 7 == code, "f32") * value
        values *= 1 - 2 * converted(arrays, codes >> 3, "f32")
        # The least scale is an fp32 subnormal.
        exponents = converted(arrays, scales, "int32")
        least = converted(arrays, exponents == 0, "int32") << _EXPONENT_SHIFT - 1
        factors = reinterpreted(arrays, exponents << _EXPONENT_SHIFT | least, "f32")
    else:
        values = converted(arrays, codes, "f32")
        values -= 8 if zero_points is None else zero_points[..., 0][:, groups]
        factors = converted(arrays, reinterpreted(arrays, scales, operation.dtype), "f32")
    return converted(arrays, values * factors[..., 0][:, groups], operation.dtype)
