// Shape rules that are data: arithmetic on input shapes, as text. docs/formats.md has the form.
#pragma once

#include <charconv>
#include <string_view>
#include <vector>

#include "cc/core/shape.h"

namespace tftrt {

using Words = std::vector<std::string_view>;

// The parts of `text` that are not empty.
TFTRT_API Words Split(std::string_view text, char separator);

// Reads a whole word as an integer in [low, high].
template <class Integer>
Status ParseInteger(std::string_view word, int64_t low, int64_t high, Integer& result) {
  int64_t value = 0;
  const auto [stop, error] = std::from_chars(word.data(), word.data() + word.size(), value);
  if (error != std::errc() || stop != word.data() + word.size() || value < low || value > high) {
    return Invalid("'", word, "' is not an integer from ", low, " to ", high);
  }
  result = static_cast<Integer>(value);
  return Ok();
}

// One size. Parsing is safe on any text, and evaluating on any shapes.
class TFTRT_API Formula {
 public:
  static Status Parse(std::string_view text, Formula& formula);

  Status Evaluate(const Shapes& in, Dim& result) const;

 private:
  struct Term {
    enum class Kind { kConstant, kAxis, kVolume, kOperation } kind;
    int64_t value = 0;  // The constant, the input or the DimOp.
    int axis = 0;
  };
  static constexpr int kMaxDepth = 32;

  static Status ParseTerm(std::string_view word, Term& term);

  std::vector<Term> terms_ = {{Term::Kind::kConstant}};  // In postfix order.
};

// Checks of the inputs' shapes, and a shape for each output.
class TFTRT_API ShapeRule {
 public:
  static Status Parse(std::string_view text, ShapeRule& rule);

  // Takes one more line, as its words.
  Status Add(const Words& words);

  Status Infer(const Shapes& in, Shapes& out) const;

 private:
  struct Line {
    enum class Kind { kShape, kLike, kEqual, kMost, kSame } kind;
    std::vector<Formula> operands;
  };

  std::vector<Line> lines_;
};

}  // namespace tftrt
