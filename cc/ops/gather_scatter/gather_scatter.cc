// Each thread owns some rows of the output and takes their edges in order, so results do not depend
// on the number of threads.
#include "cc/ops/gather_scatter/gather_scatter.h"

#include <vector>

namespace tftrt {
namespace {

template <class T>
void AddMessage(const Messages<T>& m, int64_t edge, float* sums) {
  const T* row = m.Source(edge);
  if (m.own) {
    const T* own = m.own + m.Target(edge) * m.width;
    for (int64_t i = 0; i < m.width; ++i) {
      sums[i] += Leaked((row ? float(row[i]) : m.stray) + float(own[i]), m.slope);
    }
    return;
  }
  for (int64_t head = 0; head < m.heads; ++head) {
    const float weight = m.weights ? float(m.weights[edge * m.weight_step + head]) : 1;
    const int64_t begin = head * m.span, end = begin + m.span;
    if (row) {
      for (int64_t i = begin; i < end; ++i) sums[i] += float(row[i]) * weight;
    } else {
      for (int64_t i = begin; i < end; ++i) sums[i] += m.stray * weight;
    }
  }
}

template <class T>
void SumRows(const Messages<T>& m, uint64_t first, uint64_t rows, T* out) {
  std::vector<float> sums(rows * m.width);
  std::vector<uint64_t> counts(rows);
  for (int64_t edge = 0; edge < m.edges; ++edge) {
    const uint64_t row = m.Target(edge) - first;
    if (row >= rows) continue;
    AddMessage(m, edge, &sums[row * m.width]);
    ++counts[row];
  }
  for (uint64_t row = 0, i = 0; row < rows; ++row) {
    for (const uint64_t end = i + m.width; i < end; ++i) out[i] = m.Combined(sums[i], counts[row]);
  }
}

}  // namespace

Status GatherScatter::Run(Cpu& cpu, const Args& args) const {
  const Tensor& out = args.out[0];
  if (out.size() == 0) return Ok();
  return Dispatch(Types{}, out.dtype, [&](auto tag) {
    using T = decltype(tag);
    const Messages<T> m(*this, args);
    const int64_t parts = cpu.threads(), cost = (m.edges * m.width + out.size()) / parts;
    cpu.ParallelFor(parts, cost, [&](int64_t begin, int64_t end) {
      const uint64_t first = m.rows * begin / parts, last = m.rows * end / parts;
      Vectorized([&] { SumRows(m, first, last - first, out.as<T>() + first * m.width); });
    });
    return Ok();
  });
}

TFTRT_OPS_REGISTER(GatherScatter);

}  // namespace tftrt
