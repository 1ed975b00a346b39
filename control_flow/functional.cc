#include "runnel/control_flow/functional.h"

#include "runnel/control_flow/tensor_array.h"
#include "runnel/control_flow/while_loop.h"
#include "runnel/core/graph_state.h"
#include "runnel/ops/array/basic.h"
#include "runnel/ops/array/shapes.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/support/add_op.h"

namespace runnel {
namespace {

// The rows of a value, in the order in which a loop meets them.
class Sequence {
 public:
  Sequence(const char* op_name, const Operand& elements, bool reverse)
      : all_(dense_input(op_name, elements)), reverse_(reverse) {
    internal::blaming(op_name, Access::state(graph()).line,
                      [&] { all_.shape().require_rank_at_least(1, "the elements"); });
    count_ = dim(all_, 0);
    array_ = new_array(all_.dtype(), all_.shape().slice(1)).unstack(all_);
  }

  Graph& graph() const { return all_.graph(); }
  const Value& count() const { return count_; }
  Value position(const Value& step) const { return reverse_ ? count_ - 1 - step : step; }
  Value read(const Value& step) const { return array_.read(position(step)); }

  // An array with room for a result from each row, and its elements as one value.
  TensorArray new_array(DType dtype, const Shape& element_shape) const {
    return {graph(), dtype, count_, {.element_shape = element_shape}};
  }
  Value stack(const TensorArray& results) const {
    const Value stacked = results.stack();
    return ensure_shape(stacked, Shape{all_.shape().dim(0)} + stacked.shape().slice(1));
  }

 private:
  Value all_, count_;
  TensorArray array_;
  bool reverse_;
};

Value fold(const char* op_name, const Accumulate& function, const Operand& elements,
           const Value& initial, bool reverse) {
  const Sequence rows(op_name, elements, reverse);
  const Value first = initial ? initial : rows.read(rows.graph().constant(0));
  return std::get<1>(
      while_loop([&](const Value& step, const Value&) { return step < rows.count(); },
                 [&](const Value& step, const Value& accumulator) {
                   return std::tuple{step + 1, function(accumulator, rows.read(step))};
                 },
                 std::tuple{initial ? 0 : 1, first}, {.name = op_name}));
}

}  // namespace

Value map_fn(const std::function<Value(Value)>& function, const Operand& elements,
             std::optional<DType> dtype) {
  const Sequence rows("map_fn", elements, false);
  return rows.stack(std::get<1>(
      while_loop([&](const Value& step, const TensorArray&) { return step < rows.count(); },
                 [&](const Value& step, const TensorArray& results) {
                   return std::tuple{step + 1, results.write(step, function(rows.read(step)))};
                 },
                 std::tuple{0, rows.new_array(dtype.value_or(elements.dtype()), Shape::any())},
                 {.name = "map_fn"})));
}

Value foldl(const Accumulate& function, const Operand& elements, const Value& initial) {
  return fold("foldl", function, elements, initial, false);
}

Value foldr(const Accumulate& function, const Operand& elements, const Value& initial) {
  return fold("foldr", function, elements, initial, true);
}

Value scan(const Accumulate& function, const Operand& elements, const ScanOptions& options) {
  const Sequence rows("scan", elements, options.reverse);
  const Value zero = rows.graph().constant(0);
  const Value first = options.initial ? dense_input("scan", options.initial) : rows.read(zero);
  TensorArray start = rows.new_array(first.dtype(), first.shape());
  if (!options.initial) start = start.write(rows.position(zero), first);
  return rows.stack(std::get<2>(while_loop(
      [&](const Value& step, const Value&, const TensorArray&) { return step < rows.count(); },
      [&](const Value& step, const Value& accumulator, const TensorArray& results) {
        const Value next = function(accumulator, rows.read(step));
        return std::tuple{step + 1, next, results.write(rows.position(step), next)};
      },
      std::tuple{options.initial ? 0 : 1, first, start}, {.name = "scan"})));
}

}  // namespace runnel
