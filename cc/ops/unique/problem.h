// What unique's CPU and GPU kernels share. They see elements only as bits.
#pragma once

#include "cc/ops/unique/unique.h"

namespace tftrt {

TFTRT_HD uint64_t Mix(uint64_t key) {
  key = (key ^ (key >> 32)) * 0x9e3779b97f4a7c15u;
  return (key ^ (key >> 29)) * 0xbf58476d1ce4e5b9u;
}

template <class Bits>
struct UniqueProblem {
  // Unsigned, in the order of the values. Both zeros share a key, and NaN has the last one.
  using Key = std::conditional_t<sizeof(Bits) == 8, uint64_t, uint32_t>;
  static constexpr Bits kSign = Bits{1} << (8 * sizeof(Bits) - 1);
  static constexpr Bits kOnes = static_cast<Bits>(~Bits{0});

  UniqueProblem(const Unique& op, const Args& args)
      : x(args.in[0].as<const Bits>()),
        size(args.in[0].size()),
        infinity(IsFloat(args.in[0].dtype) ? BitsOf(Scalar(__builtin_inf()), args.in[0].dtype) : 0),
        values(args.out[0].as<Bits>()),
        first_index(args.out[1]),
        inverse(args.out[2]),
        counts(args.out[3]),
        count(args.out[4]),
        kept(args.out[0].size()),
        padded(std::max<int64_t>(op.size, 0)),
        fill(BitsOf(op.fill_value, args.in[0].dtype)) {}

  TFTRT_HD Key KeyOf(Bits bits) const {
    if (!infinity) return static_cast<Bits>(bits ^ kSign);
    const Bits magnitude = bits & (kSign - 1);
    if (magnitude > infinity) return kOnes;
    return static_cast<Bits>(magnitude && (bits & kSign) ? ~bits : bits | kSign);
  }
  TFTRT_HD bool IsNan(Key key) const { return infinity && key == kOnes; }

  TFTRT_HD void WriteGroup(int64_t rank, int64_t first, int64_t members) const {
    if (rank >= kept) return;
    values[rank] = x[first];
    first_index.Set(rank, first);
    counts.Set(rank, members);
  }

  // Writes the count and the padding. The work is split among `threads` callers.
  TFTRT_HD void Finish(int64_t total, int64_t thread, int64_t threads) const {
    if (thread == 0) count.Set(0, total);
    for (int64_t rank = total + thread; rank < padded; rank += threads) {
      values[rank] = fill;
      first_index.Set(rank, 0);
      counts.Set(rank, 0);
    }
  }

  const Bits* x;
  int64_t size;
  Bits infinity;  // Zero for integers.
  Bits* values;
  IndexArray first_index, inverse, counts, count;
  int64_t kept, padded;
  Bits fill;
};

template <class Body>
Status WithUniqueProblem(const Unique& op, const Args& args, Body&& body) {
  TFTRT_TRY(CheckIndexFits(args.out[1].dtype, args.in[0].size()));
  switch (SizeOf(args.in[0].dtype)) {
    case 2:
      return body(UniqueProblem<uint16_t>(op, args));
    case 4:
      return body(UniqueProblem<uint32_t>(op, args));
    default:
      return body(UniqueProblem<uint64_t>(op, args));
  }
}

}  // namespace tftrt
