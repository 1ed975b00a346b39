#pragma once

#include <memory>
#include <span>

#include "runnel/kernels/dense/view.h"
#include "runnel/runtime/schedule/code.h"

namespace runnel::internal {

/// Collects instructions on views, and then gives each temporary value a place in the arena.
class Assembler {
 public:
  /// The node that the next instructions belong to.
  void set_node(const Node* node) { node_ = node; }

  // Storage.

  /// Holds a value from its first use to its last in each pass over the instructions.
  View temporary(DType dtype, const Shape& shape, bool is_partial = false);
  /// Keeps its content from one pass to the next.
  View lasting(DType dtype, const Shape& shape, bool is_partial = false);
  View constant(const Tensor& value);
  View in_slot(int slot, DType dtype, const Shape& shape);
  View placed(DType dtype, const Shape& shape);
  /// An index for `Machine::kept`.
  int kept_tensor() { return schedule_->kept_tensors++; }

  /// The storage that the view's values end up in, after any `redirect`.
  int home(const View& view) const;
  /// Whether the view is all of its storage, in order.
  bool is_whole(const View& view) const;
  /// Whether the view's content is the same in every pass.
  bool is_invariant(const View& view) const;
  /// Whether the first instruction that uses the view's storage comes after this jump.
  bool is_written_after(const View& view, int jump) const {
    return lifetimes_[view.storage].first > jump;
  }
  /// If `value` is all of a temporary, has it computed straight into `target`, and returns true.
  bool redirect(const View& value, const View& target);
  /// Moves all uses of a lasting storage to `target`.
  void relocate(const View& lasting, const View& target);
  /// Whether the content of `old` is of no more use by the time that `value` is written.
  bool can_overwrite(const View& old, const View& value) const;

  // Instructions.

  /// result = function(operands), which are broadcast to the result's shape.
  void map(kernels::RowFunction function, std::vector<View> operands, const View& result);
  void copy(const View& from, const View& to);
  /// The view itself if it is contiguous, and otherwise a copy.
  View contiguous(const View& view);
  /// Runs an action, whose instruction has the addresses of these views.
  void act(Action action, const std::vector<View>& operands = {}, const View* result = nullptr);
  /// Fills a lasting storage with zeros, before the first pass.
  void clear_at_start(const View& lasting);
  /// Adds a jump, taken unless the condition holds, and returns it for `land`.
  int jump(const View* unless = nullptr, int64_t to = Instruction::kDone);
  /// Has the jump lead to the next instruction.
  void land(int jump);

  /// Counts a pass over the view as work, which `map` and `copy` do themselves.
  void count_work(const View& view);
  /// The elements that a pass computes, and the most that one instruction does.
  int64_t elements() const { return elements_; }
  int64_t largest() const { return largest_; }

  std::unique_ptr<Schedule> finish();

 private:
  struct Use {
    int storage = -1;
    int64_t offset = 0;
    int64_t row_bytes = 0;
  };
  struct Draft {
    Instruction instruction;
    std::array<Use, Instruction::kMostOperands + 1> uses;  // The last is the result.
    const Node* node;
    // Whether an operand's element is used only for the result's at the same position.
    std::array<bool, Instruction::kMostOperands> is_aligned;
    bool only_computes;  // It can be left out if nothing reads its result.
  };
  struct Lifetime {
    int64_t bytes = 0;
    bool is_temporary = false;
    bool is_partial = false;
    int first = -1;  // Positions in `drafts_`.
    int last = -1;
    Use moved_to = {};
  };

  View add_storage(Storage storage, DType dtype, const Shape& shape);
  void add(Instruction instruction, std::span<const View> operands, const View* result,
           bool only_computes);
  void add_rows(kernels::RowFunction function, std::vector<View> views, int64_t count_scale);
  View spread(const View& view, bool along_all_axes);
  Use resolved(Use use) const;
  std::vector<bool> find_needed() const;
  void lay_out_arena();

  std::unique_ptr<Schedule> schedule_ = std::make_unique<Schedule>();
  std::vector<Lifetime> lifetimes_;  // By storage.
  std::vector<Draft> setup_;
  std::vector<Draft> drafts_;
  bool is_setting_up_ = false;
  const Node* node_ = nullptr;
  int64_t elements_ = 0;
  int64_t largest_ = 0;
};

}  // namespace runnel::internal
