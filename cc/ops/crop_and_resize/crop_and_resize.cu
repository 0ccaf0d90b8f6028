#include "cc/core/cuda.cuh"
#include "cc/core/divider.h"
#include "cc/ops/crop_and_resize/crop_and_resize.h"

namespace tftrt {
namespace {

// Writes N channels of one pixel.
template <class T, int N, class Offset>
struct WriteChannels {
  Crops<T> p;
  Divider<Offset> packs, columns, rows;

  __device__ void operator()(int64_t i) const {
    Offset box = i;
    const Offset pack = Peel(box, packs), column = Peel(box, columns), row = Peel(box, rows);
    const CropSource source = p.Source(box, row, column);
    auto at = [&](int corner) { return LoadPack<N>(p.images + source.corners[corner] + pack * N); };
    Pack<float, N> result;
    if (!source.inside) {
      for (int k = 0; k < N; ++k) result[k] = p.outside;
    } else if (p.nearest) {
      const Pack<T, N> a = at(0);
      for (int k = 0; k < N; ++k) result[k] = a[k];
    } else {
      const Pack<T, N> a = at(0), b = at(1), c = at(2), d = at(3);
      for (int k = 0; k < N; ++k) result[k] = source.Blend(a[k], b[k], c[k], d[k]);
    }
    StorePack(p.out + i * N, result);
  }
};

template <int N, class Offset, class T>
Status WriteCrops(Gpu& gpu, const Crops<T>& p, int64_t size) {
  using By = Divider<Offset>;
  return ForEach(gpu, size / N,
                 WriteChannels<T, N, Offset>{p, By(p.depth / N), By(p.columns), By(p.rows)});
}

}  // namespace

Status CropAndResize::Run(Gpu& gpu, const Args& args) const {
  const int64_t size = args.out[0].size();
  return Dispatch(ImageTypes{}, args.in[0].dtype, [&](auto tag) {
    const Crops<decltype(tag)> p(*this, args);
    if (size > kMax32BitSize) return WriteCrops<1, uint64_t>(gpu, p, size);
    const bool packed = p.depth % 4 == 0 && Aligned(p.images) && Aligned(p.out);
    return packed ? WriteCrops<4, uint32_t>(gpu, p, size) : WriteCrops<1, uint32_t>(gpu, p, size);
  });
}

}  // namespace tftrt
