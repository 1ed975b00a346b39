#pragma once

#include <iosfwd>
#include <span>
#include <string>
#include <vector>

#include "runnel/core/node.h"

namespace runnel {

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

  Kind kind() const { return kind_; }
  bool has_value() const { return kind_ != Kind::none; }
  explicit operator bool() const { return has_value(); }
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
  Output typed_output() const;
  Value sparse_part(int index, const char* what) const;

  Kind kind_ = Kind::none;
  std::vector<Output> parts_;
  Origin origin_;
};

/// Prints as TensorFlow does: `Tensor("x:0", shape=(None, 2), dtype=float32)`.
std::ostream& operator<<(std::ostream& out, const Value& value);

}  // namespace runnel
