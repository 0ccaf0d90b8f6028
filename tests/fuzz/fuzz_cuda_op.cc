// Reads a damaged program of cuda_op, and runs it for some shapes. With no CUDA, that stops at the
// first launch or fill, once its sizes and arguments are worked out.
//
// An input is kScriptSize bytes that pick the shapes, and then the program.
#include "cc/core/registry.h"

namespace tftrt {
namespace {

constexpr size_t kScriptSize = 16;

void Fuzz(std::string_view script, std::string_view program) {
  std::unique_ptr<Op> op;
  if (!Op::Create(*FindOp("TftrtCudaOp"), {{"program", std::string(program)}}, op).ok()) return;

  size_t at = 0;
  auto next = [&] { return uint8_t(script[at++ % kScriptSize]); };
  Args args;
  Shapes unknown, out;
  for (const Port& port : op->spec().inputs) {
    Tensor tensor{nullptr, next() % 2 ? DType::kFloat16 : port.type.first};
    Shape symbols;
    for (int rank = port.rank == kAnyRank ? next() % 4 : port.rank; rank > 0; --rank) {
      const uint8_t size = next();
      tensor.shape.push_back(size < 250 ? size : INT32_MAX);
      symbols.push_back(Dim::Unknown());
    }
    args.in.push_back(tensor);
    unknown.push_back(symbols);
  }
  (void)op->Infer(unknown, out);
  if (!DescribeOutputs(*op, args).ok()) return;
  op->Workspace(args);
  Gpu gpu;
  (void)op->Run(gpu, args);
}

}  // namespace
}  // namespace tftrt

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  const std::string_view input(data, size);
  if (size >= tftrt::kScriptSize) tftrt::Fuzz(input, input.substr(tftrt::kScriptSize));
  return 0;
}
