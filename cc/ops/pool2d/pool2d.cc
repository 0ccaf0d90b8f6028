#include <memory>

#include "cc/ops/pool2d/windows.h"

namespace tftrt {
namespace {

using Geometry = PoolGeometry<uint64_t>;

Status CheckPair(const char* name, const Ints& items) {
  if (items.empty() || items.size() > 2 || *std::min_element(items.begin(), items.end()) < 1) {
    return Invalid(name, " must be one or two positive integers, got ", ToText(items));
  }
  return Ok();
}

using Window = PoolAxis<uint64_t>::Window;

// One row of the output, and the rows of the input that it pools.
template <class T>
struct Row {
  const T* x;
  T* y;
  Window down;
  int64_t pitch, channels;
};

// Pools `count` windows, N neighbouring channels at a time, which stay in vector registers. With
// fewer channels than that, it reads and writes into the next pixels.
//
// A maximum that skips NaN is one instruction. Returns false if it may have skipped one.
template <class Pooling, int N, class T>
bool PoolByPixels(const Row<T> row, const Window* windows, int64_t count) {
  using Acc = typename Pooling::Acc;
  constexpr int kLanes = std::min<int>(N, 32 / sizeof(Acc)), kVectors = N / kLanes;
  typedef Acc Vector __attribute__((vector_size(kLanes * sizeof(Acc))));
  constexpr bool kMax = std::is_same_v<Pooling, MaxPooling<T>>;
  const int64_t channels = row.channels, last = std::max<int64_t>(channels - N, 0);
  const int64_t rows = row.down.end - row.down.begin;
  const bool is_deep = N == 32 && channels >= 128;  // The CPU cannot foresee such long strides.
  Vector total{};
  for (int64_t o = 0; o < count; ++o) {
    const Window across = windows[o];
    const int64_t span = (across.end - across.begin) * channels;
    for (int64_t next = 0; next < channels; next += N) {
      const int64_t c = std::min(next, last);  // The last group may overlap the one before.
      const T* corner = row.x + across.begin * channels + c;
      Vector sums[kVectors], most[kVectors];
      for (int v = 0; v < kVectors; ++v) sums[v] = Vector{}, most[v] = Vector{} + Pooling::Start();
      for (int64_t h = 0; h < rows; ++h) {
        for (int64_t at = h * row.pitch, end = at + span; at < end; at += channels) {
          for (int i = 0; is_deep && i < N; i += 64 / sizeof(T)) {
            __builtin_prefetch(corner + at + i + 2 * channels);
          }
#pragma GCC unroll 8
          for (int v = 0; v < kVectors; ++v) {
            const T* from = corner + at + v * kLanes;
            Acc wide[kLanes];
            if constexpr (kIs16BitFloat<T>) std::copy_n(from, kLanes, wide);
            Vector x;
            memcpy(&x, kIs16BitFloat<T> ? static_cast<const void*>(wide) : from, sizeof x);
            sums[v] += x;
            if constexpr (kMax) most[v] = x > most[v] ? x : most[v];
          }
        }
      }
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) {
        T* to = row.y + o * channels + c + v * kLanes;
        const Vector result =
            kMax ? most[v] : sums[v] / (Acc(row.down.divisor) * Acc(across.divisor));
        if constexpr (kIs16BitFloat<T>) {
          for (int i = 0; i < kLanes; ++i) to[i] = T(result[i]);
        } else {
          memcpy(to, &result, sizeof result);
        }
        if (v) sums[0] += sums[v];
      }
      if constexpr (kMax) total += sums[0];
    }
  }
  Acc sum = 0;
  for (int i = 0; i < kLanes; ++i) sum += total[i];
  return sum == sum;
}

// Pools the windows from `first` on. Pooling is separable: down the window first, which vectorizes.
template <class Pooling, class T, class Acc>
void PoolByLines(const Row<T> row, const Window* windows, int64_t first, int64_t count,
                 Acc* __restrict line) {
  const int64_t channels = row.channels, start = windows[first].begin * channels;
  const T* x = row.x;
  for (int64_t i = start; i < row.pitch; ++i) line[i] = x[i];
  for (int64_t h = row.down.begin + 1; h < row.down.end; ++h) {
    x += row.pitch;
    for (int64_t i = start; i < row.pitch; ++i) line[i] = Pooling::Combine(line[i], x[i]);
  }
  T* y = row.y + first * channels;
  for (int64_t o = first; o < count; ++o) {
    const Window across = windows[o];
    const Acc divisor = Acc(row.down.divisor) * Acc(across.divisor);
    for (int64_t c = 0; c < channels; ++c) {
      Acc acc = line[across.begin * channels + c];
      for (int64_t w = across.begin + 1; w < across.end; ++w) {
        acc = Pooling::Combine(acc, line[w * channels + c]);
      }
      *y++ = Pooling::Finish(acc, divisor);
    }
  }
}

template <class Pooling, int N, class T>
void PoolRows(const Geometry& g, const T* x, T* y, int64_t begin, int64_t end) {
  const int64_t channels = g.channels, pitch = g.columns.in * channels;
  std::vector<Window> windows;
  for (uint64_t o = 0; o < g.columns.out.divisor; ++o) windows.push_back(g.columns[o]);
  // The pixels that a vector reaches into must be in its own row, of the input and of the output.
  const int64_t reach = (N - 1) / channels, count = windows.size();
  int64_t by_pixels = channels == 1 && g.rows.Span() > 3 ? 0 : std::max<int64_t>(count - reach, 0);
  while (by_pixels && windows[by_pixels - 1].end + reach > g.columns.in) --by_pixels;
  const std::unique_ptr<typename Pooling::Acc[]> line(new typename Pooling::Acc[pitch]);

  Vectorized([&] {
    for (int64_t number = begin; number < end; ++number) {
      uint64_t image = number;
      const Window down = g.rows[Peel(image, g.rows.out)];
      const Row<T> row{x + (image * g.rows.in + down.begin) * pitch, y + number * count * channels,
                       down, pitch, channels};
      const int64_t done = PoolByPixels<Pooling, N>(row, windows.data(), by_pixels) ? by_pixels : 0;
      if (done < count) PoolByLines<Pooling>(row, windows.data(), done, count, line.get());
    }
  });
}

template <class Pooling, class T>
auto* RowPooler(int64_t channels) {
  if (channels >= 32) return PoolRows<Pooling, 32, T>;
  if (channels >= 16) return PoolRows<Pooling, 16, T>;
  return channels > 4 ? PoolRows<Pooling, 8, T> : PoolRows<Pooling, 4, T>;
}

}  // namespace

