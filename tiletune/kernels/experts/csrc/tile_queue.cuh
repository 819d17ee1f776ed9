// Hands out the tiles. Their widths differ with the routing, so a cluster claims its next tile only
// when it has issued the loads of the last. One thread of the cluster claims, and passes each CTA's
// tile to its warps through a ring in shared memory.

#pragma once

#include "pipeline.cuh"
#include "routing.cuh"

// `column` is the first of the result's. A tile may have no rows: its CTA then only loads its share
// of the weights for the cluster. kNoExpert ends the queue.
struct Tile {
  int expert, column, first_row, rows;
};

// Spans that sweep the weights together, so that both stay in L2.
constexpr u32 kBandSpans = 8;
constexpr int kSpanRows = Config::kTileN * kClusterSize;

// The rows that a cluster's CTAs share, in `parts` equal parts.
struct ClusterTile {
  Tile whole;
  u32 first_part, parts;

  DEVICE Tile of_cta(u32 rank) const {
    const u32 steps = ceil_div(whole.rows, kRowStep), part = first_part + rank;
    const u32 least = steps / parts, longer = steps % parts;
    const int first = (part * least + min(part, longer)) * kRowStep;
    const int rows = min(int(least + (part < longer)) * kRowStep, whole.rows - first);
    return {whole.expert, whole.column, whole.first_row + first, max(rows, 0)};
  }
};

DEVICE ClusterTile end_of_queue() { return {{kNoExpert}, 0, 1}; }

struct TileClaims {
  SpanList* list;
  ExpertIds ids;
  bool is_sorted;
  u32 column_tiles, tiles, index;

  DEVICE TileClaims(SpanList* list, ExpertIds ids, bool is_sorted, int columns)
      : list(list),
        ids(ids),
        is_sorted(is_sorted),
        column_tiles(ceil_div(columns, kResultRows)),
        tiles(column_tiles * (is_sorted ? load_fresh(&list->count) : ids.top_k)),
        index(blockIdx.x / kClusterSize) {}

  DEVICE void advance() {
    const u32 clusters = gridDim.x / kClusterSize;
    index =
        is_sorted && tiles > clusters ? clusters + atomicAdd(&list->claimed, 1) : clusters + index;
  }

  DEVICE ClusterTile current() {
    if (is_sorted) return index < tiles ? listed() : end_of_queue();
    for (; index < tiles; advance()) {
      const int pair = index / column_tiles, column = index % column_tiles * kResultRows;
      const int expert = ids.at(pair);
      if (expert != kNoExpert) return {{expert, column, pair * kRowStep, 1}, 0, kClusterSize};
    }
    return end_of_queue();
  }

  // A band's tiles are numbered along its spans first. Any of its spans tells where it starts.
  DEVICE ClusterTile listed() const {
    const int4 span = load_fresh(reinterpret_cast<const int4*>(&list->spans[index / column_tiles]));
    const auto [expert, first_row, rows, in_expert] = span;
    const u32 spans = ceil_div(rows, kSpanRows), band = in_expert / kBandSpans * kBandSpans;
    const u32 band_spans = min(kBandSpans, spans - band);
    const u32 in_band = (in_expert - band) * column_tiles + index % column_tiles;
    const int column = in_band / band_spans * kResultRows;
    return {{expert, column, first_row, rows},
            (band + in_band % band_spans) * kClusterSize,
            spans * kClusterSize};
  }
};

// The ring needs no barrier for free slots. A tile takes at least one stage, so the claiming thread
// is at most kStages tiles ahead of the slowest consumer, and a few more with the queue's end.
constexpr int kQueueSlots = Config::kStages + 4, kSlotBytes = 32;
constexpr int kQueueOffset =
    Config::kStages * (kStageBytes + 2 * kBarrierBytes) + 2 * kBarrierBytes;

struct TileQueue {
  u32 base, position = 0;

  DEVICE TileQueue(const Pipeline& pipeline) : base(pipeline.base + kQueueOffset) {}

  DEVICE u32 slot() const { return base + position % kQueueSlots * kSlotBytes; }
  DEVICE u32 barrier() const { return slot() + sizeof(Tile); }

  // By one whole warp, before the fence of init_barriers.
  DEVICE void init(int lane) {
    for (position = lane; position < kQueueSlots; position += 32) mbarrier_init(barrier(), 1);
  }

  // Fills the slot at this position in every CTA of the cluster.
  DEVICE void push(const ClusterTile& tiles) const {
#pragma unroll
    for (int rank = 0; rank < kClusterSize; ++rank) {
      const Tile tile = tiles.of_cta(rank);
      if constexpr (kClusterSize == 1) {
        asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(slot()), "r"(tile.expert),
                     "r"(tile.column), "r"(tile.first_row), "r"(tile.rows)
                     : "memory");
        mbarrier_arrive(barrier());
      } else {
        // st.async completes on the mbarrier, and so needs no fence of cluster scope.
        asm volatile(
            "{ .reg .b32 slot, barrier; mapa.shared::cluster.u32 slot, %0, %1;\n"
            "add.u32 barrier, slot, 16;\n"
            "mbarrier.arrive.expect_tx.shared::cluster.b64 _, [barrier], 16;\n"
            "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32"
            " [slot], {%2, %3, %4, %5}, [barrier]; }" ::"r"(slot()),
            "r"(rank), "r"(tile.expert), "r"(tile.column), "r"(tile.first_row), "r"(tile.rows)
            : "memory");
      }
    }
  }

  // Waits for the tile at this position, and moves on. Returns false at the end of the queue.
  DEVICE bool pop(Tile& tile, int step = 1) {
    mbarrier_wait(barrier(), position / kQueueSlots % 2);
    asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(tile.expert), "=r"(tile.column), "=r"(tile.first_row), "=r"(tile.rows)
                 : "r"(slot())
                 : "memory");
    position += step;
    return tile.expert != kNoExpert;
  }

  // For a whole warp. The shuffles show the compiler that its lanes agree.
  DEVICE bool pop_in_warp(Tile& tile, int step = 1) {
    pop(tile, step);
    const auto uniform = [](int value) { return __shfl_sync(0xffffffff, value, 0); };
    tile = {uniform(tile.expert), uniform(tile.column), uniform(tile.first_row),
            uniform(tile.rows)};
    return tile.expert != kNoExpert;
  }
};
