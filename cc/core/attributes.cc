#include "cc/core/attributes.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <iomanip>
#include <locale>

namespace tftrt {
namespace {

template <class T>
constexpr bool kIsList = std::is_same_v<T, Ints> || std::is_same_v<T, Floats>;

std::optional<Value> ParseNumber(const std::string& text) {
  int64_t integer;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, integer);
  if (error == std::errc() && stop == end) return integer;
  if (text == "nan") return double{NAN};
  if (text == "inf" || text == "-inf") return text == "inf" ? HUGE_VAL : -HUGE_VAL;
  std::istringstream stream(text);
  stream.imbue(std::locale::classic());
  double real;
  if (stream >> real && stream.eof()) return real;
  return std::nullopt;
}

// TensorRT's fields do not tell a number from a list of one, and only text carries every number.
std::optional<Value> AsNumber(const Value& value) {
  return std::visit(
      [](const auto& held) -> std::optional<Value> {
        using Held = std::decay_t<decltype(held)>;
        if constexpr (std::is_same_v<Held, std::string>) {
          return ParseNumber(held);
        } else if constexpr (kIsList<Held>) {
          return held.size() == 1 ? std::optional<Value>(held[0]) : std::nullopt;
        } else {
          return held;
        }
      },
      value);
}

double AsReal(const Value& number) {
  const auto* integer = std::get_if<int64_t>(&number);
  return integer ? static_cast<double>(*integer) : std::get<double>(number);
}

Status Expected(const char* name, const std::string& what, const Value& value) {
  return Invalid(name, " must be ", what, ", got ", ToText(value));
}

Status CheckRange(const char* name, int64_t item, Between range, const Value& value) {
  if (item < range.low) return Expected(name, Concat("at least ", range.low), value);
  if (item > range.high) return Expected(name, Concat("at most ", range.high), value);
  return Ok();
}

Status ReadInt(const char* name, const Value& value, Between range, int64_t& result) {
  const std::optional<Value> number = AsNumber(value);
  if (!number || !std::holds_alternative<int64_t>(*number)) {
    return Expected(name, "an integer", value);
  }
  TFTRT_TRY(CheckRange(name, std::get<int64_t>(*number), range, value));
  result = std::get<int64_t>(*number);
  return Ok();
}

// Rounds toward the odd neighbour, so that rounding again to 16 bits equals rounding once.
float RoundToOdd(double value) {
  const float nearest = static_cast<float>(value);
  if (nearest == value || !std::isfinite(nearest) || (BitCast<uint32_t>(nearest) & 1)) {
    return nearest;
  }
  return std::nextafter(nearest, value > nearest ? HUGE_VALF : -HUGE_VALF);
}

}  // namespace

std::string ToText(const Value& value) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  text << std::setprecision(15);
  std::visit(
      [&](const auto& held) {
        using Held = std::decay_t<decltype(held)>;
        if constexpr (kIsList<Held>) {
          text << '[';
          for (size_t i = 0; i < held.size(); ++i) text << (i ? ", " : "") << held[i];
          text << ']';
        } else if constexpr (std::is_same_v<Held, std::string>) {
          text << '\'' << held << '\'';
        } else {
          text << held;
        }
      },
      value);
  return text.str();
}

std::string Join(const std::vector<std::string>& items) {
  std::string text;
  for (const std::string& item : items) text += (text.empty() ? "" : ", ") + item;
  return text;
}

Status Scalar::RoundTo(DType type, const std::string& name) {
  if (IsFloat(type)) {
    double real = real_;
    if (type == DType::kFloat32) real = static_cast<float>(real_);
    if (type == DType::kFloat16) real = Half(RoundToOdd(real_));
    if (type == DType::kBFloat16) real = BFloat16(RoundToOdd(real_));
    *this = Scalar(real);
    return Ok();
  }
  if (!integral_ && real_ != std::trunc(real_)) {
    return Invalid(name, " must be a whole number for ", Name(type), ", got ", ToText(value()));
  }
  bool fits = integral_ || (real_ >= -0x1p63 && real_ < 0x1p63);
  const int64_t integer = integral_ || !fits ? integer_ : static_cast<int64_t>(real_);
  if (type == DType::kInt32) fits &= integer >= INT32_MIN && integer <= INT32_MAX;
  if (type == DType::kBool) fits &= integer == 0 || integer == 1;
  if (!fits) return Invalid(name, " ", ToText(value()), " does not fit in ", Name(type));
  *this = Scalar(integer);
  return Ok();
}

