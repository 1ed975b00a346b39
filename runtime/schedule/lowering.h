// From a plan's steps to instructions, for the shapes that the slots hold now.
#pragma once

#include <optional>

#include "absl/container/flat_hash_set.h"
#include "absl/container/node_hash_map.h"
#include "runnel/ops/support/traits.h"
#include "runnel/runtime/plan.h"
#include "runnel/runtime/schedule/assembler.h"
#include "runnel/runtime/schedule/cache.h"

namespace runnel::internal {

/// Thrown when steps cannot have the schedule that was asked for. The executor runs them instead,
/// and reports any mistake in them.
struct NoSchedule {};

/// What the compiler knows of the value in a slot.
struct Known {
  Type type;
  std::optional<View> view = {};  // Where instructions find it.
  bool is_in_slot = false;        // Whether kernels find it.
  bool is_outer = false;          // It comes from outside, and stays in its slot throughout.
  bool is_from_kernel = false;
  /// If instructions update a loop variable piece by piece, in place of passing it on: its
  /// position.
  int updated_variable = -1;
};

/// A node whose inputs have the types that a schedule knows.
class TypedNode {
 public:
  TypedNode(const Node& original, Types inputs);
  TypedNode(const TypedNode&) = delete;
  TypedNode& operator=(const TypedNode&) = delete;

  Type& input(int i) { return source_.outputs[i]; }
  /// Infers the outputs, and returns whether their shapes are known. Throws `NoSchedule` on an
  /// error.
  bool infer();
  const Node& operator*() const { return node_; }
  const Node* operator->() const { return &node_; }

 private:
  Node source_;
  Node node_;
};

/// Lowers arithmetic. What has no instruction is left to `call`.
class Lowering {
 public:
  Lowering(const Tensor* slots, const Tiling& tiling, std::vector<Fact>& facts)
      : tiling_(tiling), slots_(slots), facts_(facts) {}
  virtual ~Lowering() = default;

 protected:
  void lower(const Steps& steps);
  /// Returns false, having added nothing, if the step has no instructions.
  virtual bool lower_step(const Step& step);
  /// Leaves the step to its kernel.
  virtual void call(const Step& /*step*/) { throw NoSchedule(); }
  /// Lets instructions read a value that a kernel left in its slot.
  virtual View view_of_result(int /*slot*/, const Type& /*type*/) { throw NoSchedule(); }
  virtual void after(const Step& /*step*/) {}

  Fact observe(Fact::Kind kind, int slot);
  /// What is known of a slot, given what the program knows. One that is new here is outer.
  Known& known(int slot, const Type& declared);
  Known& input(const Step& step, int i) { return known(step.inputs[i].slot, step.node->input(i)); }
  Types input_types(const Step& step);
  /// Infers the outputs, with the values of small outer inputs if their shapes need those.
  bool infer(const Step& step, TypedNode& node);
  void define(int slot, Type type, const std::optional<View>& view = {});

  /// Whether instructions can hold a value of this type.
  static bool is_plain(const Type& type);
  View view_of(int slot, Known& value);
  View view_of(const Step& step, int i) { return view_of(step.inputs[i].slot, input(step, i)); }
  /// A view that must hold all rows, and one machine's rows of a view.
  View whole(const View& view);
  View partial(const View& view);
  /// Arena for a value of this type, or for one machine's rows of it.
  View new_value(const Type& type, bool is_lasting);
  /// Each machine writes its rows of `value` to `target`, which holds all. If the value has no
  /// rows, the first machine writes it.
  void store(const View& value, const View& target);

  /// A step's inputs and result as one machine sees them.
  struct Operands {
    Lowering& lowering;
    const Step& step;
    const Node& node;
    RowInputs rows;  // Those of which the machine takes only its own rows.

    View input(int i) const;
    Shape shape(int output = 0) const;
    View new_result() const;
  };
  Operands operands_of(const Step& step, const Node& node);
  /// Adds result = a * b + addend, on matrices or batches of them. `packed` is `b`, or is null.
  void multiply(View a, View b, const View* packed, const View* addend, const View& result);
  /// The right operand of a product of plans, packed, if it is.
  std::optional<View> packed_operand(const Step& step);

  Assembler code_;
  const Tiling tiling_;
  absl::node_hash_map<int, Known> known_;  // By slot.
  absl::flat_hash_set<int> read_by_all_;   // Storages of which each of several machines reads all.
  int64_t multiplications_ = 0;            // In one pass.
  int64_t largest_weight_bytes_ = 0;

 private:
  std::optional<std::vector<View>> lower_views(const Operands& in);
  std::optional<View> lower_arithmetic(const Operands& in);
  std::optional<View> lower_reduction(const Operands& in);
  View lower_joining(const Operands& in);
  View lower_product(const Operands& in);

  const Tensor* slots_;
  std::vector<Fact>& facts_;
};

}  // namespace runnel::internal
