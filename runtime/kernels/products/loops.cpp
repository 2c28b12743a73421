#include <algorithm>
#include <array>
#include <complex>
#include <utility>

#include "kernels/block_copy.h"
#include "kernels/products/matrix.h"
#include "kernels/targets.h"
#include "kernels/tiles.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/products/loops.cpp"
#include <hwy/foreach_target.h>

#include "kernels/floats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace podsim::kernels::HWY_NAMESPACE {
namespace {

constexpr int widest_band = HWY_TARGET == HWY_AVX3 ? 4 : 2;  // In vectors. Six rows of it fill the registers.

// `vectors` vectors of neighbouring columns. In a partial band, the last vector has fewer columns than lanes.
//
// The rows go by in groups whose sums fill the registers. Each group reads all of the band's part of rhs, so that is
// first gathered in a dense panel: where it lies, its lines would fall into a few sets of the cache and evict each
// other.
template <typename T, int vectors, bool is_partial = false>
class Band {
  static constexpr hn::ScalableTag<T> tag{};
  static constexpr std::int64_t lanes = hn::MaxLanes(tag);
  using Vector = hn::Vec<decltype(tag)>;
  static constexpr int most_rows = vectors < widest_band ? 8 : 6;

 public:
  static constexpr std::int64_t width = vectors * lanes;

  static HWY_NOINLINE void multiply(const ListedProduct& p, const T* lhs, const T* rhs, T* result, T* panel) {
    static constexpr auto groups_by_size = list_groups(std::make_integer_sequence<int, most_rows>());
    if (p.column_stride != 1) turn_into_panel(p, rhs, panel);
    const std::int64_t groups = divide_up(std::ssize(p.rows), most_rows);
    const std::int64_t least_rows = std::ssize(p.rows) / groups, larger_groups = std::ssize(p.rows) % groups;
    const std::int64_t share = divide_up(p.column_stride == 1 ? std::ssize(p.depth) : width, groups);
    const ListedProduct::Row* rows = p.rows.data();
    for (std::int64_t group = 0; group < groups; ++group) {
      if (p.columns > width) prefetch_part(p, rhs + width * p.column_stride, group * share, share);
      const std::int64_t size = least_rows + (group < larger_groups ? 1 : 0);
      groups_by_size[size - 1](p, rows, lhs, group == 0 && p.column_stride == 1 ? rhs : nullptr, result, panel);
      rows += size;
    }
  }

 private:
  static constexpr bool starts_line(int vector) { return vector * lanes * sizeof(T) % cache_line_bytes == 0; }

  static HWY_INLINE Vector load(const T* row, int vector, std::int64_t columns) {
    if (!is_partial || vector + 1 < vectors) return hn::LoadU(tag, row + vector * lanes);
    return load_first(row + vector * lanes, columns - vector * lanes, hn::Zero(tag));
  }
  static HWY_INLINE void store(Vector values, T* row, int vector, std::int64_t columns) {
    if (!is_partial || vector + 1 < vectors) return hn::StoreU(values, tag, row + vector * lanes);
    store_first(values, columns - vector * lanes, row + vector * lanes);
  }

  static void turn_into_panel(const ListedProduct& p, const T* rhs, T* panel) {
    constexpr std::int64_t bytes = sizeof(T);
    const CopyAxis down{std::ssize(p.depth), bytes, width * bytes};
    const CopyAxis across{std::min(width, p.columns), p.column_stride * bytes, bytes};
    if (is_partial) std::fill_n(panel, down.size * width, T{});
    find_block_copy(bytes, down, across)(reinterpret_cast<const std::byte*>(rhs), reinterpret_cast<std::byte*>(panel),
                                         down, across);
  }

  // Some of the runs that a band lies in: its terms, or else its columns.
  static HWY_INLINE void prefetch_part(const ListedProduct& p, const T* band, std::int64_t first, std::int64_t count) {
    const auto fetch = [](const T* run, std::int64_t length) {
      for (std::int64_t i = 0; i < length; i += cache_line_bytes / sizeof(T)) __builtin_prefetch(run + i, 0, 2);
    };
    if (p.column_stride == 1) {
      const std::int64_t end = std::min(first + count, std::ssize(p.depth));
      for (std::int64_t i = first; i < end; ++i) fetch(band + p.depth[i].rhs, width);
    } else {
      const std::int64_t end = std::min(first + count, width);
      for (std::int64_t i = first; i < end; ++i) fetch(band + i * p.column_stride, std::ssize(p.depth));
    }
  }

  template <int... size>
  static constexpr auto list_groups(std::integer_sequence<int, size...> /*sizes*/) {
    return std::array{&multiply_group<size + 1>...};
  }

