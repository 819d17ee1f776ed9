"""MMA atoms, by their names in CuTe."""

import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

from tiletune.cuda.architectures import WARP_THREADS, WARPGROUP_THREADS
from tiletune.cute.element_types import (
    CPP_TYPES,
    ELEMENT_BITS,
    ELEMENT_BYTES,
    NARROW_FLOATS,
    known_type,
)
from tiletune.cute.hardware.cpp_names import operation_in
from tiletune.cute.hardware.dsl_names import cpp_name
from tiletune.cute.hardware.umma import KINDS, Umma, parse_umma
from tiletune.cute.layout.algebra import coalesce
from tiletune.cute.layout.layout import Layout, LayoutError, concatenate, make_layout
from tiletune.cute.layout.partition import MATRIX_AXES, Matrix, TvTiling, make_tiled_mma
from tiletune.cute.layout.source_text import PastedCall
from tiletune.model.errors import InputError

Triple = tuple[int, int, int]

WGMMA_M = 64
WGMMA_K_BYTES = 32
WGMMA_N_STEP = 8
WGMMA_MAX_N = 256

MMA_SYNC_ATOMS = (
    "SM75_16x8x8_F32F16F16F32_TN",
    "SM80_16x8x8_F16F16F16F16_TN",
    "SM80_16x8x8_F32F16F16F32_TN",
    "SM80_16x8x8_F32BF16BF16F32_TN",
    "SM80_16x8x16_F16F16F16F16_TN",
    "SM80_16x8x16_F32F16F16F32_TN",
    "SM80_16x8x16_F32BF16BF16F32_TN",
    "SM80_16x8x4_F32TF32TF32F32_TN",
    "SM80_16x8x8_F32TF32TF32F32_TN",
    *(
        f"SM89_16x8x32_{d}{a}{b}{d}_TN"
        for d, a, b in product(("F16", "F32"), *[("E4M3", "E5M2")] * 2)
    ),
    "SM75_8x8x16_S32S8S8S32_TN",
    *(
        f"SM80_{shape}_S32{a}{b}S32_TN"
        for shape, a, b in product(("8x8x16", "16x8x16", "16x8x32"), *[("S8", "U8")] * 2)
    ),
    *(f"SM90_16x8x{k}_F64F64F64F64_TN" for k in (4, 8, 16)),
    "SM80_8x8x4_F64F64F64F64_TN",
)

_OPERAND = "F16|BF16|TF32|E4M3|E5M2|S8|U8|F64"
_NAME = re.compile(
    r"(?:SM(75|80|89|90)|MMA)_([1-9][0-9]{0,3})X([1-9][0-9]{0,3})X([1-9][0-9]{0,3})"
    rf"_((F64|F32|F16|S32)({_OPERAND})({_OPERAND})(?:\6_TN|(_[RS]S)(?:_TN)?))(?:_SATURATE)?"
)
# The atoms of one thread that are no templates: their shape, generation, type and accumulator.
_SIMT = {
    "SM61_DP4A": ((1, 1, 4), 61, "i8", "i32"),
    "SM100_2x1x1_F32F32F32F32": ((2, 1, 1), 100, "f32", "f32"),
    "SM100_1x2x1_F32F32F32F32": ((1, 2, 1), 100, "f32", "f32"),
}
_THREADS = {"thread": 1, "warp": WARP_THREADS, "warpgroup": WARPGROUP_THREADS, "CTA": 1}


