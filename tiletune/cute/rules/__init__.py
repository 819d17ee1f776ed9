"""The static rules: one validator for every kernel that has a description."""

from collections.abc import Sequence

from tiletune.cute.rules import blackwell, builder, built_in, resources, sizes, tiling, triton
from tiletune.cute.rules.batch import apply_rules
from tiletune.cute.rules.memory import conflicts, copies, ldmatrix, slicing, smem_layout, tma
from tiletune.cute.rules.rule import Rule
from tiletune.model.kernels.description import Description
from tiletune.model.outcomes.finding import Finding

# Stored with each job's rejections. Raise it when a released rule changes its verdicts or goes.
RULES_VERSION = 4
# The version in which each such rule last changed. What it rejected before that is judged again.
_CHANGED_IN = {
    "splits-not-resident": 2,
    "too-few-stages": 3,
    "no-such-tma-swizzle": 3,
    "multicast-splits-atom": 4,
    "shared-memory": 4,
}

# Causes stand before their consequences, so that the first finding is the root cause.
RULES: tuple[Rule, ...] = (
    builder.schedule_not_on_arch,
    builder.schedule_refuses_type,
    builder.schedule_refuses_tile,
    builder.schedule_threads_differ,
    triton.triton_refuses_shape,
    built_in.source_limit,
    tiling.atom_not_on_arch,
    tiling.no_such_atom,
    tiling.atom_type_differs,
    copies.no_such_copy,
    copies.no_such_cp_async,
    ldmatrix.ldmatrix_cannot_transpose,
    ldmatrix.ldmatrix_misfits_atom,
    smem_layout.no_such_swizzle,
    tiling.tile_not_divisible,
    tiling.tile_splits_atom,
    tiling.mma_tile_splits_atoms,
    tiling.mma_tile_exceeds_tile,
    tiling.k_not_reduced,
    resources.too_many_threads,
    smem_layout.smem_atom_overlaps,
    smem_layout.smem_atom_not_divisible,
    ldmatrix.ldmatrix_too_wide,
    ldmatrix.permutation_breaks_ldmatrix,
    ldmatrix.k_blocks_differ,
    copies.copy_layout_not_compact,
    copies.values_break_vector,
    copies.thread_counts_differ,
    copies.copy_exceeds_tile,
    copies.too_few_stages,
    builder.builder_needs_stages,
    smem_layout.smem_atom_breaks_vector,
    smem_layout.swizzle_breaks_vector,
    smem_layout.padding_not_allocated,
    tma.wgmma_needs_k_major,
    blackwell.umma_needs_k_major,
    tma.no_such_tma_swizzle,
    tma.swizzle_exceeds_tile,
    tma.atom_splits_swizzle,
    tma.smem_atom_not_wgmma,
    tma.cluster_too_large,
    blackwell.cluster_splits_pair,
    tma.multicast_splits_atom,
    tma.tma_box_too_large,
    tma.smem_misaligned,
    smem_layout.swizzle_leaves_buffer,
    slicing.copy_not_sliceable,
    slicing.ldmatrix_not_sliceable,
    slicing.stages_not_sliceable,
    builder.builder_stages_not_sliceable,
    resources.atom_exceeds_registers,
    blackwell.tensor_memory,
    resources.shared_memory,
    resources.shared_bytes_exceed_limit,
    sizes.problem_not_divisible,
    sizes.copy_row_pitch,
    sizes.tma_row_pitch,
    sizes.split_exceeds_k,
    built_in.gate_splits_scale_block,
    resources.register_spill,
    conflicts.read_bank_conflicts,
    conflicts.write_bank_conflicts,
    ldmatrix.k_block_reloaded,
    copies.copy_has_spare_threads,
    sizes.wasted_waves,
    tiling.val_layout_ignored,
)

# Only these have to run again for each problem.
SIZE_RULES = tuple(rule for rule in RULES if "problem" in rule.reads)
ERROR_RULES = tuple(rule for rule in RULES if rule.severity == "error")


def is_unchanged(rule: str, since_version: int) -> bool:
    return _CHANGED_IN.get(rule, 1) <= since_version <= RULES_VERSION


def validate(description: Description, rules: Sequence[Rule] = RULES) -> list[Finding]:
    """Every finding: errors before warnings, and the root cause first."""
    return apply_rules(tuple(rules), description)
