#pragma once

#include "runnel/runtime/schedule/loop_code.h"
#include "runnel/runtime/schedule/lowering.h"

namespace runnel::internal {

/// One attempt at compiling a loop. If it changes `choices`, its result is of no use.
class LoopLowering : public Lowering {
 public:
  LoopLowering(const LoopPlan& loop, const Tensor* slots, const Tiling& tiling,
               LoopChoices& choices, std::vector<Fact>& facts)
      : Lowering(slots, tiling, facts), loop_(loop), choices_(choices) {}

  LoopCode compile();
  bool must_start_again() const { return must_start_again_; }

 private:
  /// A variable that instructions update where it is.
  struct Updated {
    int latest;  // The slot that stands for it now.
    bool is_written = false;
    int cleared = -1;  // Once it is read or cleared: the kept tensor that marks cleared elements.
  };
  /// An element or a slice that is found in each step, in a tensor or an array that stays put.
  struct Lookup;

  // Variables, kernels and conds: loop_lowering.cc.
  void enter_variables();
  void finish_step();
  void carry_in_slots();
  void demote(int variable, Carrying to);
  const Type& declared(int variable) const;
  bool lower_step(const Step& step) override;
  bool lower_cond(const Step& step);
  void count_kernel_call();
  void call(const Step& step) override;
  void put_in_slot(int slot, Known& value);
  View view_of_result(int slot, const Type& type) override;
  void after(const Step& step) override;

  // Sequences: lower_sequences.cc.
  bool lower_sequence_op(const Step& step);
  std::optional<int> fixed_source(const Step& step, int i);
  bool lower_array_read(const Step& step, int source);
  bool lower_slice(const Step& step, int source);
  bool lower_array_change(const Step& step);
  bool lower_look_ahead(const Step& step);
  bool lower_sum_of_products(const Step& step);
  bool lower_new_axis(const Step& step);
  View look_up(const Step& step, const Node& node, Lookup lookup, const Type& result);
  void pass_on(const Step& step);
  LoopCode::Series series_of(int slot);
  int add_log(const Type& type, bool is_of_variable);

  const LoopPlan& loop_;
  LoopChoices& choices_;
  LoopCode result_;
  absl::node_hash_map<int, Updated> updated_;  // By variable.
  absl::node_hash_map<int, int> unexpanded_;   // By slot. See `lower_new_axis`.
  const Step* open_cond_ = nullptr;            // The outermost whose branches are being lowered.
  int exit_jump_ = -1;
  bool must_start_again_ = false;
};

}  // namespace runnel::internal
