// Prints a CuTe GEMM's own objects as the TOML that `tiletune check` reads.
// Host code, for g++ or nvcc. It makes no CUDA call.
#pragma once

#include <algorithm>
#include <cstdio>
#include <string>
#include <type_traits>
#include <vector>

#include <cute/tensor.hpp>

namespace tiletune {
namespace detail {

// A TOML value. Empty where a description cannot say what the type does.
using Value = std::string;

inline Value quote(const std::string& text) { return '"' + text + '"'; }

inline Value list(int x, int y, int z) {
  return "[" + std::to_string(x) + ", " + std::to_string(y) + ", " + std::to_string(z) + "]";
}

inline std::string field(const std::string& name, const Value& value) {
  return value.empty() ? "# " + name + " could not be derived\n" : name + " = " + value + "\n";
}

inline std::string field(const std::string& name, const Value& a, const Value& b) {
  return a == b ? field(name, a) : field(name + ".a", a) + field(name + ".b", b);
}

// CuTe's atoms do not carry their names, so the compiler is asked.
template <class T>
std::string name_of() {
  std::string text = __PRETTY_FUNCTION__;
  size_t start = text.find("T = ") + 4;
  text = text.substr(start, text.find_first_of("<;]", start) - start);
  return text.rfind("cute::", 0) == 0 ? text.substr(6) : text;
}

// The layout that maps (row, column) as `at` does, if there is one.
template <class Function>
Value fit_layout(int rows, int columns, Function at) {
  std::string shape[2], stride[2];
  for (int axis : {0, 1}) {
    auto along = [&](int i) -> int { return axis ? at(0, i) : at(i, 0); };
    int extent = axis ? columns : rows, step = 1, leaves = 0;
    do {
      int run = 1;
      while (step * run < extent && along(step * run) == run * along(step)) ++run;
      if (extent % (step * run)) return "";
      for (int i = 0; i < extent; ++i) {
        int within = i % (step * run);
        if (along(i) != along(within) + along(i - within)) return "";
        if (along(within) != along(i % step) + along(within - i % step)) return "";
      }
      const char* comma = leaves++ ? "," : "";
      shape[axis] += comma + std::to_string(run);
      stride[axis] += comma + std::to_string(run > 1 ? along(step) : 0);
      step *= run;
    } while (step < extent);
    if (leaves > 1) shape[axis] = "(" + shape[axis] + ")", stride[axis] = "(" + stride[axis] + ")";
  }
  for (int row = 0; row < rows; ++row)
    for (int column = 0; column < columns; ++column)
      if (at(row, column) != at(row, 0) + at(0, column)) return "";
  return quote("(" + shape[0] + "," + shape[1] + "):(" + stride[0] + "," + stride[1] + ")");
}

struct Smem {
  Value swizzle, atom;
};

template <class Layout>
Smem smem(const Layout&, int, int) {
  return {};
}

template <class Shape, class Stride>
Smem smem(const cute::Layout<Shape, Stride>& layout, int rows, int k) {
  Value none = quote("none");
  if (cute::size<0>(layout) != rows || cute::size<1>(layout) != k) return {none, ""};
  auto at = [&](int row, int column) -> int { return layout(row, column, 0); };
  // tile_to_shape leaves each mode as (atom, repeats).
  if constexpr (decltype(cute::rank<0>(layout) == cute::_2{} &&
                         cute::rank<1>(layout) == cute::_2{} &&
                         cute::rank<2>(layout) == cute::_2{})::value) {
    auto atom = cute::make_layout(cute::layout<0, 0>(layout), cute::layout<1, 0>(layout));
    auto tiled = cute::tile_to_shape(atom, cute::product_each(layout.shape()));
    if (std::is_same_v<decltype(tiled), cute::Layout<Shape, Stride>>)
      return {none, fit_layout(cute::size<0>(atom), cute::size<1>(atom), at)};
  }
  // In any other order a whole stage serves as the atom, provided that the next starts behind it.
  auto stage = cute::flatten(cute::take<0, 2>(layout));
  int span = rows * k;
  cute::for_each(cute::zip(stage.shape(), stage.stride()), [&](auto leaf) {
    if (cute::get<0>(leaf) > 1) span = std::max<int>(span, cute::product(leaf));
  });
  for (int i = 0; i < cute::size<2>(layout); ++i)
    if (layout(0, 0, i) != i * span) return {none, ""};
  return {none, fit_layout(rows, k, at)};
}

template <int B, int M, int S, class Layout>
Smem smem(const cute::ComposedLayout<cute::Swizzle<B, M, S>, cute::_0, Layout>& layout, int rows,
          int k) {
  return {list(B, M, S), smem(layout.layout_b(), rows, k).atom};
}

// GMMA's atoms swizzle byte addresses, and a description counts elements.
template <class Swizzle, int Bits, class Layout>
Smem smem(const cute::ComposedLayout<Swizzle, cute::smem_ptr_flag_bits<Bits>, Layout>& layout,
          int rows, int k) {
  return smem(cute::as_position_independent_swizzle_layout(layout), rows, k);
}

struct Load {
  Value bits, threads, values;
};

template <class Operation, class... Rest>
std::string operation_name(const cute::Copy_Traits<Operation, Rest...>&) {
  return name_of<Operation>();
}

// A width alone stands for cp.async.ca, or below 32 bits for a plain load and store.
inline Value copy_bits(const std::string& operation, int bits) {
  std::string width = std::to_string(bits);
  bool is_unusual = operation.find(bits < 32 ? "CP_ASYNC" : "CACHEGLOBAL") != operation.npos ||
                    (bits >= 32 && operation == "UniversalCopy");
  return is_unusual ? quote(operation + "<uint" + width + "_t>") : width;
}

// A TiledCopy keeps only the product of its thread and value layouts. This factors it again.
template <class Atom, class ThreadValue, class Tiler>
Load load(const cute::TiledCopy<Atom, ThreadValue, Tiler>&) {
  // An auto-vectorizing copy has no width of its own, and claims one bit.
  int bits = cute::size<1>(typename Atom::BitLayoutSrc{});
  Load out{bits > 1 ? copy_bits(operation_name(Atom{}), bits) : "", "", ""};
  if constexpr (cute::rank_v<Tiler> <= 2 &&
                std::is_same_v<Tiler, decltype(cute::product_each(cute::shape(Tiler{})))>) {
    ThreadValue place;
    int threads = cute::size<0>(place), values = cute::size<1>(place);
    int rows = cute::size<0>(Tiler{}), places = cute::size(Tiler{});
    if (threads * values != places || cute::cosize(place) != places) return out;
    std::vector<int> owner(places, -1);
    for (int i = 0; i < places; ++i) owner[place(i)] = i;
    if (std::count(owner.begin(), owner.end(), -1)) return out;
    // Thread 0's last value is the far corner of a block.
    int corner = place(0, values - 1), height = corner % rows + 1, width = corner / rows + 1;
    if (height * width != values || rows % height || places / rows % width) return out;
    for (int value = 0; value < values; ++value)
      if (place(0, value) % rows >= height) return out;
    out.threads = fit_layout(rows / height, places / rows / width, [&](int row, int column) {
      return owner[row * height + column * width * rows] % threads;
    });
    out.values = fit_layout(
        height, width, [&](int row, int column) { return owner[row + column * rows] / threads; });
  }
  return out;
}

template <class Atom>
Value smem_copy_atom(const Atom& atom) {
  std::string name = operation_name(atom);
  if (name.find("_LDSM_") != name.npos) return quote(name);
  return Atom::NumValSrc == 1 ? quote("DefaultCopy") : "";
}

template <class T>
Value dtype() {
  if (std::is_same_v<T, cute::half_t>) return quote("f16");
  if (std::is_same_v<T, cute::bfloat16_t>) return quote("bf16");
  if (std::is_same_v<T, cute::tfloat32_t>) return quote("tf32");
  if (std::is_same_v<T, float>) return quote("f32");
  if (std::is_same_v<T, double>) return quote("f64");
  if (std::is_same_v<T, int8_t>) return quote("i8");
  if (std::is_same_v<T, uint8_t>) return quote("u8");
  if (std::is_same_v<T, cute::float_e5m2_t>) return quote("e5m2");
  return std::is_same_v<T, cute::float_e4m3_t> ? quote("e4m3") : "";
}

// TMA cannot transpose, so global memory lies as WGMMA reads it, or else as shared memory does.
template <class Fragment, class Layout>
Value major_of(const Layout& layout, const char* rows) {
  using cute::GMMA::Major, cute::GMMA::smem_desc;
  if (std::is_same_v<Fragment, smem_desc<Major::K>>) return quote("k");
  if (std::is_same_v<Fragment, smem_desc<Major::MN>>) return quote(rows);
  return quote(cute::get_nonswizzle_portion(layout)(1, 0, 0) == 1 ? rows : "k");
}

template <class Mma>
constexpr bool is_wgmma = cute::size(typename Mma::ThrID{}) == 128;

// The name of a template leaves out its types, so an FMA's are added.
template <class Mma>
Value mma_atom() {
  std::string name = name_of<typename Mma::MMA_Op>();
  if (name != "UniversalFMA") return quote(name);
  auto bare = [](const Value& type) {
    return type.empty() ? type : type.substr(1, type.size() - 2);
  };
  std::string d =
      std::is_integral_v<typename Mma::ValTypeD> ? "i32" : bare(dtype<typename Mma::ValTypeD>());
  std::string a = bare(dtype<typename Mma::ValTypeA>());
  return d.empty() || a.empty() ? "" : quote(name + "<" + d + ", " + a + ">");
}

// One mode of the MMA tile: its extent, or the layout that permutes it.
template <class Mode>
Value mma_tile_mode(const Mode& mode) {
  if constexpr (cute::is_layout<Mode>::value) {
    std::string shape, stride;
    cute::for_each(cute::zip(cute::wrap(cute::flatten(mode.shape())),
                             cute::wrap(cute::flatten(mode.stride()))),
                   [&](auto leaf) {
                     const char* comma = shape.empty() ? "" : ",";
                     shape += comma + std::to_string(int(cute::get<0>(leaf)));
                     stride += comma + std::to_string(int(cute::get<1>(leaf)));
                   });
    return quote("(" + shape + "):(" + stride + ")");
  } else {
    return std::to_string(int(cute::size(mode)));
  }
}

template <class Tiler, class Mma, class SmemA, class SmemB>
std::string shared_fields(const Tiler& tiler, const Mma& mma, const SmemA& sA, const SmemB& sB) {
  using cute::size;
  static_assert(SmemA::rank == 3 && SmemB::rank == 3, "sA and sB are (rows, K, stages) layouts");
  int m = size<0>(tiler), n = size<1>(tiler), k = size<2>(tiler), stages = size<2>(sA);
  auto atoms = mma.get_thr_layout_vmnk();
  bool has_gaps = cute::cosize(atoms) != size(atoms);
  // Naming WGMMA's default would bring in the rules on ldmatrix's K blocks.
  auto mma_tile = cute::tile_shape(mma);
  bool is_default = is_wgmma<Mma> && size(mma_tile) == size(typename Mma::Shape_MNK{}) *
                                                           size(cute::take<1, 4>(atoms));
  Smem a = smem(sA, m, k), b = smem(sB, n, k);
  return field("tile", list(m, n, k)) +
         field("stages", stages == size<2>(sB) ? std::to_string(stages) : "") +
         field("mma_atom", mma_atom<Mma>()) +
         field("atom_layout",
               has_gaps ? "" : list(size<1>(atoms), size<2>(atoms), size<3>(atoms))) +
         (is_default
              ? ""
              : field("mma_tile", "[" + mma_tile_mode(mma.template permutation_mnk<0>()) + ", " +
                                      mma_tile_mode(mma.template permutation_mnk<1>()) + ", " +
                                      mma_tile_mode(mma.template permutation_mnk<2>()) + "]")) +
         field("swizzle", a.swizzle, b.swizzle) + field("smem_atom", a.atom, b.atom);
}

inline void print(const std::string& fields, const std::string& more) {
  std::printf("%s%s%s", fields.c_str(), more.c_str(), more.empty() ? "" : "\n");
  // The launch that follows may be the one that kills the process.
  std::fflush(stdout);
}

}  // namespace detail

// A TMA and WGMMA kernel. `more` is TOML for the fields that the types do not hold.
template <class Tiler, class Mma, class SmemA, class SmemB>
void describe(const Tiler& tiler, const Mma& mma, const SmemA& sA, const SmemB& sB,
              const std::string& more = "") {
  using namespace detail;
  static_assert(is_wgmma<Mma>, "without WGMMA, pass the copies too");
  detail::print(shared_fields(tiler, mma, sA, sB) +
                    field("a_major", major_of<typename Mma::FrgTypeA>(sA, "m")) +
                    field("b_major", major_of<typename Mma::FrgTypeB>(sB, "n")),
                more);
}

// A cp.async and mma.sync kernel, with the TiledCopy into each buffer and the Copy_Atom out of it.
template <class Tiler, class Mma, class SmemA, class SmemB, class CopyA, class CopyB, class ReadA,
          class ReadB>
void describe(const Tiler& tiler, const Mma& mma, const SmemA& sA, const SmemB& sB,
              const CopyA& copy_a, const CopyB& copy_b, const ReadA& read_a, const ReadB& read_b,
              const std::string& more = "") {
  using namespace detail;
  using Element = typename CopyA::ValType;
  bool one_type = std::is_same_v<Element, typename CopyB::ValType>;
  Load a = load(copy_a), b = load(copy_b);
  detail::print(field("dtype", one_type ? dtype<Element>() : "") +
                    shared_fields(tiler, mma, sA, sB) + field("copy_bits", a.bits, b.bits) +
                    field("copy_threads", a.threads, b.threads) +
                    field("copy_values", a.values, b.values) +
                    field("smem_copy_atom", smem_copy_atom(read_a), smem_copy_atom(read_b)),
                more);
}

}  // namespace tiletune
