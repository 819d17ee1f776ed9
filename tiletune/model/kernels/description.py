"""What a kernel does, in CuTe's words. The static rules read nothing else."""

from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")


class PerOperand(NamedTuple, Generic[T]):
    """The value of a field in which A and B differ."""

    a: T | None = None
    b: T | None = None


# A tuple, because a search builds and hashes one for each config of its space.
class Description(NamedTuple):
    """A field left at None is unknown, and the rules that need it are not applied."""

    arch: str | None = None
    dtype: str | None = None
    problem: tuple[int, int, int] | None = None
    # Whether the kernel guards the edges of a problem that is no multiple of the tile.
    predicated: bool | None = None
    tile: tuple[int, int, int] | None = None
    stages: int | None = None
    mma_atom: str | None = None
    atom_layout: tuple[int, int, int] | None = None
    # Swizzle<B,M,S> over element offsets.
    swizzle: tuple[int, int, int] | PerOperand[tuple[int, int, int]] | None = None
    # CTAs along M and N. A is multicast along N, and B along M.
    cluster: tuple[int, int] | None = None
    # Threads that only load, in a warp-specialised kernel.
    producer_threads: int | None = None
    # Consumer groups: sets of the AtomLayout's threads with a tile each. A ping-pong kernel has 2.
    consumer_teams: int | None = None
    # CTAs that each take a part of one tile's K.
    split_k: int | None = None
    # Whether a WGMMA may cover a tile of 16, 32 or 48 rows, discarding its other rows.
    idle_rows: bool | None = None
    # Whether each atom's partial result is promoted into separate accumulators, as FP8 needs.
    promotes: bool | None = None
    # Shared memory that stages the output, beside the pipeline's.
    epilogue_bytes: int | None = None
    # make_tiled_mma's third argument. Without it, what the AtomLayout covers in one step.
    mma_tile: tuple[int, int, int] | None = None
    # Layouts are text in CuTe's notation, and map (row, k).
    smem_atom: str | PerOperand[str] | None = None
    # The copy from global memory: cp.async, or a plain load and store below 32 bits.
    copy_bits: int | PerOperand[int] | None = None
    copy_threads: str | PerOperand[str] | None = None
    # The shape of a compact column-major value layout, or any other value layout as text.
    copy_values: tuple[int, int] | str | PerOperand[tuple[int, int] | str] | None = None
    smem_copy_atom: str | PerOperand[str] | None = None
    # "mma": one counter runs over the MMA fragment's K blocks and also indexes the ldmatrix view.
    # "each": the two have their own.
    k_blocks_from: str | None = None
    # The contiguous axis in global memory: "k", which is assumed, or "m" and "n".
    a_major: str | None = None
    b_major: str | None = None
    # Bytes from the start of shared memory to the first buffer.
    smem_offset: int | None = None
    # "size" or "cosize" of the layout. Only the second leaves room for padding.
    buffers_sized_by: str | None = None
    # Whether the epilogue adds up the accumulators of atoms that lie along K.
    reduces_k: bool | None = None
    # False skips the rules on what only CuTe's templates cannot express.
    uses_cute: bool | None = None
    # The GPU's SM count. Only the wave quantization warning reads it.
    sm_count: int | None = None
    # The ValLayout of CuTe before 3.4. It is accepted, and changes nothing.
    val_layout: str | None = None
    # The kernel schedule of one of CUTLASS's collective builders.
    schedule: str | None = None
    # The accumulators that a UMMA kernel keeps in tensor memory at once.
    accumulator_stages: int | None = None
    # "triton" if Triton's compiler lays out shared memory.
    language: str | None = None
    num_warps: int | None = None
    # A CTA's shared memory as its compiler reports it. It replaces the estimate.
    shared_bytes: int | None = None

    # Only a built-in family gives the next three.

    # What its source cannot do of the config, and the fix.
    source_limit: tuple[str, str] | None = None
    # With a gate and block scales, the columns of up that must share a scale.
    gate_scale_span: int | None = None
    # The bytes that A takes in a stage, if it is packed.
    packed_a_bytes: int | None = None

    # A user writes each of the following inside another field.

    # In copy_bits: CuTe's name of the instruction, if the width alone stands for another.
    copy_op: str | PerOperand[str] | None = None
    # In mma_tile: the layout that permutes each of M, N and K, or "".
    mma_permutation: tuple[str, str, str] | None = None
    # In stages: StageCountAuto, or StageCountAutoCarveout with its argument.
    auto_stages: str | None = None
