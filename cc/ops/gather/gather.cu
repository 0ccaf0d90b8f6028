#include "cc/core/cuda.cuh"
#include "cc/core/divider.h"
#include "cc/ops/gather/gather.h"

namespace tftrt {
namespace {

template <class Word, class Offset>
struct CopyWord {
  const Word* params;
  IndexArray indices;
  Word* output;
  uint64_t rows;
  Divider<Offset> row_words, count;

  __device__ void operator()(int64_t i) const {
    Offset outer = i;
    const Offset word = Peel(outer, row_words);
    const uint64_t row = indices[Peel(outer, count)];
    output[i] = row < rows ? params[(outer * rows + row) * row_words.divisor + word] : Word{};
  }
};

template <class Word>
Status CopyWords(Gpu& gpu, const Args& args, int64_t rows, int64_t row_bytes) {
  const int64_t words = args.out[0].bytes() / sizeof(Word);
  auto run = [&](auto offset) {
    using Offset = decltype(offset);
    return ForEach(gpu, words,
                   CopyWord<Word, Offset>{args.in[0].as<const Word>(), IndexArray(args.in[1]),
                                          args.out[0].as<Word>(), static_cast<uint64_t>(rows),
                                          Divider<Offset>(row_bytes / sizeof(Word)),
                                          Divider<Offset>(args.in[1].size())});
  };
  return words <= kMax32BitSize ? run(uint32_t{}) : run(uint64_t{});
}

}  // namespace

Status Gather::Run(Gpu& gpu, const Args& args) const {
  if (args.out[0].size() == 0) return Ok();
  const std::pair<int64_t, int64_t> rows = Rows(args.in[0]);
  if (rows.second % 16 == 0 && Aligned(args.in[0].data) && Aligned(args.out[0].data)) {
    return CopyWords<uint4>(gpu, args, rows.first, rows.second);
  }
  return DispatchWidth(args.in[0].dtype, [&](auto bits) {
    return CopyWords<decltype(bits)>(gpu, args, rows.first, rows.second);
  });
}

}  // namespace tftrt
