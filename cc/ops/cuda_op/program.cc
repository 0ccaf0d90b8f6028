#include "cc/ops/cuda_op/program.h"

namespace tftrt::cuda_op {
namespace {

constexpr int kVersion = 1;

Status ParseType(std::string_view word, DType& type) {
  type = DTypeNamed(word).value_or(DType::kBool);
  if (type == DType::kFloat32 || type == DType::kFloat16 || type == DType::kInt32) return Ok();
  return Invalid("'", word, "' is not float32, float16 or int32");
}

class Parser {
 public:
  Parser(std::string_view text, Program& program) : rest_(text), program_(program) {}

  Status Run() {
    const Words header = NextLine();
    int version;
    if (header.size() != 3 || header[0] != "cuda_op") return Invalid("it has no header");
    TFTRT_TRY(ParseInteger(header[1], 1, INT32_MAX, version));
    if (version != kVersion) {
      return Unsupported("it has format version ", version, ", and this build reads version ",
                         kVersion, ". Upgrade tftrt-ops");
    }
    program_.name = header[2];
    while (!rest_.empty()) {
      const Words words = NextLine();
      if (words.empty()) return Invalid("it has an empty line");
      TFTRT_TRY(words[0] == "variant" ? ParseVariant(words) : ParseDeclaration(words));
    }
    return program_.variants.empty() ? Invalid("it has no code") : Ok();
  }

 private:
  Words NextLine() {
    const std::string_view line = rest_.substr(0, rest_.find('\n'));
    rest_.remove_prefix(std::min(line.size() + 1, rest_.size()));
    return Split(line, ' ');
  }

  Status ParseDeclaration(const Words& words) {
    if (!program_.variants.empty()) return Invalid("'", words[0], "' follows the code");
    if (words == Words{"elementwise"}) {
      program_.elementwise = true;
      return Ok();
    }
    if ((words[0] != "input" && words[0] != "output") || words.size() != 4) {
      return program_.rule.Add(words);
    }
    Program::Port& port = (words[0] == "input" ? program_.inputs : program_.outputs).emplace_back();
    port.name = words[1];
    TFTRT_TRY(ParseType(words[2], port.type));
    return ParseInteger(words[3], -1, kMaxRank, port.rank);
  }

  Status ParseVariant(const Words& first) {
    if (program_.inputs.empty() || program_.outputs.empty()) {
      return Invalid("it needs an input and an output");
    }
    if (first.size() != 2) return Invalid("a variant needs a type");
    Variant& variant = program_.variants.emplace_back();
    TFTRT_TRY(ParseType(first[1], variant.type));
    const DType declared = program_.inputs[0].type;
    const bool is_twin = variant.type != declared && IsFloat(variant.type) && IsFloat(declared);
    const size_t count = program_.variants.size();
    if (count == 1 ? variant.type != declared : count > 2 || !is_twin) {
      return Invalid("a variant for ", first[1], " does not suit its first input");
    }
    for (;;) {
      const Words words = NextLine();
      if (words.size() < 2) return Invalid("it is cut short");
      if (words[0] == "ptx" && words.size() == 2) return TakeCode(words[1], variant.ptx);
      TFTRT_TRY(ParseStep(words, variant));
    }
  }

  Status TakeCode(std::string_view length, std::string& ptx) {
    size_t size = 0;
    TFTRT_TRY(ParseInteger(length, 1, INT32_MAX, size));
    if (size > rest_.size()) return Invalid("it is cut short");
    ptx = rest_.substr(0, size);
    rest_.remove_prefix(size);
    // The driver would read other bytes as a binary, whose length it takes on trust.
    auto is_text = [](char c) { return (c >= ' ' && c <= '~') || c == '\n' || c == '\t'; };
    return std::all_of(ptx.begin(), ptx.end(), is_text) ? Ok() : Invalid("its PTX is not text");
  }

  Status ParseStep(const Words& words, Variant& variant) {
    constexpr size_t kFirstArgument = 2 + Launch::kSizes;
    if (words[0] == "workspace" && words.size() == 2) {
      if (variant.workspaces.size() == kMaxWorkspaces) {
        return Invalid("it has more than ", kMaxWorkspaces, " workspaces");
      }
      return Formula::Parse(words[1], variant.workspaces.emplace_back());
    }
    if (words[0] == "fill" && words.size() == 4) {
      Fill fill;
      TFTRT_TRY(ParseArgument(words[1], variant, fill.target));
      if (fill.target.kind != Argument::Kind::kOutput &&
          fill.target.kind != Argument::Kind::kWorkspace) {
        return Invalid("only an output or a workspace can be filled");
      }
      TFTRT_TRY(Formula::Parse(words[2], fill.count));
      TFTRT_TRY(ParseInteger(words[3], 0, UINT8_MAX, fill.byte));
      variant.steps.push_back(std::move(fill));
      return Ok();
    }
    if (words[0] != "launch" || words.size() < kFirstArgument) {
      return Invalid("a step cannot be '", words[0], "' and ", words.size() - 1, " words");
    }
    if (words.size() > kFirstArgument + kMaxArguments) {
      return Invalid("a launch has more than ", kMaxArguments, " arguments");
    }
    Launch launch;
    launch.entry = words[1];
    for (size_t i = 2; i < words.size(); ++i) {
      TFTRT_TRY(i < kFirstArgument
                    ? Formula::Parse(words[i], launch.sizes[i - 2])
                    : ParseArgument(words[i], variant, launch.arguments.emplace_back()));
    }
    variant.steps.push_back(std::move(launch));
    return Ok();
  }

  Status ParseArgument(std::string_view word, const Variant& variant, Argument& argument) const {
    constexpr std::string_view kKinds[] = {"in", "out", "work", "i32", "i64"};
    const size_t counts[] = {program_.inputs.size(), program_.outputs.size(),
                             variant.workspaces.size()};
    const Words parts = Split(word, ':');
    if (parts.size() < 2) return Invalid("'", word, "' is not an argument");
    const size_t kind = std::find(std::begin(kKinds), std::end(kKinds), parts[0]) - kKinds;
    const bool is_pointer = kind < std::size(counts);
    if (kind == std::size(kKinds) || parts.size() > 2u + is_pointer) {
      return Invalid("'", word, "' is not an argument");
    }
    argument.kind = Argument::Kind(kind);
    if (is_pointer) TFTRT_TRY(ParseInteger(parts[1], 0, int64_t(counts[kind]) - 1, argument.index));
    return is_pointer && parts.size() == 2 ? Ok() : Formula::Parse(parts.back(), argument.value);
  }

  std::string_view rest_;
  Program& program_;
};

}  // namespace

Status Program::Parse(std::string_view text, Program& program) {
  program = {};
  const Status status = Parser(text, program).Run();
  return status.ok() ? status
                     : Status(status.code(), "its program cannot be read: " + status.message());
}

}  // namespace tftrt::cuda_op
