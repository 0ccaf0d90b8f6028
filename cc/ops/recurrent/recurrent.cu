// A block works on a few rows and a tile of units. If the tile has all the units, no block needs
// another's results, and one launch takes every step. Otherwise each step is a launch.
#include "cc/core/cuda.cuh"
#include "cc/ops/recurrent/recurrent.h"

namespace tftrt {
namespace {

constexpr int kThreads = 1024;
constexpr int kMostRows = 4;  // Of a block.
constexpr int kNarrowTile = 16;
// Past this size, one multiprocessor takes longer to read the kernel than a launch takes.
constexpr size_t kMostBytesForOneTile = 400 << 10;

// The steps of one launch, and the states before and after them.
struct Stretch {
  int64_t begin, end;
  const float *h, *c;
  float *next_h, *next_c;
  float* last;  // It holds the output before `begin`, unless that is 0.
};

// Each thread sums a part of one column of h times the kernel, for every row of the block.
template <int kRows>
__device__ void Multiply(const Recurrence& call, int tile, int first_unit, const float* h,
                         float* sums) {
  const int columns = call.gates * tile, parts = kThreads / columns;
  const int column = threadIdx.x % columns, part = threadIdx.x / columns;
  const int unit = first_unit + column % tile, width = call.gates * call.units;
  float sum[kRows] = {};
  if (part < parts && unit < call.units) {
    const float* weights = call.kernel + column / tile * call.units + unit;
#pragma unroll(32 / kRows)
    for (int k = part; k < call.units; k += parts) {
      const float weight = __ldg(weights + k * width);
#pragma unroll
      for (int row = 0; row < kRows; ++row) sum[row] += h[row * call.units + k] * weight;
    }
  }
#pragma unroll
  for (int row = 0; row < kRows; ++row) sums[row * kThreads + threadIdx.x] = sum[row];
}

template <int kRows>
__global__ void __launch_bounds__(kThreads) TakeSteps(Recurrence call, int tile, Stretch stretch) {
  extern __shared__ float shared[];
  float* const sums = shared;                  // [kRows, kThreads]
  float* const h = shared + kRows * kThreads;  // [kRows, units]
  const int units = call.units, tiles = DivUp(units, tile), columns = call.gates * tile;
  const int first_unit = blockIdx.x % tiles * tile;
  const int64_t first_row = int64_t{blockIdx.x / tiles} * kRows;
  for (int i = threadIdx.x; i < kRows * units; i += kThreads) {
    h[i] = first_row + i / units < call.rows ? stretch.h[first_row * units + i] : 0;
  }

  // The first threads each keep the state of one unit of one row.
  const int own_row = threadIdx.x / tile, own_unit = threadIdx.x % tile;
  const int unit = first_unit + own_unit;
  const int64_t row = first_row + own_row, place = row * units + unit;
  const bool owns = own_row < kRows && row < call.rows && unit < units;
  Recurrence::State state;
  if (owns) state = {stretch.h[place], stretch.c[place], stretch.begin ? stretch.last[place] : 0};

  for (int64_t step = stretch.begin; step < stretch.end; ++step) {
    const int64_t line = step * call.rows + row;
    const bool on = owns && call.IsOn(step, row);
    float x[Recurrent::kMostGates] = {}, r[Recurrent::kMostGates] = {};
#pragma unroll
    for (int gate = 0; gate < Recurrent::kMostGates; ++gate) {
      if (!owns || gate >= call.gates) continue;
      x[gate] = call.projected[(line * call.gates + gate) * units + unit];
      r[gate] = call.bias[gate * units + unit];
    }
    __syncthreads();
    Multiply<kRows>(call, tile, first_unit, h, sums);
    __syncthreads();
    if (owns) {
      const int parts = min(kThreads / columns, units);
      for (int part = 0; part < parts; ++part) {
        const float* sum = sums + own_row * kThreads + part * columns + own_unit;
#pragma unroll
        for (int gate = 0; gate < Recurrent::kMostGates; ++gate) {
          if (gate < call.gates) r[gate] += sum[gate * tile];
        }
      }
      call.Step(on, x, r, state);
      h[own_row * units + unit] = state.h;
      call.sequence[line * units + unit] = state.output;
    }
  }
  if (!owns) return;
  stretch.next_h[place] = state.h;
  stretch.next_c[place] = state.c;
  stretch.last[place] = state.output;
}

template <int kRows>
Status LaunchSteps(Gpu& gpu, const Recurrence& call, int tile, const Stretch& stretch) {
  const Grid grid{DivUp(call.rows, kRows) * DivUp(call.units, tile), kThreads,
                  sizeof(float) * kRows * (kThreads + call.units)};
  return Launch(gpu, grid, TakeSteps<kRows>, call, tile, stretch);
}

}  // namespace

Status Recurrent::Run(Gpu& gpu, const Args& args) const {
  if (args.out[1].size() == 0) return Ok();
  const Recurrence call(*this, args);
  const bool one_tile =
      args.in[1].bytes() <= kMostBytesForOneTile && call.units <= kThreads / kMostRows;
  const int tile = one_tile ? call.units : kNarrowTile;
  const bool has_room = call.rows * DivUp(call.units, tile) <= MultiprocessorCount();
  const auto launch = has_room ? LaunchSteps<1> : LaunchSteps<kMostRows>;

  float* const buffers[] = {args.out[2].as<float>(), gpu.workspace.Take<float>(args.in[3].size())};
  Stretch stretch{0,
                  call.steps,
                  args.in[3].as<const float>(),
                  args.in[4].as<const float>(),
                  buffers[0],
                  args.out[3].as<float>(),
                  args.out[1].as<float>()};
  if (one_tile || call.steps == 0) return launch(gpu, call, tile, stretch);
  for (; stretch.begin < call.steps; ++stretch.begin) {
    stretch.end = stretch.begin + 1;
    stretch.next_h = buffers[(call.steps - stretch.end) % 2];
    TFTRT_TRY(launch(gpu, call, tile, stretch));
    stretch.h = stretch.next_h;
    stretch.c = stretch.next_c;
  }
  return Ok();
}

}  // namespace tftrt
