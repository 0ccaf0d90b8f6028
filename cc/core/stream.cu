#include "cc/core/cuda.cuh"
#include "cc/core/stream.h"

namespace tftrt {
namespace {

constexpr int kTransfersPerLaunch = 16;
constexpr int kBytesPerThread = 16;

struct Transfers {
  Transfer items[kTransfersPerLaunch];
  int64_t blocks[kTransfersPerLaunch];
};

__global__ void CopyAllKernel(const __grid_constant__ Transfers transfers) {
  int64_t block = blockIdx.x;
  int index = 0;
  while (block >= transfers.blocks[index]) block -= transfers.blocks[index++];
  const Transfer& transfer = transfers.items[index];
  const size_t first = (block * kBlock + threadIdx.x) * kBytesPerThread;
  auto* to = static_cast<uint8_t*>(transfer.to);
  const auto* from = static_cast<const uint8_t*>(transfer.from);
  if (first + kBytesPerThread <= transfer.bytes && Aligned(to) && Aligned(from)) {
    *reinterpret_cast<uint4*>(to + first) = *reinterpret_cast<const uint4*>(from + first);
    return;
  }
  for (size_t i = first; i < first + kBytesPerThread && i < transfer.bytes; ++i) to[i] = from[i];
}

// Also clears the error, which this thread's next launch would otherwise report as its own.
Status Take(cudaError_t error) {
  if (error != cudaSuccess) cudaGetLastError();
  return Check(error);
}

template <auto kDestroy>
struct Destroyer {
  template <class Handle>
  void operator()(Handle handle) const {
    (void)Take(kDestroy(handle));
  }
};
using OwnedStream = std::unique_ptr<CUstream_st, Destroyer<cudaStreamDestroy>>;
using OwnedGraph = std::unique_ptr<CUgraph_st, Destroyer<cudaGraphDestroy>>;
using OwnedExecutable = std::unique_ptr<CUgraphExec_st, Destroyer<cudaGraphExecDestroy>>;

// A graph keeps addresses, and host memory that was there for the capture may be gone later.
Status CountSteps(cudaGraph_t graph, int& steps) {
  size_t count = 0;
  TFTRT_TRY(Take(cudaGraphGetNodes(graph, nullptr, &count)));
  std::vector<cudaGraphNode_t> nodes(count);
  if (count) TFTRT_TRY(Take(cudaGraphGetNodes(graph, nodes.data(), &count)));
  for (cudaGraphNode_t node : nodes) {
    cudaGraphNodeType type;
    TFTRT_TRY(Take(cudaGraphNodeGetType(node, &type)));
    if (type == cudaGraphNodeTypeEmpty) continue;
    ++steps;
    if (type == cudaGraphNodeTypeKernel || type == cudaGraphNodeTypeMemset) continue;
    if (type != cudaGraphNodeTypeMemcpy) return Unsupported("it does more than launch and copy");
    cudaMemcpy3DParms copy;
    TFTRT_TRY(Take(cudaGraphMemcpyNodeGetParams(node, &copy)));
    if (IsPageable(copy.srcPtr.ptr) || IsPageable(copy.dstPtr.ptr)) {
      return Unsupported("it copies to or from pageable host memory");
    }
  }
  return Ok();
}

struct Instantiated final : CudaGraph {
  Status Launch(void* stream) const override {
    return Take(cudaGraphLaunch(executable.get(), static_cast<cudaStream_t>(stream)));
  }
  int size() const override { return steps; }

  OwnedStream capture_stream;  // Libraries remember the last stream that they were given.
  OwnedExecutable executable;
  int steps = 0;
};

}  // namespace

Status CopyAll(void* stream, const std::vector<Transfer>& transfers) {
  Gpu gpu{stream};
  for (size_t first = 0; first < transfers.size(); first += kTransfersPerLaunch) {
    Transfers batch{};
    int64_t blocks = 0;
    for (size_t i = 0; i < kTransfersPerLaunch && first + i < transfers.size(); ++i) {
      batch.items[i] = transfers[first + i];
      blocks += batch.blocks[i] = DivUp(batch.items[i].bytes, kBlock * kBytesPerThread);
    }
    TFTRT_TRY(Launch(gpu, {blocks}, CopyAllKernel, batch));
  }
  return Ok();
}

Status WaitFor(void* stream) {
  return Take(cudaStreamSynchronize(static_cast<cudaStream_t>(stream)));
}

bool IsPageable(const void* pointer) {
  cudaPointerAttributes attributes;
  return Take(cudaPointerGetAttributes(&attributes, pointer)).ok() &&
         attributes.type == cudaMemoryTypeUnregistered;
}

size_t FreeDeviceBytes() {
  size_t free = 0, total = 0;
  return Take(cudaMemGetInfo(&free, &total)).ok() ? free : 0;
}

Status CudaGraph::Capture(const Work& work, std::unique_ptr<CudaGraph>& graph) {
  auto made = std::make_unique<Instantiated>();
  cudaStream_t stream;
  TFTRT_TRY(Take(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking)));
  made->capture_stream.reset(stream);
  const Status ran = work(stream);
  TFTRT_TRY(WaitFor(stream));
  TFTRT_TRY(ran);

  TFTRT_TRY(Take(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal)));
  const Status enqueued = work(stream);
  cudaGraph_t nodes = nullptr;
  const Status ended = Take(cudaStreamEndCapture(stream, &nodes));
  const OwnedGraph owned(nodes);
  TFTRT_TRY(ended);
  TFTRT_TRY(enqueued);
  TFTRT_TRY(CountSteps(nodes, made->steps));

  cudaGraphExec_t executable;
  TFTRT_TRY(Take(cudaGraphInstantiateWithFlags(&executable, nodes, 0)));
  made->executable.reset(executable);
  graph = std::move(made);
  return Ok();
}

}  // namespace tftrt
