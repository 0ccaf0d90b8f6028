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

// Reduces `count` lines of `length` elements, `pitch` apart, into one.
template <class Pooling, class From, class Acc>
void ReduceLines(const From* from, int64_t count, int64_t pitch, int64_t length,
                 Acc* __restrict to) {
  for (int64_t i = 0; i < length; ++i) to[i] = from[i];
  for (int64_t line = 1; line < count; ++line) {
    from += pitch;
    for (int64_t i = 0; i < length; ++i) to[i] = Pooling::Combine(to[i], from[i]);
  }
}

// Pooling is separable: down the window's rows first, which vectorizes, and then across.
template <class Pooling, class T>
void PoolRows(const Geometry& g, const T* x, T* y, int64_t begin, int64_t end) {
  using Acc = typename Pooling::Acc;
  const int64_t channels = g.channels, pitch = g.columns.in * channels;
  std::vector<PoolAxis<uint64_t>::Window> windows;
  for (uint64_t o = 0; o < g.columns.out.divisor; ++o) windows.push_back(g.columns[o]);
  std::vector<Acc> line(pitch), pixel(channels);

  y += begin * windows.size() * channels;
  for (int64_t row = begin; row < end; ++row) {
    uint64_t image = row;
    const auto down = g.rows[Peel(image, g.rows.out)];
    ReduceLines<Pooling>(x + (image * g.rows.in + down.begin) * pitch, down.end - down.begin, pitch,
                         pitch, line.data());
    for (const auto& across : windows) {
      const Acc divisor = Acc(down.divisor) * Acc(across.divisor);
      if (channels == 1) {
        Acc acc = line[across.begin];
        for (int64_t w = across.begin + 1; w < across.end; ++w)
          acc = Pooling::Combine(acc, line[w]);
        *y++ = Pooling::Finish(acc, divisor);
      } else {
        ReduceLines<Pooling>(&line[across.begin * channels], across.end - across.begin, channels,
                             channels, pixel.data());
        for (int64_t c = 0; c < channels; ++c) y[c] = Pooling::Finish(pixel[c], divisor);
        y += channels;
      }
    }
  }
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
