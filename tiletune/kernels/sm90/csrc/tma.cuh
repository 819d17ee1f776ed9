// The instructions of the Tensor Memory Accelerator (TMA).

#pragma once

#include "config.cuh"

struct alignas(64) TensorMap {
  u64 opaque[16];
};

DEVICE void tma_prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// A matrix in memory is lines of contiguous elements, one batch after another.
struct Box {
  int element, line, batch;
};

// For data that is read once. No hint at all is much faster than a hint of evict_normal, so each
// instruction below has two forms.
DEVICE u64 evict_first_policy() {
  u64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  return policy;
}

#define BOX_OPERANDS "l"(&map), "r"(box.element), "r"(box.line), "r"(box.batch)
#define TMA_PREFETCH "cp.async.bulk.prefetch.tensor.3d.L2.global"
#define TMA_LOAD "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"

DEVICE void tma_prefetch_to_l2(const TensorMap& map, Box box, bool evict_first) {
  if (evict_first) {
    asm volatile(TMA_PREFETCH ".L2::cache_hint [%0, {%1, %2, %3}], %4;" ::BOX_OPERANDS,
                 "l"(evict_first_policy()));
  } else {
    asm volatile(TMA_PREFETCH " [%0, {%1, %2, %3}];" ::BOX_OPERANDS);
  }
}

DEVICE void tma_load(u32 to, const TensorMap& map, Box box, u32 barrier, bool evict_first) {
  if (evict_first) {
    asm volatile(TMA_LOAD ".L2::cache_hint [%4], [%0, {%1, %2, %3}], [%5], %6;" ::BOX_OPERANDS,
                 "r"(to), "r"(barrier), "l"(evict_first_policy())
                 : "memory");
  } else {
    asm volatile(TMA_LOAD " [%4], [%0, {%1, %2, %3}], [%5];" ::BOX_OPERANDS, "r"(to), "r"(barrier)
                 : "memory");
  }
}

DEVICE void tma_multicast(u32 to, const TensorMap& map, Box box, u32 barrier, u16 ranks,
                          bool evict_first) {
  if (evict_first) {
    asm volatile(TMA_LOAD
                 ".multicast::cluster.L2::cache_hint"
                 " [%4], [%0, {%1, %2, %3}], [%5], %6, %7;" ::BOX_OPERANDS,
                 "r"(to), "r"(barrier), "h"(ranks), "l"(evict_first_policy())
                 : "memory");
  } else {
    asm volatile(TMA_LOAD ".multicast::cluster [%4], [%0, {%1, %2, %3}], [%5], %6;" ::BOX_OPERANDS,
                 "r"(to), "r"(barrier), "h"(ranks)
                 : "memory");
  }
}

// Contiguous bytes, with no tensor map. Both addresses and the size are multiples of 16.
DEVICE void bulk_load(u32 to, const void* from, u32 bytes, u32 barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(to),
      "l"(from), "r"(bytes), "r"(barrier)
      : "memory");
}

DEVICE void tma_store(const TensorMap& map, Box box, u32 from) {
  asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];" ::
                   BOX_OPERANDS,
               "r"(from)
               : "memory");
}

DEVICE void tma_store_commit() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Waits until all but this thread's newest kPending groups of stores have read their shared memory.
template <int kPending>
DEVICE void tma_store_wait() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kPending) : "memory");
}
