"""A problem: an operation of some kind, at one size."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any

from tiletune.model.errors import InputError, at_least_one, one_of
from tiletune.model.problems.kinds import KINDS, all_options
from tiletune.model.problems.kinds.dense import Dense
from tiletune.model.problems.operand import Operand
from tiletune.model.problems.operation import Operation
from tiletune.model.problems.sizes import Sizes

# Kernels keep coordinates in 32 bits, and the last tile may overhang the matrix.
MAX_EXTENT = 2**30
SEPARATOR = r"\s*[xX\N{MULTIPLICATION SIGN},]\s*"

Shape = str | Sequence[int]
# The keywords that name a problem beside its shape: kind, batch, and the options of that kind.
# None is as good as leaving one out.
Variant = dict[str, Any]


@dataclass(frozen=True)
class Problem(Sizes):
    """An operation at one size.

    Attributes:
        operation: What is computed: the kind, types, majors and epilogue.
    """

    operation: Operation = Dense()  # noqa: RUF009

    @classmethod
    def parse(cls, shape: Shape | None, **variant: Any) -> "Problem":
        """With no shape, each of its sizes is 1."""
        given = {name: value for name, value in variant.items() if value is not None}
        name = given.pop("kind", Dense.kind)
        kind = KINDS.get(str(name)) or KINDS[one_of("kind", name, KINDS)]
        batch = at_least_one("batch", given.pop("batch", 1))
        if batch > 1 and "batch" not in kind.axes:
            raise InputError(f"a problem of the {kind.kind} kind has no batch")
        for keyword in given.keys() - kind.options():
            one_of("keyword", keyword, all_options())
            raise InputError(f"the {kind.kind} kind has no option {keyword}: see --kind")
        count = len({*kind.axes} - {"batch"})
        extents = parse_shape([1] * count if shape is None else shape, count)
        problem = cls(*extents, batch, kind.parse(**given))
        if shape is not None:
            problem.operation.check_sizes(problem)
        return problem

    def doing(self, operation: Operation) -> "Problem":
        """Returns the same sizes with another operation.

        Args:
            operation: The operation to use.
        """
        return replace(self, operation=operation)

    @property
    def variant(self) -> Variant:
        """The keywords that name it beside its shape. `kind` is left out for a dense GEMM."""
        operation = self.operation
        kind = {} if operation.kind == Dense.kind else {"kind": operation.kind}
        return {**kind, "batch": self.batch, **operation.settings}

    @property
    def dtype(self) -> str:
        """The type of its inputs."""
        return self.operation.dtype

    @property
    def flops(self) -> int:
        """The floating-point operations of one call."""
        return self.operation.flops(self)

    @cached_property
    def operands(self) -> Mapping[str, Operand]:
        """Its inputs and its output, by name."""
        return self.operation.operands(self)

    @cached_property
    def bytes(self) -> int:
        """The bytes that a kernel moves if it reads each input and writes its output once."""
        return self.operation.touched_bytes(self)

    @cached_property
    def input_bytes(self) -> int:
        """The bytes of its inputs."""
        return self.bytes - self.output_bytes

    @cached_property
    def output_bytes(self) -> int:
        """The bytes of its output."""
        return self.operands[self.operation.output].bytes if self.operands else 0

    def stored(self, name: str) -> tuple[int, int, str]:
        """Returns the rows, columns and type of one matrix of an operand, as it is stored.

        Args:
            name: The operand, such as "a", "b" or "d".
        """
        operand = self.operands[name]
        rows, columns = (1, *operand.shape)[-2:]
        if operand.is_transposed:
            rows, columns = columns, rows
        return rows, columns, operand.dtype

    @property
    def scale_shapes(self) -> tuple[tuple[int, int], ...]:
        """The row-major matrix of scales of each quantised operand, for one batch."""
        return tuple(each.scale_shape for each in self.operands.values() if each.quantisation)

    def tflops(self, time_us: float) -> float | None:
        """Returns the TFLOP/s of a call, or None if the operation counts no FLOPs.

        Args:
            time_us: The call's time in microseconds.
        """
        return self.flops / time_us / 1e6 or None

    def __str__(self) -> str:
        batch = f", batch of {self.batch}" if self.batch > 1 else ""
        return f"{self.shape} {self.operation}{batch}"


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
