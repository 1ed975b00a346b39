// The records that a graph is made of. Only authors of ops need them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runnel/core/attrs.h"
#include "runnel/core/error.h"
#include "runnel/core/tensor.h"

namespace runnel {

class Graph;
struct Block;
struct Node;
struct OpDef;

namespace internal {

/// When a plan runs a node. Passes set it, and the planner obeys it.
enum class Timing : uint8_t {
  in_order,
  first_iteration,  // Of a loop's body, before its other nodes. The results last for the loop.
  with_next,  // A loop runs at the same time as the next loop. Another op is fused with the next.
};

/// A C++ object that belongs to a node, such as a queue's settings. It is never saved.
struct Attachment {
  virtual ~Attachment() = default;
};

}  // namespace internal

/// What is known of a node's output before the graph runs.
struct Type {
  Type(DType dtype, const Shape& shape) : dtype(dtype), shape(shape) {}

  /// What is known of the sizes that this integer vector lists.
  Shape as_shape() const;
  /// This integer scalar's value, if it is known.
  std::optional<int64_t> as_index() const;
  /// The same type, with nothing known of its content.
  Type without_content() const;

  DType dtype;
  Shape shape;  // Of the elements, for an array.

  /// The content, if it is known: for constants, and small integer results computed from them.
  Tensor value;
  /// The entries of an integer scalar or vector that lists sizes, where only some may be known.
  std::optional<Shape> sizes;

  int array_depth = 0;       // 1 for a TensorArray, 2 for an array of them, and so on.
  bool same_shapes = false;  // Whether an array's elements must all have one shape.
  bool is_resource = false;  // Names state in the session, such as a variable.
};

using Types = std::vector<Type>;

/// One output of a node.
struct Output {
  Node* node = nullptr;
  int index = 0;

  const Type& type() const;
  /// Such as "scope/MatMul:0".
  std::string name() const;

  friend bool operator==(Output, Output) = default;
  template <class State>
  friend State AbslHashValue(State state, Output output) {
    return State::combine(std::move(state), output.node, output.index);
  }
};

/// What running a node does besides giving results, from the least to the most.
enum class Effect : uint8_t { pure, reads, random, writes };

/// One use of an op. It belongs to its graph.
struct Node {
  /// The type of an input.
  const Type& input(int i) const { return inputs[i].type(); }
  int input_count() const { return static_cast<int>(inputs.size()); }
  int output_count() const { return static_cast<int>(outputs.size()); }
  Output output(int i = 0) { return {this, i}; }

  /// An attribute, or null. `T` is one of the alternatives of `Attr::Content`.
  template <class T>
  const T* find_attr(std::string_view attr_name) const {
    for (const Attr& attr : attrs) {
      if (attr.name == attr_name) return std::get_if<T>(&attr.content);
    }
    return nullptr;
  }
  /// The same, but throws if it is missing.
  template <class T>
  const T& attr(std::string_view attr_name) const {
    const T* found = find_attr<T>(attr_name);
    if (found == nullptr) fail("The attribute '", attr_name, "' is missing or has the wrong type.");
    return *found;
  }

  /// Such as `MatMul "scope/MatMul_1"`.
  std::string label() const;

  const OpDef* op = nullptr;
  std::string name;
  SourceLine line;
  Attrs attrs;
  /// For a node that owns blocks, the outer values that they use come last.
  std::vector<Output> inputs;
  std::vector<Node*> control_inputs;
  Types outputs;
  Effect effect = Effect::pure;

  // The rest is not part of the API. It is public so that a `Node` stays an aggregate.

  Graph* graph = nullptr;
  int id = 0;                  // Rises in the order of building, which is the order of running.
  Block* block = nullptr;      // The block that holds this node.
  std::vector<Block*> blocks;  // The blocks that a While or an If owns.
  /// The forward node whose gradient this node helps to compute, if any.
  const Node* gradient_of = nullptr;
  std::shared_ptr<const internal::Attachment> attachment;
  internal::Timing timing = internal::Timing::in_order;
};

inline const Type& Output::type() const { return node->outputs[index]; }

}  // namespace runnel
