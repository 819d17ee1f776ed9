"""Copy instructions: the widths from global to shared memory, and CuTe's atoms to registers."""

import re
from dataclasses import dataclass
from functools import lru_cache

from tiletune.cuda.architectures import WARP_THREADS
from tiletune.cute.hardware.cpp_names import operation_in
from tiletune.cute.hardware.shared_memory import MATRIX_ROW_BYTES, MATRIX_ROWS
from tiletune.cute.layout.layout import Layout, LayoutError
from tiletune.cute.layout.partition import TvTiling, copy_source
from tiletune.model.errors import InputError, one_of

REGISTER_BYTES = 4
# From global memory. Narrower than cp.async, a copy is a plain load and store.
COPY_BITS = (8, 16, 32, 64, 128)
MIN_CP_ASYNC_BITS = 32
# The copies from global memory, by their names in CuTe.
CACHE_ALWAYS = "SM80_CP_ASYNC_CACHEALWAYS"
CACHE_GLOBAL = "SM80_CP_ASYNC_CACHEGLOBAL"
PLAIN_COPY = "UniversalCopy"
CACHE_GLOBAL_BITS = 128


@dataclass(frozen=True)
class SmemCopyAtom:
    name: str
    # The 8x8 matrices of one ldmatrix; 0 for plain loads, which fit any layout.
    matrices: int
    transposes: bool = False

    def values(self, element_bytes: int) -> int:
        """How many elements each lane receives."""
        return max(1, self.matrices * REGISTER_BYTES // element_bytes)

    def source(self, fragments: TvTiling, element_bytes: int) -> TvTiling:
        """The rows whose addresses the lanes give, for the registers to end up as `fragments`."""
        if not self.matrices:
            return fragments
        if element_bytes > REGISTER_BYTES:
            raise LayoutError("ldmatrix gives each lane 32 bits of a row")
        row, register = MATRIX_ROW_BYTES // element_bytes, REGISTER_BYTES // element_bytes
        rows, matrix = self.matrices * MATRIX_ROWS, MATRIX_ROWS * row
        addressed = Layout(((rows, WARP_THREADS // rows), row), ((row, 0), 1))
        if self.transposes:
            received = Layout(((4, 8), (2, self.matrices)), ((2 * row, 1), (row, matrix)))
        else:
            received = Layout((WARP_THREADS, (register, self.matrices)), (register, (1, matrix)))
        return copy_source(fragments, addressed, received)


SMEM_COPY_ATOMS = {
    atom.name: atom
    for atom in (
        *(SmemCopyAtom(f"SM75_U32x{count}_LDSM_N", count) for count in (4, 2, 1)),
        *(SmemCopyAtom(f"SM75_U16x{2 * count}_LDSM_T", count, True) for count in (4, 2, 1)),
        SmemCopyAtom("DefaultCopy", 0),
    )
}


def usual_copy_op(copy_bits: int) -> str:
    """The instruction that a width alone stands for."""
    return CACHE_ALWAYS if copy_bits >= MIN_CP_ASYNC_BITS else PLAIN_COPY


def _dsl_ldmatrix(pasted: str) -> str:
    """The name in C++ of the DSL's LdMatrix8x8x16bOp, as written or as printed."""
    count = re.search(r"(?:matrices\s*=|(?:True|False)\s*,)\s*([0-9]{1,3})", pasted)
    matrices = int(count[1]) if count else 1
    if re.search(r"\bTrue\b|\btransposed\b", pasted):
        return f"SM75_U16x{2 * matrices}_LDSM_T"
    if re.search(r"Op\(\s*(?!False|\)|num_matrices|transpose\s*=\s*False)\S", pasted):
        raise InputError(
            "LdMatrix8x8x16bOp needs True or False, and a count, in place of variables"
        )
    return f"SM75_U32x{matrices}_LDSM_N"


@lru_cache(maxsize=256)
def parse_smem_copy_atom(name: str) -> SmemCopyAtom:
    bare = _dsl_ldmatrix(name) if "LdMatrix8x8x16b" in name else operation_in(name).name
    # These choose a width that the layout allows, as DefaultCopy does.
    if bare.upper().startswith(("AUTOVECTORIZINGCOPY", "COPYUNIVERSALOP")):
        return SMEM_COPY_ATOMS["DefaultCopy"]
    return SMEM_COPY_ATOMS[one_of("copy atom", bare, SMEM_COPY_ATOMS)]
