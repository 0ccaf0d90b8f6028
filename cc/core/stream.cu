#include <cstring>

#include "cc/core/cuda.cuh"
#include "cc/core/stream.h"

namespace tftrt {
namespace {

using Change = Transfer::Change;

// A launch takes longer with more parameters, and they may fill 4 KiB.
constexpr int kFewTransfers = 12, kMostTransfers = 96;
constexpr int kBytesPerThread = 16;

template <int N>
struct Transfers {
  Transfer items[N];
  int64_t blocks[N];
};

template <int N>
__global__ void CopyAllKernel(const __grid_constant__ Transfers<N> transfers) {
  int64_t block = blockIdx.x;
  int index = 0;
  while (block >= transfers.blocks[index]) block -= transfers.blocks[index++];
  const Transfer& transfer = transfers.items[index];
  const size_t first = (block * kBlock + threadIdx.x) * kBytesPerThread;
  const size_t end = min(first + kBytesPerThread, transfer.bytes);
  auto* to = static_cast<uint8_t*>(transfer.to);
  const auto* from = static_cast<const uint8_t*>(transfer.from);
  if (transfer.change == Change::kNarrow) {
    for (size_t i = first / 4; i < end / 4; ++i) {
      reinterpret_cast<int32_t*>(to)[i] = Saturate(reinterpret_cast<const int64_t*>(from)[i]);
    }
  } else if (transfer.change == Change::kWiden) {
    for (size_t i = first / 4; i < end / 4; ++i) {
      reinterpret_cast<int64_t*>(to)[i] = reinterpret_cast<const int32_t*>(from)[i];
    }
  } else if (end == first + kBytesPerThread && Aligned(to) && Aligned(from)) {
    *reinterpret_cast<uint4*>(to + first) = *reinterpret_cast<const uint4*>(from + first);
  } else {
    for (size_t i = first; i < end; ++i) to[i] = from[i];
  }
}

template <int N>
Status CopyInBatches(Gpu gpu, const std::vector<Transfer>& transfers) {
  for (size_t first = 0; first < transfers.size(); first += N) {
    Transfers<N> batch{};
    int64_t blocks = 0;
    for (size_t i = 0; i < N && first + i < transfers.size(); ++i) {
      batch.items[i] = transfers[first + i];
      blocks += batch.blocks[i] = DivUp(batch.items[i].bytes, kBlock * kBytesPerThread);
    }
    TFTRT_TRY(Launch(gpu, {blocks}, CopyAllKernel<N>, batch));
  }
  return Ok();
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

class PinnedCourier final : public Courier {
 public:
  Status Copy(void* stream, std::vector<Transfer> transfers) override {
    size_t needed = 0;
    bool wait = false;
    for (Transfer& transfer : transfers) {
      if (transfer.bytes == 0) transfer.to_host = transfer.from_host = false;
      wait |= transfer.to_host;
      if ((transfer.to_host || transfer.from_host) && transfer.change == Change::kNone &&
          transfer.bytes > kMostPinnedBytes) {
        Gpu gpu{stream};
        TFTRT_TRY(CopyOnGpu(gpu, transfer.to, transfer.from, transfer.bytes));
        wait |= !IsPageable(transfer.from);
        transfer = {};
      }
      if (transfer.from_host) needed += Padded(BytesRead(transfer));
      if (transfer.to_host) needed += Padded(BytesWritten(transfer));
    }
    if (needed == 0) {
      TFTRT_TRY(CopyAll(stream, transfers));
      return wait ? WaitFor(stream) : Ok();
    }

    Tray& tray = trays_[turn_++ % std::size(trays_)];
    TFTRT_TRY(tray.Clear(needed));
    char* next = tray.memory.get();
    std::vector<Transfer> deliveries;
    for (Transfer& transfer : transfers) {
      if (transfer.from_host) {
        transfer.from = std::memcpy(next, transfer.from, BytesRead(transfer));
        next += Padded(BytesRead(transfer));
      }
      if (transfer.to_host) {
        deliveries.push_back({std::exchange(transfer.to, next), next, BytesWritten(transfer)});
        next += Padded(BytesWritten(transfer));
      }
    }
    const Status copied = CopyAll(stream, transfers);
    TFTRT_TRY(wait ? WaitFor(stream)
                   : Take(cudaEventRecord(tray.read.get(), static_cast<cudaStream_t>(stream))));
    TFTRT_TRY(copied);
    for (const Transfer& each : deliveries) std::memcpy(each.to, each.from, each.bytes);
    return Ok();
  }

 private:
  static constexpr size_t kMostPinnedBytes = 4 << 20;  // For one transfer.

  static size_t BytesRead(const Transfer& t) { return t.bytes << (t.change == Change::kNarrow); }
  static size_t BytesWritten(const Transfer& t) { return t.bytes << (t.change == Change::kWiden); }
  static size_t Padded(size_t bytes) { return DivUp(bytes, kBytesPerThread) * kBytesPerThread; }

  struct Tray {
    // Waits until the GPU has read what it holds, and makes room.
    Status Clear(size_t needed) {
      if (!read) {
        cudaEvent_t event;
        TFTRT_TRY(Take(cudaEventCreateWithFlags(&event, cudaEventDisableTiming)));
        read.reset(event);
      }
      TFTRT_TRY(Take(cudaEventSynchronize(read.get())));
      if (needed <= size) return Ok();
      const size_t larger = std::max<size_t>(2 * needed, 64 << 10);
      void* pinned;
      TFTRT_TRY(Take(cudaHostAlloc(&pinned, larger, cudaHostAllocDefault)));
      memory.reset(static_cast<char*>(pinned));
      size = larger;
      return Ok();
    }

    std::unique_ptr<char, Destroyer<cudaFreeHost>> memory;
    size_t size = 0;
    std::unique_ptr<CUevent_st, Destroyer<cudaEventDestroy>> read;
  };

  Tray trays_[4];  // The host may be this many copies ahead of the GPU.
  size_t turn_ = 0;
};

}  // namespace

Status CopyAll(void* stream, const std::vector<Transfer>& transfers) {
  return transfers.size() <= kFewTransfers ? CopyInBatches<kFewTransfers>({stream}, transfers)
                                           : CopyInBatches<kMostTransfers>({stream}, transfers);
}

std::unique_ptr<Courier> Courier::New() { return std::make_unique<PinnedCourier>(); }

Status WaitFor(void* stream) {
  return Take(cudaStreamSynchronize(static_cast<cudaStream_t>(stream)));
}

Status Follow(void* stream, void* leader) {
  cudaEvent_t event;
  TFTRT_TRY(Take(cudaEventCreateWithFlags(&event, cudaEventDisableTiming)));
  const std::unique_ptr<CUevent_st, Destroyer<cudaEventDestroy>> owned(event);
  TFTRT_TRY(Take(cudaEventRecord(event, static_cast<cudaStream_t>(leader))));
  return Take(cudaStreamWaitEvent(static_cast<cudaStream_t>(stream), event));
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

Status DescribeCurrentGpu(GpuInfo& gpu) {
  cudaDeviceProp properties;
  TFTRT_TRY(Take(cudaGetDevice(&gpu.ordinal)));
  TFTRT_TRY(Take(cudaGetDeviceProperties(&properties, gpu.ordinal)));
  gpu.name = properties.name;
  gpu.capability = 10 * properties.major + properties.minor;
  return Ok();
}

void OnGpu(int ordinal, const std::function<void()>& work) {
  int before = ordinal;
  (void)Take(cudaGetDevice(&before));  // A failure here fails the work, which reports it.
  (void)Take(cudaSetDevice(ordinal));
  work();
  if (before != ordinal) (void)Take(cudaSetDevice(before));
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
