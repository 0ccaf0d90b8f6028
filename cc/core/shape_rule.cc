#include "cc/core/shape_rule.h"

#include <functional>

namespace tftrt {
namespace {

constexpr std::string_view kOperations[] = {"+", "-", "*", "/", "min", "max"};  // As in DimOp.

Status CheckInput(const Shapes& in, const Dim& index) {
  if (index.known() && index.value() >= 0 && index.value() < in.size()) return Ok();
  return Invalid("the shape rule reads input ", index, ", and there are ", in.size());
}

}  // namespace

Words Split(std::string_view text, char separator) {
  Words words;
  for (size_t at = 0, end; at < text.size(); at = end + 1) {
    end = std::min(text.find(separator, at), text.size());
    if (end > at) words.push_back(text.substr(at, end - at));
  }
  return words;
}

Status Formula::ParseTerm(std::string_view word, Term& term) {
  using Kind = Term::Kind;
  const auto* operation = std::find(std::begin(kOperations), std::end(kOperations), word);
  if (operation != std::end(kOperations)) {
    term = {Kind::kOperation, operation - kOperations};
    return Ok();
  }
  const size_t dot = word.find('.');
  if (dot == word.npos) {
    term = {Kind::kConstant};
    return ParseInteger(word, INT64_MIN, INT64_MAX, term.value);
  }
  const std::string_view axis = word.substr(dot + 1);
  term = {axis == "*" ? Kind::kVolume : Kind::kAxis};
  TFTRT_TRY(ParseInteger(word.substr(0, dot), 0, kMaxPorts - 1, term.value));
  return axis == "*" ? Ok() : ParseInteger(axis, 0, kMaxRank - 1, term.axis);
}

Status Formula::Parse(std::string_view text, Formula& formula) {
  std::vector<Term> terms;
  int depth = 0;
  for (std::string_view word : Split(text, ',')) {
    TFTRT_TRY(ParseTerm(word, terms.emplace_back()));
    depth += terms.back().kind == Term::Kind::kOperation ? -1 : 1;
    if (depth < 1) break;
    if (depth > kMaxDepth) return Invalid("a size is nested more than ", kMaxDepth, " deep");
  }
  if (depth != 1) return Invalid("'", text, "' is not one size");
  formula.terms_ = std::move(terms);
  return Ok();
}

Status Formula::Evaluate(const Shapes& in, Dim& result) const {
  using Kind = Term::Kind;
  Dim stack[kMaxDepth];
  int depth = 0;
  for (const Term& term : terms_) {
    if (term.kind == Kind::kConstant) {
      stack[depth++] = term.value;
    } else if (term.kind == Kind::kOperation) {
      const Dim& b = stack[--depth];
      Dim& a = stack[depth - 1];
      if (DimOp(term.value) == DimOp::kFloorDiv && Exceeds(1, b)) {
        return Invalid("a size is divided by ", b, " for the shapes ", in);
      }
      a = Dim::Apply(DimOp(term.value), a, b);
      if (a.Is(INT64_MAX)) return Invalid("a size overflows for the shapes ", in);
    } else {
      TFTRT_TRY(CheckInput(in, term.value));
      const Shape& shape = in[term.value];
      if (term.kind == Kind::kAxis) TFTRT_TRY(CheckAxis("axis", term.axis, shape.size()));
      stack[depth++] = term.kind == Kind::kAxis ? shape[term.axis] : Volume(shape);
    }
  }
  result = stack[0];
  return Ok();
}

Status ShapeRule::Parse(std::string_view text, ShapeRule& rule) {
  rule = {};
  for (std::string_view line : Split(text, '\n')) TFTRT_TRY(rule.Add(Split(line, ' ')));
  return Ok();
}

Status ShapeRule::Add(const Words& words) {
  constexpr std::string_view kKinds[] = {"shape", "like", "equal", "most", "same"};
  constexpr size_t kOperands[] = {kMaxRank, 1, 2, 2, 2};
  if (words.empty()) return Ok();
  const size_t kind = std::find(std::begin(kKinds), std::end(kKinds), words[0]) - kKinds;
  if (kind == std::size(kKinds)) return Invalid("no line begins with '", words[0], "'");
  Line line{Line::Kind(kind), std::vector<Formula>(words.size() - 1)};
  const size_t count = line.operands.size();
  if (line.kind == Line::Kind::kShape ? count > kOperands[kind] : count != kOperands[kind]) {
    return Invalid("'", words[0], "' cannot take ", count, " sizes");
  }
  for (size_t i = 0; i < count; ++i) TFTRT_TRY(Formula::Parse(words[i + 1], line.operands[i]));
  lines_.push_back(std::move(line));
  return Ok();
}

Status ShapeRule::Infer(const Shapes& in, Shapes& out) const {
  using Kind = Line::Kind;
  for (const Line& line : lines_) {
    Shape sizes;
    for (const Formula& operand : line.operands) {
      sizes.push_back(0);
      TFTRT_TRY(operand.Evaluate(in, sizes[sizes.size() - 1]));
    }
    if (line.kind == Kind::kLike || line.kind == Kind::kSame) {
      for (const Dim& index : sizes) TFTRT_TRY(CheckInput(in, index));
    }
    const Dim &a = sizes[0], &b = sizes[1];
    if (line.kind == Kind::kShape) {
      out.push_back(sizes);
    } else if (line.kind == Kind::kLike) {
      out.push_back(in[a.value()]);
    } else if (line.kind == Kind::kSame) {
      const Shape &x = in[a.value()], &y = in[b.value()];
      if (!std::equal(x.begin(), x.end(), y.begin(), y.end(), std::not_fn(Differ))) {
        return Invalid("inputs ", a, " and ", b, " must have one shape, got ", x, " and ", y);
      }
    } else if (line.kind == Kind::kEqual ? Differ(a, b) : Exceeds(a, b)) {
      return Invalid("the input shapes ", in, " break its rule: ", a,
                     line.kind == Kind::kEqual ? " must equal " : " must be at most ", b);
    }
  }
  return out.overflowed() ? Invalid("the shape rule has more than ", kMaxPorts, " outputs") : Ok();
}

}  // namespace tftrt
