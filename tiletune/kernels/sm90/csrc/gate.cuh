// The activations of a gated epilogue, in fp32.

#pragma once

#include "config.cuh"

DEVICE float times_sigmoid(float value, float of) { return __fdividef(value, 1 + __expf(-of)); }

template <Gate kKind = Config::kGate>
DEVICE float activate(float x) {
  if constexpr (kKind == Gate::kSwiglu) return times_sigmoid(x, x);
  if constexpr (kKind == Gate::kGeglu) return 0.5f * x * (1 + erff(0.70710678f * x));
  // (1 + tanh(y)) / 2 is sigmoid(2y), which stays accurate where it is small.
  return times_sigmoid(x, x * (1.59576912f + 0.07135482f * x * x));
}
