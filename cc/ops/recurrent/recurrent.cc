#include "cc/ops/recurrent/recurrent.h"

#include <vector>

namespace tftrt {
namespace {

void RunRow(const Recurrence& call, const Args& args, int64_t row) {
  const int units = call.units, width = call.gates * units;
  const int64_t first = row * units;
  std::vector<Recurrence::State> states(units);
  for (int unit = 0; unit < units; ++unit) {
    states[unit].h = args.in[3].as<const float>()[first + unit];
    states[unit].c = args.in[4].as<const float>()[first + unit];
  }
  std::vector<float> product(width);
  for (int64_t step = 0; step < call.steps; ++step) {
    std::copy_n(call.bias, width, product.begin());
    for (int k = 0; k < units; ++k) {
      for (int j = 0; j < width; ++j) product[j] += states[k].h * call.kernel[k * width + j];
    }
    const int64_t place = step * call.rows + row;
    for (int unit = 0; unit < units; ++unit) {
      float x[Recurrent::kMostGates] = {}, r[Recurrent::kMostGates] = {};
      for (int gate = 0; gate < call.gates; ++gate) {
        x[gate] = call.projected[place * width + gate * units + unit];
        r[gate] = product[gate * units + unit];
      }
      call.Step(call.IsOn(step, row), x, r, states[unit]);
      call.sequence[place * units + unit] = states[unit].output;
    }
  }
  for (int unit = 0; unit < units; ++unit) {
    args.out[1].as<float>()[first + unit] = states[unit].output;
    args.out[2].as<float>()[first + unit] = states[unit].h;
    args.out[3].as<float>()[first + unit] = states[unit].c;
  }
}

}  // namespace

Status Recurrent::Run(Cpu& cpu, const Args& args) const {
  if (args.out[1].size() == 0) return Ok();
  const Recurrence call(*this, args);
  return ForEach(
      cpu, call.rows, [&](int64_t row) { RunRow(call, args, row); },
      call.steps * args.in[1].size());
}

TFTRT_OPS_REGISTER(Recurrent);

}  // namespace tftrt
