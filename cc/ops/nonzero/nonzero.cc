#include "cc/ops/nonzero/nonzero.h"

#include <numeric>

#include "cc/core/divider.h"

namespace tftrt {
namespace {

constexpr int64_t kChunk = 1 << 13;

// Writes the coordinates of the non-zero elements in [begin, end) to rows [row, end_row).
template <class Bits, class Index>
void WriteChunk(const Tensor& x, int64_t begin, int64_t end, int64_t row, int64_t end_row,
                Index* indices) {
  const IsNonzero<Bits> test(x.dtype);
  const Bits* data = x.as<const Bits>() + begin;
  uint16_t found[kChunk];
  int count = 0;
  for (int i = 0; i < end - begin; ++i) {
    found[count] = static_cast<uint16_t>(i);
    count += test(data[i]);
  }

  const int last = x.rank() - 1;
  const int64_t width = x.shape[last];
  Index outer[kMaxRank] = {};
  int64_t line_start = -width;
  for (int i = 0; i < count && row < end_row; ++i, ++row) {
    const int64_t position = begin + found[i];
    if (position - line_start >= width) {
      int64_t rest = position;
      line_start = position - Peel(rest, Divider<int64_t>(width));
      for (int d = last - 1; d >= 0; --d) outer[d] = Peel(rest, Divider<int64_t>(x.shape[d]));
    }
    Index* to = indices + row * x.rank();
    for (int d = 0; d < last; ++d) to[d] = outer[d];
    to[last] = static_cast<Index>(position - line_start);
  }
}

template <class Bits>
std::vector<int64_t> CountBeforeEachChunk(Cpu& cpu, const Tensor& x) {
  const int64_t size = x.size();
  const IsNonzero<Bits> test(x.dtype);
  std::vector<int64_t> before(DivUp(size, kChunk) + 1);
  cpu.ParallelFor(before.size() - 1, kChunk / 2, [&](int64_t first, int64_t last) {
    for (int64_t chunk = first; chunk < last; ++chunk) {
      const Bits* data = x.as<const Bits>() + chunk * kChunk;
      const int length = std::min(kChunk, size - chunk * kChunk);
      uint16_t count = 0;
      for (int i = 0; i < length; ++i) count += test(data[i]);
      before[chunk + 1] = count;
    }
  });
  std::partial_sum(before.begin(), before.end(), before.begin());
  return before;
}

}  // namespace

Status Nonzero::Run(Cpu& cpu, const Args& args) const {
  const Tensor &x = args.in[0], &indices = args.out[0];
  TFTRT_TRY(CheckCoordinatesFit(args));
  return DispatchWidth(x.dtype, [&](auto bits) {
    using Bits = decltype(bits);
    const std::vector<int64_t> before = CountBeforeEachChunk<Bits>(cpu, x);
    IndexArray(args.out[1]).Set(0, before.back());
    if (indices.size() == 0) return Ok();

    return Dispatch(IndexTypes{}, indices.dtype, [&](auto index) {
      auto* out = indices.as<decltype(index)>();
      const int64_t rows = std::min(before.back(), indices.shape[0]);
      cpu.ParallelFor(before.size() - 1, 2 * kChunk, [&](int64_t first, int64_t last) {
        for (int64_t c = first; c < last && before[c] < rows; ++c) {
          if (before[c] == before[c + 1]) continue;
          WriteChunk<Bits>(x, c * kChunk, std::min(x.size(), (c + 1) * kChunk), before[c], rows,
                           out);
        }
      });
      if (size != kNoSize) {
        std::fill(out + rows * x.rank(), out + indices.size(), fill_value.As<decltype(index)>());
      }
      return Ok();
    });
  });
}

TFTRT_OPS_REGISTER(Nonzero);

}  // namespace tftrt
