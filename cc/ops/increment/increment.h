#pragma once

#include "cc/core/define.h"

namespace tftrt {

struct Increment : Definition {
  static constexpr OpId kId{"TftrtIncrement", 1};
  static constexpr TypeVar kT{"T", NumberTypes{}};
  static constexpr Port kInputs[] = {{"x", kT}};
  static constexpr Port kOutputs[] = {{"y", kT}};
  static constexpr Layout kLayout = Layout::kElementwise;
  static constexpr Precision kPrecision = Precision::kInt8;

  Scalar inc = 1;
  void Attributes(Fields& field) { field("inc", inc, kT); }

  Status Infer(const Shapes& in, Shapes& out) const {
    out = {in[0]};
    return Ok();
  }

  Status Run(Cpu&, const Args&) const;
  Status Run(Gpu&, const Args&) const;
};

template <class T>
struct AddConstant {
  Wide<T> inc;
  TFTRT_HD T operator()(T x) const { return T(WrappingAdd<Wide<T>>(x, inc)); }
};

template <class Device>
Status RunIncrement(Device& device, const Args& args, const Scalar& inc) {
  return Dispatch(NumberTypes{}, args.in[0].dtype, [&](auto tag) {
    using T = decltype(tag);
    return Transform(device, args.in[0].as<const T>(), args.out[0].as<T>(), args.in[0].size(),
                     AddConstant<T>{inc.As<Wide<T>>()});
  });
}

}  // namespace tftrt
