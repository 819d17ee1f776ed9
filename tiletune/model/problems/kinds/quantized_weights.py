"""The options of an operation whose weights may have 4 bits, and the operand that they give."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple, Self

from tiletune.model.errors import InputError, at_least_one
from tiletune.model.problems.operand import Operand, Quantisation
from tiletune.model.problems.operation import Operation, option
from tiletune.model.problems.packed_layout import PackedLayout


class _Format(NamedTuple):
    element: str
    scale_bits: int
    # The group size, where the format fixes it.
    group_size: int | None = None


WEIGHT_FORMATS = {
    "int4": _Format("int4", 16),
    "mxfp4": _Format("e2m1", 8, 32),
    "nvfp4": _Format("e2m1", 8, 16),
}


def _parse_group_size(given: Any) -> int:
    return 0 if given == 0 else at_least_one("group_size", given)


def _parse_zero_points(given: Any) -> int:
    if not isinstance(given, Integral) or int(given) not in (0, 1):
        raise InputError(f"zero_points must be true or false, not {given!r:.40}")
    return int(given)


@dataclass(frozen=True, kw_only=True)
class QuantizedWeights(Operation):
    """A base for kinds with weights that are unpacked to `dtype` before they are multiplied."""

    weights: str = option("none", "The format of 4-bit weights.", ("none", *WEIGHT_FORMATS))
    group_size: int = option(
        0, "The weights along K that share a scale, or 0 for a whole row.", parse=_parse_group_size
    )
    zero_points: int = option(0, "1 if each group has a zero point.", parse=_parse_zero_points)

    @classmethod
    def parse(cls, **given: Any) -> Self:
        known = WEIGHT_FORMATS.get(str(given.get("weights")).lower())
        fixed = known and known.group_size
        read = super().parse(**({"group_size": fixed} if fixed else {}) | given)
        if read.weights == "none":
            if read.group_size or read.zero_points:
                raise InputError("group_size and zero_points are for 4-bit weights")
        elif read.dtype not in ("bf16", "f16"):
            raise InputError(f"{read.weights} weights take bf16 or f16 inputs, not {read.dtype}")
        elif fixed and (read.group_size != fixed or read.zero_points):
            raise InputError(f"{read.weights} has groups of {fixed}, and no zero points")
        return read

    def packed(self, *shape: int) -> Operand:
        """The 4-bit weights of a shape that ends in (outputs, inputs)."""
        element, scale_bits, _ = WEIGHT_FORMATS[self.weights]
        groups = Quantisation(
            rows=1,
            columns=self.group_size or None,
            scale_bits=scale_bits,
            zero_point_bits=4 if self.zero_points else 0,
        )
        return Operand(element, shape, quantisation=groups)

    @property
    def layout(self) -> PackedLayout:
        return PackedLayout(self.weights, self.group_size, bool(self.zero_points))

    @property
    def weights_text(self) -> str:
        """As in "int4 weights in groups of 128 with zero points". Empty if they are not 4-bit."""
        if self.weights == "none":
            return ""
        groups = f"in groups of {self.group_size}" if self.group_size else "per channel"
        return f"{self.weights} weights {groups}{' with zero points' if self.zero_points else ''}"
