#include "cc/ops/gather/gather.h"

namespace tftrt {

Status Gather::Run(Cpu& cpu, const Args& args) const {
  if (args.out[0].size() == 0) return Ok();
  int64_t rows, bytes;
  std::tie(rows, bytes) = Rows(args.in[0]);
  const IndexArray indices(args.in[1]);
  const int64_t count = args.in[1].size();
  for (int64_t i = 0; i < count; ++i) {
    if (indices[i] >= 0 && indices[i] < rows) continue;
    return Invalid("indices has ", indices[i], " at flat position ", i, ", outside [0, ", rows,
                   ")");
  }
  auto copy_row = [&](int64_t i) {
    const int64_t row = i / count * rows + indices[i % count];
    memcpy(args.out[0].as<char>() + i * bytes, args.in[0].as<char>() + row * bytes, bytes);
  };
  return ForEach(cpu, args.out[0].bytes() / bytes, copy_row, 10 + bytes / 8);
}

TFTRT_OPS_REGISTER(Gather);

}  // namespace tftrt
