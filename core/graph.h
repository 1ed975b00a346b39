#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "runnel/core/operand.h"
#include "runnel/core/warnings.h"

namespace runnel {

class Variable;
namespace internal {
struct GraphState;
}

/// Builds a variable's first value. See training/initializers.h.
using Initializer = std::function<Value(Graph&, const Shape&, DType)>;

/// A function that builds a value. Unlike a plain `std::function`, it is not made from a literal 0.
struct ValueBuilder : std::function<Value()> {
  template <std::invocable Function>
  ValueBuilder(Function build) : std::function<Value()>(std::move(build)) {}
};

struct VariableOptions {
  /// For a variable made from a shape and an initializer; others have their first value's type.
  DType dtype = float32;
  /// Whether optimizers update it by default.
  bool trainable = true;
};

/// A computation, built by calling ops on its values and run by a `Session`. It must outlive its
/// values and sessions. Build it from one thread, and not while another thread is in a run.
///
/// A mistake throws `Error`, and leaves the graph usable.
class Graph {
 public:
  Graph();
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph();

  // Values that come from no other value. The ops layer defines these.

  /// An input that each run must feed. Its shape is enforced.
  Value placeholder(const std::string& name, DType dtype, const Shape& shape = Shape::any(),
                    SourceLine line = SourceLine::here());
  Value sparse_placeholder(const std::string& name, DType dtype, const Shape& shape = Shape::any(),
                           SourceLine line = SourceLine::here());
  Value slices_placeholder(const std::string& name, DType dtype, const Shape& shape = Shape::any(),
                           SourceLine line = SourceLine::here());
  /// `item_shape` is the shape of each item below the ragged axes.
  Value ragged_placeholder(const std::string& name, DType dtype, int ragged_rank = 1,
                           const Shape& item_shape = {}, SourceLine line = SourceLine::here());

  /// A literal, a list in braces, a vector or a tensor. With `dtype`, a literal takes that type.
  Value constant(const Operand& content, SourceLine line = SourceLine::here());
  Value constant(const Operand& content, DType dtype, SourceLine line = SourceLine::here());
  /// The shape may hold values, as in `{dim(x, 0), 3}`.
  Value zeros(const Operand& shape, DType dtype = float32, SourceLine line = SourceLine::here());
  Value ones(const Operand& shape, DType dtype = float32, SourceLine line = SourceLine::here());

  /// Makes a variable or, in a `VariableScope` that reuses, finds it. Inside a loop or a cond, the
  /// variable and its initializer are lifted out.
  Variable variable(const std::string& name, const Shape& shape, const Initializer& initializer,
                    VariableOptions options = {}, SourceLine line = SourceLine::here());
  /// The same, with a function that builds the first value.
  Variable variable(const std::string& name, const ValueBuilder& initial_value,
                    VariableOptions options = {}, SourceLine line = SourceLine::here());
  /// The same, with a first value, which must not come from inside a loop or a cond.
  Variable variable(const std::string& name, const Operand& initial_value,
                    VariableOptions options = {}, SourceLine line = SourceLine::here());

  /// In the order of their making.
  std::vector<Variable> variables() const;
  std::vector<Variable> trainable_variables() const;

  /// The seed of the random ops built from now on. It is 0 at first, so programs are repeatable.
  void set_random_seed(int64_t seed);

  /// Chooses what happens to all warnings, or to one kind: `log_warning`, `ignore_warning`,
  /// `throw_warning` or a function of your own.
  void on_warning(WarningHandler handler);
  void on_warning(Warning::Kind kind, WarningHandler handler);

 private:
  friend class internal::Access;

  std::unique_ptr<internal::GraphState> state_;
};

}  // namespace runnel