@dataclass(frozen=True)
class MmaAtom:
    name: str
    shape: Triple
    generation: int
    # Of A. Only 8-bit and narrower types can differ in B.
    dtype: str
    b_dtype: str
    accumulator: str
    # What runs one atom: "thread", "warp", "warpgroup" or "CTA".
    unit: str
    umma: Umma | None = None

    @property
    def is_wgmma(self) -> bool:
        return self.unit == "warpgroup"

    @property
    def is_simt(self) -> bool:
        return self.unit == "thread"

    @property
    def reads_smem(self) -> bool:
        """Whether it reads shared memory through descriptors, which implies TMA loads."""
        return self.unit in ("warpgroup", "CTA")

    @property
    def threads(self) -> int:
        return _THREADS[self.unit]

    @property
    def ctas(self) -> int:
        return self.umma.ctas if self.umma else 1

    def takes(self, dtype: str) -> bool:
        """An FMA converts any type, and a tf32 instruction ignores the low bits of an f32."""
        own = {self.dtype, self.b_dtype}
        return self.generation == 0 or dtype in own or {dtype, *own} == {"tf32", "f32"}

    def step(self, atom_layout: Triple) -> Triple:
        """The M, N and K that an AtomLayout's atoms cover together. It is the default MMA tile."""
        (m, n, k), (along_m, along_n, along_k) = self.shape, atom_layout
        return m * along_m, n * along_n, k * along_k

    def tiling(self, matrix: Matrix) -> TvTiling:
        """Which of the atom's threads holds which element of A, B or C."""
        rows, columns = (self.shape[axis] for axis in MATRIX_AXES[matrix])
        if self.umma:
            raise LayoutError("no thread holds a UMMA's operands or accumulators")
        if self.is_simt:
            return TvTiling(Layout((1, rows * columns), (0, 1)), (rows, columns))
        in_shared_memory = self.is_wgmma and matrix in ("AB" if "_SS" in self.name else "B")
        if in_shared_memory:
            whole = Layout((self.threads, (rows, columns)), (0, (1, rows)))
            return TvTiling(whole, (rows, columns))
        # A fragment is made of blocks of 8 rows. Four lanes share a row, each with one register
        # of an operand or two accumulators. A warp takes up to 16 rows.
        run = 2 if matrix == "C" else max(1, 4 // ELEMENT_BYTES[self.dtype])
        warps = self.threads // WARP_THREADS
        lanes = Layout((4, 8, warps), (run * rows, 1, 16))
        values = make_layout(
            (run, rows // warps // 8, columns // (4 * run)), (rows, 8, 4 * run * rows)
        )
        return TvTiling(concatenate(coalesce(lanes), coalesce(values)), (rows, columns))

    def tiled(
        self, matrix: Matrix, atom_layout: Triple, mma_tile: Triple | None = None
    ) -> TvTiling:
        """One step of make_tiled_mma(atom, atom_layout, mma_tile), in A, B or C."""
        tile = mma_tile or self.step(atom_layout)
        return make_tiled_mma(matrix, self.tiling(matrix), atom_layout, tile)


def _by_shape_and_types(call: PastedCall) -> MmaAtom | None:
    match = _NAME.fullmatch(call.name.upper())
    if not match:
        return None
    # The names that begin with MMA_ are those in the namespace SM90.
    generation, m, n, k = (int(number or 90) for number in match.groups()[:4])
    accumulator, a, b = (str(known_type(name)) for name in match.groups()[5:8])
    name, unit = f"SM{generation}_{m}x{n}x{k}_{match[5]}", "warp"
    if generation == 90 and a != "f64":
        unit = "warpgroup"
    return MmaAtom(name, (m, n, k), generation, a, b, accumulator, unit)


def _by_template(call: PastedCall) -> MmaAtom | None:
    if umma := parse_umma(call):
        shape = umma.m, umma.n, KINDS[umma.kind].k
        return MmaAtom(
            umma.name, shape, 100, umma.a_type, umma.b_type, umma.accumulator, "CTA", umma
        )
    for name, (shape, generation, dtype, accumulator) in _SIMT.items():
        if name.upper() == call.name.upper():
            return MmaAtom(name, shape, generation, dtype, dtype, accumulator, "thread")
    types = [name for name in map(known_type, call.arguments) if name]
    if not types or len(types) < len(call.arguments):
        return None
    if call.name.upper() == "UNIVERSALFMA":
        # Its arguments are D, A and B, and each is the one before it by default.
        d, a, b = (*types, types[-1], types[-1])[:3]
        name = f"UniversalFMA<{', '.join(CPP_TYPES[each] for each in (d, a, b))}>"
        return MmaAtom(name, (1, 1, 1), 0, a, b, d, "thread")
    if call.name.upper() == "SM120_16X8X32_TN" and len(types) == 3:
        name = f"SM120_16x8x32_TN<{', '.join(CPP_TYPES[each] for each in types)}>"
        return MmaAtom(name, (16, 8, 32), 120, types[0], types[1], types[2], "warp")
    return None


@lru_cache(maxsize=1024)
def parse_mma_atom(name: str) -> MmaAtom:
    """Parses the name only. The rules check whether the hardware has that shape."""
    call = operation_in(cpp_name(name) or name)
    if atom := _by_shape_and_types(call) or _by_template(call):
        return atom
    raise InputError(
        f"{name!r:.200} is not an MMA atom that is modelled: a dense one with its types written "
        "out, like SM80_16x8x16_F32F16F16F32_TN, SM90_64x256x16_F32BF16BF16_SS, "
        "SM100_MMA_F16BF16_SS<half_t, half_t, float, 128, 256> or UniversalFMA<float>"
    )


def element_bits(dtype: str, mma_atom: str = "") -> int:
    """The width of an element in shared memory, where most atoms give a 4-bit one a byte."""
    if dtype != "e2m1" or not mma_atom:
        return ELEMENT_BITS.get(dtype) or 8 * ELEMENT_BYTES[dtype]
    umma = parse_mma_atom(mma_atom).umma
    return 4 if umma and umma.is_packed else 8


def _types_in_name(dtype: str) -> tuple[str, str]:
    """Of the usual accumulator and of an operand."""
    accumulator = {"i8": "S32", "u8": "S32", "f64": "F64"}.get(dtype, "F32")
    return accumulator, {"i8": "S8", "f32": "TF32"}.get(dtype, dtype.upper())


def has_wgmma(dtype: str) -> bool:
    return dtype not in ("f64", "i32", *NARROW_FLOATS[2:])


def wgmma_name(n: int, dtype: str) -> str:
    """The atom that reads both operands from shared memory."""
    k = WGMMA_K_BYTES // ELEMENT_BYTES[dtype]
    accumulator, operand = _types_in_name(dtype)
    # Only 2-byte operands can be transposed, so the other atoms carry their majors in the name.
    majors = "" if ELEMENT_BYTES[dtype] == 2 else "_TN"
    return f"SM90_{WGMMA_M}x{n}x{k}_{accumulator}{operand * 2}_SS{majors}"


def mma_sync_name(dtype: str) -> str:
    """The usual mma.sync atom: of the oldest architecture, with the largest K and accumulator."""
    accumulator, operand = _types_in_name(dtype)
    if names := [name for name in MMA_SYNC_ATOMS if f"_{accumulator}{operand * 2}" in name]:
        return names[-1]
    if dtype in NARROW_FLOATS:
        return f"SM120_16x8x32_TN<{CPP_TYPES[dtype]}, {CPP_TYPES[dtype]}, float>"
    return f"UniversalFMA<{', '.join([CPP_TYPES[dtype]] * 3)}>"


def atom_for_type(atom: MmaAtom, dtype: str) -> str:
    """An atom of the same kind and width, as far as there is one for this type."""
    if atom.umma and (umma := atom.umma.with_type(dtype)).a_type == dtype:
        return umma.with_nearest_shape().name
    if atom.is_wgmma and has_wgmma(dtype):
        return wgmma_name(nearest_wgmma_n(atom.shape[1], dtype), dtype)
    return mma_sync_name(dtype)


def nearest_wgmma_n(n: int, dtype: str) -> int:
    """The widest WGMMA of at most n columns. Past 32, those of integers come in steps of 16."""
    step = 2 * WGMMA_N_STEP if dtype in ("i8", "u8") and n > 32 else WGMMA_N_STEP
    return min(WGMMA_MAX_N, max(step, n - n % step))
