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

// What one output pixel pools: `rows` runs of `columns` pixels.
template <class T>
struct Patch {
  const T* corner;
  int64_t rows, columns, pitch, channels;

  template <class Body>
  void ForEachPixel(const Body& body) const {
    for (int64_t h = 0; h < rows; ++h) {
      for (int64_t w = 0; w < columns; ++w) body(corner + h * pitch + w * channels);
    }
  }
};

// N neighbouring channels, which stay in vector registers across the window.
template <class Pooling, int N, class T, class Acc>
void PoolChannels(const Patch<T>& patch, Acc divisor, T* y) {
  typedef Acc Vector __attribute__((vector_size(32)));
  constexpr int kLanes = 32 / sizeof(Acc), kVectors = N / kLanes;
  constexpr bool kMax = std::is_same_v<Pooling, MaxPooling<T>>;
  Vector sums[kVectors], most[kVectors];
  for (int v = 0; v < kVectors; ++v) sums[v] = Vector{}, most[v] = Vector{} + Pooling::Start();
  patch.ForEachPixel([&](const T* pixel) {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      Acc wide[kLanes];
      if constexpr (kIs16BitFloat<T>) std::copy_n(pixel + v * kLanes, kLanes, wide);
      Vector x;
      memcpy(&x, kIs16BitFloat<T> ? static_cast<const void*>(wide) : pixel + v * kLanes, sizeof x);
      sums[v] += x;
      if constexpr (kMax) most[v] = x > most[v] ? x : most[v];
    }
  });
  Vector total{};
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) {
    const Vector result = kMax ? most[v] : sums[v] / divisor;
    if constexpr (kIs16BitFloat<T>) {
      for (int i = 0; i < kLanes; ++i) y[v * kLanes + i] = T(result[i]);
    } else {
      memcpy(y + v * kLanes, &result, sizeof result);
    }
    total += sums[v];
  }
  // A maximum that skips NaN is one instruction, and the sums show whether there may have been one.
  const auto doubts = total != total;
  uint64_t words[4];
  memcpy(words, &doubts, sizeof words);
  if (!kMax || !(words[0] | words[1] | words[2] | words[3])) return;
  patch.ForEachPixel([&](const T* pixel) {
    for (int c = 0; c < N; ++c) y[c] = Acc(pixel[c]) == Acc(pixel[c]) ? y[c] : pixel[c];
  });
}

// One row of the output, vectorized across channels, of which there are at least N.
template <class Pooling, int N, class T>
void PoolRowByPixels(const T* x, const Window& down, const std::vector<Window>& windows,
                     int64_t pitch, int64_t channels, T* y) {
  using Acc = typename Pooling::Acc;
  for (const Window& across : windows) {
    for (int64_t next = 0; next < channels; next += N) {
      const int64_t c = std::min(next, channels - N);  // The last group may overlap the one before.
      const Patch<T> patch{x + across.begin * channels + c, down.end - down.begin,
                           across.end - across.begin, pitch, channels};
      PoolChannels<Pooling, N>(patch, Acc(down.divisor) * Acc(across.divisor), y + c);
    }
    y += channels;
  }
}

// The same for few channels. Pooling is separable: down the window first, which vectorizes.
template <class Pooling, class T, class Acc>
void PoolRowByLines(const T* x, const Window& down, const std::vector<Window>& windows,
                    int64_t pitch, int64_t channels, Acc* __restrict line, T* y) {
  for (int64_t i = 0; i < pitch; ++i) line[i] = x[i];
  for (int64_t h = down.begin + 1; h < down.end; ++h) {
    x += pitch;
    for (int64_t i = 0; i < pitch; ++i) line[i] = Pooling::Combine(line[i], x[i]);
  }
  for (const Window& across : windows) {
    const Acc divisor = Acc(down.divisor) * Acc(across.divisor);
    for (int64_t c = 0; c < channels; ++c) {
      Acc acc = line[across.begin * channels + c];
      for (int64_t w = across.begin + 1; w < across.end; ++w) {
        acc = Pooling::Combine(acc, line[w * channels + c]);
      }
      *y++ = Pooling::Finish(acc, divisor);
    }
  }
}

template <class Pooling, class T>
void PoolRows(const Geometry& g, const T* x, T* y, int64_t begin, int64_t end) {
  constexpr int kFew = 8, kMany = 32;
  const int64_t channels = g.channels, pitch = g.columns.in * channels;
  std::vector<Window> windows;
  for (uint64_t o = 0; o < g.columns.out.divisor; ++o) windows.push_back(g.columns[o]);
  std::vector<typename Pooling::Acc> line(channels < kFew ? pitch : 0);

  Vectorized([&] {
    for (int64_t row = begin; row < end; ++row) {
      uint64_t image = row;
      const Window down = g.rows[Peel(image, g.rows.out)];
      const T* from = x + (image * g.rows.in + down.begin) * pitch;
      T* to = y + row * windows.size() * channels;
      if (channels >= kMany) {
        PoolRowByPixels<Pooling, kMany>(from, down, windows, pitch, channels, to);
      } else if (channels >= kFew) {
        PoolRowByPixels<Pooling, kFew>(from, down, windows, pitch, channels, to);
      } else {
        PoolRowByLines<Pooling>(from, down, windows, pitch, channels, line.data(), to);
      }
    }
  });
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
    cpu.ParallelFor(g.images * g.rows.out.divisor, cost, [&](int64_t begin, int64_t end) {
      PoolRows<decltype(pooling)>(g, x.as<const T>(), y.as<T>(), begin, end);
    });
    return Ok();
  });
}

TFTRT_OPS_REGISTER(Pool2D);

}  // namespace tftrt
