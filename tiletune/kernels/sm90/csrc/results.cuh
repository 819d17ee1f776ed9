// A warp's part of a tile, with its scales, its bias and its gate applied. An epilogue takes it a
// quad at a time: a whole tile of new values would not fit in the registers beside the
// accumulators.

#pragma once

#include "epilogue_prefetch.cuh"
#include "gate.cuh"

constexpr int kResultAtoms = kAtomsM / (kGatesRows ? 2 : 1);
constexpr int kResultAtomN = Config::kAtomN / (kGatesColumns ? 2 : 1);
static_assert(!kGatesRows || kResultAtoms * kAtomStrideM == kResultRows,
              "a warpgroup needs whole atoms of the gate, and of up");
static_assert(!kGatesColumns || (Config::kWarpgroupsN == 1 && kResultAtomN % 8 == 0),
              "a thread must hold the same columns of the gate and of up");
static_assert(!kGated || Config::kSplits == 1, "a gate needs whole sums");

struct Results {
  const Accumulators& accumulators;
  const EpiloguePrefetch& terms;
  float scale;
  bool adds_bias;
  int lane;

  // Every lane of the warp must ask for the same quad.
  DEVICE Quad at(int atom, int group) const {
    Quad quad = before_gate(atom, group);
    if constexpr (kGated) {
      const Quad up =
          before_gate(atom + kAtomsM - kResultAtoms, group + (Config::kAtomN - kResultAtomN) / 8);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        float& value = quad.values[i / 2][i % 2];
        value = activate(value) * up.values[i / 2][i % 2];
      }
    }
    return quad;
  }

  DEVICE Quad before_gate(int atom, int group) const {
    const float* sums = &accumulators[atom][4 * group];
    const Quad quad{{{sums[0], sums[1]}, {sums[2], sums[3]}}};
    return terms.apply(quad, atom, group, scale, adds_bias, lane);
  }
};
