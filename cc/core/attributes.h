// An op's attributes: the members that a definition names, and their values in transit.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "cc/core/dtype.h"

namespace tftrt {

using Ints = std::vector<int64_t>;
using Floats = std::vector<double>;

// The order of these alternatives is part of the serialized format.
using Value = std::variant<int64_t, double, std::string, Ints, Floats>;
using Values = std::map<std::string, Value>;

TFTRT_API std::string ToText(const Value& value);

// A number of a tensor's own element type, such as a fill value. It holds any int64 or float64
// exactly.
class TFTRT_API Scalar {
 public:
  Scalar(int value = 0) : Scalar(int64_t{value}) {}
  Scalar(int64_t value) : integral_(true), integer_(value), real_(static_cast<double>(value)) {}
  Scalar(double value) : integral_(false), integer_(0), real_(value) {}

  // Rounds to `type`. Fails where that is an integer type that cannot hold the number.
  Status RoundTo(DType type, const std::string& name);
  Value value() const { return integral_ ? Value(integer_) : Value(real_); }

  template <class T>
  T As() const {
    if constexpr (std::is_integral_v<T>) {
      return static_cast<T>(integer_);
    } else {
      return T(static_cast<Wide<T>>(real_));
    }
  }

 private:
  bool integral_;
  int64_t integer_;
  double real_;
};

// A set of element types that ports share. In TensorFlow it is a type attribute.
struct TypeVar {
  const char* name;
  uint32_t mask;
  DType first;  // The default, where no input decides the type.
  // Indices or sizes: int64 may be narrowed to int32, with saturation, to enter an engine.
  bool index = false;

  template <class First, class... Rest>
  constexpr TypeVar(const char* name, TypeList<First, Rest...>)
      : name(name),
        mask(((1u << int(DTypeOf<First>())) | ... | (1u << int(DTypeOf<Rest>())))),
        first(DTypeOf<First>()) {}

  static constexpr TypeVar Index(const char* name) {
    TypeVar var(name, IndexTypes{});
    var.index = true;
    return var;
  }

  constexpr bool Allows(DType type) const { return (mask >> int(type)) & 1u; }
};

// Bounds on an integer attribute, or on each item of a list.
struct Between {
  int64_t low = INT64_MIN, high = INT64_MAX;
};

struct Field {
  enum class Kind { kBool, kInt, kFloat, kScalar, kText, kEnum, kInts, kFloats };

  std::string name;
  Kind kind;
  std::function<Value()> get;
  std::function<Status(const Value&)> set;  // Converts from any form that loses nothing.
  std::vector<std::string> choices = {};    // For kEnum.
  Scalar* scalar = nullptr;                 // For kScalar, with the name of its TypeVar.
  std::string type_var = {};
};

// The visitor that a definition's Attributes() calls once for each of its attributes.
class TFTRT_API Fields {
 public:
  void operator()(const char* name, bool& member);
  void operator()(const char* name, int64_t& member, Between range = {});
  void operator()(const char* name, float& member);
  void operator()(const char* name, std::string& member);
  void operator()(const char* name, Ints& member, Between range = {});
  void operator()(const char* name, Floats& member);
  void operator()(const char* name, Scalar& member, const TypeVar& type);

  // `choices` names the enumerators, which count from zero.
  template <class Enum>
  void operator()(const char* name, Enum& member, std::initializer_list<const char*> choices) {
    static_assert(std::is_enum_v<Enum>, "only an enum attribute takes a list of choices");
    AddEnum(
        name, {choices.begin(), choices.end()}, [&member] { return static_cast<int>(member); },
        [&member](int choice) { member = static_cast<Enum>(choice); });
  }

  template <class Other>
  void operator()(const char*, Other&) {
    static_assert(sizeof(Other) == 0,
                  "an attribute is a bool, int64_t, float, std::string, Ints, Floats, an enum "
                  "with its choices, or a Scalar with its TypeVar");
  }

  const std::vector<Field>& list() const { return list_; }

 private:
  void AddEnum(const char* name, std::vector<std::string> choices, std::function<int()> get,
               std::function<void(int)> set);

  std::vector<Field> list_;
};

// Sets the fields that `values` names and removes those entries, leaving the rest.
TFTRT_API Status Extract(const Fields& fields, Values& values);

TFTRT_API std::string Join(const std::vector<std::string>& items);

}  // namespace tftrt
