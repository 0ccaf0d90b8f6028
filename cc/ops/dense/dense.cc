#include "cc/ops/dense/dense.h"

#include <vector>

namespace tftrt {

Status Dense::Infer(const Shapes& in, Shapes& out) const {
  const Shape &x = in[0], &more = in[1], &kernel = in[2], &bias = in[3];
  if (x.empty()) return Invalid("x must not be a scalar");
  const int last = x.size() - 1;
  Dim depth = x[last];
  if (joined) {
    bool fits = more.size() == x.size();
    for (int d = 0; fits && d < last; ++d) fits = !Differ(x[d], more[d]);
    if (!fits) return Invalid("x ", x, " and more ", more, " may differ only in their last axis");
    depth = depth + more[last];
  }
  if (Differ(kernel[0], depth) || Differ(kernel[1], bias[0])) {
    return Invalid("kernel must be ", Shape{depth, bias[0]}, ", but is ", kernel);
  }
  out = {x};
  out[0][last] = bias[0];
  return Ok();
}

Status Dense::Run(Cpu& cpu, const Args& args) const {
  if (args.out[0].size() == 0) return Ok();
  return Dispatch(Types{}, args.in[0].dtype, [&](auto tag) {
    const DenseLayer<decltype(tag)> layer(*this, args);
    auto multiply = [&](int64_t row) {
      const int64_t width = layer.width;
      std::vector<float> sums(width);
      for (const auto& [x, kernel, depth] : layer.parts) {
        for (int64_t k = 0; k < depth; ++k) {
          const float factor = x[row * depth + k];
          for (int64_t c = 0; c < width; ++c) sums[c] += factor * kernel[k * width + c];
        }
      }
      for (int64_t c = 0; c < width; ++c) layer.y[row * width + c] = layer.Finish(sums[c], c);
    };
    return ForEach(cpu, layer.rows, multiply, args.in[2].size());
  });
}

TFTRT_OPS_REGISTER(Dense);

}  // namespace tftrt