void Fields::operator()(const char* name, bool& member) {
  list_.push_back({name, Field::Kind::kBool, [&member] { return Value(int64_t{member}); },
                   [name, &member](const Value& value) {
                     int64_t flag = 0;
                     TFTRT_TRY(ReadInt(name, value, {0, 1}, flag));
                     member = flag;
                     return Ok();
                   }});
}

void Fields::operator()(const char* name, int64_t& member, Between range) {
  list_.push_back(
      {name, Field::Kind::kInt, [&member] { return Value(member); },
       [=, &member](const Value& value) { return ReadInt(name, value, range, member); }});
}

void Fields::operator()(const char* name, float& member) {
  list_.push_back({name, Field::Kind::kFloat, [&member] { return Value(double{member}); },
                   [name, &member](const Value& value) {
                     const std::optional<Value> number = AsNumber(value);
                     if (!number) return Expected(name, "a number", value);
                     member = static_cast<float>(AsReal(*number));
                     return Ok();
                   }});
}

void Fields::operator()(const char* name, std::string& member) {
  list_.push_back({name, Field::Kind::kText, [&member] { return Value(member); },
                   [name, &member](const Value& value) {
                     const auto* text = std::get_if<std::string>(&value);
                     if (!text) return Expected(name, "a string", value);
                     member = *text;
                     return Ok();
                   }});
}

void Fields::operator()(const char* name, Ints& member, Between range) {
  list_.push_back({name, Field::Kind::kInts, [&member] { return Value(member); },
                   [=, &member](const Value& value) {
                     const auto* items = std::get_if<Ints>(&value);
                     if (!items) return Expected(name, "a list of integers", value);
                     for (int64_t item : *items) TFTRT_TRY(CheckRange(name, item, range, value));
                     member = *items;
                     return Ok();
                   }});
}

void Fields::operator()(const char* name, Floats& member) {
  list_.push_back({name, Field::Kind::kFloats, [&member] { return Value(member); },
                   [name, &member](const Value& value) {
                     if (const auto* reals = std::get_if<Floats>(&value)) {
                       member = *reals;
                     } else if (const auto* integers = std::get_if<Ints>(&value)) {
                       member.assign(integers->begin(), integers->end());
                     } else {
                       return Expected(name, "a list of numbers", value);
                     }
                     return Ok();
                   }});
}

void Fields::operator()(const char* name, Scalar& member, const TypeVar& type) {
  list_.push_back({name, Field::Kind::kScalar, [&member] { return member.value(); },
                   [name, &member](const Value& value) {
                     const std::optional<Value> number = AsNumber(value);
                     if (!number) return Expected(name, "a number", value);
                     const auto* integer = std::get_if<int64_t>(&*number);
                     member = integer ? Scalar(*integer) : Scalar(std::get<double>(*number));
                     return Ok();
                   }});
  list_.back().scalar = &member;
  list_.back().type_var = type.name;
}

void Fields::AddEnum(const char* name, std::vector<std::string> choices, std::function<int()> get,
                     std::function<void(int)> set) {
  list_.push_back({name, Field::Kind::kEnum, [=] { return Value(choices.at(get())); },
                   [=](const Value& value) {
                     const auto* text = std::get_if<std::string>(&value);
                     const auto found =
                         text ? std::find(choices.begin(), choices.end(), *text) : choices.end();
                     if (found == choices.end()) {
                       return Expected(name, "one of " + Join(choices), value);
                     }
                     set(static_cast<int>(found - choices.begin()));
                     return Ok();
                   },
                   choices});
}

Status Extract(const Fields& fields, Values& values) {
  for (const Field& field : fields.list()) {
    if (auto given = values.extract(field.name)) TFTRT_TRY(field.set(given.mapped()));
  }
  return Ok();
}

}  // namespace tftrt
