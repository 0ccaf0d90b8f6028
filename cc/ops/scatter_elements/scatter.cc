// Threads never share a target, and each target sees its updates in row-major order, so results
// do not depend on the number of threads.
#include "cc/ops/scatter_elements/scatter.h"

#include <atomic>
#include <vector>

namespace tftrt {
namespace {

template <class T, Reduction kReduction, class Index>
struct Worker {
  using Acc = Accumulated<T, kReduction>;

  const Scatter& s;
  const ScatterMap<uint64_t> map;
  Acc* acc;
  int64_t* counts;
  std::atomic<bool>& saw_bad_index;

  void Update(uint64_t target, T update) const {
    acc[target] = Combine<kReduction, Acc>(acc[target], update);
    if constexpr (kReduction == Reduction::kMean) ++counts[target];
  }

  void Skip(Index index) const {
    if (map.Row(index) >= map.axis_size &&
        (index >= 0 || s.negative != Scatter::Negative::kDropped)) {
      saw_bad_index = true;
    }
  }

  // Applies the updates in [begin, end) whose rows are in [first_row, first_row + rows).
  void Apply(uint64_t begin, uint64_t end, uint64_t first_row, uint64_t rows) const {
    const auto& inner = map.dims[0];
    const uint64_t out_step = inner.out_step, axis_step = map.axis_step;
    for (uint64_t column = begin % inner.extent.divisor; begin < end; column = 0) {
      uint64_t base, index_at;
      map.Locate(begin, base, index_at);
      const Index* indices = s.indices.as<const Index>() + index_at;
      const T* updates = s.updates.as<const T>() + begin;
      const uint64_t count = std::min(end - begin, inner.extent.divisor - column);
      begin += count;
      if (inner.index_step == 0 && out_step == 1) {
        const uint64_t row = map.Row(*indices), target = base + row * axis_step;
        if (row - first_row >= rows) {
          Skip(*indices);
          continue;
        }
        for (uint64_t i = 0; i < count; ++i) Update(target + i, updates[i]);
        continue;
      }
      for (uint64_t i = 0; i < count; ++i, indices += inner.index_step, base += out_step) {
        const uint64_t row = map.Row(*indices);
        if (row - first_row < rows) {
          Update(base + row * axis_step, updates[i]);
        } else {
          Skip(*indices);
        }
      }
    }
  }

  void Run(Cpu& cpu) const {
    const Extents& shape = s.updates.shape;
    const int64_t outer = Volume(shape, 0, s.axis), length = shape[s.axis];
    const int64_t inner = Volume(shape, s.axis + 1), all_rows = map.axis_size;
    constexpr int64_t kColumns = 16;  // A cache line.

    if (outer >= cpu.threads() || inner < 2 * kColumns) {
      cpu.ParallelFor(outer, 3 * length * inner, [&](int64_t first, int64_t last) {
        Apply(first * length * inner, last * length * inner, 0, all_rows);
      });
    } else if (map.dims[0].index_step == 0) {
      // Whole rows move together: each thread owns some rows and skips the updates to others.
      const int64_t parts = cpu.threads();
      cpu.ParallelFor(parts, s.updates.size() / parts, [&](int64_t first, int64_t last) {
        const int64_t first_row = all_rows * first / parts;
        Apply(0, s.updates.size(), first_row, all_rows * last / parts - first_row);
      });
    } else {
      const int64_t width = DivUp(DivUp(inner, cpu.threads()), kColumns) * kColumns;
      cpu.ParallelFor(DivUp(inner, width), 3 * outer * length * width,
                      [&](int64_t first, int64_t last) {
                        for (int64_t line = 0; line < outer * length; ++line) {
                          Apply(line * inner + first * width,
                                line * inner + std::min(inner, last * width), 0, all_rows);
                        }
                      });
    }
  }
};

Status FirstBadIndex(const Scatter& s) {
  const ScatterMap<uint64_t> map(s);
  const IndexArray indices(s.indices);
  for (int64_t i = 0; i < s.indices.size(); ++i) {
    if (indices[i] < 0 && s.negative == Scatter::Negative::kDropped) continue;
    if (map.Row(indices[i]) >= map.axis_size) return s.BadIndex(i, indices[i]);
  }
  return Ok();
}

template <class T, Reduction kReduction>
Status Run(Cpu& cpu, const Scatter& s) {
  using Acc = Accumulated<T, kReduction>;
  constexpr bool kInPlace = std::is_same_v<Acc, T>, kMean = kReduction == Reduction::kMean;
  const int64_t size = s.out.size();
  std::vector<Acc> wide(kInPlace ? 0 : size);
  std::vector<int64_t> counts(kMean ? size : 0);
  Acc* acc = kInPlace ? s.out.as<Acc>() : wide.data();
  if (static_cast<void*>(acc) != s.data.data) {
    TFTRT_TRY(Transform(cpu, s.data.as<const T>(), acc, size, ConvertTo<Acc>{}));
  }

  if (s.updates.size() > 0) {
    std::atomic<bool> bad = false;
    TFTRT_TRY(Dispatch(IndexTypes{}, s.indices.dtype, [&](auto index) {
      Worker<T, kReduction, decltype(index)>{s, ScatterMap<uint64_t>(s), acc, counts.data(), bad}
          .Run(cpu);
      return bad ? FirstBadIndex(s) : Ok();
    }));
  }

  T* out = s.out.as<T>();
  if constexpr (kMean) {
    return ForEach(cpu, size, [&](int64_t i) { out[i] = Mean<T>(acc[i], counts[i]); }, 4);
  }
  return kInPlace ? Ok() : Transform(cpu, static_cast<const Acc*>(acc), out, size, ConvertTo<T>{});
}

}  // namespace

Status RunScatter(Cpu& cpu, const Scatter& s) {
  return DispatchScatter(s, [&](auto tag, auto reduction) {
    return Run<decltype(tag), decltype(reduction)::value>(cpu, s);
  });
}

}  // namespace tftrt
