"""Blackwell's tcgen05.mma, which CuTe calls UMMA: its kinds, its shapes and tensor memory."""

import re
from typing import NamedTuple

from tiletune.cute.element_types import CPP_TYPES, NARROW_FLOATS, known_type
from tiletune.cute.layout.source_text import PastedCall
from tiletune.model.errors import InputError

UMMA_ARCHS = ("sm100", "sm103")
UMMA_MAX_N = 256
# Tensor memory has this many lanes and columns of 32 bits in each SM.
TMEM_LANES = 128
TMEM_COLUMNS = 512


class Kind(NamedTuple):
    k: int
    types: tuple[str, ...]
    accumulators: tuple[str, ...] = ("f32",)
    archs: tuple[str, ...] = UMMA_ARCHS


KINDS = {
    "F16BF16": Kind(16, ("f16", "bf16"), ("f32", "f16")),
    "TF32": Kind(8, ("tf32", "f32")),
    "S8": Kind(32, ("i8", "u8"), ("i32",), ("sm100",)),
    "F8F6F4": Kind(32, NARROW_FLOATS, ("f32", "f16")),
    "MXF8F6F4": Kind(32, NARROW_FLOATS),
    "MXF4": Kind(64, ("e2m1",)),
    "MXF4_ULTRA": Kind(96, ("e2m1",), archs=("sm103",)),
}
_NAME = re.compile(
    r"SM100_MMA_(F16BF16|TF32|S8|F8F6F4|MXF8F6F4|MXF4)(_2X1SM)?_([ST])S(?:_SCALED)?"
    r"|SM103_(MXF4_ULTRA)(_2X1SM)?_SS_VS"
)
_NUMBER = re.compile(r"(?:_|(?:Int|C)<\s*|integral_constant<\s*int,\s*)?([0-9]{1,4})\s*>?")


class Umma(NamedTuple):
    kind: str
    a_type: str
    b_type: str
    accumulator: str
    m: int
    n: int
    # 2 for a CTA pair, each of whose CTAs holds half of A's rows and half of B's.
    ctas: int = 1
    a_in_tmem: bool = False
    # The elements along K that share a scale factor; 0 without block scales.
    scale_vector: int = 0

    @property
    def name(self) -> str:
        """CuTe's spelling, up to the majors."""
        form = f"{'_2x1SM' if self.ctas == 2 else ''}_{'T' if self.a_in_tmem else 'S'}S"
        template = f"SM100_MMA_{self.kind}{form}"
        if self.kind == "MXF4_ULTRA":
            template = f"SM103_{self.kind}{form}_VS"
        arguments: list[object] = [CPP_TYPES[name] for name in self[1:4]]
        if self.scale_vector:
            arguments.append(f"float_ue{'4m3' if self.scale_vector == 16 else '8m0'}_t")
        arguments += [self.m, self.n, self.scale_vector] if self.is_packed else [self.m, self.n]
        return f"{template}<{', '.join(map(str, arguments))}>"

    @property
    def is_packed(self) -> bool:
        """Whether two 4-bit elements share a byte. The other kinds give each its own."""
        return self.kind.startswith("MXF4")

    @property
    def allowed_m(self) -> tuple[int, ...]:
        if self.scale_vector and not (self.ctas == 2 and self.is_packed):
            return (128 * self.ctas,)
        return 64 * self.ctas, 128 * self.ctas

    def allowed_n(self, b_major: str = "k") -> tuple[int, ...]:
        """As CuTe's atoms assert."""
        step = 8 * self.ctas
        is_coarse = (
            self.kind == "S8"
            or (self.a_in_tmem and (self.ctas, self.m) != (1, 64))
            or (self.kind == "F8F6F4" and b_major != "k" and not self.a_in_tmem)
            or (self.kind == "MXF4_ULTRA" and self.ctas == 1)
        )
        step *= 2 if is_coarse else 1
        widths = tuple(range(step, UMMA_MAX_N + 1, step))
        return (8, *widths) if (self.kind, self.ctas) == ("S8", 1) else widths

    @property
    def has_its_types(self) -> bool:
        kind = KINDS[self.kind]
        # Only f16 and the narrow floats may accumulate in f16.
        fits = self.accumulator in kind.accumulators and self[1:4:2] != ("bf16", "f16")
        return fits and {self.a_type, self.b_type} <= set(kind.types)

    def with_nearest_shape(self, b_major: str = "k") -> "Umma":
        atom = self._replace(m=min(self.allowed_m, key=lambda m: abs(m - self.m)))
        return atom._replace(n=min(atom.allowed_n(b_major), key=lambda n: (abs(n - self.n), -n)))

    def with_type(self, dtype: str) -> "Umma":
        """The atom of the same form for another type. For f64 there is none, and it stays."""
        kinds = [name for name in (self.kind, *KINDS) if dtype in KINDS[name].types]
        if not kinds:
            return self
        vector = self.scale_vector if kinds[0] == self.kind else 0
        accumulator = KINDS[kinds[0]].accumulators[0]
        return Umma(kinds[0], dtype, dtype, accumulator, *self[4:8], vector)

    def accumulator_columns(self, tile_m: int, tile_n: int) -> int:
        """The columns of tensor memory that one CTA's accumulators of a tile take at the least."""
        # 64 rows fill half of the lanes. A pair folds N into the other half, and one CTA may
        # interleave two atoms there.
        rows = -(-tile_m // self.ctas)
        return max(-(-rows * tile_n // TMEM_LANES), self.n // self.ctas)


def parse_umma(call: PastedCall) -> Umma | None:
    """None if the name is not that of a dense UMMA atom."""
    match = _NAME.fullmatch(call.name.upper())
    if not match:
        return None
    kind, is_pair = match[1] or match[4], match[2] or match[5]
    types = [*map(known_type, call.arguments[:3])]
    numbers = [int(found[1]) for each in call.arguments if (found := _NUMBER.fullmatch(each))]
    is_packed = kind.startswith("MXF4")
    if len(types) < 3 or None in types or len(numbers) < 2 + is_packed or 0 in numbers[:2]:
        raise InputError(
            f"{call.name} needs its template arguments, with types and numbers in place of "
            "aliases, as in SM100_MMA_F16BF16_SS<half_t, half_t, float, 128, 256>"
        )
    vector = numbers[2] if is_packed else 32 * kind.startswith("MX")
    if is_packed and vector not in (16, 32):
        raise InputError(f"{call.name} has a scale factor for 16 or 32 elements, not {vector}")
    if kind.startswith("MX") and match[3] == "T":
        raise InputError(f"there is no {call.name}: block-scaled atoms read A from shared memory")
    a, b, accumulator = map(str, types)
    m, n = numbers[:2]
    return Umma(kind, a, b, accumulator, m, n, 2 if is_pair else 1, match[3] == "T", vector)
