#include "runnel/core/operand.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "runnel/core/dispatch.h"
#include "runnel/core/graph_state.h"

namespace runnel {
namespace {

template <class To, class From>
bool fits(From number) {
  if constexpr (std::is_floating_point_v<To>) {
    return true;
  } else if constexpr (std::is_floating_point_v<From>) {
    return number == std::floor(number) && std::abs(number) < 0x1p62 &&
           std::in_range<To>(static_cast<int64_t>(number));
  } else {
    return std::in_range<To>(number);
  }
}

template <class To, class From>
Tensor convert_numbers(const Tensor& literal) {
  std::vector<To> converted;
  for (const From number : literal.values<From>()) {
    if (!fits<To>(number)) {
      fail("The literal ", number, " is used with ", dtype_of<To>, " values, but is not one. Use ",
           "cast to convert them.");
    }
    converted.push_back(static_cast<To>(number));
  }
  return {converted, literal.shape()};
}

// A mismatch of kinds, such as a number with strings, is left for the op to report.
Tensor convert_literal(const Tensor& literal, DType dtype) {
  if (literal.size() == 0) return Tensor::zeros(dtype, literal.shape());
  if (!is_number(literal.dtype()) || !is_number(dtype)) return literal;
  return dispatch_number(dtype, [&]<class To>() {
    return literal.dtype() == int64 ? convert_numbers<To, int64_t>(literal)
                                    : convert_numbers<To, double>(literal);
  });
}

// The type of the first item that is not a literal, or else the widest literal's.
DType common_dtype(const std::vector<Operand>& items) {
  DType common = items.empty() ? int32 : items[0].dtype();
  for (const Operand& item : items) {
    const DType dtype = item.dtype();
    if (!Access::is_literal(item)) return dtype;
    if (dtype == float32 || (dtype == int64 && common == int32)) common = dtype;
  }
  return common;
}

}  // namespace

Operand::Operand(Value value, SourceLine line)
    : content_(Content::value), value_(std::move(value)) {
  internal::blaming("an op's argument", line,
                    [&] { Access::state(value_.graph()).set_line(line); });
}

Operand::Operand(const Shape& shape)
    : content_(Content::literal), tensor_(std::vector<int64_t>(shape.begin(), shape.end())) {
  if (!shape.has_rank()) fail("A shape of unknown rank cannot be used as a list of sizes.");
}

Operand::Operand(std::vector<Operand> items) : content_(Content::list), items_(std::move(items)) {
  const DType dtype = common_dtype(items_);
  if (graph() != nullptr) {
    for (Operand& item : items_) item = Access::as(item, dtype);
    return;
  }
  const bool literal = std::all_of(items_.begin(), items_.end(),
                                   [](const Operand& x) { return Access::is_literal(x); });
  const DType wide = is_float(dtype) ? float64 : is_index(dtype) ? int64 : dtype;
  std::vector<Tensor> rows;
  rows.reserve(items_.size());
  for (const Operand& item : items_)
    rows.push_back(Access::tensor(Access::as(item, literal ? wide : dtype)));
  content_ = literal ? Content::literal : Content::tensor;
  tensor_ = rows.empty() ? Tensor::zeros(int64, {0}) : Tensor::stacked(rows);
  items_.clear();
}

Graph* Operand::graph() const {
  if (value_) return &value_.graph();
  for (const Operand& item : items_) {
    if (Graph* found = item.graph()) return found;
  }
  return nullptr;
}

DType Operand::dtype() const {
  if (value_) return value_.dtype();
  if (content_ == Content::list) return items_[0].dtype();
  if (content_ == Content::literal && tensor_.dtype() == float64) return float32;
  if (content_ == Content::literal && tensor_.dtype() == int64) {
    const std::span<const int64_t> numbers = tensor_.values<int64_t>();
    if (std::all_of(numbers.begin(), numbers.end(), fits<int32_t, int64_t>)) return int32;
  }
  return tensor_.dtype();
}

Shape Operand::shape() const {
  if (value_) return value_.shape();
  if (content_ == Content::list) return Shape{std::ssize(items_)} + items_[0].shape();
  return tensor_.shape();
}

Tensor Access::tensor(const Operand& x) {
  return is_literal(x) ? convert_literal(x.tensor_, x.dtype()) : x.tensor_;
}

Operand Access::as(const Operand& x, DType dtype) {
  if (!is_literal(x)) return x;
  return convert_literal(x.tensor_, is_number(dtype) || x.tensor_.size() == 0 ? dtype : x.dtype());
}

Operands Operands::matched() const {
  const DType dtype = common_dtype(*this);
  SourceLine line;
  for (const Operand& item : *this) {
    if (const Graph* graph = item.graph()) line = Access::state(*graph).line;
  }
  Operands converted;
  internal::blaming("an op's argument", line, [&] {
    for (const Operand& item : *this) converted.push_back(Access::as(item, dtype));
  });
  return converted;
}

}  // namespace runnel