  // Reads the panel or, if there is an `rhs`, fills it on the way.
  template <int size>
  static void multiply_group(const ListedProduct& p, const ListedProduct::Row* rows, const T* lhs, const T* rhs,
                             T* result, T* panel) {
    Vector sums[size][vectors];
    const T* starts[size];
#pragma GCC unroll 8
    for (int row = 0; row < size; ++row) {
      starts[row] = lhs + rows[row].lhs;
#pragma GCC unroll 4
      for (int i = 0; i < vectors; ++i) {
        if (starts_line(i)) __builtin_prefetch(result + rows[row].result + i * lanes);
        sums[row][i] = hn::Zero(tag);
      }
    }
    const std::int64_t columns = p.columns;
    if (rhs != nullptr) {
      const std::int64_t ahead = p.depth.size() > 16 ? p.depth[16].rhs - p.depth[0].rhs : 0;
      for (const ListedProduct::Term term : p.depth) {
        Vector factors[vectors];
#pragma GCC unroll 4
        for (int i = 0; i < vectors; ++i, panel += lanes) {
          if (starts_line(i)) __builtin_prefetch(rhs + term.rhs + ahead + i * lanes);
          factors[i] = load(rhs + term.rhs, i, columns);
          hn::Store(factors[i], tag, panel);
        }
        add_term(starts, term.lhs, factors, sums);
      }
    } else {
#pragma GCC unroll 2
      for (const ListedProduct::Term& term : p.depth) {
        Vector factors[vectors];
#pragma GCC unroll 4
        for (int i = 0; i < vectors; ++i, panel += lanes) factors[i] = hn::Load(tag, panel);
        add_term(starts, term.lhs, factors, sums);
      }
    }
    const bool accumulates = p.accumulates;
#pragma GCC unroll 8
    for (int row = 0; row < size; ++row) {
      T* const target = result + rows[row].result;
#pragma GCC unroll 4
      for (int i = 0; i < vectors; ++i) {
        store(accumulates ? load(target, i, columns) + sums[row][i] : sums[row][i], target, i, columns);
      }
    }
  }

  template <int size>
  static HWY_INLINE void add_term(const T* const (&starts)[size], std::int64_t offset, const Vector (&factors)[vectors],
                                  Vector (&sums)[size][vectors]) {
#pragma GCC unroll 8
    for (int row = 0; row < size; ++row) {
      const Vector factor = hn::Set(tag, starts[row][offset]);
#pragma GCC unroll 4
      for (int i = 0; i < vectors; ++i) sums[row][i] = hn::MulAdd(factor, factors[i], sums[row][i]);
    }
  }
};

// Covers the columns with bands that get narrower.
template <typename T, int vectors = widest_band>
void multiply_bands(ListedProduct p, const T* lhs, const T* rhs, T* result, T* panel) {
  constexpr std::int64_t width = Band<T, vectors>::width;
  for (; p.columns >= width; p.columns -= width, rhs += width * p.column_stride, result += width) {
    Band<T, vectors>::multiply(p, lhs, rhs, result, panel);
  }
  if (p.columns == 0) return;
  if constexpr (vectors <= 2) {
    if (p.columns > width - width / vectors) return Band<T, vectors, true>::multiply(p, lhs, rhs, result, panel);
  }
  if constexpr (vectors > 1) multiply_bands<T, vectors / 2>(p, lhs, rhs, result, panel);
}

// Here vectors run along the depth.
template <typename T>
T inner_product(const T* lhs, const T* rhs, std::int64_t depth) {
  constexpr hn::ScalableTag<T> tag;
  constexpr std::int64_t lanes = hn::MaxLanes(tag);
  const auto zero = hn::Zero(tag);
  auto sum = zero;
  for (; depth >= lanes; depth -= lanes, lhs += lanes, rhs += lanes) {
    sum = hn::MulAdd(hn::LoadU(tag, lhs), hn::LoadU(tag, rhs), sum);
  }
  if (depth > 0) sum = hn::MulAdd(load_first(lhs, depth, zero), load_first(rhs, depth, zero), sum);
  return hn::GetLane(hn::SumOfLanes(tag, sum));
}

template <typename T>
void multiply_floats(ListedProduct p, const std::byte* lhs, const std::byte* rhs, std::byte* result) {
  const auto *a = reinterpret_cast<const T*>(lhs), *b = reinterpret_cast<const T*>(rhs);
  auto* const sums = reinterpret_cast<T*>(result);
  if (!p.is_inner && !p.rows.empty()) {
    Scratch panel(std::ssize(p.depth) * Band<T, widest_band>::width * std::int64_t{sizeof(T)});
    return multiply_bands(p, a, b, sums, panel.as<T>());
  }
  for (const ListedProduct::Row row : p.rows) {
    sums[row.result] = (p.accumulates ? sums[row.result] : 0) + inner_product(a + row.lhs, b, std::ssize(p.depth));
  }
}

template <typename T>
T times(T a, T b) {
  return a * b;
}

// Without the search for infinities that C asks for, as in XLA.
template <typename T>
std::complex<T> times(std::complex<T> a, std::complex<T> b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

template <typename T>
void multiply_plainly(ListedProduct p, const std::byte* lhs, const std::byte* rhs, std::byte* result) {
  for (const ListedProduct::Row row : p.rows) {
    T* __restrict sums = reinterpret_cast<T*>(result) + row.result;
    if (!p.accumulates) std::fill_n(sums, p.columns, T{});
    for (const ListedProduct::Term term : p.depth) {
      const T factor = reinterpret_cast<const T*>(lhs)[row.lhs + term.lhs];
      const T* factors = reinterpret_cast<const T*>(rhs) + term.rhs;
      for (std::int64_t column = 0; column < p.columns; ++column) sums[column] += times(factor, factors[column]);
    }
  }
}

ProductLoop product_loop(DType dtype) {
  switch (dtype) {
    // clang-format off
    case DType::f32: return multiply_floats<float>;
    case DType::f64: return multiply_floats<double>;
    case DType::c64: return multiply_plainly<std::complex<float>>;
    case DType::c128: return multiply_plainly<std::complex<double>>;
    case DType::s32: return multiply_plainly<std::uint32_t>;
    case DType::s64: return multiply_plainly<std::uint64_t>;
    default: return nullptr;
      // clang-format on
  }
}

}  // namespace
}  // namespace podsim::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace podsim::kernels {

HWY_EXPORT(product_loop);

ProductLoop find_product_loop(DType dtype) { return HWY_DYNAMIC_DISPATCH(product_loop)(dtype); }

}  // namespace podsim::kernels
#endif
