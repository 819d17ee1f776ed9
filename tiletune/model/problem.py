"""A GEMM problem: D[M,N] = A[M,K] · B[N,K]ᵀ, with D row-major."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, TypedDict, Unpack, cast

from tiletune.model.errors import InputError, at_least_one, one_of
from tiletune.model.operation import ELEMENT_BYTES, SCALE_BLOCK, Operation

# Kernels keep coordinates in 32 bits, and the last tile may overhang the matrix.
MAX_EXTENT = 2**30
SEPARATOR = r"\s*[xX\N{MULTIPLICATION SIGN},]\s*"

Shape = str | Sequence[int]


class Variant(TypedDict, total=False):
    """The keywords that, beside a shape, name a problem. None is as good as leaving one out."""

    dtype: str | None
    batch: int | None
    a_major: str | None
    b_major: str | None
    epilogue: str | Iterable[str] | None


@dataclass(frozen=True)
class Problem:
    """A user's kernel that is no GEMM may have fewer sizes. Those that it lacks are 0."""

    m: int
    n: int
    k: int
    batch: int = 1
    operation: Operation = Operation()  # noqa: RUF009

    @classmethod
    def parse(cls, shape: Shape, **variant: Unpack[Variant]) -> "Problem":
        given: dict[str, Any] = {name: v for name, v in variant.items() if v is not None}
        for name in given:
            one_of("keyword", name, Variant.__annotations__)
        batch = at_least_one("batch", given.pop("batch", 1))
        return cls(*parse_shape(shape), batch, Operation.parse(**given))

    def doing(self, operation: Operation) -> "Problem":
        return replace(self, operation=operation)

    @property
    def variant(self) -> Variant:
        fields = {"batch": self.batch, **self.operation._asdict()}
        return cast(Variant, {name: fields[name] for name in Variant.__annotations__})

    @property
    def dtype(self) -> str:
        return self.operation.dtype

    @property
    def extents(self) -> tuple[int, int, int]:
        return self.m, self.n, self.k

    @property
    def shape(self) -> str:
        return "x".join(str(extent) for extent in self.extents if extent)

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.m * self.n * self.k

    @property
    def input_bytes(self) -> int:
        """Of A, B and, if it is read, C."""
        c_bytes = self.output_bytes if self.operation.has("beta") else 0
        return self.batch * (self.m + self.n) * self.k * ELEMENT_BYTES[self.dtype] + c_bytes

    @property
    def output_bytes(self) -> int:
        return self.batch * self.m * self.n * ELEMENT_BYTES[self.operation.out_dtype]

    def stored(self, operand: str) -> tuple[int, int, str]:
        """The rows, columns and type of a, b or d, as it lies in memory."""
        operation = self.operation
        if operand == "d":
            return self.m, self.n, operation.out_dtype
        side, major = (self.m, operation.a_major) if operand == "a" else (self.n, operation.b_major)
        return (side, self.k, self.dtype) if major == "k" else (self.k, side, self.dtype)

    @property
    def scale_shapes(self) -> tuple[tuple[int, int], ...]:
        """Of the row-major matrices of scales, for one batch: A's, then B's."""
        k_blocks, n_blocks = -(-self.k // SCALE_BLOCK), -(-self.n // SCALE_BLOCK)
        return {
            None: (),
            "tensor": ((1, 1), (1, 1)),
            "row": ((1, self.m), (1, self.n)),
            "block": ((k_blocks, self.m), (n_blocks, k_blocks)),
        }[self.operation.scales]

    def tflops(self, time_us: float) -> float | None:
        return self.flops / time_us / 1e6 if self.operation.is_gemm else None

    def __str__(self) -> str:
        return f"{self.shape} {self.operation}" + f", batch of {self.batch}" * (self.batch > 1)


def parse_shape(shape: Shape, count: int | None = 3) -> tuple[int, int, int]:
    """Reads "MxNxK", or three integers; or the first `count` of them; or with None, 1 to 3."""
    if isinstance(shape, str):
        parts = re.split(SEPARATOR, shape.strip())
        readable = all(re.fullmatch(r"-?[0-9]{1,100}", part) for part in parts)
        extents = [int(part) for part in parts] if readable else []
    else:
        readable = isinstance(shape, Sequence) and all(isinstance(x, Integral) for x in shape)
        extents = [int(extent) for extent in shape] if readable else []
    count = count or (len(extents) if 1 <= len(extents) <= 3 else 3)
    if len(extents) != count:
        amount = ("one integer", "two integers", "three integers")[count - 1]
        form, example = "x".join("MNK"[:count]), "x".join(["4096"] * count)
        raise InputError(f"shape {shape!r} is not {form}: give {amount}, as in {example}")
    for name, extent in zip("MNK", extents, strict=False):
        if not 1 <= extent <= MAX_EXTENT:
            raise InputError(f"shape {shape!r}: {name} is {extent}, not from 1 to {MAX_EXTENT:,}")
    m, n, k = [*extents, 0, 0][:3]
    return m, n, k
