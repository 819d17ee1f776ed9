// Loads packed weights. An atom's blocks lie one after another along K, so its part of a stage is
// one bulk copy, with no tensor map.

#pragma once

#include "extents.cuh"
#include "packed_tile.cuh"
#include "tma.cuh"

DEVICE void bulk_load(u32 to, const void* from, u32 bytes, u32 barrier, bool evict_first) {
  if (!evict_first) return bulk_load(to, from, bytes, barrier);
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1], %2, [%3], %4;" ::"r"(to),
      "l"(from), "r"(bytes), "r"(barrier), "l"(evict_first_policy())
      : "memory");
}

DEVICE void bulk_prefetch_to_l2(const void* from, u32 bytes, bool evict_first) {
  if (evict_first) {
    asm volatile("cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, %2;" ::"l"(from),
                 "r"(bytes), "l"(evict_first_policy()));
  } else {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
  }
}

// One packed matrix.
struct PackedWeights {
  static constexpr u32 kLoadedBytes = PackedTile::kAtoms * PackedTile::kAtomBytes;

  const u8* blocks;
  u32 atoms, atom_bytes;
  bool evict_first;

  DEVICE PackedWeights(const u8* blocks, u32 rows, u32 k, bool evict_first)
      : blocks(blocks),
        atoms((rows + PackedBlock::kRows - 1) / PackedBlock::kRows),
        atom_bytes((k + PackedBlock::kDepth - 1) / PackedBlock::kDepth * PackedBlock::kBytes),
        evict_first(evict_first) {}

  DEVICE PackedWeights of_expert(int expert) const {
    PackedWeights own = *this;
    own.blocks += u64(expert) * atoms * atom_bytes;
    return own;
  }

  // With a gate, the second half of a tile's atoms are up's. Rows past the last are never stored,
  // so the last atom serves for them.
  DEVICE const u8* atom_at(u32 first_row, int atom) const {
    constexpr int kHalf = PackedTile::kAtoms / 2;
    if (kGatesRows && atom >= kHalf) atom += atoms / 2 - kHalf;
    return blocks + u64(min(first_row / PackedBlock::kRows + atom, atoms - 1)) * atom_bytes;
  }

  static DEVICE u32 offset_of(u32 k_tile) {
    if constexpr (!PackedTile::kIsHalfBlock) return k_tile * PackedTile::kAtomBytes;
    return k_tile / 2 * PackedBlock::kBytes + k_tile % 2 * PackedBlock::kHalfBytes;
  }

  DEVICE void load(u32 tile, int first_row, int k_tile, u32 barrier) const {
    const u32 offset = offset_of(k_tile);
    const u32 bytes = PackedTile::kSlices > 1 ? min(PackedTile::kAtomBytes, atom_bytes - offset)
                                              : PackedTile::kAtomBytes;
#pragma unroll
    for (int atom = 0; atom < PackedTile::kAtoms; ++atom) {
      const u32 to = tile + atom * PackedTile::kAtomBytes;
      bulk_load(to, atom_at(first_row, atom) + offset, bytes, barrier, evict_first);
    }
    // Past K the tokens are zeros, so any finite weights serve. Stale shared memory may not be.
#pragma unroll 1
    for (u32 at = bytes; at < PackedTile::kAtomBytes; at += PackedBlock::kBytes) {
#pragma unroll 1
      for (int atom = 0; atom < PackedTile::kAtoms; ++atom) {
        const u32 to = tile + atom * PackedTile::kAtomBytes + at;
        bulk_load(to, atom_at(first_row, atom), PackedBlock::kBytes, barrier);
      }
    }
  }

  DEVICE void prefetch(int first_row, int first_k_tile, int k_tiles) const {
    const u32 offset = offset_of(first_k_tile);
    const u32 end = min(offset_of(first_k_tile + k_tiles), atom_bytes);
    if (end <= offset) return;
#pragma unroll
    for (int atom = 0; atom < PackedTile::kAtoms; ++atom) {
      bulk_prefetch_to_l2(atom_at(first_row, atom) + offset, end - offset, evict_first);
    }
  }
};
