// The steps of an LSTM, a GRU or a simple recurrent layer, over inputs that are already projected.
// An engine with a loop of TensorRT's cannot be replayed, and one with this plugin can.
#pragma once

#include <cmath>

#include "cc/core/define.h"

namespace tftrt {

struct Recurrent : Definition {
  static constexpr OpId kId{"TftrtRecurrent", 1};
  static constexpr TypeVar kT{"T", TypeList<float>{}};
  static constexpr TypeVar kMask{"Tmask", TypeList<int32_t>{}};
  static constexpr Port kInputs[] = {
      {"projected", kT, 3},  // [steps, rows, gates * units]
      {"kernel", kT, 2},     // [units, gates * units]. It multiplies h.
      {"bias", kT, 1},       // [gates * units]. It is added to that product.
      {"h", kT, 2},          // [rows, units]
      {"c", kT, 2},          // [rows, units]. Only an LSTM changes it.
      {"mask", kMask, 2},    // [steps, rows], or 1 for either. Where it is 0, the states stay.
  };
  static constexpr Port kOutputs[] = {
      {"sequence", kT, 3}, {"last", kT, 2}, {"final_h", kT, 2}, {"final_c", kT, 2}};

  // The GPU kernel keeps a few rows of h in shared memory.
  static constexpr int kMostUnits = 2048;
  static constexpr int kMostGates = 4;

  // An LSTM's gates are input, forget, candidate and output. A GRU's are update, reset and
  // candidate, and it resets after the product.
  enum class Cell { kLstm, kGru, kSimple };
  enum class Activation { kTanh, kRelu, kSigmoid, kLinear };

  Cell cell = Cell::kLstm;
  Activation activation = Activation::kTanh;
  bool repeat_output = false;  // Whether a masked step gives the output before it, or zeros.

  void Attributes(Fields& field) {
    field("cell", cell, {"lstm", "gru", "simple"});
    field("activation", activation, {"tanh", "relu", "sigmoid", "linear"});
    field("repeat_output", repeat_output);
  }

  int Gates() const { return cell == Cell::kLstm ? 4 : cell == Cell::kGru ? 3 : 1; }

  Status Infer(const Shapes& in, Shapes& out) const {
    const Dim steps = in[0][0], rows = in[0][1], units = in[1][0], width = units * Gates();
    if (Exceeds(units, kMostUnits)) {
      return Invalid("kernel has ", units, " units, and the limit is ", kMostUnits);
    }
    if (Differ(in[0][2], width) || Differ(in[1][1], width) || Differ(in[2][0], width)) {
      return Invalid("projected, kernel and bias must end in ", width, ", but are ", in[0], ", ",
                     in[1], " and ", in[2]);
    }
    const Shape state{rows, units};
    for (int d : {0, 1}) {
      if (Differ(in[3][d], state[d]) || Differ(in[4][d], state[d])) {
        return Invalid("h and c must be ", state, ", but are ", in[3], " and ", in[4]);
      }
      if (Differ(in[5][d], 1) && Differ(in[5][d], in[0][d])) {
        return Invalid("mask is ", in[5], ", which does not broadcast to ", Shape{steps, rows});
      }
    }
    out = {Shape{steps, rows, units}, state, state, state};
    return Ok();
  }

  // The GPU kernel reads h from one buffer while it writes another.
  void Workspace(Arena& arena, const Args& args) const { arena.Take<float>(args.in[3].size()); }

  Status Run(Cpu&, const Args&) const;
  Status Run(Gpu&, const Args&) const;
};

// One call, as both kernels see it.
struct Recurrence {
  // One unit of one row.
  struct State {
    float h = 0, c = 0, output = 0;
  };

  Recurrent::Cell cell;
  Recurrent::Activation activation;
  bool repeat_output;
  int gates, units;
  int64_t steps, rows, mask_step, mask_row;
  const float *projected, *kernel, *bias;
  const int32_t* mask;
  float* sequence;

  Recurrence(const Recurrent& op, const Args& args)
      : cell(op.cell),
        activation(op.activation),
        repeat_output(op.repeat_output),
        gates(op.Gates()),
        units(static_cast<int>(args.in[1].shape[0])),
        steps(args.in[0].shape[0]),
        rows(args.in[0].shape[1]),
        mask_step(args.in[5].shape[0] == 1 ? 0 : args.in[5].shape[1]),
        mask_row(args.in[5].shape[1] == 1 ? 0 : 1),
        projected(args.in[0].as<const float>()),
        kernel(args.in[1].as<const float>()),
        bias(args.in[2].as<const float>()),
        mask(args.in[5].as<const int32_t>()),
        sequence(args.out[0].as<float>()) {}

  TFTRT_HD bool IsOn(int64_t step, int64_t row) const {
    return mask[step * mask_step + row * mask_row] != 0;
  }

  TFTRT_HD static float Sigmoid(float x) { return 1 / (1 + expf(-x)); }

  TFTRT_HD float Activate(float x) const {
    if (activation == Recurrent::Activation::kTanh) return tanhf(x);
    if (activation == Recurrent::Activation::kRelu) return x < 0 ? 0 : x;
    return activation == Recurrent::Activation::kSigmoid ? Sigmoid(x) : x;
  }

  // For each gate, `x` has the projected input, and `r` the product of h with its bias.
  TFTRT_HD void Step(bool on, const float* x, const float* r, State& state) const {
    if (!on) {
      if (!repeat_output) state.output = 0;
      return;
    }
    if (cell == Recurrent::Cell::kLstm) {
      state.c = Sigmoid(x[1] + r[1]) * state.c + Sigmoid(x[0] + r[0]) * Activate(x[2] + r[2]);
      state.h = Sigmoid(x[3] + r[3]) * Activate(state.c);
    } else if (cell == Recurrent::Cell::kGru) {
      const float update = Sigmoid(x[0] + r[0]);
      state.h = update * state.h + (1 - update) * Activate(x[2] + Sigmoid(x[1] + r[1]) * r[2]);
    } else {
      state.h = Activate(x[0] + r[0]);
    }
    state.output = state.h;
  }
};

}  // namespace tftrt
