// What the sort hands to the GEMMs and the sum.
//
// A pair is a token and one of its experts, numbered token * top_k + slot. The sort gives each pair
// a row of the intermediate matrices. An expert's rows are consecutive, and start on a multiple of
// kRowStep, so that the 8-row boxes that TMA stores never reach another expert's.
//
// One token needs no sort: its pair p has row p * kRowStep, and a tile to itself.

#pragma once

#include "config.cuh"

constexpr bool kIsGateUp = Layer::kRole == Role::kGateUp,
               kIsStandalone = Layer::kRole == Role::kGrouped;
constexpr int kRowStep = 8;
constexpr int kNoExpert = -1;

// With PDL a kernel can start while lines of an earlier call are still in L1, so routing is read
// from L2.
template <class Value>
DEVICE Value load_fresh(const Value* from) {
  return __ldcg(from);
}

// Each kernel that reads topk_ids takes these. The ids have 32 or 64 bits.
#define ROUTING_PARAMETERS const void *topk_ids, int id_bytes, u32 experts, u32 top_k
#define IDS_OF_PARAMETERS \
  ExpertIds { topk_ids, id_bytes, experts, top_k }

struct ExpertIds {
  const void* data;
  int bytes;
  u32 experts, top_k;

  DEVICE u64 load(u32 pair) const {
    return bytes == 8 ? load_fresh(static_cast<const u64*>(data) + pair)
                      : load_fresh(static_cast<const u32*>(data) + pair);
  }

  // An id outside this GPU's experts, such as -1, adds nothing.
  DEVICE int expert_of(u64 id) const { return id < experts ? int(id) : kNoExpert; }

  DEVICE int at(u32 pair) const { return expert_of(load(pair)); }
};

// A span is the tokens of one cluster's tile. An expert's rows are shared evenly among its spans.
struct alignas(16) Span {
  int expert, first_row_of_expert, rows_of_expert, index_in_expert;
};

// One GEMM's work. Its tiles are each span by each block of the weights' rows.
struct SpanList {
  u32 count;
  // The tiles that CTAs have claimed after their first.
  u32 claimed;
  Span spans[1];
};
