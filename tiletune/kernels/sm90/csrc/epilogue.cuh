// Writes D. Each warp stages its own 16 rows in chunks, so no warp waits for another. The staging
// area is what the stages leave over. A fence and a commit cost about 300 cycles, so chunks share
// them in groups: one for the whole tile if that fits, or else two that alternate.

#pragma once

#include "results.cuh"
#include "tma.cuh"

constexpr int kChunkRowBytes = Config::kChunkN * kOutBytes;
constexpr int kChunkBytes = kWarpRows * kChunkRowBytes;
constexpr int kGroupBytes = Config::kGroupChunks * kChunkBytes;
constexpr int kStagingBytes =
    (kConsumerWarps * Config::kStagedGroups * kGroupBytes + 1023) / 1024 * 1024;

DEVICE bool tma_can_store(int n) { return n * u32(kOutBytes) % 16 == 0; }

// `at` is the first element of the warp's 16 rows.
DEVICE Output::Line line_of_lane(const Output& output, TileOrigin at, int half, int lane) {
  return output.line(at.batch, at.m + half * 8 + lane / 4, at.n + lane % 4 * 2);
}

// Before the main loop, so that the epilogue need not wait for C.
DEVICE void prefetch_c(const Output& output, TileOrigin origin, int lane) {
  constexpr int kLineElements = 128 / kOutBytes;
  if constexpr (Config::kHasBeta) {
    for (int atom = 0; atom < kAtomsM; ++atom) {
      const int row = origin.m + atom * kAtomStrideM + lane % kWarpRows;
      const Output::Line line = output.line(origin.batch, row, origin.n);
      for (int column = lane / kWarpRows * kLineElements; column < min(Config::kAtomN, line.room);
           column += 2 * kLineElements) {
        prefetch_to_l2(output.c + line.offset + column);
      }
    }
  }
}

struct Chunk {
  float2 pairs[Config::kChunkN / 4];
};

template <bool kEvenN>
DEVICE Chunk finish_chunk(const Output& output, TileOrigin at, const Results& results, int atom,
                          int first_group) {
  Chunk chunk;
#pragma unroll
  for (int group = 0; group < Config::kChunkN / 8; ++group) {
    const Quad quad = results.at(atom, first_group + group);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Output::Line line = line_of_lane(output, at, half, results.lane);
      const auto [left, right] = quad.values[half];
      chunk.pairs[2 * group + half] = output.finish<kEvenN>(line, 8 * group, left, right);
    }
  }
  return chunk;
}

// TMA's swizzle for rows of this width, which also keeps stmatrix free of bank conflicts. There is
// none for other widths.
DEVICE u32 chunk_offset(int row, int column) {
  constexpr bool kIsSwizzled = 128 % kChunkRowBytes == 0;
  const u32 offset = row * kChunkRowBytes + column * kOutBytes;
  return kIsSwizzled ? offset ^ (offset >> 7) % (kChunkRowBytes / 16) << 4 : offset;
}

DEVICE void stage_chunk(u32 buffer, const Chunk& chunk, int lane) {
  const auto& pairs = chunk.pairs;
  const auto packed = [&](int i) { return pack_pair(pairs[i]); };
  if constexpr (kOutBytes == 4) {
#pragma unroll
    for (int i = 0; i < Config::kChunkN / 4; ++i) {
      store_shared(buffer + chunk_offset(i % 2 * 8 + lane / 4, i / 2 * 8 + lane % 4 * 2), pairs[i]);
    }
  } else {
    constexpr int kPairs = Config::kChunkN / 4;
#pragma unroll
    for (int i = 0; i + 4 <= kPairs; i += 4) {
      stmatrix(buffer + chunk_offset(lane % 16, 4 * i + lane / 16 * 8), packed(i), packed(i + 1),
               packed(i + 2), packed(i + 3));
    }
    if constexpr (kPairs % 4) {
      stmatrix(buffer + chunk_offset(lane % 16, Config::kChunkN - 8), packed(kPairs - 2),
               packed(kPairs - 1));
    }
  }
}

// For a row pitch that TMA cannot take.
DEVICE void copy_chunk_by_element(const Output& output, TileOrigin at, u32 buffer, int lane) {
#pragma unroll 1
  for (int i = lane; i < kWarpRows * Config::kChunkN; i += 32) {
    const int row = i / Config::kChunkN, column = i % Config::kChunkN;
    const Output::Line line = output.line(at.batch, at.m + row, at.n + column);
    const void* staged = __cvta_shared_to_generic(buffer + chunk_offset(row, column));
    if (line.room > 0) output.d[line.offset] = *static_cast<const Out*>(staged);
  }
}

struct Epilogue {
  static constexpr int kAtomChunks = (kResultAtomN + Config::kChunkN - 1) / Config::kChunkN;
  static constexpr int kChunks = kAtomsM * kAtomChunks;

  const TensorMap& map;
  u32 buffers;
  u32 next = 0;

  DEVICE Epilogue(const TensorMap& map, u32 staging, int warp)
      : map(map), buffers(staging + warp * Config::kStagedGroups * kGroupBytes) {}

  static DEVICE TileOrigin origin_of_chunk(TileOrigin origin, int chunk) {
    return {origin.batch, origin.m + chunk / kAtomChunks * kAtomStrideM,
            origin.n + chunk % kAtomChunks * Config::kChunkN};
  }

  DEVICE void store(const Output& output, TileOrigin origin, const Results& results, int lane) {
#pragma unroll
    for (int first = 0; first < kChunks; first += Config::kGroupChunks) {
      const u32 buffer = buffers + next++ % Config::kStagedGroups * kGroupBytes;
      const int count = min(Config::kGroupChunks, kChunks - first);
      tma_store_wait<Config::kStagedGroups - 1>();
      __syncwarp();
#pragma unroll
      for (int i = 0; i < count; ++i) {
        const int index = first + i;
        const TileOrigin at = origin_of_chunk(origin, index);
        const int atom = index / kAtomChunks, group = index % kAtomChunks * Config::kChunkN / 8;
        // Only the loads of C depend on whether pairs are aligned.
        const Chunk chunk = Config::kHasBeta && output.n % 2
                                ? finish_chunk<false>(output, at, results, atom, group)
                                : finish_chunk<true>(output, at, results, atom, group);
        stage_chunk(buffer + i * kChunkBytes, chunk, lane);
      }
      fence_async_proxy();
      __syncwarp();
      store_group(output, origin, first, count, buffer, lane);
    }
  }

  // TMA drops what lies outside D.
  DEVICE void store_group(const Output& output, TileOrigin origin, int first, int count, u32 buffer,
                          int lane) const {
    if (__builtin_expect(!tma_can_store(output.n), false)) {
#pragma unroll 1
      for (int i = 0; i < count; ++i) {
        const TileOrigin at = origin_of_chunk(origin, first + i);
        copy_chunk_by_element(output, at, buffer + i * kChunkBytes, lane);
      }
    } else if (elect_one()) {
#pragma unroll
      for (int i = 0; i < count; ++i) {
        const TileOrigin at = origin_of_chunk(origin, first + i);
        tma_store(map, Box{at.n, at.m, at.batch}, buffer + i * kChunkBytes);
      }
      tma_store_commit();
    }
  }

  // Shared memory must outlast the stores that read it.
  DEVICE void drain() const { tma_store_wait<0>(); }
};
