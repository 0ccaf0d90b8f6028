#include "cc/ops/crop_and_resize/crop_and_resize.h"

namespace tftrt {

Status CropAndResize::Run(Cpu& cpu, const Args& args) const {
  if (args.out[0].size() == 0) return Ok();
  return Dispatch(ImageTypes{}, args.in[0].dtype, [&](auto tag) {
    const Crops<decltype(tag)> p(*this, args);
    auto write_pixel = [&p](int64_t pixel) {
      const int64_t line = pixel / p.columns;
      const CropSource source = p.Source(line / p.rows, line % p.rows, pixel % p.columns);
      for (int64_t d = 0; d < p.depth; ++d) {
        auto at = [&](int corner) -> float { return p.images[source.corners[corner] + d]; };
        p.out[pixel * p.depth + d] = !source.inside ? p.outside
                                     : p.nearest    ? at(0)
                                                    : source.Blend(at(0), at(1), at(2), at(3));
      }
    };
    return ForEach(cpu, args.out[0].size() / p.depth, write_pixel, 100 + 10 * p.depth);
  });
}

TFTRT_OPS_REGISTER(CropAndResize);

}  // namespace tftrt
