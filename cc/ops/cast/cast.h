// A cast that an engine can hold and that never rounds through half. Integer results saturate,
// and NaN becomes zero. It narrows int64 indices and stands in for TensorFlow's Cast.
#pragma once

#include <limits>

#include "cc/core/define.h"

namespace tftrt {

struct Cast : Definition {
  using Targets = TypeList<float, int32_t, int64_t>;

  static constexpr OpId kId{"TftrtCast", 1};
  static constexpr Port kInputs[] = {{"x", {"SrcT", AllTypes{}}}};
  static constexpr Port kOutputs[] = {{"y", {"DstT", Targets{}}}};

  Status Infer(const Shapes& in, Shapes& out) const {
    out = {in[0]};
    return Ok();
  }
  bool KeepsBatchApart(const Shapes&) const { return true; }

  Status Run(Cpu&, const Args&) const;
  Status Run(Gpu&, const Args&) const;
};

template <class From, class To>
struct Convert {
  static constexpr To kLow = std::numeric_limits<To>::lowest();
  static constexpr To kHigh = std::numeric_limits<To>::max();

  TFTRT_HD To operator()(From stored) const {
    const Wide<From> x = stored;
    if constexpr (std::is_integral_v<To> && !std::is_same_v<From, bool>) {
      using Common = std::common_type_t<Wide<From>, To>;
      if (x != x) return 0;
      if (x <= static_cast<Common>(kLow)) return kLow;
      if (x >= static_cast<Common>(kHigh)) return kHigh;
    }
    return static_cast<To>(x);
  }
};

template <class Device>
Status RunCast(Device& device, const Args& args) {
  return Dispatch(AllTypes{}, args.in[0].dtype, [&](auto from) {
    using From = decltype(from);
    return Dispatch(Cast::Targets{}, args.out[0].dtype, [&](auto to) {
      using To = decltype(to);
      return Transform(device, args.in[0].as<const From>(), args.out[0].as<To>(), args.in[0].size(),
                       Convert<From, To>{});
    });
  });
}

}  // namespace tftrt
