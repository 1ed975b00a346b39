#pragma once

#include <concepts>
#include <iosfwd>
#include <span>
#include <string>
#include <vector>

#include "runnel/core/node.h"

namespace runnel {

class LogicalExpression;
class Operand;

/// A handle to something that a graph computes. It is cheap to copy, and valid while the graph is.
class Value {
 public:
  enum class Kind : uint8_t {
    none,       // No value, such as the gradient of something unconnected.
    dense,      // Parts: the tensor.
    sparse,     // Parts: indices, values, dense_shape.
    slices,     // Parts: indices, values, dense_shape.
    ragged,     // Parts: the row splits from the outermost in, then the values.
    array,      // Parts: the TensorArray.
    operation,  // Run for its effect alone. Its one part only names the node.
  };

  /// Where a gradient's slices come from, for the warning that they become dense.
  struct Origin {
    const Node* gather = nullptr;
    /// The loop or cond that they left. TensorFlow loses their constant shape there.
    const Node* left = nullptr;
  };

  Value() = default;
  /// A dense value or an array.
  explicit Value(Output output);
  Value(Kind kind, std::vector<Output> parts) : kind_(kind), parts_(std::move(parts)) {}
  /// Builds the logical ops of an expression such as `a && !b`. The ops layer defines this.
  Value(const LogicalExpression& expression, SourceLine line = SourceLine::here());

  Kind kind() const { return kind_; }
  bool has_value() const { return kind_ != Kind::none; }
  /// `has_value()`. For a bool tensor it also warns, as it looks like a test of the data.
  [[gnu::always_inline]] explicit operator bool() const {
    if (SourceLine::here()) warn_if_bool();  // Inlined, so that the library's own tests are silent.
    return has_value();
  }
  bool is_dense() const { return kind_ == Kind::dense; }
  bool is_sparse() const { return kind_ == Kind::sparse; }
  bool is_slices() const { return kind_ == Kind::slices; }
  bool is_ragged() const { return kind_ == Kind::ragged; }
  bool is_array() const { return kind_ == Kind::array; }

  // The rest throws where it does not apply to the value's kind.

  Graph& graph() const;
  /// Such as "scope/MatMul:0". A value with several parts has the name of its `values()`.
  std::string name() const;
  DType dtype() const;
  /// What is known of the shape as a dense tensor; for an array, that of its elements.
  Shape shape() const;

  Value indices() const;
  Value values() const;
  Value dense_shape() const;
  /// A ragged value's splits; level 0 is the outermost.
  Value row_splits(int level = 0) const;
  int ragged_rank() const;

  // For authors of ops.

  const std::vector<Output>& parts() const { return parts_; }
  /// The part that holds the elements.
  Output output() const;
  const Origin& origin() const { return origin_; }
  Value with_origin(Origin origin) const;

 private:
  friend class LogicalExpression;

  void warn_if_bool() const;
  Output typed_output() const;
  Value sparse_part(int index, const char* what) const;

  Kind kind_ = Kind::none;
  std::vector<Output> parts_;
  Origin origin_;
};

/// Prints as TensorFlow does: `Tensor("x:0", shape=(None, 2), dtype=float32)`.
std::ostream& operator<<(std::ostream& out, const Value& value);

/// What `&&`, `||` and `!` give for values. Its use decides its meaning:
///
/// - As a `Value`, an op's argument, a fetch or a loop's condition, it builds `logical_and`,
///   `logical_or` and `logical_not`, as in `where(x > 0 && x < 1, x, 0)`.
/// - As a C++ bool, it builds nothing and asks which values are not None, as in `if (!grad)`.
///
/// Between two values, both sides are evaluated. With anything else on one side, such as a bool or
/// a pointer, the operator is C++'s own, and short-circuits: `grad && grad.is_dense()`.
class LogicalExpression {
 public:
  explicit LogicalExpression(const Value& value);
  LogicalExpression(const LogicalExpression&);
  LogicalExpression& operator=(const LogicalExpression&);
  ~LogicalExpression();

  /// Warns as `Value`'s does.
  [[gnu::always_inline]] operator bool() const {
    if (SourceLine::here()) warn_of_first_bool();
    return truth_;
  }

  LogicalExpression operator~() const;
  friend LogicalExpression operator&(const LogicalExpression& a, const LogicalExpression& b);
  friend LogicalExpression operator|(const LogicalExpression& a, const LogicalExpression& b);

  // These let it stand where a bool would.

  LogicalExpression& operator=(bool truth);
  friend int operator+(const LogicalExpression& a, const LogicalExpression& b) {
    return static_cast<int>(a) + static_cast<int>(b);
  }
  friend std::ostream& operator<<(std::ostream& out, const LogicalExpression& expression);

 private:
  friend class Operand;

  enum class Form : uint8_t { value, literal, negation, conjunction, disjunction };

  LogicalExpression(Form form, bool truth, std::vector<LogicalExpression> terms);
  bool warn_of_first_bool() const;
  Operand build(SourceLine line) const;

  Form form_;
  bool truth_;  // As a C++ bool.
  Value value_;
  std::vector<LogicalExpression> terms_;
};

namespace internal {
template <class T>
concept LogicalTerm = std::derived_from<T, Value> || std::same_as<T, LogicalExpression>;
}

template <internal::LogicalTerm A>
LogicalExpression operator!(const A& a) {
  return ~LogicalExpression(a);
}
template <internal::LogicalTerm A, internal::LogicalTerm B>
LogicalExpression operator&&(const A& a, const B& b) {
  return LogicalExpression(a) & LogicalExpression(b);
}
template <internal::LogicalTerm A, internal::LogicalTerm B>
LogicalExpression operator||(const A& a, const B& b) {
  return LogicalExpression(a) | LogicalExpression(b);
}

}  // namespace runnel
