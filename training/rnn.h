// Running a cell over a batch of sequences, in a loop.
#pragma once

#include <string>

#include "runnel/training/cells.h"

namespace runnel {

struct RNNOptions {
  /// An integer for each item of the batch. Past its length, an item's outputs are zeros and its
  /// state is kept. If None, every item is as long as the inputs.
  Value sequence_length = {};
  /// Zeros if empty.
  RNNCell::State initial_state = {};
  /// Whether inputs and outputs are (time, batch, ...), which saves transposing them.
  bool time_major = false;
  /// Ignored. In TensorFlow it moves saved values from a GPU to the host, and a CPU has nothing to
  /// move.
  bool swap_memory = false;
  /// The variable scope.
  std::string scope = "rnn";
};

struct RNNResult {
  Value outputs;         // (batch, time, output_size), unless time-major.
  RNNCell::State state;  // After each item's last step.
};

/// Runs `cell` over inputs of shape (batch, time, features). The cell is called now, to build the
/// loop, and need not outlive this call.
RNNResult dynamic_rnn(RNNCell& cell, const Operand& inputs, const RNNOptions& options = {});

/// As `RNNOptions`. The variables go in "SCOPE/fw" and "SCOPE/bw".
struct BidirectionalRNNOptions {
  Value sequence_length = {};
  RNNCell::State initial_state_fw = {};
  RNNCell::State initial_state_bw = {};
  bool time_major = false;
  bool swap_memory = false;
  std::string scope = "bidirectional_rnn";
};

struct BidirectionalRNNResult {
  RNNResult forward;
  RNNResult backward;  // Its outputs are in the order of the inputs.
};

/// Runs one cell from each item's start and another from its end, in two independent loops. The
/// outputs are usually joined: `concat({forward.outputs, backward.outputs}, 2)`. A length outside
/// [0, time] fails the run.
BidirectionalRNNResult bidirectional_dynamic_rnn(RNNCell& forward, RNNCell& backward,
                                                 const Operand& inputs,
                                                 const BidirectionalRNNOptions& options = {});

}  // namespace runnel
