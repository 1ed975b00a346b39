#pragma once

#include <initializer_list>
#include <vector>

#include "runnel/core/value.h"

namespace runnel {

/// An argument of an op: a `Value`, a `Tensor`, a literal, or a list of these in braces, such as
/// `{dim(x, 0), 3}`. A numeric literal takes the type of the values that it is used with; alone it
/// is int32 or float32.
///
/// Making one from a `Value` tells the graph which line of the program is building, and that is how
/// nodes know their source line. Use it only as a parameter.
class Operand {
 public:
  Operand(Value value, SourceLine line = SourceLine::here());
  Operand(const LogicalExpression& expression, SourceLine line = SourceLine::here())
      : Operand(expression.build(line)) {}
  Operand(Tensor tensor) : content_(Content::tensor), tensor_(std::move(tensor)) {}
  template <class T>
  requires std::is_arithmetic_v<T> Operand(T number) : content_(Content::literal) {
    if constexpr (std::is_same_v<T, bool>) {
      tensor_ = number;
    } else if constexpr (std::is_integral_v<T>) {
      tensor_ = static_cast<int64_t>(number);
    } else {
      tensor_ = static_cast<double>(number);
    }
  }
  Operand(const char* text) : Operand(Tensor(text)) {}
  Operand(const std::string& text) : Operand(Tensor(text)) {}
  template <Element T>
  Operand(const std::vector<T>& values) : Operand(Tensor(values)) {}
  /// The sizes of a shape, whose rank must be known.
  Operand(const Shape& shape);
  Operand(std::initializer_list<Operand> items) : Operand(std::vector<Operand>(items)) {}
  Operand(std::vector<Operand> items);
  /// An output that an op takes as it is, even if it is an array or a variable.
  Operand(Output output) : content_(Content::raw), value_(output) {}

  /// The graph of the first value in it, or null.
  Graph* graph() const;
  /// The value, or None if this is a literal, a tensor or a list.
  const Value& value() const { return value_; }
  /// The type and shape that it has as a dense value.
  DType dtype() const;
  Shape shape() const;

 private:
  friend class internal::Access;

  enum class Content : uint8_t { value, raw, tensor, literal, list };

  Content content_;
  Value value_;
  Tensor tensor_;  // A literal is kept as int64 or float64 until its type is settled.
  std::vector<Operand> items_;
};

/// Several arguments: a list in braces, or a vector of values.
class Operands : public std::vector<Operand> {
 public:
  Operands() = default;
  Operands(std::initializer_list<Operand> items) : std::vector<Operand>(items) {}
  Operands(const std::vector<Value>& values, SourceLine line = SourceLine::here()) {
    for (const Value& value : values) emplace_back(value, line);
  }

  /// The same operands, with literals converted to the type of the others.
  Operands matched() const;
};

}  // namespace runnel
