// What stands between the two GEMMs. The dense kernel's Results apply the ordinary gates.

#pragma once

#include "results.cuh"

// `limit` bounds the clamped forms.
struct ActivatedResults {
  Results results;
  float limit;

  DEVICE Quad at(int atom, int group) const {
    if constexpr (Layer::kActivation == Activation::kAsDense) return results.at(atom, group);
    Quad quad = results.before_gate(atom, group);
    const Quad up = results.before_gate(atom + kAtomsM - kResultAtoms, group);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      float& value = quad.values[i / 2][i % 2];
      value = kGated ? clamped_gate(value, up.values[i / 2][i % 2]) : without_gate(value);
    }
    return quad;
  }

  DEVICE float clamped_gate(float gate, float up) const {
    gate = fminf(gate, limit);
    up = fmaxf(fminf(up, limit), -limit);
    if constexpr (Layer::kActivation == Activation::kSwigluOai) {
      return times_sigmoid(gate, 1.702f * gate) * (up + 1);
    }
    return activate<Gate::kSwiglu>(gate) * up;
  }

  static DEVICE float without_gate(float x) {
    if constexpr (Layer::kActivation == Activation::kSilu) return activate<Gate::kSwiglu>(x);
    if constexpr (Layer::kActivation == Activation::kGelu) return activate<Gate::kGeglu>(x);
    if constexpr (Layer::kActivation == Activation::kGeluTanh) return activate<Gate::kGegluTanh>(x);
    const float positive = fmaxf(x, 0);
    return Layer::kActivation == Activation::kRelu2 ? positive * positive : positive;
  }
};
