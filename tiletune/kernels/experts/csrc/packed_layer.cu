// layer.cu for 4-bit weights, with the loads and the main loop of ../../sm90_mixed/csrc.

#include "packed_loads.cuh"
#include "packed_mainloop.cuh"
// After those, which size the stages.
#include "layer.cu"