Status Pool2D::CheckAttributes() const {
  if (global_pooling) return Ok();
  TFTRT_TRY(CheckPair("ksize", ksize));
  if (adaptive) return Ok();
  if (!strides.empty()) TFTRT_TRY(CheckPair("strides", strides));
  if (paddings.size() != 1 && paddings.size() != 2 && paddings.size() != 4) {
    return Invalid("paddings must have 1, 2 or 4 items, got ", ToText(paddings));
  }
  for (int i = 0; i < 4; ++i) {
    if (Pad(i / 2, i % 2) < 0 || Pad(i / 2, i % 2) >= Window(i / 2)) {
      return Invalid("paddings ", ToText(paddings), " must be in [0, ksize) for ksize ",
                     ToText(ksize));
    }
  }
  return Ok();
}

Status Pool2D::Run(Cpu& cpu, const Args& args) const {
  const Tensor &x = args.in[0], &y = args.out[0];
  if (y.size() == 0) return Ok();
  const Geometry g(*this, x.shape, y.shape);
  return DispatchPooling(*this, x.dtype, [&](auto tag, auto pooling) {
    using T = decltype(tag);
    const int64_t cost = (g.rows.Span() + 2) * g.columns.in * g.channels;
    const auto pool_rows = RowPooler<decltype(pooling), T>(g.channels);
    cpu.ParallelFor(g.images * g.rows.out.divisor, cost, [&](int64_t begin, int64_t end) {
      pool_rows(g, x.as<const T>(), y.as<T>(), begin, end);
    });
    return Ok();
  });
}

TFTRT_OPS_REGISTER(Pool2D);

}  // namespace tftrt
